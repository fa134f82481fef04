// The little of HIP's headers that device code needs, so that the tests can do without ROCm.
#pragma once

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))

extern "C" __device__ int printf(const char *, ...);

// As in HIP, these are empty classes that convert to a number.
template <bool is_thread>
struct Coordinates {
    template <int axis>
    struct Axis {
        __device__ operator unsigned() const {
            const unsigned thread[] = {__builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y(),
                                       __builtin_amdgcn_workitem_id_z()};
            const unsigned block[] = {__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(),
                                      __builtin_amdgcn_workgroup_id_z()};
            return is_thread ? thread[axis] : block[axis];
        }
    };
    static constexpr Axis<0> x = {};
    static constexpr Axis<1> y = {};
    static constexpr Axis<2> z = {};
};

constexpr Coordinates<true> threadIdx;
constexpr Coordinates<false> blockIdx;

__device__ inline unsigned long long atomicAdd(unsigned long long *to, unsigned long long value) {
    return __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}
__device__ inline void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
__device__ inline void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
__device__ inline int __any(int holds) { return __builtin_amdgcn_ballot_w32(holds) != 0; }
