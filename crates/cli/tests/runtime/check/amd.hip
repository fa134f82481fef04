// Bounds, races and uninitialised values in AMD's machine code.
#include "../programs/scenario.h"

int *zeros(int count) {
    int *memory;
    OK(hipMalloc(&memory, count * sizeof(int)));
    OK(hipMemset(memory, 0, count * sizeof(int)));
    return memory;
}

__global__ void count_up(int *values, int last) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= last) values[i] = i; // global:out-of-bounds
}

__global__ void differences(int *out, int reach, bool waits) {
    __shared__ int tile[128];
    int t = threadIdx.x;
    tile[t] = out[t]; // barrier:race
    if (waits) __syncthreads();
    out[t] = tile[(t + 37) % 128 + reach]; // shared:out-of-bounds barrier:race
}

__global__ void add_up(int *total, bool is_atomic) {
    if (is_atomic) atomicAdd(total, 1);
    else if (threadIdx.x == 0) *total += 1; // blocks:race
}

__global__ void report(const int *value) {
    if (*value > 5) printf("large\n"); // unset:uninitialized
    printf("%d\n", int(threadIdx.x));
}

// A block of one wave gets no barrier instruction, since its lanes run in lockstep.
__global__ __launch_bounds__(32) void rotate(int *out, bool collides) {
    __shared__ int ring[32];
    int t = threadIdx.x, sum = 0;
#pragma unroll 1
    for (int round = 0; round < 3 + out[32]; round++) {
        ring[(t + round) % (collides ? 16 : 32)] = t; // one_instruction:race
        __syncthreads();
        sum += ring[t % 16];
        __syncthreads();
    }
    out[t] = sum;
}

// One lane passes a flag for what all the lanes of its wave have written, and another takes it for its own wave.
__global__ __launch_bounds__(32) void last_block_sums(int *cells) {
    __shared__ bool is_last;
    cells[1 + blockIdx.x * 32 + threadIdx.x] = 1;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(cells, 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    if (is_last) cells[1 + threadIdx.x] += cells[33 + threadIdx.x];
}

#define RUN(kernel, grid, block, count, ...)             \
    int *memory = zeros(count);                          \
    kernel<<<grid, block>>>(memory, ##__VA_ARGS__);      \
    (void)hipFree(memory)

SCENARIO(global) { RUN(count_up, 4, 64, 200, 200); }
SCENARIO(shared) { RUN(differences, 1, 128, 128, 1, true); }
SCENARIO(barrier) { RUN(differences, 1, 128, 128, 0, false); }
SCENARIO(blocks) { RUN(add_up, 8, 64, 1, false); }

SCENARIO(one_instruction) { RUN(rotate, 1, 32, 33, true); }

SCENARIO(unset) {
    int *memory;
    OK(hipMalloc(&memory, 4));
    report<<<1, 1>>>(memory);
    OK(hipFree(memory));
}

SCENARIO(clean) {
    { RUN(count_up, 4, 64, 200, 199); }
    { RUN(differences, 1, 128, 128, 0, true); }
    { RUN(add_up, 8, 50, 1, true); }
    { RUN(report, 2, 40, 1); }
    { RUN(rotate, 1, 32, 33, false); }
    { RUN(last_block_sums, 2, 32, 65); }
}
