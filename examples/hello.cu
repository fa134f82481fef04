// Run with: lanescope run examples/hello.cu
#include <cassert>
#include <cstdio>

__global__ void square(int *values, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    assert(i < count);
    values[i] = i * i;
    printf("Hello from block %d, thread %d\n", blockIdx.x, threadIdx.x);
}

int main() {
    const int blocks = 2, threads = 3, count = blocks * threads;
    int *device_values, values[count];
    cudaMalloc(&device_values, sizeof values);
    square<<<blocks, threads>>>(device_values, count);
    cudaError_t error = cudaMemcpy(values, device_values, sizeof values, cudaMemcpyDeviceToHost);
    if (error != cudaSuccess) {
        fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(error));
        return 1;
    }
    printf("Squares:");
    for (int value : values) printf(" %d", value);
    printf("\n");
    cudaFree(device_values);
}
