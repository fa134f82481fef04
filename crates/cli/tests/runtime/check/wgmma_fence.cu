// Where the registers of wgmma need a fence or a wait, and where they do not.
#include <cstdint>

#include "buffer.h"

#define FENCE() asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define WAIT() asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory")
#define MULTIPLY(d, a, b)                                                                                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, {%4,%4,%4,%4}, %5, 1, 1, 1, 0;" \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a), "l"(b) : "memory")
#define MULTIPLY_WIDE(d, a, b)                                                                                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%8,%8,%8}, %9," \
                 "1, 1, 1, 0;"                                                                                      \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])   \
                 : "r"(a), "l"(b) : "memory")

enum Between { NOTHING, SCALE, STORE, LOAD_A, WIDEN };
enum Fences { NO_FENCE, FIRST_FENCE, EVERY_FENCE };

// Two rounds of MMAs, with something between them.
template <Between between> __global__ void multiply(float *out, Fences fences, int rounds) {
    __shared__ alignas(128) unsigned tile[256];
    tile[threadIdx.x] = tile[128 + threadIdx.x] = 0;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    uint64_t b = __cvta_generic_to_shared(tile) >> 4 | 8ull << 16 | 16ull << 32;
    unsigned a = tile[threadIdx.x ^ 1];
    float d[8] = {};
    if (fences != NO_FENCE) FENCE();
    for (int round = 0; round < rounds; round++) {
        MULTIPLY(d, a, b); // no_fence:race scaled:race stored:race loaded:race
        WAIT();
        if (between == SCALE) d[0] *= 3;
        if (between == STORE) __stcg(&out[threadIdx.x], d[1]);
        if (between == LOAD_A) a = tile[threadIdx.x + round];
        if (fences == EVERY_FENCE) FENCE();
    }
    if (between == WIDEN) {
        MULTIPLY_WIDE(d, a, b); // widened:race
        WAIT();
    }
    out[threadIdx.x] = d[0] + d[4];
}

template <Between between> void run(Fences fences) { multiply<between><<<1, 128>>>(Buffer<float>(), fences, 2); }

SCENARIO(no_fence) { run<NOTHING>(NO_FENCE); }
SCENARIO(scaled) { run<SCALE>(FIRST_FENCE); }
SCENARIO(stored) { run<STORE>(FIRST_FENCE); }
SCENARIO(loaded) { run<LOAD_A>(FIRST_FENCE); }
SCENARIO(widened) { run<WIDEN>(FIRST_FENCE); }

// Compilers move arithmetic below the fence and above the wait, as this kernel does by hand.
template <bool stores_early> __global__ void moved(float *out) {
    __shared__ alignas(128) unsigned tile[128];
    tile[threadIdx.x] = 0;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    uint64_t b = __cvta_generic_to_shared(tile) >> 4 | 8ull << 16;
    float d[4] = {}, sum = 0;
    for (int round = 0; round < 2; round++) {
        FENCE();
        asm volatile("add.f32 %0, %0, 1.0;" : "+f"(d[0]));
        MULTIPLY(d, __float_as_uint(d[1]) >> 1, b);
        asm volatile("add.f32 %0, %0, %1;" : "+f"(sum) : "f"(d[0]));
        if (stores_early) __stcg(&out[threadIdx.x], sum); // stored_early:race
        WAIT();
    }
    out[threadIdx.x] = sum;
}

SCENARIO(stored_early) { moved<true><<<1, 128>>>(Buffer<float>()); }

SCENARIO(fenced) {
    run<NOTHING>(FIRST_FENCE);
    run<SCALE>(EVERY_FENCE);
    run<STORE>(EVERY_FENCE);
    run<LOAD_A>(EVERY_FENCE);
    run<WIDEN>(EVERY_FENCE);
    Buffer<float> out;
    moved<false><<<1, 128>>>(out);
    EQUAL(out.at(5), 3);
}
