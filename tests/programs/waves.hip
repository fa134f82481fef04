// What the lanes of an AMD wave do together, each kind of memory, and the core of the HIP runtime.
#include <cstring>

#include "as_hip.h"
#include "check.h"

__device__ u64 votes(u32 i) {
  u64 odd = __ballot(mix(i) & 1);
  return i % 3 ? odd : odd << 32 | __ballot(1);
}
__device__ u64 any_or_all(u32 i) { return __any(i == 70) ? 2 + __all(i > 63) : __all(i < 32); }
__device__ u64 shuffles(u32 i) { return __shfl(i, 5) + 1000 * __shfl_xor(i, 9) + 1000000ull * __shfl_down(i, 2, 8); }
__device__ u64 first_lane(u32 i) { return i % 32 > 6 ? __builtin_amdgcn_readfirstlane(i) + __builtin_amdgcn_readlane(i, 20) : 0; }
__device__ u64 swizzles(u32 i) {
  u32 from_the_left = __builtin_amdgcn_update_dpp(999, i, 0x113, 15, 15, false);
  u32 in_quads = __builtin_amdgcn_mov_dpp(i, 0x1b, 15, 15, true);
  u32 across_rows = __builtin_amdgcn_permlanex16(0, i, 0x76543210, 0xfedcba98, false, false);
  return from_the_left + 1000 * in_quads + 1000000ull * across_rows + 1000000000ull * __builtin_amdgcn_ds_swizzle(i, 0x101f);
}

BOTH u32 sum_of_votes(u32 i, bool only_thirds) {
  u32 mask = 0;
  for (u32 other = i & ~31; other < (i | 31) + 1; other++) mask |= (only_thirds ? other % 3 == 0 : mix(other) & 1) << other % 32;
  return mask;
}

// The loop polls, and its lanes leave it at different times. Only lockstep orders the stores and the loads after it.
__global__ __launch_bounds__(32) void probe_in_lockstep(u32* slots, u32* total) {
  __shared__ u32 probes[32];
  u32 slot = 100 * threadIdx.x, count = 1;
  while (atomicCAS(&slots[slot], 0, 1) != 0) slot++, count++;
  probes[threadIdx.x] = count;
  __syncthreads();
  atomicAdd(total, probes[31 - threadIdx.x]);
}

struct Totals {
  u32 count, most, bits, claimed, shared;
  u64 sum;
  float real;
};

__global__ void accumulate(Totals* totals, u32* tickets) {
  __shared__ u32 in_block_so_far, swapped;
  if (threadIdx.x == 0) in_block_so_far = swapped = 0;
  __syncthreads();
  u32 i = in_grid();
  if (i % 5) tickets[atomicAdd(&totals->count, 1)]++;
  atomicMax(&totals->most, mix(i) % 1000), atomicOr(&totals->bits, 1u << i % 20), atomicAdd(&totals->sum, u64(i) << 32);
  atomicAdd(&totals->real, 0.5f), atomicSub(&in_block_so_far, 2);
  if (atomicCAS(&swapped, 0, 7) == 0) atomicAdd(&totals->claimed, 1);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&totals->shared, swapped - in_block_so_far);
}

__device__ __attribute__((noinline)) void fill(u32* anywhere, u32 count, u32 seed) {
  for (u32 i = 0; i < count; i++) anywhere[i] = seed + i;
}
__device__ u64 spaces(u32 i) {
  __shared__ u32 tile[3 * 96];
  u32 own[40];
  fill(own, 40, i), fill(tile + 3 * threadIdx.x, 3, 10 * i);
  __syncthreads();
  return own[mix(i) % 40] + 10000 * tile[3 * (threadIdx.x ^ 1) + 2];
}

BOTH u64 in_registers(u32 i) {
  u32 array[12];
  for (u32 at = 0; at < 12; at++) array[at] = mix(i + at);
  array[mix(i) % 12] += i;
  return array[i % 12] + array[i / 7 % 12];
}

__constant__ char alphabet[] = "abcdefghijklmnopqrstuvwxyz";
__device__ int offset = 1;
__device__ u64 unaligned(u32 i) {
  u64 letters;
  __builtin_memcpy(&letters, alphabet + i % 16 + offset, 8);
  return letters;
}

__global__ void reverse(int* values) {
  extern __shared__ int dynamic[];
  dynamic[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = dynamic[blockDim.x - 1 - threadIdx.x];
}

#define TRUE(condition) (mismatches += (condition) ? 0 : printf("line %d: %s\n", __LINE__, #condition))
#define OK(call) require(call, #call)

void runtime() {
  hipDeviceProp_t card;
  int lanes, *pinned, *memory;
  OK(hipGetDeviceProperties(&card, 0));
  OK(hipDeviceGetAttribute(&lanes, hipDeviceAttributeWarpSize, 0));
  TRUE(!strcmp(card.gcnArchName, "gfx1100") && card.warpSize == 32 && lanes == 32 && card.major == 11);
  TRUE(card.sharedMemPerBlock == 65536 && card.multiProcessorCount > 0 && card.managedMemory && card.memPitch == INT32_MAX);

  hipStream_t stream;
  hipEvent_t done;
  OK(hipStreamCreate(&stream)), OK(hipEventCreate(&done)), OK(hipHostMalloc(&pinned, 400)), OK(hipMalloc(&memory, 400));
  for (int i = 0; i < 100; i++) pinned[i] = i;
  OK(hipMemcpyAsync(memory, pinned, 400, hipMemcpyHostToDevice, stream));
  hipLaunchKernelGGL(reverse, 1, 100, 60000, stream, memory);
  OK(hipMemcpyDtoHAsync(pinned, memory, 400, stream)), OK(hipEventRecord(done, stream)), OK(hipEventSynchronize(done));
  TRUE(pinned[0] == 99 && pinned[99] == 0);
  OK(hipStreamDestroy(stream)), OK(hipEventDestroy(done)), OK(hipHostFree(pinned)), OK(hipFree(memory));
  TRUE(!strcmp(hipGetErrorName(hipSetDevice(9)), "hipErrorInvalidDevice") && hipGetLastError() && !hipGetLastError());
}

int main() {
  EXPECT_EACH(votes, 2, 64, i % 3 ? sum_of_votes(i, false) : u64(sum_of_votes(i, false)) << 32 | sum_of_votes(i, true));
  EXPECT_EACH(any_or_all, 1, 100, i / 32 == 2 ? 3 : i < 32);
  EXPECT_EACH(shuffles, 3, dim3(8, 8), (i & ~31) + 5 + 1000 * (i ^ 9) + 1000000ull * (i % 8 < 6 ? i + 2 : i));
  EXPECT_EACH(first_lane, 1, dim3(11, 5), i % 32 > 6 ? 2 * (i & ~31) + 27 : 0);
  EXPECT_EACH(swizzles, 1, 64, (i % 16 < 3 ? 999 : i - 3) + 1000 * (i ^ 3) + 1000000ull * (i ^ 16) + 1000000000ull * (i ^ 4));
  EXPECT_EACH(spaces, 2, 96, i + mix(i) % 40 + 10000 * (10 * (i ^ 1) + 2));
  SAME_AS_HOST(in_registers);

  int two = 2;
  OK(hipMemcpyToSymbol(HIP_SYMBOL(offset), &two, sizeof two));
  EXPECT_EACH(unaligned, 1, 40, 0x6a69686766656463 + i % 16 * 0x0101010101010101);

  u32 *slots = managed<u32>(3200), *probes = managed<u32>();
  std::fill_n(slots + 700, 50, 1);
  probe_in_lockstep<<<1, 32>>>(slots, probes);
  expect("probe_in_lockstep", probes, 1, [](u32) { return 32 + 50; });

  Totals* totals = managed<Totals>();
  u32* tickets = managed<u32>(400);
  accumulate<<<5, 100>>>(totals, tickets);
  expect("tickets", tickets, 400, [](u32) { return 1; });
  u32 most = 0;
  for (u32 i = 0; i < 500; i++) most = max(most, mix(i) % 1000);
  TRUE(totals->most == most && totals->bits == 0xfffff && totals->sum == u64(499 * 250) << 32 && totals->real == 250);
  TRUE(totals->claimed == 5 && totals->shared == 5 * 207);
  runtime();
  return verdict();
}
