// Kernels that go wrong. The tests look for each one's statement in the message.
#include <signal.h>

#include <cassert>

#include "scenario.h"

__device__ void put(int *values, int index) { values[index] = 1; }
__global__ void fill(int *values, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index == 0) printf("before\n");
    if (index <= count) put(values, index);
}
__global__ void shift(int *out, int by) {
    __shared__ int tile[32];
    tile[threadIdx.x + by] = 1;
    __syncthreads();
    *out = tile[0];
}
__device__ __noinline__ void descend(volatile int *depth) {
    if (*depth == 0) descend(depth);
    *depth = 1;
}
__global__ void recurse(int *depth) { descend(depth); }
__global__ void insist(int limit) { assert(threadIdx.x < limit); }
__global__ void release(int *values) { free(values); }
__global__ void spin(volatile int *turns) {
    if (threadIdx.x == 0) printf("spinning\n");
    if (threadIdx.x >= 32) while (*turns >= 0) *turns = min(*turns + 1, 1 << 30);
    __syncthreads();
}
__global__ void meet(int *arrived) {
    if (threadIdx.x == 0) {
        atomicAdd(arrived, 1);
        while (*(volatile int *)arrived < (int)gridDim.x) {}
    }
    __syncthreads();
}

static int *zeroed(int count) {
    int *values;
    OK(cudaMalloc(&values, count * sizeof(int)));
    OK(cudaMemset(values, 0, count * sizeof(int)));
    return values;
}

// The error must stay until a reset, and the device must work after one.
static void expect(cudaError_t error) {
    void *memory;
    EQUAL(cudaDeviceSynchronize(), error);
    EQUAL(cudaGetLastError(), error);
    EQUAL(cudaMalloc(&memory, 4), error);
    OK(cudaDeviceReset());
    shift<<<1, 32>>>(zeroed(1), 0);
    OK(cudaDeviceSynchronize());
}

SCENARIO(overrun) {
    fill<<<4, 32>>>(zeroed(100), 100);
    expect(cudaErrorIllegalAddress);
}

SCENARIO(misaligned) {
    fill<<<1, 1>>>((int *)((char *)zeroed(2) + 2), 0);
    expect(cudaErrorMisalignedAddress);
}

SCENARIO(freed) {
    int *values = zeroed(1);
    OK(cudaFree(values));
    fill<<<1, 1>>>(values, 0);
    expect(cudaErrorIllegalAddress);
}

SCENARIO(host_pointer) {
    int value;
    fill<<<1, 1>>>(&value, 0);
    expect(cudaErrorIllegalAddress);
}

SCENARIO(shared_overrun) {
    shift<<<1, 32>>>(zeroed(1), 1);
    expect(cudaErrorIllegalAddress);
}

SCENARIO(runaway_recursion) {
    recurse<<<1, 1>>>(zeroed(1));
    expect(cudaErrorIllegalAddress);
}

SCENARIO(assertion) {
    insist<<<1, 4>>>(2);
    expect(cudaErrorAssert);
}

SCENARIO(bad_free) {
    release<<<1, 1>>>(zeroed(1));
    expect(cudaErrorLaunchFailure);
}

SCENARIO(oversized_grid_barrier) {
    meet<<<600, 32>>>(zeroed(1));
    expect(cudaErrorLaunchFailure);
}

// The host lets the kernel go on when its own input ends. More blocks than can be resident do not make that a deadlock.
SCENARIO(waiting_for_the_host) {
    int *arrived;
    OK(cudaMallocHost(&arrived, sizeof(int)));
    *arrived = -1000;
    meet<<<600, 32>>>(arrived);
    getchar();
    *(volatile int *)arrived = 600;
    OK(cudaDeviceSynchronize());
}

// Returns long after the first warp reached the barrier. The kernel's line appears only when the host next waits.
static void start_spinning() {
    volatile int *turns;
    OK(cudaMallocHost((void **)&turns, sizeof(int)));
    *turns = 0;
    spin<<<1, 96>>>(turns);
    while (*turns < 1 << 20) {}
}

SCENARIO(hang) {
    start_spinning();
    cudaDeviceSynchronize();
}

SCENARIO(hang_with_handler) {
    static volatile sig_atomic_t interrupts;
    signal(SIGINT, [](int) { interrupts = interrupts + 1; });
    start_spinning();
    expect(cudaErrorLaunchTimeout);
    EQUAL(interrupts, 2);
}
