// Recursion, function pointers, virtual calls and structures by value.
#include "check.h"

OUTLINED u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
BOTH u64 recursion(u32 i) { return fibonacci(mix(i) % 11); }

OUTLINED u32 hop(u32 n, u32* visits);
OUTLINED u32 skip(u32 n, u32* visits) { return n ? 3 * hop(n - 1, visits) + 1 : ++*visits; }
OUTLINED u32 hop(u32 n, u32* visits) {
  // The callee writes into this frame while deeper ones come and go.
  u32 mine[3] = {n, n + 1, n + 2};
  u32 below = n % 3 ? skip(n / 2, &mine[n % 3]) : skip(n, visits);
  return below + mine[0] * mine[1] + mine[2];
}
BOTH u64 mutual_recursion(u32 i) {
  u32 visits = 0;
  u64 result = hop(i % 13, &visits);
  return result << 8 | visits;
}

OUTLINED u32 add(u32 a, u32 b) { return a + b; }
OUTLINED u32 scramble(u32 a, u32 b) { return mix(a) ^ b; }
OUTLINED u32 grow(u32 a, u32 b) { return fibonacci(a % 6) * b; }
using Binary = u32 (*)(u32, u32);
__device__ Binary device_table[] = {add, scramble, grow};

BOTH u64 function_pointers(u32 i) {
#ifdef __CUDA_ARCH__
  const Binary* table = device_table;
#else
  const Binary table[] = {add, scramble, grow};
#endif
  u32 x = i;
  for (u32 n = 0; n < 4; n++) x = table[(n & 1 ? x : i / 32) % 3](x, n + 1);
  return x;
}

struct Shape {
  BOTH virtual u32 area() const = 0;
  BOTH virtual ~Shape() {}
};
struct Named {
  char initial = 'n';
  BOTH virtual u32 name() const { return initial; }
};
struct Square : Shape {
  u32 side;
  BOTH Square(u32 side) : side(side) {}
  BOTH u32 area() const override { return side * side; }
};
struct Frame : Named, Shape {
  const Shape &outer, &inner;
  BOTH Frame(const Shape& outer, const Shape& inner) : outer(outer), inner(inner) {}
  BOTH u32 area() const override { return outer.area() - inner.area() + name(); }
};

OUTLINED u32 measure(const Shape& shape) { return shape.area(); }
BOTH u64 virtual_calls(u32 i) {
  Square large(i + 9), small(i % 7);
  Frame frame(large, small), nested(frame, small);
  const Shape* shapes[] = {&large, &frame, &nested};
  return measure(*shapes[mix(i) % 3]);
}

struct Mixed {
  signed char tag;
  double weight;
  short pair[3];
  bool flag;
  u32 low : 5, high : 20;
};
struct Bytes {
  unsigned char at[7];
};

OUTLINED Mixed modify(Mixed m, signed char step, Bytes bytes, float scale, u32 which) {
  m.tag -= step, m.weight *= scale, m.flag = !m.flag, m.low += 9, m.high ^= which;
  m.pair[which % 3] -= bytes.at[which % 7];
  return m;
}
OUTLINED Bytes spell(u32 x) {
  Bytes bytes;
  for (auto& byte : bytes.at) byte = x = mix(x + 1);
  return bytes;
}
OUTLINED short narrow(unsigned char a, short b, bool negate) { return negate ? -a : b; }

BOTH u64 digest(const Mixed& m) {
  return ((m.tag * 31ull + u64(m.weight)) * 31 + m.pair[0] + 3 * m.pair[1] + 5 * m.pair[2]) * 31 + m.flag +
         m.low * m.high;
}
BOTH u64 by_value(u32 i) {
  Mixed first = {(signed char)i, i + 0.5, {-1, 2, (short)mix(i)}, i % 2 == 0, i % 32, i};
  Mixed second = i % 3 ? modify(first, -3, spell(i), 4, i) : first;
  return digest(first) ^ digest(modify(second, 100, spell(~i), 2, i / 2)) * 7 + narrow(i, -i, i & 4);
}

#ifndef __HIP__
// Each thread takes a different amount of stack, and then calls a function that has a frame of its own.
OUTLINED u64 dynamic_frames(u32 i) {
  u32 count = 1 + i % 13, *cells = (u32*)alloca(count * sizeof(u32));
  for (u32 n = 0; n < count; n++) cells[n] = n + i;
  return hop(i % 5, &cells[count - 1]) + cells[mix(i) % count] + cells[count - 1];
}
#endif

// The barrier is reached through recursion, with every thread's frames alive.
__device__ __noinline__ u32 tree_sum(u32* cells, u32 half) {
  if (half == 0) return cells[0];
  if (threadIdx.x < half) cells[threadIdx.x] += cells[threadIdx.x + half];
  __syncthreads();
  return tree_sum(cells, half / 2) + half * threadIdx.x;
}
__device__ u64 barrier_in_call(u32 i) {
  __shared__ u32 cells[512];
  cells[threadIdx.x] = threadIdx.x;
  __syncthreads();
  return tree_sum(cells, 256);
}

struct Table {
  u32 at[900];
};
OUTLINED u32 look_up(const Table& table, u32 i) { return table.at[mix(i) % 900]; }
__global__ void parameters(char c, Mixed m, short s, const __grid_constant__ Table table, Bytes bytes, u64* out) {
  u32 i = in_grid();
  bytes.at[i % 7] = 1;
  out[i] = c + digest(m) + s + look_up(table, i) + table.at[i] + bytes.at[i % 5];
}

int main() {
  require(cudaDeviceSetLimit(cudaLimitStackSize, 8192), "cudaDeviceSetLimit");
  SAME_AS_HOST(recursion);
  SAME_AS_HOST(mutual_recursion);
  SAME_AS_HOST(function_pointers);
  SAME_AS_HOST(virtual_calls);
  SAME_AS_HOST(by_value);
#ifndef __HIP__
  SAME_AS_HOST(dynamic_frames);
#endif
  EXPECT_EACH(barrier_in_call, 2, 512, 511 * 256 + 511 * (i % 512));

  Table table;
  for (u32 i = 0; i < 900; i++) table.at[i] = mix(i);
  Mixed m = {-5, 1e9, {1, -2, 3}, true, 17, 99999};
  u64* out = managed<u64>(300);
  parameters<<<3, 100>>>('x', m, -300, table, spell(1), out);
  expect("parameters", out, 300, [&](u32 i) {
    return 'x' + digest(m) - 300 + look_up(table, i) + table.at[i] + (i % 7 == i % 5 ? 1 : spell(1).at[i % 5]);
  });
  return verdict();
}
