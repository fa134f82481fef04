// Prints two numbered lines from each of BLOCKS x 250 threads. Some blocks take far longer than others.
#include "check.h"

__global__ void print(u32* sink) {
  u32 x = threadIdx.x;
  for (u32 n = blockIdx.x % 7 ? 0 : 2000; n; n--) x = mix(x + n);
  *sink = x;
  for (int round = 0; round < 2; round++) {
    printf("block %u %s thread %u\n", blockIdx.x, round ? "second" : "first", threadIdx.x);
    __syncthreads();
  }
}

int main(int, char** argv) {
  print<<<atoi(argv[1]), 250>>>(managed<u32>());
  finish("print");
  return verdict();
}
