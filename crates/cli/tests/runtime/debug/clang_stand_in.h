// What values.cu needs of CUDA's headers.
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))

struct ThreadIndex {
    __declspec(property(get = read_x)) unsigned x;
    static __device__ __forceinline__ unsigned read_x() { return __nvvm_read_ptx_sreg_tid_x(); }
};
extern const __device__ __attribute__((weak)) ThreadIndex threadIdx;
