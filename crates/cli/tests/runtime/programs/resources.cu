// Registers and occupancy. It is built with a cubin, and run on several devices.
#include <cuda_occupancy.h>

#include "scenario.h"

// Keeps N values alive, so that ptxas takes all the registers that it may.
template <int N> __device__ void churn(float *values, int rounds) {
    float kept[N];
#pragma unroll
    for (int k = 0; k < N; k++) kept[k] = values[k];
    for (int round = 0; round < rounds; round++)
#pragma unroll
        for (int k = 0; k < N; k++) kept[k] = kept[k] * kept[(k + 1) % N] + threadIdx.x;
#pragma unroll
    for (int k = 0; k < N; k++) values[N] += kept[k];
}

__global__ void __maxnreg__(72) fat(float *values, int rounds) { churn<90>(values, rounds); }
__global__ void __maxnreg__(41) medium(float *values, int rounds) { churn<50>(values, rounds); }
__global__ void tiled(float *values, int index) {
    __shared__ float tile[1001];
    tile[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = tile[index];
}

SCENARIO(registers) {
    cudaFuncAttributes attributes;
    OK(cudaFuncGetAttributes(&attributes, tiled));
    EQUAL(attributes.sharedSizeBytes, 4004);
    EQUAL(attributes.localSizeBytes, 0);
    OK(cudaFuncGetAttributes(&attributes, fat));
    EQUAL(attributes.numRegs, 72);
    EQUAL(attributes.maxThreadsPerBlock, 896);
    TRUE(attributes.localSizeBytes > 0);  // spills, of which PTX knows nothing

    float *values;
    OK(cudaMalloc(&values, 4096));
    fat<<<1, 897>>>(values, 1);
    EQUAL(cudaGetLastError(), cudaErrorLaunchOutOfResources);
    fat<<<1, 896>>>(values, 1);
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
}

// NVIDIA's calculator is the oracle.
SCENARIO(occupancy) {
    cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 0));
    cudaOccDeviceProp device = properties;
    for (auto kernel : {fat, medium, tiled})
        for (int carveout : {-1, 0, 30, 100})
            for (int most_dynamic : {20000, 60000}) {
                OK(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, carveout));
                OK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_dynamic));
                cudaFuncAttributes attributes;
                OK(cudaFuncGetAttributes(&attributes, kernel));
                cudaOccFuncAttributes function = attributes;
                cudaOccDeviceState state;
                state.carveoutConfig = carveout;
                for (int threads = 1; threads <= 1056; threads += 31) {
                    for (size_t dynamic : {0, 1, 2175, 5661, 7169, 20001, 33000, 60000}) {
                        cudaOccResult expected;
                        int blocks;
                        OK(cudaOccMaxActiveBlocksPerMultiprocessor(&expected, &device, &function, &state, threads, dynamic));
                        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, dynamic));
                        EQUAL(blocks, expected.activeBlocksPerMultiprocessor);
                    }
                    for (int blocks = 1; blocks < 8; blocks++) {
                        size_t expected = 0, bytes = 0;
                        bool fits = !cudaOccAvailableDynamicSMemPerBlock(&expected, &device, &function, &state, blocks, threads);
                        EQUAL(!cudaOccupancyAvailableDynamicSMemPerBlock(&bytes, kernel, blocks, threads), fits);
                        EQUAL(bytes, expected);
                    }
                }
            }
}
