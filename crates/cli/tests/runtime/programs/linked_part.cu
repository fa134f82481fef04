#include "linked.h"

__constant__ int table[2] = {1, 2};
__device__ int calls;

__device__ int twenty_times(const int *value) {
    int result = twice(*value * 10);
    printf("part %d\n", result);
    calls++;
    return result;
}
