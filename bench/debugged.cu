// A kernel to stop in and step through. The argument is the number of blocks.
#include <cstdlib>

__device__ float weigh(float value, int round) { return value * 0.5f + round; }

__global__ void smooth(float *values) {
    __shared__ float tile[256];
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    float value = values[index];
    for (int round = 0; round < 4; round++) {
        tile[threadIdx.x] = weigh(value, round);
        __syncthreads();
        value = tile[255 - threadIdx.x];
        __syncthreads();
    }
    values[index] = value;
}

int main(int, char **arguments) {
    int blocks = atoi(arguments[1]);
    float *values;
    cudaMalloc(&values, blocks * 256 * sizeof(float));
    smooth<<<blocks, 256>>>(values);
}
