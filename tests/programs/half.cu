// Every half and bfloat16 value, against the host versions of the same functions in NVIDIA's headers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include "check.h"

template <class To, class From>
BOTH To bits_as(From from) {
  To to;
  memcpy((void*)&to, &from, sizeof to);
  return to;
}

// Up to four 16-bit results in a word. Host and device may spell NaN differently.
template <class... H>
BOTH u64 pack(H... values) {
  u64 word = 0;
  ((word = word << 16 | (__hisnan(values) ? 0x7fff : bits_as<unsigned short>(values))), ...);
  return word;
}

// A value, and another whose exponent is often near the first's.
#define OPERANDS \
  H a = bits_as<H>((unsigned short)i), b = bits_as<H>((unsigned short)(i ^ mix(i) >> (i % 3 ? 20 : 16) ^ i << 15))

template <class H>
BOTH u64 arithmetic(u32 i) {
  OPERANDS;
  return pack(__hadd_rn(a, b), __hsub_rn(a, b), __hmul_rn(a, b), __habs(__hneg(a)));
}

template <class H, class Pair>
BOTH u64 pairs(u32 i) {
  OPERANDS;
  Pair sum = __hadd2_rn(Pair(a, b), Pair(b, b)), product = __hmul2_rn(Pair(a, b), __lowhigh2highlow(Pair(b, a)));
  return pack(sum.x, sum.y, product.x, product.y);
}

template <class H>
BOTH u64 comparisons(u32 i) {
  OPERANDS;
  return pack(__hmin(a, b), __hmax(a, b), __hmax_nan(a, b)) << 4 | (a < b) << 3 | (a == b) << 2 | __hgeu(a, b) << 1 |
         (a != b);
}

BOTH float near_half(u32 i) { return bits_as<float>(mix(i) & 0x87fff001 | 0x30000000 + (i % 3 << 27)); }

BOTH u64 to_half(u32 i) {
  float x = near_half(i);
  return pack(__float2half_rn(x), __float2half_rz(x), __float2half_rd(x), __float2half_ru(x));
}

BOTH u64 to_bfloat(u32 i) {
  float x = bits_as<float>(mix(i) & 0xffff8001);
  return pack(__float2bfloat16_rn(x), __float2bfloat16_rz(x), __float2bfloat16_rd(x), __float2bfloat16_ru(x));
}

template <class H>
BOTH u64 integers(u32 i) {
  OPERANDS;
  int n = (int)mix(i) >> i % 32;
  return pack(H(n), H((u64)mix(i) << i % 33), H(double(near_half(i)) * 1.0000001)) << 16 ^ (u32)(int)a ^
         (unsigned short)b;
}

template <u64 (*function)(u32)>
void check(const char* name) {
  expect_each<function>(name, 256, 256, function);
}
#define CHECK(...) check<__VA_ARGS__>(#__VA_ARGS__)

int main() {
  CHECK(arithmetic<__half>);
  CHECK(arithmetic<__nv_bfloat16>);
  CHECK(pairs<__half, __half2>);
  CHECK(pairs<__nv_bfloat16, __nv_bfloat162>);
  CHECK(comparisons<__half>);
  CHECK(comparisons<__nv_bfloat16>);
  CHECK(to_half);
  CHECK(to_bfloat);
  CHECK(integers<__half>);
  CHECK(integers<__nv_bfloat16>);
  return verdict();
}
