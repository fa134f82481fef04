// Small programs whose cost is the runtime's, not a kernel's. See README.md.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

__global__ void empty() {}
__global__ void print() { printf("block %d thread %d has %.2f\n", blockIdx.x, threadIdx.x, threadIdx.x * 0.25f); }
__global__ void fill(int* words) { words[blockIdx.x * blockDim.x + threadIdx.x] = threadIdx.x; }

static void finish() {
  if (cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) exit(1);
}

// Prints the mean seconds of a launch.
static void time_launches(int count, bool wait_for_each) {
  empty<<<1, 32>>>();
  finish();
  auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; i++) {
    empty<<<1, 32>>>();
    if (wait_for_each) finish();
  }
  finish();
  printf("%.9f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count);
}

// Prints the mean seconds of a node, in a graph that is a chain of 100 empty kernels.
static void time_replays(int count) {
  cudaGraph_t graph;
  cudaGraphExec_t chain;
  cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
  for (int i = 0; i < 100; i++) empty<<<1, 32, 0, cudaStreamPerThread>>>();
  cudaStreamEndCapture(cudaStreamPerThread, &graph);
  if (cudaGraphInstantiate(&chain, graph) != cudaSuccess) exit(1);
  auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; i++) {
    cudaGraphLaunch(chain, 0);
    finish();
  }
  printf("%.9f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count / 100);
}

int main(int argc, char** argv) {
  if (argc != 3) return 0;  // The baseline for start-up: no CUDA call at all.
  std::string job = argv[1];
  int size = atoi(argv[2]);
  if (job == "queued" || job == "awaited") {
    time_launches(size, job == "awaited");
  } else if (job == "replays") {
    time_replays(size);
  } else if (job == "lines") {
    print<<<(size + 249) / 250, size < 250 ? size : 250>>>();
  } else if (job == "mebibytes") {
    int* words;
    if (cudaMalloc(&words, size_t(size) << 20) != cudaSuccess) return 1;
    fill<<<size * 1024, 256>>>(words);
  } else {
    return 2;
  }
  finish();
}
