// A warp is whole again after any loop that does not poll, however long its lanes have run.
#include "check.h"

// More steps than a warp runs before it yields.
const u32 LONG = 1500000;

__device__ u32 churn(u32 x, u32 rounds) {
#pragma unroll 1
  for (u32 round = 0; round < rounds; round++) x = x * 1664525u + 1013904223u;
  return x;
}

__device__ __noinline__ u32 churn_in_call(u32 x, u32 rounds) { return churn(x, rounds); }

struct State {
  u32 counter, sink, parted;
};

__device__ void expect_whole_warp(State* state, u32 value) {
  if (__activemask() != ~0u) atomicAdd(&state->parted, 1);
  atomicXor(&state->sink, value);
}

// Some lanes of every other warp run for long.
__device__ u32 uneven(u32 rounds) { return threadIdx.x & 32 || threadIdx.x % 3 ? 1 : rounds; }

__global__ void after_long_loop(State* state, u32 rounds) { expect_whole_warp(state, churn(threadIdx.x, uneven(rounds))); }

__global__ void after_long_call(State* state, u32 rounds) {
  u32 x = threadIdx.x;
  if (x % 2) x = churn_in_call(x, uneven(rounds));
  expect_whole_warp(state, x);
}

// The outer loop polls, and the inner one does not.
__global__ void inside_polling_loop(State* state, u32 rounds) {
  for (;;) {
    u32 ticket = __shfl_sync(~0u, threadIdx.x % 32 ? 0 : atomicAdd(&state->counter, 1), 0);
    if (ticket >= rounds) return;
    expect_whole_warp(state, churn(ticket, 1 + threadIdx.x % 7 * 3));
  }
}

// Its atomics do not decide when it ends.
__global__ void after_counted_atomics(State* state, u32 rounds) {
  u32 sum = 0, own_rounds = uneven(rounds);
#pragma unroll 1
  for (u32 round = 0; round < own_rounds; round++) sum += atomicAdd(&state->counter, 1);
  expect_whole_warp(state, sum);
}

// A warp that waits with plain loads must let the others run, and still reconverge.
__global__ void after_plain_wait(State* state, u32) {
  u32 seen = 0;
  if (threadIdx.x == blockDim.x - 1) atomicExch(&state->counter, 1);
  if (threadIdx.x < 5) {
    do asm volatile("ld.u32 %0, [%1];" : "=r"(seen) : "l"(&state->counter) : "memory");
    while (seen == 0);
  }
  expect_whole_warp(state, seen);
}

void run(const char* name, void (*kernel)(State*, u32), u32 threads, u32 rounds) {
  State* state = managed<State>();
  kernel<<<1, threads>>>(state, rounds);
  expect(name, &state->parted, 1, [](u32) { return 0; });
}

int main() {
  run("after_long_loop", after_long_loop, 96, LONG);
  run("after_long_call", after_long_call, 96, LONG);
  run("inside_polling_loop", inside_polling_loop, 320, 200);
  run("after_counted_atomics", after_counted_atomics, 96, 1000);
  run("after_plain_wait", after_plain_wait, 288, 0);
  return verdict();
}
