// The header on an AMD device.
#include "../programs/scenario.h"
#include "kernel.h"

SCENARIO(everything) {
    values<<<1, 1>>>(1);
    OK(hipDeviceSynchronize());
}

SCENARIO(failure) {
    bounded<<<1, 3>>>(2);
    puts(hipGetErrorName(hipDeviceSynchronize()));
    exit(0);
}

extern "C" __global__ void greet(int extra) { printf("thread %d\n", int(blockIdx.x * blockDim.x + threadIdx.x) + extra); }

SCENARIO(crowd) {
    greet<<<40, 100>>>(0);
    OK(hipDeviceSynchronize());
}
