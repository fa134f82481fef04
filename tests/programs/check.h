// What the test programs share. Each prints its mismatches, and OK if there were none.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>

using u32 = uint32_t;
using u64 = unsigned long long;

#define BOTH __host__ __device__
#define OUTLINED __attribute__((noinline)) BOTH

inline int mismatches = 0;

inline void require(cudaError_t error, const char* what) {
  if (error == cudaSuccess) return;
  printf("%s: %s\n", what, cudaGetErrorName(error));
  exit(1);
}

inline int verdict() {
  if (mismatches == 0) puts("OK");
  return mismatches != 0;
}

// Scrambles a number, for inputs that follow no pattern.
BOTH inline u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x45d9f3bu;
  x = (x ^ x >> 16) * 0x45d9f3bu;
  return x ^ x >> 16;
}

BOTH inline u32 volume(dim3 size) { return size.x * size.y * size.z; }
BOTH inline u32 flatten(dim3 at, dim3 size) { return (at.z * size.y + at.y) * size.x + at.x; }
__device__ inline u32 in_block() { return flatten({threadIdx.x, threadIdx.y, threadIdx.z}, blockDim); }
__device__ inline u32 in_grid() {
  return flatten({blockIdx.x, blockIdx.y, blockIdx.z}, gridDim) * volume(blockDim) + in_block();
}

// Zeroed memory that host and device share. It lasts until the program ends.
template <class T>
T* managed(size_t count = 1) {
  T* memory;
  require(cudaMallocManaged(&memory, count * sizeof(T)), "cudaMallocManaged");
  require(cudaMemset(memory, 0, count * sizeof(T)), "cudaMemset");
  require(cudaDeviceSynchronize(), "cudaMemset");
  return memory;
}

inline void finish(const char* name) {
  require(cudaGetLastError(), name);
  require(cudaDeviceSynchronize(), name);
}

// Waits for the kernel, and reports the first element that is not `want(index)`.
template <class T, class Want>
void expect(const char* name, const T* got, u32 count, Want want) {
  finish(name);
  for (u32 i = 0; i < count; i++) {
    T wanted = want(i);
    if (got[i] == wanted) continue;
    printf("%s: element %u of %u is %#llx, not %#llx\n", name, i, count, (u64)got[i], (u64)wanted);
    mismatches++;
    return;
  }
}

template <u64 (*function)(u32)>
__global__ void __launch_bounds__(1024) tabulate(u64* out) {
  out[in_grid()] = function(in_grid());
}

// Runs `function(index)` in every thread and compares it with `want(index)`.
template <u64 (*function)(u32), class Want>
void expect_each(const char* name, dim3 grid, dim3 block, Want want) {
  u32 count = volume(grid) * volume(block);
  u64* out = managed<u64>(count);
  tabulate<function><<<grid, block>>>(out);
  expect(name, out, count, want);
}

// Whole warps, partial warps, one thread, the largest block, and rows that straddle warps.
inline const dim3 SHAPES[] = {{64}, {1}, {33}, {1024}, {16, 16}, {7, 5, 3}, {48, 11}, {2, 2, 64}};

// The rest of the arguments are the expected value, in terms of the thread's index `i`.
#define EXPECT_EACH(function, grid, block, ...) \
  expect_each<function>(#function, grid, block, [&](u32 i) -> u64 { return __VA_ARGS__; })
#define SAME_AS_HOST(function) \
  for (dim3 shape : SHAPES) EXPECT_EACH(function, dim3(2, 1, 2), shape, function(i))
