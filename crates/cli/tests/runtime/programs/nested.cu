// Kernels that launch kernels. Each appends a digit, so the result tells their order.
#include "scenario.h"

__managed__ long long trail;

__global__ void append(int digit) { trail = 10 * trail + digit; }

__global__ void descend(int depth) {
    append<<<1, 1, 0, cudaStreamTailLaunch>>>(depth);
    cudaStream_t stream;
    cudaEvent_t event;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (depth < 3) descend<<<1, 1>>>(depth + 1);
    cudaEventRecord(event);
    cudaStreamWaitEvent(stream, event);
    append<<<1, 1, 0, stream>>>(0);
    cudaEventDestroy(event);
    cudaStreamDestroy(stream);
}

SCENARIO(order) {
    append<<<1, 1>>>(9);
    descend<<<1, 1>>>(1);
    append<<<1, 1>>>(8);
    OK(cudaDeviceSynchronize());
    EQUAL(trail, 90302018);
}

__global__ void sum(int *values) {
    atomicAdd((unsigned long long *)&trail, values[threadIdx.x]);
    __syncthreads();
    if (threadIdx.x == 0) cudaFree(values);
}

__global__ void spawn() {
    int *values;
    cudaMalloc(&values, 8);
    values[0] = threadIdx.x, values[1] = 100;
    sum<<<1, threadIdx.x == 3 ? 2000 : 2>>>(values);
    if (cudaPeekAtLastError()) printf("%d: %s\n", threadIdx.x, cudaGetErrorString(cudaGetLastError())), cudaFree(values);
}

SCENARIO(refusal) {
    spawn<<<1, 4>>>();
    OK(cudaDeviceSynchronize());
    EQUAL(trail, 303);
}
