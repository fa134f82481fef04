// For NVRTC and for HIP.
#include "values.h"

extern "C" __global__ void values(int one) { print_values(one); }

extern "C" __global__ void bounded(int count) {
    lanescope::timestamp("start");
    LANESCOPE_ASSERT_LT(threadIdx.x, unsigned(count), "at ", threadIdx);
}
