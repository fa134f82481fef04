// One kernel for each way in which a cubin holds an address of code.
#include <cassert>
#include <cstdio>

#ifndef FACTOR
#define FACTOR 0x1235
#endif

extern "C" __global__ void scale(int *values) { values[threadIdx.x] *= FACTOR; }

extern "C" __global__ void report(float *values) {
    assert(values[0] > 0);
    printf("é %f\n", values[1] / values[2]);
    __syncthreads();
    values[threadIdx.x] = __shfl_down_sync(~0u, values[3], 1) + !malloc(4);
}

extern "C" __global__ void interpret(int *values, const int *code, int count) {
    int sum = values[threadIdx.x];
#pragma unroll 1
    for (int at = 0; at < count; at++) {
        switch (code[at + threadIdx.x]) {
        case 0: sum += values[1]; break;
        case 1: values[9] = sum *= 7; break;
        case 2: sum ^= values[2] << 3; break;
        case 3: sum = __popc(sum); break;
        case 4: values[4] = sum; break;
        case 5: sum = __brev(sum) + values[5]; break;
        case 6: sum = min(sum, values[6]); break;
        case 7: sum = atomicAdd(values + 7, sum); break;
        }
    }
    values[threadIdx.x] = sum;
}

__device__ __noinline__ int increment(int value) { return value + 1; }
__device__ __noinline__ int twice(int value) { return value * 2; }
__device__ int (*operations[2])(int) = {increment, twice};

extern "C" __global__ void dispatch(int *values, cudaTextureObject_t texture) {
    values[threadIdx.x] = operations[values[0] & 1](tex1Dfetch<int>(texture, threadIdx.x));
}

int main() {}

// Conversions whose source is a constant or a uniform register.
extern "C" __global__ void convert(double *wide, float *narrow, float factor, unsigned long long count) {
    wide[threadIdx.x] *= factor;
    narrow[threadIdx.x] *= count;
    narrow[threadIdx.x + 32] *= blockDim.x;
    wide[threadIdx.x + 32] = threadIdx.x / (count * blockIdx.x + 1);
}
