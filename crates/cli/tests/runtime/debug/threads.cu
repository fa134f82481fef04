// Many threads, and launches that go wrong or never end.
#include <unistd.h>

#include <cassert>

#include "../programs/scenario.h"

__device__ int launches;

__device__ void scale(float &value, float factor) {
    value *= factor;
    return;  // scaled
}

__global__ void mirror(int *out) {
    __shared__ int tile[512];
    int t = threadIdx.x + blockDim.x * threadIdx.y;
    float level = t;
    scale(level, 0.5f);  // call
    tile[t] = 1000 * blockIdx.x + t;  // fill
    __syncthreads();
    int value = tile[511 - t];
    for (int i = 0; i < 3; i++) value += i;  // loop
    out[512 * blockIdx.x + t] = value;  // store
    if (t == 77 && blockIdx.x == 2) launches++;
}

SCENARIO(twice) {
    int *out;
    OK(cudaMalloc(&out, 8 * 512 * sizeof(int)));
    printf("before\n");
    mirror<<<8, dim3(256, 2)>>>(out);
    OK(cudaMemset(out, 0xff, 8 * 512 * sizeof(int)));
    mirror<<<8, dim3(256, 2)>>>(out);  // second
}

__global__ void branch(int *out) {
    int t = threadIdx.x;
    if (t == 0) return;
    if (t % 2)
        out[t] = 1;  // odd
    else
        out[t] = 2;  // even
    __syncthreads();
    out[t]++;  // joined
}

SCENARIO(diverge) {
    int *out;
    OK(cudaMalloc(&out, 4 * sizeof(int)));
    branch<<<1, 4>>>(out);
}

// The first block waits for the last, so all are under way at once.
__global__ void relay(volatile int *turn) {
    while (*turn != gridDim.x - 1 - blockIdx.x) {
    }
    *turn = *turn + 1;  // pass
}

SCENARIO(wait) {
    int *turn;
    OK(cudaMalloc(&turn, sizeof(int)));
    relay<<<3, 1>>>(turn);
}

__global__ void borrow() {
    int *cell = (int *)malloc(sizeof(int));  // allocate
    *cell = 5;
    printf("cell %d\n", *cell);
    free(cell);  // free
}  // freed

SCENARIO(heap) { borrow<<<1, 1>>>(); }

__global__ void gather(int *values, int stride) {
    int at = threadIdx.x * stride;
    int value = values[at];  // gather
    assert(value != 0 || threadIdx.x < 2);  // insist
}

SCENARIO(fail) {
    int *values;
    OK(cudaMalloc(&values, 9 * sizeof(int)));
    gather<<<1, 4>>>(values, 3);
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}

__global__ void spin() {
    printf("spinning\n");
    for (volatile bool waiting = true; waiting;) {
    }
}

SCENARIO(hang) { spin<<<1, 1>>>(); }

SCENARIO(hang_on_host) {
    printf("spinning\n"), fflush(stdout);
    pause();
}
