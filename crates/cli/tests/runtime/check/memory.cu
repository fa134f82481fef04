#include <cassert>

#include "buffer.h"

__global__ void poke(int *values, long index) {
    values[index] = 1; // far_overrun:out-of-bounds freed:use-after-free host_pointer:invalid-address odd:misaligned
}

SCENARIO(far_overrun) {
    Buffer<> first, second(1 << 18);
    poke<<<1, 1>>>(first, 1 << 16);
}

SCENARIO(freed) {
    int *values;
    cudaMalloc(&values, 4); // freed:use-after-free
    cudaFree(values);       // freed:use-after-free
    poke<<<1, 1>>>(values, 0);
}

SCENARIO(host_pointer) {
    static int value;
    poke<<<1, 1>>>(&value, 0);
}

SCENARIO(odd) { poke<<<1, 1>>>((int *)(Buffer<char>().data + 2), 0); }

__constant__ int table[4], next_table[4];

__global__ void overrun(int *out, int space, int index) {
    __shared__ int first[8], second[8];
    int local[8];
    for (int i = 0; i < 8; i++) first[i] = second[i] = local[i] = out[i];
    if (space == 0) first[index] = 1;                           // shared_neighbour:out-of-bounds
    if (space == 1) local[index] = 1;                           // local_overrun:out-of-bounds
    if (space == 2) out[1] = table[index] + next_table[0];      // constant_overrun:out-of-bounds
    if (space == 3) ((volatile int *)malloc(32))[index] = 1;    // heap_overrun:out-of-bounds
    out[0] = first[out[9]] + second[out[9]] + local[out[9]];
}

SCENARIO(shared_neighbour) { overrun<<<1, 1>>>(Buffer<>(), 0, 8); }
SCENARIO(local_overrun) { overrun<<<1, 1>>>(Buffer<>(), 1, 64); }
SCENARIO(constant_overrun) { overrun<<<1, 1>>>(Buffer<>(), 2, 4); }
SCENARIO(heap_overrun) { overrun<<<1, 1>>>(Buffer<>(), 3, 8); }

SCENARIO(long_copy) {
    int host[5] = {};
    Buffer<> values(4);
    cudaMemcpy(values, host, sizeof host, cudaMemcpyHostToDevice); // long_copy:out-of-bounds
    cudaMemset(values, 0, sizeof host);                            // long_copy:out-of-bounds
    cudaMemcpyToSymbol(table, host, sizeof host);                  // long_copy:out-of-bounds
}

SCENARIO(double_free) {
    int *values;
    cudaMalloc(&values, 4);
    cudaFree(values); // double_free:use-after-free
    cudaFree(values); // double_free:use-after-free
}

__global__ void free_in_each_thread() {
    __shared__ void *block;
    if (threadIdx.x == 0) block = malloc(4); // heap_double_free:use-after-free
    __syncthreads();
    free(block); // heap_double_free:use-after-free
}

SCENARIO(heap_double_free) { free_in_each_thread<<<1, 2>>>(); }

SCENARIO(host_reads_device) {
    Buffer<> values;
    printf("%d\n", values.data[3]); // host_reads_device:invalid-address
}

__global__ void touch(int *values) {
    values[0] = 1; // free_in_other_stream:use-after-free use_in_other_stream:use-after-free
}

static void across_streams(bool orders_use, bool orders_free) {
    cudaStream_t owner, user;
    cudaEvent_t event;
    cudaStreamCreate(&owner), cudaStreamCreate(&user), cudaEventCreate(&event);
    int *values;
    cudaMallocAsync(&values, 4, owner);
    if (orders_use) cudaEventRecord(event, owner), cudaStreamWaitEvent(user, event);
    touch<<<1, 1, 0, user>>>(values);
    if (orders_free) cudaEventRecord(event, user), cudaStreamWaitEvent(owner, event);
    cudaFreeAsync(values, owner); // free_in_other_stream:use-after-free
    cudaDeviceSynchronize();
}

SCENARIO(free_in_other_stream) { across_streams(true, false); }
SCENARIO(use_in_other_stream) { across_streams(false, true); }
SCENARIO(ordered_streams) { across_streams(true, true); }

__global__ void insist() {
    assert(threadIdx.x < 2); // assertion:assert
}

SCENARIO(assertion) { insist<<<1, 4>>>(); }

__global__ void hoard(void **out) {
    *out = malloc(8); // leaks:leak
}

SCENARIO(leaks) {
    void *pointer;
    for (int round = 0; round < 3; round++) cudaMalloc(&pointer, 100); // leaks:leak
    cudaMallocHost(&pointer, 8);                                       // leaks:leak
    hoard<<<1, 1>>>(Buffer<void *>());
}

SCENARIO(freed_by_a_destructor) { static Buffer<> values; }
