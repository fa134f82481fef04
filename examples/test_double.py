"""A Numba kernel and its test. Try: lanescope check pytest"""

import numpy as np
from numba import cuda


@cuda.jit
def double(values):
    i = cuda.grid(1)
    if i < values.size:
        values[i] *= 2


def test_double():
    values = cuda.to_device(np.arange(100_000))
    double[391, 256](values)
    assert values.copy_to_host()[-1] == 199_998


if __name__ == "__main__":
    test_double()
