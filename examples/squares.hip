// Try: lanescope run squares.hip
#include <hip/hip_runtime.h>

#include <cstdio>

extern "C" __global__ void square(int *values) { values[threadIdx.x] = threadIdx.x * threadIdx.x; }

int main() {
    int *device, host[4];
    if (hipMalloc(&device, sizeof host)) return 1;
    square<<<1, 4>>>(device);
    if (hipMemcpy(host, device, sizeof host, hipMemcpyDeviceToHost)) return 1;
    printf("%d %d %d %d\n", host[0], host[1], host[2], host[3]);
    return hipFree(device);
}
