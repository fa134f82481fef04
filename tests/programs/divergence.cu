// Threads that take different paths, and meet again.
#include "check.h"

BOTH u64 collatz(u32 i) {
  u64 steps = 0;
  for (u64 n = i + 1; n != 1; steps++) n = n & 1 ? 3 * n + 1 : n / 2;
  return steps;
}

BOTH u64 nested_exits(u32 i) {
  u32 sum = 0;
  for (u32 a = 0; a < i % 7 + 1; a++) {
    if ((i + a) % 3 == 0) continue;
    for (u32 b = a; b < 9; b++) {
      u32 dice = mix(i * 100 + a * 10 + b) % 23;
      if (dice == 0) return sum + 1000 * b;
      if (dice == 1) goto out;
      if (dice < 5) break;
      sum = sum * 3 + b;
    }
    sum ^= a << 20;
  }
  sum = ~sum;
out:
  return sum;
}

// The counters are the same in every thread still inside, and each thread must keep its last.
BOTH u64 counters_outlive_loops(u32 i) {
  u32 n = 0, linear = i;
  u64 wide = 0xfffffffc;
  while (mix(i + n) % 5) n++, linear += 64, wide += 3;
  return wide * 1000003 + n * 1009 + linear;
}

BOTH u64 jump_into_loop(u32 i) {
  u32 x = i, rounds = i % 5;
  if (i & 2) goto middle;
  do {
    x = x * 5 + 1;
  middle:
    x ^= x >> 3;
  } while (rounds--);
  return x;
}

BOTH u64 bytecode(u32 i) {
  u32 x = i, y = 1;
  for (u32 pc = 0; pc < 30; pc++) {
    switch (mix(i / 3 + pc) % 14) {
      case 0: x += y; break;
      case 1: y ^= x;  // falls through
      case 2: x = x << 3 | x >> 29; break;
      case 3: pc += x & 3; continue;
      case 4: y = x / (y | 1); break;
      case 5: x = -x; break;
      case 6:
        if (x % 11 == 0) return y;
        break;
      case 7: y += pc; break;
      case 8:
        while (x & 1) x >>= 1;
        break;
      case 9: x *= y; break;
      case 11: y = mix(y); break;
      default: x--;
    }
    y++;
  }
  return (u64)x << 32 | y;
}

BOTH u64 rotating_variables(u32 i) {
  u32 a = 1, b = i, c = mix(i);
  for (u32 n = i % 11; n; n--) {
    u32 first = a;
    a = b, b = c, c = first;
  }
  return a + 3ull * b + 7ull * c;
}

BOTH u64 wide_integers(u32 i) {
  unsigned __int128 x = (unsigned __int128)mix(i) << 96 | mix(i + 1);
  x = x * x + (x >> i % 128);
  long long divisor = (int)mix(i + 2) >> i % 32 | 1;
  return u64(x / (mix(i) | 1) >> 40) + (long long)(x >> 66) % divisor;
}

// Between barriers the threads diverge for different lengths of time.
__device__ u64 pass_around(u32 i) {
  __shared__ u32 ring[1024];
  u32 value = i;
  for (int round = 0; round < 5; round++) {
    for (u32 n = value % 4; n; n--) value = mix(value);
    ring[in_block()] = value;
    __syncthreads();
    value = ring[(in_block() + 37) % volume(blockDim)];
    __syncthreads();
  }
  return value;
}

u32 passed_around(u32 i, u32 size) {
  u32 value = i - i % size + (i % size + 5 * 37) % size;
  for (int round = 0; round < 5; round++)
    for (u32 n = value % 4; n; n--) value = mix(value);
  return value;
}

__device__ u64 loop_until_all_agree(u32 i) {
  u32 left = i % 9, rounds = 0;
  while (__syncthreads_or(left)) left -= left > 0, rounds += __syncthreads_count(left == 0);
  return rounds;
}

__device__ u64 others_leave_early(u32 i) {
  __shared__ u32 cell;
  if (i % 300 < 270) return 0;
  if (i % 300 == 299) cell = i;
  __syncthreads();
  return cell;
}

int main() {
  SAME_AS_HOST(collatz);
  SAME_AS_HOST(nested_exits);
  SAME_AS_HOST(counters_outlive_loops);
  SAME_AS_HOST(jump_into_loop);
  SAME_AS_HOST(bytecode);
  SAME_AS_HOST(rotating_variables);
  SAME_AS_HOST(wide_integers);
  for (dim3 shape : SHAPES) EXPECT_EACH(pass_around, 3, shape, passed_around(i, volume(shape)));
  EXPECT_EACH(loop_until_all_agree, 2, 900, 100 * (2 + 3 + 4 + 5 + 6 + 7 + 8 + 9));
  EXPECT_EACH(others_leave_early, 3, 300, i % 300 < 270 ? 0 : i / 300 * 300 + 299);
  return verdict();
}
