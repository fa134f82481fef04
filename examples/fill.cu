// Writes one element too many. Try: lanescope run fill.cu
__device__ void put(int *values, int index) {
    values[index] = 1;
}

__global__ void fill(int *values, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index <= count) put(values, index);
}

int main() {
    int *values;
    cudaMalloc(&values, 100 * sizeof(int));
    fill<<<4, 32>>>(values, 100);
    return cudaFree(values) != cudaSuccess;
}
