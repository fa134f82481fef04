// What differs between compilers and devices.
#pragma once

#if __cplusplus < 201703L && (!defined(_MSVC_LANG) || _MSVC_LANG < 201703L)
#error "lanescope: <lanescope/print.h> needs C++17 or later"
#endif

// LANESCOPE_FN marks a function for both the host and the device, where the compiler has both.
#if defined(__CCE_AICORE__) || defined(__NPU_ARCH__) || defined(ASCENDC_CPU_DEBUG)
#include "kernel_operator.h"
#define LANESCOPE_DETAIL_ASCEND
#define LANESCOPE_DETAIL_DEVICE
#define LANESCOPE_FN __aicore__
#elif defined(__HIP__)
#define LANESCOPE_DETAIL_HIP
#define LANESCOPE_FN __host__ __device__
#elif defined(__CUDACC__)
#define LANESCOPE_DETAIL_CUDA
#define LANESCOPE_FN __host__ __device__
#else
#define LANESCOPE_FN
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define LANESCOPE_DETAIL_DEVICE
#endif

// Run-time compilers have no standard headers.
#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
#define LANESCOPE_DETAIL_RTC
#elif !defined(LANESCOPE_DETAIL_ASCEND)
#include <cassert>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#if defined(LANESCOPE_DETAIL_HIP)
#include <hip/hip_runtime.h>
#endif
#endif

namespace lanescope::detail {

using I64 = long long;
using U64 = unsigned long long;
using Pointer = const void *;

#if defined(LANESCOPE_DETAIL_ASCEND)
#define LANESCOPE_DETAIL_GLOBAL __gm__
constexpr bool is_ascend = true;
// Its reader takes every `%f` as 32 bits.
using Real = float;
#else
#define LANESCOPE_DETAIL_GLOBAL
constexpr bool is_ascend = false;
using Real = double;
#endif

using String = const LANESCOPE_DETAIL_GLOBAL char *;

#if defined(LANESCOPE_DETAIL_CUDA) && defined(LANESCOPE_DETAIL_DEVICE)
constexpr unsigned max_arguments = 32;
#else
constexpr unsigned max_arguments = 4096;
#endif

LANESCOPE_FN inline U64 ticks() {
#if defined(LANESCOPE_DETAIL_ASCEND)
    return static_cast<U64>(AscendC::GetSystemCycle());
#elif !defined(LANESCOPE_DETAIL_DEVICE)
    return static_cast<U64>(std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
#elif defined(LANESCOPE_DETAIL_CUDA)
    U64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#elif __has_builtin(__builtin_readsteadycounter)
    return __builtin_readsteadycounter();
#else
    return __builtin_readcyclecounter();
#endif
}

// Where an assertion stands.
struct Site {
    String condition, file;
    unsigned line;
    String function;
};

// Ends the kernel as a failed assert does, or on the host the program.
LANESCOPE_FN inline void stop([[maybe_unused]] Site site) {
#if defined(LANESCOPE_DETAIL_ASCEND)
    AscendC::Trap();
#elif !defined(LANESCOPE_DETAIL_DEVICE)
    std::fflush(nullptr);
    std::abort();
#elif defined(LANESCOPE_DETAIL_CUDA) && (defined(LANESCOPE_DETAIL_RTC) || !defined(__NVCC__))
    __assertfail(site.condition, site.file, site.line, site.function, 1);
#elif defined(LANESCOPE_DETAIL_CUDA) && defined(__GLIBC__)
    __assert_fail(site.condition, site.file, site.line, site.function);
#elif defined(LANESCOPE_DETAIL_CUDA)
    __trap();
#else
    __builtin_trap();
#endif
}

} // namespace lanescope::detail
