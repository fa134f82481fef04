// For NVRTC and for HIP.
#include "values.h"

extern "C" __global__ void values(int one) { print_values(one); }

extern "C" __global__ void bounded(int count) {
    lanescope::timestamp("start");
    LANESCOPE_ASSERT_LT(threadIdx.x, unsigned(count), "at ", threadIdx);
}

// nvcc gives the lambdas in a macro the execution space of the function around them, so each kind needs a test.
#define EVERY_MACRO(one)                                                                                               \
    LANESCOPE_PRINTF("%d ", one);                                                                                      \
    LANESCOPE_ASSERT(one == 1, "with ", one);                                                                          \
    LANESCOPE_ASSERT_EQ(one, 1);                                                                                       \
    LANESCOPE_ASSERT_GE(LANESCOPE_SHOW(one), 1, "at least")

__device__ inline void on_device(int one) { EVERY_MACRO(one); }

template <class T>
struct Member {
    __device__ Member(T one) { EVERY_MACRO(one); }
};

template <class T>
__global__ void generic(T one) { EVERY_MACRO(one); }

extern "C" __global__ void macros(int one) {
    EVERY_MACRO(one);
    on_device(one);
    Member<int> member(one);
    [](auto one) { EVERY_MACRO(one); }(one);
}
