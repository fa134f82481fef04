// A correct program. Try: lanescope run -DN=64 saxpy.cu
#include <cstdio>

__global__ void saxpy(int n, float a, const float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

#ifndef N
#define N 1024
#endif

int main() {
    float *x, *y;
    cudaMallocManaged(&x, N * sizeof(float));
    cudaMallocManaged(&y, N * sizeof(float));
    for (int i = 0; i < N; i++) x[i] = i, y[i] = 1;
    saxpy<<<(N + 255) / 256, 256>>>(N, 2, x, y);
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    printf("y[%d] = %g\n", N - 1, y[N - 1]);
    cudaFree(x);
    cudaFree(y);
}
