// Findings must lead to the user's code: to the callers of inlined functions, and to the host's launch.
#include <cuda/atomic>
#include <cuda/std/tuple>

#include "buffer.h"

template <typename T> __device__ __forceinline__ T get(const T *values, int index) { return values[index]; }
template <typename T> __device__ __forceinline__ void put(T *values, int index, T value) { values[index] = value; }
__device__ __forceinline__ int get_next(const int *values, int index) {
    return get(values, index + 1); // overrun:out-of-bounds
}

__global__ void smooth(const int *in, int *out) {
    int here = get(in, threadIdx.x);
    int next = get_next(in, threadIdx.x); // overrun:out-of-bounds
    out[threadIdx.x] = here + next;
}

SCENARIO(overrun) {
    smooth<<<1, 32>>>(Buffer<>(32), Buffer<>()); // overrun:out-of-bounds
}

__global__ void reverse(int *out) {
    __shared__ int tile[64];
    put<int>(tile, threadIdx.x, 1); // race:race graph:race
    out[threadIdx.x] = get(tile, 63 - threadIdx.x); // race:race graph:race
}

// A host function may have the name of the kernel that it launches.
void reverse(const Buffer<> &out, int threads) {
    reverse<<<1, threads>>>(out.data); // race:race
}

SCENARIO(race) { reverse(Buffer<>(), 64); }

SCENARIO(graph) {
    Buffer<> out;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    reverse<<<1, 64, 0, cudaStreamPerThread>>>(out.data);
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, cudaStreamPerThread)); // graph:race
}

__global__ void choose(const int *set, const int *unset, int *out) {
    int first = get(set, 0);
    int second = get(unset, 0); // undefined:uninitialized
    if (first < second) __stcg(out, 1); // undefined:uninitialized
}

SCENARIO(undefined) {
    choose<<<1, 1>>>(Buffer<>(), Unset<>(), Buffer<>()); // undefined:uninitialized
}

template <typename Tag> __global__ void count(int *counter) {
    cuda::atomic_ref<int, cuda::thread_scope_block>(*counter).fetch_add(1); // library:race
}

SCENARIO(library) {
    using Pair = cuda::std::tuple<unsigned long long, unsigned long long>;
    count<cuda::std::tuple<Pair, Pair, Pair>><<<2, 1>>>(Buffer<>()); // library:race
}

SCENARIO(never_written) {
    int values[64];
    OK(cudaMemcpy(values, Unset<>(), sizeof values, cudaMemcpyDeviceToHost));
}
