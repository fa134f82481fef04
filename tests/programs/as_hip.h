// Lets the programs that use little of CUDA build as HIP.
#pragma once

#define cudaError_t hipError_t
#define cudaSuccess hipSuccess
#define cudaGetErrorName hipGetErrorName
#define cudaGetLastError hipGetLastError
#define cudaMallocManaged hipMallocManaged
#define cudaMemset hipMemset
#define cudaDeviceSynchronize hipDeviceSynchronize
#define cudaDeviceSetLimit(...) hipSuccess
#define __grid_constant__

// On the host, HIP's own take only `int`.
#include <algorithm>
#include <cmath>
#define min std::min
#define max std::max

// Those of HIP 5.2 do not compile for gfx1100 without optimisation.
__device__ inline int count_in_block(bool holds) {
  __shared__ int count;
  __syncthreads();
  if (threadIdx.x + threadIdx.y + threadIdx.z == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, holds);
  __syncthreads();
  return count;
}
#define __syncthreads_count count_in_block
#define __syncthreads_or count_in_block
