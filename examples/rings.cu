// A million threads with a template type. Try: lanescope debug rings.cu
namespace geo {
template <class T, int N> struct Ring {
    T items[N];
    int head;

    __device__ void push(T item) {
        items[head] = item;
        head = (head + 1) % N;
    }
};
}

__global__ void newest(int *out) {
    geo::Ring<int, 4> ring{};
    for (int i = 0; i < threadIdx.x % 8; i++) ring.push(10 * i);
    out[blockIdx.x * blockDim.x + threadIdx.x] = ring.items[(ring.head + 3) % 4];
}

int main() {
    int *out;
    cudaMalloc(&out, 4096 * 256 * sizeof(int));
    newest<<<4096, 256>>>(out);
    cudaFree(out);
}
