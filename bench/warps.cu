// Two kernels that OpenCL cannot express: one of shuffles, and one of tensor cores. See README.md.
#include <cuda_fp16.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

constexpr int KEYS = 1 << 22, SIDE = 1024, TILE = 64;

// Each warp sorts its 32 keys with a bitonic network of 15 shuffles.
__global__ void sort_warps(const int* in, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32, key = in[i];
#pragma unroll
  for (int run = 2; run <= 32; run *= 2)
#pragma unroll
    for (int step = run / 2; step > 0; step /= 2) {
      int other = __shfl_xor_sync(~0u, key, step);
      key = !(lane & step) == !(lane & run) ? min(key, other) : max(key, other);
    }
  out[i] = key;
}

__device__ void load_tiles(unsigned (&words)[4], const half* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(unsigned(__cvta_generic_to_shared(row))));
}

// C = A * transpose(B). A block makes a tile of C, and each of its four warps 16 rows of that.
__global__ void multiply(const half* a, const half* b, float* c) {
  __shared__ alignas(16) half tiles[2][TILE][TILE + 8];
  int lane = threadIdx.x % 32, band = threadIdx.x / 32 * 16, top = blockIdx.y * TILE, left = blockIdx.x * TILE;
  float sums[TILE / 8][4] = {};
  for (int start = 0; start < SIDE; start += TILE) {
    for (int row = threadIdx.x / 8, column = threadIdx.x % 8 * 8; row < TILE; row += 16) {
      *(uint4*)&tiles[0][row][column] = *(const uint4*)&a[(top + row) * SIDE + start + column];
      *(uint4*)&tiles[1][row][column] = *(const uint4*)&b[(left + row) * SIDE + start + column];
    }
    __syncthreads();
    for (int k = lane / 16 * 8; k < TILE; k += 16) {
      unsigned x[4], y[4];
      load_tiles(x, &tiles[0][band + lane % 16][k]);
#pragma unroll
      for (int n = 0; n < TILE / 8; n++) {
        if (n % 2 == 0) load_tiles(y, &tiles[1][8 * n + lane % 16][k]);
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
            : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[n % 2]), "r"(y[n % 2 + 2]));
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < TILE / 2; i++)
    c[(top + band + lane / 4 + i / 2 % 2 * 8) * SIDE + left + i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
}

template <class T>
static T* numbers(int count, int spread) {
  T* values;
  if (cudaMallocManaged(&values, count * sizeof(T)) != cudaSuccess) exit(1);
  std::generate_n(values, count, [=] { return T(rand() % spread - spread / 2); });
  return values;
}

// Prints the seconds of the best of three launches.
template <class Launch>
static void measure(Launch launch) {
  double best = 1e9;
  for (int round = 0; round < 3; round++) {
    auto start = std::chrono::steady_clock::now();
    launch();
    if (cudaDeviceSynchronize() != cudaSuccess) exit(1);
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  printf("%.6f\n", best);
}

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == std::string("shuffles")) {
    int *in = numbers<int>(KEYS, 1000), *out = numbers<int>(KEYS, 1);
    measure([=] { sort_warps<<<KEYS / 256, 256>>>(in, out); });
    for (int* warp = in; warp < in + KEYS; warp += 32) std::sort(warp, warp + 32);
    return !std::equal(in, in + KEYS, out);
  }
  half *a = numbers<half>(SIDE * SIDE, 9), *b = numbers<half>(SIDE * SIDE, 9);
  float* c = numbers<float>(SIDE * SIDE, 1);
  measure([=] { multiply<<<dim3(SIDE / TILE, SIDE / TILE), 128>>>(a, b, c); });
  for (int i = 0; i < SIDE * SIDE; i += 97) {
    for (int k = 0; k < SIDE; k++) c[i] -= float(a[i / SIDE * SIDE + k]) * float(b[i % SIDE * SIDE + k]);
    if (c[i] != 0) return 1;
  }
}
