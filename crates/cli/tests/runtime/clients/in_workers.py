"""For pytest-xdist: each test leaves a finding, and neither fails."""

import cupy
import pytest


@pytest.mark.parametrize("name", ["first", "second"])
def test_race(name):
    source = f'extern "C" __global__ void {name}(int *out) {{ *out = blockIdx.x; }}'
    cupy.RawKernel("\n" * len(name) + source, name)((2,), (1,), (cupy.zeros(1, cupy.int32),))
    cupy.cuda.Device().synchronize()
