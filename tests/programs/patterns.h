// Ways for a block to spread over an array, and to leave some of its threads out.
#pragma once
#include "check.h"

constexpr u32 PATTERNS = 10, MASKS = 6;

// The element that thread `t` of `n` accesses, plus `shift`. Only the last three patterns repeat an element.
BOTH inline u32 element(u32 pattern, u32 t, u32 n, u32 shift) {
  switch (pattern) {
    case 0: return shift + t;
    case 1: return shift + n - 1 - t;
    case 2: return shift + 3 * t;
    case 3: return shift + (t ^ 5);
    case 4: return shift + t / 16 * 17 + t % 16;
    case 5: return shift + t % 16 * 32 + t / 16;
    case 6: return shift + t * 101 % 331;
    case 7: return shift + t / 32;
    case 8: return shift + t % 4;
    default: return shift;
  }
}

BOTH inline bool is_active(u32 mask, u32 t, u32 n) {
  switch (mask) {
    case 0: return true;
    case 1: return t + 7 < n;
    case 2: return t >= 19;
    case 3: return t % 2;
    case 4: return t == 30;
    default: return mix(t) % 3;
  }
}

// One launch, and the least and greatest element that its active threads access before any shift.
struct Spread {
  u32 pattern, mask, threads, least = ~0u, greatest = 0;
};

template <class Visit>
void for_each_spread(Visit visit) {
  for (u32 threads : {64, 300}) {
    for (u32 n = 0; n < PATTERNS * MASKS; n++) {
      Spread spread = {n / MASKS, n % MASKS, threads};
      for (u32 t = 0; t < threads; t++) {
        u32 at = element(spread.pattern, t, threads, 0);
        if (is_active(spread.mask, t, threads))
          spread.least = min(spread.least, at), spread.greatest = max(spread.greatest, at);
      }
      visit(spread);
    }
  }
}

template <class T, int N>
struct alignas(N * sizeof(T)) Vector {
  T at[N];
};

// Calls `Test<T>::run` for each size and shape of access.
template <template <class> class Test>
void for_each_unit() {
  Test<Vector<uint8_t, 1>>::run("1 byte");
  Test<Vector<uint16_t, 1>>::run("2 bytes");
  Test<Vector<u32, 1>>::run("4 bytes");
  Test<Vector<u64, 1>>::run("8 bytes");
  Test<Vector<u32, 2>>::run("2 x 4 bytes");
  Test<Vector<u32, 4>>::run("4 x 4 bytes");
  Test<Vector<u64, 2>>::run("2 x 8 bytes");
}

// Swaps each active thread's element of `array` with its own, or only reads it. With no array, in dynamic shared
// memory.
template <class T>
__global__ void exchange(Spread spread, u32 shift, T* array, T* own, bool reads, bool writes) {
  extern __shared__ Vector<u64, 2> dynamic[];
  u32 t = threadIdx.x;
  if (!is_active(spread.mask, t, blockDim.x)) return;
  int at = element(spread.pattern, t, blockDim.x, shift);
  T mine = own[t];
  if (reads) own[t] = array ? array[at] : ((T*)dynamic)[at];
  if (writes && array) array[at] = mine;
  if (writes && !array) ((T*)dynamic)[at] = mine;
}
