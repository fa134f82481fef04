// Correct programs from NVIDIA's libraries, which pass flags between blocks and compute on padding.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include "buffer.h"

struct Scramble {
    __host__ __device__ int operator()(unsigned index) const { return index * 2654435761u >> 12; }
};

struct Backwards {
    __host__ __device__ bool operator()(int a, int b) const { return a > b; }
};

struct IsOdd {
    __host__ __device__ bool operator()(int value) const { return value & 1; }
};

SCENARIO(algorithms) {
    for (int count : {1, 1000, 70001}) {
        thrust::device_vector<int> keys(count), values(count, 1);
        thrust::tabulate(keys.begin(), keys.end(), Scramble());
        thrust::sort(keys.begin(), keys.end(), Backwards());
        thrust::sort_by_key(keys.begin(), keys.end(), values.begin());
        TRUE(keys.front() <= keys.back());
        EQUAL(thrust::reduce(values.begin(), values.end()), count);
        thrust::inclusive_scan(values.begin(), values.end(), values.begin());
        EQUAL(values.back(), count);
        EQUAL(thrust::copy_if(values.begin(), values.end(), keys.begin(), IsOdd()) - keys.begin(), (count + 1) / 2);
        EQUAL(thrust::unique(values.begin(), values.end()) - values.begin(), count);
    }
}

namespace cg = cooperative_groups;

template <int Size>
__global__ void tiles(int *out) {
    auto tile = cg::tiled_partition<Size>(cg::this_thread_block());
    int sum = cg::reduce(tile, 1, cg::plus<int>());
    out[threadIdx.x] = sum + cg::inclusive_scan(tile, sum) + tile.shfl(sum, 1) + tile.any(sum);
}

SCENARIO(groups) {
    tiles<8><<<1, 256>>>(Buffer<>());
    tiles<128><<<1, 256>>>(Buffer<>());
}
