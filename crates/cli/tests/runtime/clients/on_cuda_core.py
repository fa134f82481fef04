"""cuda.core: cubins from NVRTC and nvJitLink, on pinned memory."""

import ctypes

from cuda.core import (
    Device,
    LaunchConfig,
    LegacyPinnedMemoryResource,
    Linker,
    LinkerOptions,
    ObjectCode,
    Program,
    ProgramOptions,
    launch,
)

device = Device()
device.set_current()
arch = f"sm_{device.arch}"
memory, stream = LegacyPinnedMemoryResource().allocate(16), device.create_stream()


def build(source: str, kind: str, **options: bool) -> ObjectCode:
    return Program(f'extern "C" {{ {source} }}', "c++", ProgramOptions(arch=arch, **options)).compile(kind)


def results(code: ObjectCode) -> list[int]:
    launch(stream, LaunchConfig(grid=1, block=4), code.get_kernel("k"), memory)
    stream.sync()
    return list((ctypes.c_int * 4).from_address(int(memory.handle)))


squares = build("__global__ void k(int *out) { out[threadIdx.x] = threadIdx.x * threadIdx.x; }", "cubin")
assert results(squares) == [0, 1, 4, 9]

# Only PTX calls `twice`, so the optimiser of the LTO code sees no use of it.
caller = "__device__ int twice(int); __global__ void k(int *out) { out[threadIdx.x] = twice(out[threadIdx.x]); }"
parts = [
    build(caller, "ptx", relocatable_device_code=True),
    build("__device__ int twice(int x) { return 2 * x; }", "ltoir", link_time_optimization=True),
]
linked = Linker(*parts, options=LinkerOptions(arch=arch, link_time_optimization=True)).link("cubin")
assert results(linked) == [0, 2, 8, 18]

# ptxas, which NVRTC runs for a cubin, may fuse these unless it is told not to. The product alone overflows.
overflow = """__global__ void k(int *out) {
    asm("{ .reg .f32 x; cvt.rn.f32.s32 x, %0; add.f32 x, x, 2e19; "
        "mul.f32 x, x, x; add.f32 x, x, -3e38; mov.b32 %0, x; }"
        : "+r"(out[threadIdx.x]));
}"""
assert results(build(overflow, "cubin", fma=False)) == [0x7F800000] * 4
assert results(build(overflow, "cubin")) != [0x7F800000] * 4
print("OK")
