// What the two halves of a program with relocatable device code share.
#include <cstdio>

extern __constant__ int table[2];
extern __device__ int calls;
__device__ int twenty_times(const int *value);

template <typename T> __device__ __noinline__ T twice(T value) { return 2 * value; }
