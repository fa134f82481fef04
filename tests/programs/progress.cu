// Threads that wait for each other. An engine that starves one of them never finishes.
#include <cuda/atomic>

#include "check.h"

struct Guarded {
  int lock;
  u32 next_ticket, serving, total;
};

__device__ __noinline__ void acquire(int* lock) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  __threadfence();
}

__device__ void add_under_lock(Guarded* guarded, u32 amount) {
  acquire(&guarded->lock);
  *(volatile u32*)&guarded->total += amount;
  __threadfence();
  atomicExch(&guarded->lock, 0);
}

__global__ void spin_locks(Guarded* global) {
  __shared__ Guarded block;
  if (threadIdx.x == 0) block = {};
  __syncthreads();
  add_under_lock(&block, 1);
  if (threadIdx.x % 16 == 3) add_under_lock(global, 1000);
  __syncthreads();
  if (threadIdx.x == 0) add_under_lock(global, block.total);
}

__global__ void ticket_lock(Guarded* guarded) {
  cuda::atomic_ref<u32, cuda::thread_scope_device> serving(guarded->serving);
  u32 ticket = atomicAdd(&guarded->next_ticket, 1);
  while (serving.load(cuda::memory_order_acquire) != ticket) __nanosleep(10);
  guarded->total = guarded->total * 3 + ticket;
  serving.store(ticket + 1, cuda::memory_order_release);
}

// Each thread waits for one that comes later in the warp and in the code.
__device__ u64 relay(u32 i) {
  __shared__ volatile u32 baton[320];
  u32 t = threadIdx.x;
  baton[t] = 0;
  __syncthreads();
  if (t + 1 < blockDim.x) {
    while (baton[t + 1] == 0) {
    }
    return baton[t] = baton[t + 1] + 1;
  }
  return baton[t] = 1;
}

// Two lanes of a warp hand a value back and forth, each in a loop of its own.
__device__ u64 ping_pong(u32 i) {
  __shared__ volatile u32 balls[32];
  volatile u32& ball = balls[threadIdx.x / 2];
  ball = 0;
  __syncthreads();
  u32 sum = 0;
  if (i % 2) {
    for (u32 n = 1; n < 20; n += 2) {
      while (ball != n) {
      }
      sum += n, ball = n + 1;
    }
  } else {
    for (u32 n = 0; n < 20; n += 2) {
      while (ball != n) __nanosleep(1);
      sum += n, ball = n + 1;
    }
  }
  return sum;
}

// A tile's word holds a sum, and above it 1 if that is the tile's own or 2 if it includes all before it.
__global__ void look_back_scan(u32* next_tile, volatile u64* tiles, u32* before) {
  __shared__ u32 tile, sum;
  if (threadIdx.x == 0) tile = atomicAdd(next_tile, 1), sum = 0;
  __syncthreads();
  atomicAdd(&sum, mix(tile * blockDim.x + threadIdx.x));
  __syncthreads();
  if (threadIdx.x >= 32) return;
  if (threadIdx.x == 0) tiles[tile] = 1ull << 32 | sum;
  u32 prefix = 0, complete = 0;
  for (int at = tile - 1 - threadIdx.x; !complete; at -= 32) {
    u64 word;
    do word = at < 0 ? 2ull << 32 : tiles[at];
    while (__any_sync(~0u, word >> 32 == 0));
    complete = __ballot_sync(~0u, word >> 32 == 2);
    prefix += __reduce_add_sync(~0u, complete & ((1u << threadIdx.x) - 1) ? 0u : (u32)word);
  }
  if (threadIdx.x == 0) tiles[tile] = 2ull << 32 | (prefix + sum), before[tile] = prefix;
}

// All blocks wait for all others, which works because a GPU holds this few at once.
__global__ void grid_barrier(u32* arrived, u32* cells) {
  for (u32 round = 1; round <= 3; round++) {
    if (threadIdx.x == 0) {
      atomicAdd(&cells[round], 1);
      __threadfence();
      atomicAdd(arrived, 1);
      while (*(volatile u32*)arrived < round * gridDim.x) {
      }
      atomicAdd(&cells[0], *(volatile u32*)&cells[round]);
    }
    __syncthreads();
  }
}

// The last warp fills two buffers in turn, and the first empties them. The warps between take no part.
__device__ u64 named_barriers(u32 i) {
  __shared__ u32 buffers[2][32];
  u32 warp = threadIdx.x / 32, lane = i % 32, sum = 0;
  for (u32 n = 0; n < 8; n++) {
    u32 full = 1 + n % 2, empty = 3 + n % 2;
    if (warp == blockDim.x / 32 - 1) {
      if (n >= 2) asm volatile("bar.sync %0, 64;" ::"r"(empty) : "memory");
      buffers[n % 2][lane] = n * lane;
      asm volatile("bar.arrive %0, 64;" ::"r"(full) : "memory");
    } else if (warp == 0) {
      asm volatile("bar.sync %0, 64;" ::"r"(full) : "memory");
      sum += buffers[n % 2][31 - lane];
      if (n < 6) asm volatile("bar.arrive %0, 64;" ::"r"(empty) : "memory");
    }
  }
  return sum;
}

__device__ __noinline__ void doze() { __nanosleep(1); }
__device__ __noinline__ u32 peek(volatile u32* cell) { return *cell; }

// The last block goes first, and in it the last warp. Each waits in a loop that ends in something other than a jump.
__global__ void take_turns(volatile u32* turn, u32 style) {
  u32 warps = blockDim.x / 32, first = (gridDim.x - 1 - blockIdx.x) * warps,
      mine = first + warps - 1 - threadIdx.x / 32;
  if (style == 0) {
    while (*turn != mine) doze();
  } else if (style == 1) {
    while (peek(turn) != mine) {
    }
  } else if (style == 2) {
    while (__shfl_sync(~0u, threadIdx.x % 32 ? 0 : *turn, 0) != mine) __syncwarp();
  } else {
    while (__syncthreads_and(threadIdx.x || *turn < first)) __syncthreads();
    while (*turn != mine) {
    }
  }
  __syncwarp();
  if (threadIdx.x % 32 == 0) *turn = mine + 1;
}

// Four rounds of lane 0's polling loop are longer than a warp runs before it yields.
__global__ void back_off(volatile u32* cells, u32 delay) {
  u32 x = 1;
  if (threadIdx.x == 0) {
    while (cells[0] == 0) {
#pragma unroll 1
      for (u32 round = 0; round < delay; round++) x = x * 1664525u + 1013904223u;
    }
  }
  if (threadIdx.x == 1) cells[0] = 1;
  cells[1 + threadIdx.x] = x;
}

__global__ void wait_for_host(volatile u32* flags) {
  flags[0] = 1;
  __threadfence_system();
  while (flags[1] == 0) {
  }
  flags[2] = 3;
}

int main() {
  Guarded* guarded = managed<Guarded>(2);
  spin_locks<<<6, 300>>>(guarded);
  expect("spin_locks", &guarded[0].total, 1, [](u32) { return 6 * (300 + 19 * 1000); });

  u32 in_order = 0;
  for (u32 ticket = 0; ticket < 3 * 70; ticket++) in_order = in_order * 3 + ticket;
  ticket_lock<<<3, 70>>>(guarded + 1);
  expect("ticket_lock", &guarded[1].total, 1, [&](u32) { return in_order; });

  EXPECT_EACH(relay, 2, 320, 320 - i % 320);
  EXPECT_EACH(ping_pong, 2, 64, i % 2 ? 100 : 90);
  for (u32 size : {64, 512}) EXPECT_EACH(named_barriers, 2, size, i % size < 32 ? 28 * (31 - i % 32) : 0);

  u32 *before = managed<u32>(200), running = 0;
  look_back_scan<<<200, 96>>>(managed<u32>(), managed<u64>(200), before);
  expect("look_back_scan", before, 200, [&](u32 tile) {
    u32 prefix = running;
    for (u32 t = 0; t < 96; t++) running += mix(tile * 96 + t);
    return prefix;
  });

  u32* cells = managed<u32>(4);
  grid_barrier<<<6, 64>>>(managed<u32>(), cells);
  expect("grid_barrier", cells, 4, [](u32 i) { return i ? 6 : 3 * 6 * 6; });

  for (u32 style = 0; style < 4; style++) {
    u32* turn = managed<u32>();
    take_turns<<<5, 320>>>(turn, style);
    expect("take_turns", turn, 1, [](u32) { return 5 * 10; });
  }

  u32* flag = managed<u32>(3);
  back_off<<<1, 2>>>(flag, 500000);
  expect("back_off", flag, 1, [](u32) { return 1; });

  u32* flags;
  require(cudaHostAlloc(&flags, 3 * sizeof(u32), cudaHostAllocMapped), "cudaHostAlloc");
  flags[0] = flags[1] = 0;
  wait_for_host<<<1, 1>>>(flags);
  while (__atomic_load_n(&flags[0], __ATOMIC_ACQUIRE) == 0) {
  }
  __atomic_store_n(&flags[1], 2, __ATOMIC_RELEASE);
  expect("wait_for_host", flags, 3, [](u32 i) { return i + 1; });
  return verdict();
}
