"""CuPy's pools under `check`: the counts stay right, and no block is reused, even by a pool of the program's own."""

import cupy
import cupyx
import numpy

POISON = -32769

pool = cupy.cuda.MemoryPool()
pool.set_limit(size=2048)
with cupy.cuda.using_allocator(pool.malloc):
    ones = cupy.ones(10, cupy.int32)
    assert pool.used_bytes() == pool.total_bytes() == 512
    del ones
    assert pool.used_bytes() == 0
    assert cupy.empty(10, cupy.int32).get()[0] == POISON
    try:
        cupy.empty(4096, cupy.int8)
    except cupy.cuda.memory.OutOfMemoryError:
        print("over the limit")

kept = cupy.asarray(numpy.arange(200, dtype=numpy.int32))
assert cupy.get_default_memory_pool().used_bytes() == 1024

cupyx.zeros_pinned(10, numpy.int32)
assert cupyx.empty_pinned(10, numpy.int32)[0] == POISON

with cupy.cuda.Stream(non_blocking=True) as stream:
    cupy.cuda.Device().synchronize()
    stream.begin_capture()
    result = (kept + 1) * 2
    stream.end_capture().launch()
    assert result.get()[199] == 400
