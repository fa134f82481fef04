// Comes before a .hip file, as cuda_runtime.h comes before a .cu file.
#include <hip/hip_runtime.h>

// Old headers call a function that the device libraries for gfx1100 no longer have.
#if HIP_VERSION < 50300000
extern "C" __device__ inline __attribute__((always_inline)) void __atomic_work_item_fence(
    __cl_mem_fence_flags, __memory_order, __memory_scope scope) {
    if (scope == __memory_scope_work_group) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    else __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
}
#endif
