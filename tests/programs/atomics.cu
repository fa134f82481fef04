// Every atomic under contention, from many blocks at once, in global and in shared memory.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "check.h"

constexpr u32 BLOCKS = 40, THREADS = 333, BINS = 3;

// An operation gives its type, thread i's update, and the same update made one at a time. Order must not matter.
#define OPERATION(name, Type, initial, atomic, plain)      \
  struct name {                                            \
    using T = Type;                                        \
    static constexpr const char* NAME = #name;             \
    BOTH static T start() { return initial; }              \
    __device__ static void update(T* p, u32 i) { atomic; } \
    static T apply(T x, u32 i) { return plain; }           \
  }

template <class T, class Next>
__device__ void retry(T* cell, Next next) {
  for (T seen = *cell, assumed = ~seen; seen != assumed;)
    assumed = seen, seen = atomicCAS(cell, assumed, T(next(assumed)));
}

BOTH u64 wide(u32 i) { return (u64)mix(i) << 32 | mix(~i); }

OPERATION(Add, u32, 0, atomicAdd(p, mix(i)), x + mix(i));
OPERATION(Count, u32, 0, atomicAdd(p, 1), x + 1);
OPERATION(Sub, int, 0, atomicSub(p, i), x - i);
OPERATION(AddWide, u64, 0, atomicAdd(p, wide(i)), x + wide(i));
OPERATION(Min, int, 0, atomicMin(p, mix(i)), min(x, (int)mix(i)));
OPERATION(Max, u32, 0, atomicMax(p, mix(i)), max(x, mix(i)));
OPERATION(MinWide, u64, ~0ull, atomicMin(p, wide(i)), min(x, wide(i)));
OPERATION(MaxWide, long long, 0, atomicMax(p, wide(i)), max(x, (long long)wide(i)));
OPERATION(And, u32, ~0u, atomicAnd(p, ~(1u << i % 29)), x & ~(1u << i % 29));
OPERATION(Or, u64, 0, atomicOr(p, 1ull << i % 59), x | 1ull << i % 59);
OPERATION(Xor, u32, 0, atomicXor(p, mix(i)), x ^ mix(i));
OPERATION(Increment, u32, 0, atomicInc(p, 16), (x + 1) % 17);
OPERATION(Decrement, u32, 0, atomicDec(p, 16), (x + 16) % 17);
OPERATION(Multiply, u32, 1, retry(p, [=](u32 x) { return x * (i | 1); }), x*(i | 1));
OPERATION(MultiplyWide, u64, 1, retry(p, [=](u64 x) { return x * (i | 1); }), x*(i | 1));
OPERATION(AddShort, unsigned short, 0, retry(p, [=](u32 x) { return x + i; }), x + i);
OPERATION(AddFloat, float, 0, atomicAdd(p, i % 8 * 0.25f), x + i % 8 * 0.25f);
OPERATION(AddDouble, double, 0, atomicAdd(p, (double)mix(i)), x + mix(i));
OPERATION(AddHalf, __half, 0.f, atomicAdd(p, __half(float(i % 16 == 0))), float(x) + (i % 16 == 0));
OPERATION(AddBfloat, __nv_bfloat16, 0.f, atomicAdd(p, __nv_bfloat16(float(i % 64 == 0))), float(x) + (i % 64 == 0));

// The first warps aim at one bin, and the others scatter.
BOTH u32 bin(u32 i) { return i % THREADS < 96 ? 1 : mix(i) % BINS; }

template <class Op>
__global__ void contend(typename Op::T* global, typename Op::T* per_block) {
  __shared__ typename Op::T shared[BINS];
  u32 t = threadIdx.x, i = in_grid();
  if (t < BINS) shared[t] = Op::start();
  __syncthreads();
  Op::update(&global[bin(i)], i);
  if (i % 5) Op::update(&shared[bin(i)], i);
  __syncthreads();
  if (t < BINS) per_block[blockIdx.x * BINS + t] = shared[t];
}

template <class Op>
void check() {
  using T = typename Op::T;
  T *global = managed<T>(BINS + 1), *per_block = managed<T>(BLOCKS * BINS);
  for (u32 b = 0; b < BINS; b++) global[b] = Op::start();
  contend<Op><<<BLOCKS, THREADS>>>(global, per_block);
  auto fold = [](u32 b, u32 first, u32 count, bool all) {
    T x = Op::start();
    for (u32 i = first; i < first + count; i++) x = bin(i) == b && (all || i % 5) ? Op::apply(x, i) : x;
    return x;
  };
  expect(Op::NAME, global, BINS, [&](u32 b) { return fold(b, 0, BLOCKS * THREADS, true); });
  expect(Op::NAME, per_block, BLOCKS * BINS, [&](u32 n) { return fold(n % BINS, n / BINS * THREADS, THREADS, false); });
}

template <class... Ops>
void check_all() {
  (check<Ops>(), ...);
}

// Every value that a counter or an exchange holds is handed to exactly one thread.
__global__ void hand_out(u32* cells, u32* times_seen) {
  atomicAdd(&times_seen[atomicAdd(&cells[0], 1)], 1);
  atomicAdd(&times_seen[atomicExch(&cells[1], in_grid() + 1)], 1);
}

int main() {
  check_all<Add, Count, Sub, AddWide, Min, Max, MinWide, MaxWide, And, Or, Xor, Increment, Decrement>();
  check_all<Multiply, MultiplyWide, AddShort, AddFloat, AddDouble, AddHalf, AddBfloat>();
  const u32 count = BLOCKS * THREADS;
  u32 *cells = managed<u32>(2), *times_seen = managed<u32>(count + 1);
  hand_out<<<BLOCKS, THREADS>>>(cells, times_seen);
  expect("hand_out", times_seen, count + 1, [&](u32 i) { return (i < count) + (i != cells[1]); });
  return verdict();
}
