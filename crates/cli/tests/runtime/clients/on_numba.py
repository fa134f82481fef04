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


@cuda.jit(debug=True, opt=False)
def scale(values, factor):
    index = cuda.grid(1)
    product = values[index] * factor
    values[index] = product  # scale


values = cuda.to_device(np.arange(64, dtype=np.int32))
if sys.argv[1:] == ["scale"]:
    scale[1, 8](values, 3)
else:
    sums = cuda.device_array(1 if sys.argv[1:] else 2, np.int32)
    warp_sums[1, 64](values, sums)
    assert list(sums.copy_to_host()) == [496, 1520]
print("OK")
