"""cuda.core: a cubin from NVRTC, on pinned memory."""

import ctypes

from cuda.core import Device, LaunchConfig, LegacyPinnedMemoryResource, Program, ProgramOptions, launch

device = Device()
device.set_current()
source = 'extern "C" __global__ void square(int *out) { out[threadIdx.x] = threadIdx.x * threadIdx.x; }'
kernel = Program(source, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin").get_kernel("square")
memory, stream = LegacyPinnedMemoryResource().allocate(16), device.create_stream()
launch(stream, LaunchConfig(grid=1, block=4), kernel, memory)
stream.sync()
assert list((ctypes.c_int * 4).from_address(int(memory.handle))) == [0, 1, 4, 9]
print("OK")
