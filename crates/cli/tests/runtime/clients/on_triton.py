"""Triton on CuPy's memory: a sum, which with an argument lacks its mask."""

import sys
from types import SimpleNamespace

import cupy
import triton
import triton.language as tl


@triton.jit
def add_up(values, total, count, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(total, tl.sum(tl.load(values + offsets, mask=offsets < count, other=0)))  # load


def tensor(array):
    return SimpleNamespace(data_ptr=lambda: array.data.ptr, dtype=array.dtype)


values, total = cupy.arange(100, dtype=cupy.int32), cupy.zeros(1, cupy.int32)
add_up[(1,)](tensor(values), tensor(total), 128 if sys.argv[1:] else 100, size=128)
assert total.item() == 4950
print("OK")
