// Correct kernels whose threads work together, for mutations.py to break. `mutated NAME` runs and checks one.
#include <cuda_pipeline.h>

#include <cstring>
#include <vector>

constexpr int BLOCKS = 6, THREADS = 128, COUNT = BLOCKS * THREADS;

// The last block to finish adds up the others' parts.
__global__ void last_block(const int *in, int *work, int *out) {
    __shared__ int sum;
    __shared__ bool is_last;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    atomicAdd(&sum, in[blockIdx.x * THREADS + threadIdx.x]);
    __syncthreads();
    if (threadIdx.x == 0) {
        work[1 + blockIdx.x] = sum;
        __threadfence();
        is_last = atomicAdd(work, 1) == BLOCKS - 1;
    }
    __syncthreads();
    if (is_last && threadIdx.x < BLOCKS) atomicAdd(out, work[1 + threadIdx.x]);
}

__global__ void spin_lock(const int *in, int *work, int *out) {
    int value = in[blockIdx.x * THREADS + threadIdx.x];
    while (atomicCAS(work, 0, 1)) {
    }
    __threadfence();
    *out += value;
    __threadfence();
    atomicExch(work, 0);
}

__global__ void warp_tree(const int *in, int *, int *out) {
    __shared__ int slots[THREADS];
    int t = threadIdx.x;
    slots[t] = in[blockIdx.x * THREADS + t];
    __syncwarp();
    for (int step = 16; step > 0; step /= 2) {
        if (t % 32 < step) slots[t] += slots[t + step];
        __syncwarp();
    }
    if (t % 32 == 0) atomicAdd(out, slots[t]);
}

// A counting sort within each block.
__global__ void buckets(const int *in, int *, int *out) {
    __shared__ int counts[8], starts[8], sorted[THREADS];
    int t = threadIdx.x, value = in[blockIdx.x * THREADS + t];
    if (t < 8) counts[t] = 0;
    __syncthreads();
    int rank = atomicAdd(&counts[value % 8], 1);
    __syncthreads();
    if (t == 0) {
        starts[0] = 0;
        for (int bucket = 1; bucket < 8; bucket++) starts[bucket] = starts[bucket - 1] + counts[bucket - 1];
    }
    __syncthreads();
    sorted[starts[value % 8] + rank] = value;
    __syncthreads();
    atomicAdd(out, sorted[t]);
}

// Each thread counts its digits in local memory.
__global__ void digits(const int *in, int *, int *out) {
    int seen[10], value = in[blockIdx.x * THREADS + threadIdx.x];
    for (int digit = 0; digit < 10; digit++) seen[digit] = 0;
    for (int rest = value; rest > 0; rest /= 10) seen[rest % 10]++;
    if (value == 0 || seen[value % 10] > 0) atomicAdd(out, value);
}

// One block goes through all the input, with the next tile in flight.
__global__ void pipeline(const int *in, int *, int *out) {
    __shared__ int tiles[2][THREADS];
    int t = threadIdx.x;
    int sum = 0;
    for (int tile = 0; blockIdx.x == 0 && tile <= BLOCKS; tile++) {
        if (tile < BLOCKS) __pipeline_memcpy_async(&tiles[tile % 2][t], &in[tile * THREADS + t], sizeof *in);
        __pipeline_commit();
        __pipeline_wait_prior(1);
        __syncthreads();
        if (tile > 0) sum += tiles[(tile - 1) % 2][THREADS - 1 - t];
        __syncthreads();
    }
    if (sum) atomicAdd(out, sum);
}

// Host code, which is not mutated. Every kernel gives the sum of its input.
int main(int, char **argv) {
#define ENTRY(name) {#name, name}
    const std::pair<const char *, decltype(&digits)> kernels[] = {
        ENTRY(last_block), ENTRY(spin_lock), ENTRY(warp_tree), ENTRY(buckets), ENTRY(digits), ENTRY(pipeline)};
    std::vector<int> values(COUNT);
    int *in, *work, *out, expected = 0, sum = -1;
    for (int index = 0; index < COUNT; index++) expected += values[index] = index * 7919 % 1009;
    cudaMalloc(&in, COUNT * sizeof sum), cudaMalloc(&work, (1 + BLOCKS) * sizeof sum), cudaMalloc(&out, sizeof sum);
    cudaMemcpy(in, values.data(), COUNT * sizeof sum, cudaMemcpyHostToDevice);
    cudaMemset(work, 0, sizeof sum), cudaMemset(out, 0, sizeof sum);
    for (auto [name, kernel] : kernels)
        if (!strcmp(name, argv[1])) kernel<<<BLOCKS, THREADS>>>(in, work, out);
    cudaMemcpy(&sum, out, sizeof sum, cudaMemcpyDeviceToHost);
    return sum != expected;
}
