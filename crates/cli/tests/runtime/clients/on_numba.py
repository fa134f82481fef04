"""Numba: a warp's sum, or with an argument a kernel that goes wrong."""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def warp_sums(values, sums):
    total = values[cuda.grid(1)]
    for distance in (16, 8, 4, 2, 1):
        total += cuda.shfl_down_sync(0xFFFFFFFF, total, distance)
    if cuda.laneid == 0:
        sums[cuda.grid(1) // 32] = total  # sums


@cuda.jit
def meet():
    cuda.cg.this_grid().sync()


@cuda.jit(debug=True, opt=False)
def scale(values, factor):
    index = cuda.grid(1)
    product = values[index] * factor
    values[index] = product  # scale


values = cuda.to_device(np.arange(64, dtype=np.int32))
if sys.argv[1:] == ["scale"]:
    scale[1, 8](values, 3)
else:
    for count in (1, 2) if sys.argv[1:] else (2,):
        try:
            sums = cuda.device_array(count, np.int32)
            warp_sums[1, 64](values, sums)
            assert list(sums.copy_to_host()) == [496, 1520]
        except cuda.cudadrv.driver.CudaAPIError:
            print("failed with", count)
    meet[2, 32]()
    cuda.synchronize()
print("OK")
