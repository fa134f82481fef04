"""CuPy: its own kernels and a raw one, which with an argument writes into the slack of the memory pool."""

import sys

import cupy

SOURCE = 'extern "C" __global__ void count(int *out) { out[threadIdx.x] = threadIdx.x; }'

values = cupy.empty(10, cupy.int32)
cupy.RawKernel(SOURCE, "count")((1,), (10 + len(sys.argv[1:]),), (values,))  # count
assert cupy.sort(-values * 2).tolist() == list(range(-18, 1, 2))
print("OK")
