// Warp operations under partial masks, from different branches and inside calls.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "check.h"

namespace cg = cooperative_groups;

// The sum of mix(j) over the threads j of i's warp that pass a test.
template <class Test>
u32 warp_sum(u32 i, Test test) {
  u32 sum = 0;
  for (u32 j = i & ~31; j <= (i | 31); j++) sum += test(j) ? mix(j) : 0;
  return sum;
}

__device__ __noinline__ u32 sum_over(u32 mask, u32 value) {
  u32 sum = 0;
  for (u32 rest = mask; rest; rest &= rest - 1) sum += __shfl_sync(mask, value, __ffs(rest) - 1);
  return sum;
}

__device__ u64 prefix_sum(u32 i) {
  u32 sum = mix(i);
  for (u32 distance = 1; distance < 32; distance *= 2) {
    u32 below = __shfl_up_sync(~0u, sum, distance);
    if (i % 32 >= distance) sum += below;
  }
  return sum;
}

__device__ u64 each_arm_has_its_mask(u32 i) {
  u32 odd = __ballot_sync(~0u, mix(i) & 1);
  if (mix(i) & 1) return sum_over(odd, mix(i));
  return __reduce_add_sync(~odd, mix(i));
}

__device__ u64 groups_by_key(u32 i) { return sum_over(__match_any_sync(~0u, mix(i) % 5), mix(i)); }

// The lanes come to one shuffle through different call sites and depths.
__device__ __noinline__ u32 descend(u32 depth, u32 value) {
  return depth ? descend(depth - 1, value) ^ depth << 8 : __shfl_xor_sync(~0u, value, 1);
}

__device__ u64 meet_inside_calls(u32 i) {
  if (i % 4 == 0) return descend(0, i);
  if (i % 4 == 1) return descend(1, i) + 1;
  return descend(i % 2, i);
}

__device__ u64 meet_from_both_arms(u32 i) {
  __shared__ volatile u32 cells[1024];
  u32 t = in_block();
  if (i % 2) {
    cells[t] = i;
    __syncwarp();
    return cells[t - 1];
  }
  for (u32 n = 0; n <= i % 7; n++) cells[t] = n;
  __syncwarp();
  return cells[t + 1];
}

// The mask shrinks as lanes leave the loop.
__device__ u64 last_lanes_standing(u32 i) {
  u32 mask = ~0u, company = 0;
  for (u32 round = 0;; round++) {
    bool stay = round < mix(i) % 8;
    mask = __ballot_sync(mask, stay);
    if (!stay) return company;
    company += __popc(mask);
  }
}

u32 company_of(u32 i) {
  u32 company = 0;
  for (u32 j = i & ~31; j <= (i | 31); j++) company += min(mix(i) % 8, mix(j) % 8);
  return company;
}

__device__ u64 wide_values(u32 i) {
  return __shfl_down_sync(~0u, (u64)i << 32 | 1, 3, 8) + __shfl_sync(~0u, 0.5 * i, 2);
}

__device__ u64 tiles(u32 i) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  return (u64)cg::reduce(tile, mix(i), cg::plus<u32>()) << 32 | cg::inclusive_scan(tile, mix(i));
}

// A tile of two warps talks through the shared memory that the system reserves.
__device__ u64 wide_tiles(u32 i) {
  return cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), mix(i), cg::plus<u32>());
}

// Whichever lanes are together, each gets a place of its own.
__global__ void aggregated_append(u32* count, u32* taken) {
  if (in_grid() % 3 == 0) return;
  auto group = cg::coalesced_threads();
  u32 first = group.thread_rank() == 0 ? atomicAdd(count, group.size()) : 0;
  atomicAdd(&taken[group.shfl(first, 0) + group.thread_rank()], 1);
}

int main() {
  for (dim3 block : {dim3(32), dim3(12, 8), dim3(1024)}) {
    EXPECT_EACH(prefix_sum, 2, block, warp_sum(i, [&](u32 j) { return j <= i; }));
    EXPECT_EACH(each_arm_has_its_mask, 2, block, warp_sum(i, [&](u32 j) { return mix(j) % 2 == mix(i) % 2; }));
    EXPECT_EACH(groups_by_key, 2, block, warp_sum(i, [&](u32 j) { return mix(j) % 5 == mix(i) % 5; }));
    EXPECT_EACH(meet_inside_calls, 2, block, (i ^ 1 ^ i % 2 << 8) + (i % 4 == 1));
    EXPECT_EACH(meet_from_both_arms, 2, block, i % 2 ? (i - 1) % 7 : i + 1);
    EXPECT_EACH(last_lanes_standing, 2, block, company_of(i));
    EXPECT_EACH(wide_values, 2, block, ((u64)(i % 8 < 5 ? i + 3 : i) << 32 | 1) + i / 32 * 16 + 1);
    EXPECT_EACH(tiles, 2, block,
                (u64)warp_sum(i, [&](u32 j) { return j / 8 == i / 8; }) << 32 |
                    warp_sum(i, [&](u32 j) { return j / 8 == i / 8 && j <= i; }));
  }
  auto all = [](u32) { return true; };
  EXPECT_EACH(wide_tiles, 2, 512, warp_sum(i, all) + warp_sum(i ^ 32, all));
  u32* taken = managed<u32>(900);
  aggregated_append<<<4, dim3(15, 15)>>>(managed<u32>(), taken);
  expect("aggregated_append", taken, 900, [](u32 i) { return i < 600; });
  return verdict();
}
