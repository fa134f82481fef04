// A small Thrust program, which has megabytes of PTX when it is built with -G.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>
#include <thrust/transform.h>

#include <cstdio>

struct Scramble {
    __host__ __device__ int operator()(int index) const { return index * 7919 % 1000; }
};

int main() {
    thrust::device_vector<int> keys(1000);
    thrust::device_vector<float> values(1000);
    thrust::tabulate(keys.begin(), keys.end(), Scramble());
    thrust::sort(keys.begin(), keys.end());
    thrust::transform(keys.begin(), keys.end(), values.begin(), thrust::negate<float>());
    printf("%g\n", thrust::reduce(values.begin(), values.end()));
}
