// Scales rows to length 1, but one row is all zeros. Try: lanescope run --trap-nan norm.cu
__global__ void normalise(float *rows, int width) {
    float *row = rows + threadIdx.x * width, sum = 0;
    for (int i = 0; i < width; i++) sum += row[i] * row[i];
    float length = sqrtf(sum);
    for (int i = 0; i < width; i++) row[i] /= length;
}

int main() {
    float host[3][2] = {{3, 4}, {0, 0}, {1, 1}}, *rows;
    cudaMalloc(&rows, sizeof host);
    cudaMemcpy(rows, host, sizeof host, cudaMemcpyHostToDevice);
    normalise<<<1, 3>>>(rows, 2);
    return cudaFree(rows) != cudaSuccess;
}
