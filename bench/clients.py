"""Times a tiled product in Numba, or with `cupy` the import of CuPy and a first kernel. Prints the seconds."""

import importlib
import sys
import time
from typing import Any

TILE = 16


def first_cupy_kernel() -> float:
    start = time.perf_counter()
    cupy = importlib.import_module("cupy")
    assert int((cupy.arange(100) * 2).sum()) == 9900
    return time.perf_counter() - start


def tiled_product(side: int) -> float:
    """The time for each multiplication, so that the simulator can be given a smaller product."""
    numpy, numba = importlib.import_module("numpy"), importlib.import_module("numba")
    # The simulator replaces this global while a kernel runs.
    global cuda
    cuda = importlib.import_module("numba.cuda")
    single = numba.float32

    def multiply(a: Any, b: Any, c: Any) -> None:
        # The simulator tells shared arrays apart by their lines.
        left = cuda.shared.array((TILE, TILE), single)
        right = cuda.shared.array((TILE, TILE), single)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        column, row = cuda.grid(2)
        total = single(0)
        for start in range(0, a.shape[1], TILE):
            left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
            cuda.syncthreads()
            for k in range(TILE):
                total += left[y, k] * right[k, x]
            cuda.syncthreads()
        c[row, column] = total

    matrix = numpy.random.default_rng(1).random((side, side), dtype="float32")
    a, c = cuda.to_device(matrix), cuda.device_array_like(matrix)
    kernel, best = cuda.jit(multiply)[(side // TILE,) * 2, (TILE, TILE)], float("inf")
    for _ in range(3):
        start = time.perf_counter()
        kernel(a, a, c)
        cuda.synchronize()
        best = min(best, time.perf_counter() - start)
    assert numpy.allclose(c.copy_to_host(), matrix @ matrix, rtol=1e-4)
    return best / side**3


cuda: Any
if __name__ == "__main__":
    print(first_cupy_kernel() if sys.argv[1] == "cupy" else tiled_product(int(sys.argv[1])))
