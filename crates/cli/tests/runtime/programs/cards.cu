// Says what the device and its kernels are like.
#include <cstdio>

__global__ void identify(int *features) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    *features = 1;
#endif
}

int main() {
    cudaDeviceProp card;
    int *features;
    cudaGetDeviceProperties(&card, 0);
    cudaMallocManaged(&features, sizeof *features);
    printf("sm_%d%d, %d threads, %zu KiB, clusters %d", card.major, card.minor, card.maxThreadsPerMultiProcessor,
           card.sharedMemPerBlockOptin >> 10, card.clusterLaunch);
    cudaFuncSetAttribute(identify, cudaFuncAttributeMaxDynamicSharedMemorySize, 200 << 10);
    identify<<<1, 1, 200 << 10>>>(features);
    cudaDeviceSynchronize();
    printf(": %s, specific %d\n", cudaGetErrorName(cudaGetLastError()), *features);
}
