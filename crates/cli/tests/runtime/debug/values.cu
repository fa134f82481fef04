// Variables of every kind, in every address space.
#ifndef KERNEL_ONLY
#include <cstdio>
#endif

namespace shapes {
enum class Colour { Red, Green };
struct Point {
    float x, y;
};
template <typename T, int N>
struct Stack {
    T items[N];
    int size;
    __host__ __device__ void push(T item) { items[size++] = item; }
};
enum Corner { Sharp, Round };
using Count = unsigned long;
template <typename T, Corner C>
struct Box {
    struct Lid {
        T width;
    } lid;
    Corner corner;
};
struct Named {
    const char *name;
};
struct Circle : Named {
    Point centre;
    unsigned filled : 1, layer : 5;
};
}  // namespace shapes

namespace other {
struct Point {
    int row;
};
}  // namespace other

__device__ int counter = 7;
__constant__ float weights[3] = {0.5f, 0.25f, 0.125f};
__device__ long total = 11;  // between

__device__ shapes::Point midpoint(shapes::Point a, shapes::Point b) {
    shapes::Point middle{(a.x + b.x) / 2, (a.y + b.y) / 2};
    return middle;
}

__device__ double halve(int number) { return number / 2.0; }  // halving

__device__ int factorial(int n) {
    if (n < 2) return 1;
    return n * factorial(n - 1);
}

__device__ __forceinline__ int triple(int once) {
    int twice = once + once;
    return twice + once;  // inlined
}

extern "C" __global__ void show(int *out, shapes::Point origin, int scale) {
    __shared__ int tile[8];
    extern __shared__ short spare[];
    int t = threadIdx.x;
    char letter = 'a' + t;
    bool odd = t % 2;
    shapes::Colour colour = odd ? shapes::Colour::Green : shapes::Colour::Red;
    shapes::Stack<shapes::Point, 2> stack{};
    shapes::Circle circle;
    other::Point cell{t};
    shapes::Box<shapes::Count, shapes::Round> box{{5}, shapes::Round};
    circle.name = "ring", circle.centre = origin, circle.filled = 1, circle.layer = 9;
    tile[t] = 10 * t, spare[t] = -t;
    int *neighbour = &tile[(t + 1) % 8];
    __syncthreads();
    stack.push(midpoint(origin, {float(t), 4}));
    double half = halve(t);
    int product = factorial(4);
    product += triple(t);  // call_inlined
    out[t] = scale * product + letter + int(colour) + cell.row + *neighbour + half + circle.layer;  // ready
    out[t] += counter + weights[0] + total + stack.size + box.lid.width;
}

#ifndef KERNEL_ONLY
int main() {
    int *out, result;
    cudaMalloc(&out, 8 * sizeof(int));  // host
    show<<<1, 8, 16>>>(out, {1, 2}, 100);  // launch
    cudaMemcpy(&result, out + 3, sizeof result, cudaMemcpyDeviceToHost);
    printf("result %d\n", result);
}
#endif
