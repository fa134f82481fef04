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

#define RUN(kernel, grid, block, count, ...)             \
    int *memory = zeros(count);                          \
    kernel<<<grid, block>>>(memory, ##__VA_ARGS__);      \
    (void)hipFree(memory)

SCENARIO(global) { RUN(count_up, 4, 64, 200, 200); }
SCENARIO(shared) { RUN(differences, 1, 128, 128, 1, true); }
SCENARIO(barrier) { RUN(differences, 1, 128, 128, 0, false); }
SCENARIO(blocks) { RUN(add_up, 8, 64, 1, false); }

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
}
