// One MMA on a tensor core, whose last bit depends on the GPU. Try: lanescope run --device sm_90 tile.cu
#include <mma.h>

#include <cstdio>

using namespace nvcuda::wmma;

__managed__ __align__(32) half a[256], b[256];
__managed__ __align__(32) float c[256];

__global__ void multiply() {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, b, 16);
    fill_fragment(sum, 1.0f);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, 16, mem_row_major);
}

int main() {
    for (int i = 0; i < 256; i++) a[i] = 0x1p-12f, b[i] = 0x1p-13f;
    multiply<<<1, 32>>>();
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    printf("1 + 16 * 2^-25 = %.8f\n", c[0]);
}
