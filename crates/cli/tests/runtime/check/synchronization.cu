#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "buffer.h"

__global__ void split(int *out, int limit) {
    if (threadIdx.x >= 96) return;
    if (threadIdx.x < limit) {
        out[threadIdx.x] = 1;
        __syncthreads(); // split_warp:barrier split_block:barrier
        out[threadIdx.x] *= 3;
    }
    atomicAdd(out + 200, 1);
    __syncthreads(); // split_warp:barrier split_block:barrier
}

SCENARIO(split_warp) { split<<<1, 96>>>(Buffer<>(), 48); }
SCENARIO(split_block) { split<<<1, 96>>>(Buffer<>(), 32); }
SCENARIO(early_exit) { split<<<1, 300>>>(Buffer<>(), 96); }

__global__ void two_barriers() {
    if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;"); // deadlock:barrier
    else asm volatile("bar.sync 2, 64;");                  // deadlock:barrier
}

SCENARIO(deadlock) { two_barriers<<<1, 64>>>(); }

__global__ void vote(int *out, unsigned mask, int voters) {
    if (threadIdx.x < voters)
        out[threadIdx.x] = __ballot_sync(mask, out[threadIdx.x]); // left_out:warp-sync never_comes:warp-sync
    __syncthreads();
}

SCENARIO(left_out) { vote<<<1, 32>>>(Buffer<>(), 0xff, 9); }
SCENARIO(never_comes) { vote<<<1, 32>>>(Buffer<>(), ~0u, 9); }
SCENARIO(right_mask) { vote<<<1, 32>>>(Buffer<>(), 0x1ff, 9); }

__global__ void sum(int *out, int count, bool is_guarded) {
    unsigned mask = __ballot_sync(~0u, threadIdx.x < count);
    if (threadIdx.x >= count) return;
    int value = threadIdx.x;
    for (int distance = 16; distance > 0; distance /= 2) {
        int other = __shfl_down_sync(mask, value, distance); // absent_lane:warp-sync
        if (!is_guarded || threadIdx.x + distance < count) value += other;
    }
    if (threadIdx.x == 0) *out = value;
}

SCENARIO(absent_lane) { sum<<<1, 32>>>(Buffer<>(), 20, false); }
SCENARIO(absent_lane_ignored) { sum<<<1, 32>>>(Buffer<>(), 20, true); }

__global__ void groups(int *out) {
    namespace cg = cooperative_groups;
    __shared__ int slots[64];
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    slots[threadIdx.x] = threadIdx.x;
    tile.sync();
    int total = cg::reduce(tile, slots[threadIdx.x ^ 7], cg::plus<int>());
    if (threadIdx.x % 3) total = cg::coalesced_threads().shfl(total, 0);
    if (threadIdx.x & 1) total += __shfl_xor_sync(~0u, total, 1);
    else total -= __shfl_xor_sync(~0u, total * 2, 1);
    out[threadIdx.x] = total;
}

SCENARIO(cooperative) { groups<<<1, 64>>>(Buffer<>()); }
