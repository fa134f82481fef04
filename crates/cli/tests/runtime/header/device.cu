// The header on a device. With LANESCOPE_PRINT_RING, the variable STREAM names the ring's file.
#define __CUDA_NO_HALF_CONVERSIONS__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cuda/std/array>

#include "../programs/scenario.h"
#include "kernel.h"

#if defined(LANESCOPE_PRINT_RING)
#define OPEN_RING(...)                                                                                                 \
    lanescope::Ring ring(getenv("STREAM"), __VA_ARGS__);                                                               \
    TRUE(bool(ring))
#else
#define OPEN_RING(...)
#endif

SCENARIO(everything) {
    OPEN_RING(1024);
    values<<<1, 1>>>(1);
    OK(cudaDeviceSynchronize());
}

SCENARIO(function_kinds) {
    macros<<<1, 1>>>(1);
    generic<<<1, 1>>>(1);
    OK(cudaDeviceSynchronize());
    const int one = 1;
    EVERY_MACRO(one);
}

__host__ __device__ void print_cuda_types(int one) {
    const __half third = __float2half(one / 3.0f), least = __float2half(-6e-8f * one), most = __float2half(1e9f * one);
    lanescope::println(third, ' ', least, ' ', most, ' ', __float2bfloat16(-3.14f * one), ' ',
                       __nv_fp8_e4m3(1.5f * one));
    lanescope::println(make_float3(one, 2, 3), make_uchar2(one, 255), dim3(one, 2), __floats2half2_rn(one, 2),
                       cuda::std::array<int, 2>{one, 2});
    const __uint128_t top = (__uint128_t)one << 127;
    lanescope::println((__int128)top, ' ', ~(top - top));
    lanescope::println((__int128)(one - 1), ' ', (__int128)one * 10000000000000000000u);
    LANESCOPE_PRINTF("%.3f\n", third);
}

__global__ void cuda_types(int one) { print_cuda_types(one); }

SCENARIO(types) {
    print_cuda_types(1);
    cuda_types<<<1, 1>>>(1);
    OK(cudaDeviceSynchronize());
}

__global__ void greet() { lanescope::println("hello"); }

SCENARIO(greeting) {
    greet<<<dim3(1, 2), 2>>>();
    OK(cudaDeviceSynchronize());
}

SCENARIO(failure) {
    OPEN_RING(1024);
    bounded<<<1, 3>>>(2);
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
    exit(0);
}

#if defined(LANESCOPE_PRINT_RING)
__global__ void count(int lines) {
    const int first = (blockIdx.x * blockDim.x + threadIdx.x) * lines;
    for (int line = first; line < first + lines; line++) lanescope::println("line ", line);
}

SCENARIO(waiting) {
    OPEN_RING(64 << 10);
    count<<<40, 250>>>(100);
}

SCENARIO(dropping) {
    OPEN_RING(64 << 10, lanescope::WhenFull::drop);
    count<<<40, 250>>>(100);
    OK(cudaDeviceSynchronize());
    printf("%llu\n", ring.dropped());
    fflush(stdout);
}

__global__ void heavy(const int *large) {
    int many[40];
    for (int i = 0; i < 40; i++) many[i] = i;
    lanescope::println(many);
    const __nv_bfloat16 tile[] = {1.0f, 2.0f, 3.0f, 4.0f, 5.0f, 6.5f};
    lanescope::dump("tile", tile, 2, 3);
    if (large) lanescope::dump("large", large, 1024);
}

SCENARIO(records) {
    int *large;
    OK(cudaMalloc(&large, 4096));
    {
        OPEN_RING(1024);
        TRUE(!lanescope::Ring(getenv("STREAM")));
        heavy<<<1, 1>>>(large);
    }
    heavy<<<1, 1>>>(nullptr);
    OK(cudaDeviceSynchronize());
}

__global__ void hang(volatile int *flag) {
    lanescope::println("waiting");
    while (!*flag) {
    }
    lanescope::println("released");
}

// The kernel goes on only when a line has come on standard input.
SCENARIO(hanging) {
    int *flag;
    OK(cudaHostAlloc(&flag, sizeof *flag, cudaHostAllocMapped));
    *flag = 0;
    OPEN_RING(1024);
    hang<<<1, 1>>>(flag);
    getchar();
    *flag = 1;
}
#endif
