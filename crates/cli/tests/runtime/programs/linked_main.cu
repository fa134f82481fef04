#include "linked.h"

__global__ void answer(int index) { printf("main %d", twenty_times(table + index) + twice(table[0])); }

int main() {
    int count;
    answer<<<1, 1>>>(1);
    cudaMemcpyFromSymbol(&count, calls, sizeof count);
    printf(", calls %d\n", count);
    answer<<<1, 1>>>(2);
    return cudaDeviceSynchronize() != cudaErrorIllegalAddress;
}
