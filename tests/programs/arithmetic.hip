// Arithmetic on AMD's vector and scalar units, against the same source on the host.
#include <cmath>
#include <cstring>

#include "as_hip.h"
#include "check.h"

#pragma clang fp contract(off)

template <class To, class From>
BOTH To as(From value) {
  return __builtin_bit_cast(To, value);
}

// Every few inputs are the ends of a range.
BOTH u32 word(u32 i) {
  const u32 edges[] = {0, 1, ~0u, 1u << 31, ~0u >> 1, 0x7f800000, 0xff800000, 0x00400000, 0x3f800000, 31, 32};
  return mix(i) % 4 ? mix(i + 1) : edges[mix(i + 2) % 11];
}
BOTH u64 pair(u32 i) { return u64(word(i)) << 32 | word(i + 77777); }
BOTH u64 bits(float x) { return x != x ? 1 : as<u32>(x); }
BOTH u64 bits(double x) { return x != x ? 1 : as<u64>(x); }

// Each case gets three words `a` to `c`, two pairs `p` and `q`, and those as floats and doubles.
#define CASES(X)                                                                                                     \
  X(sums, a + b - c + u64(a + b < a) + (p + q) + (p - q) * 3)                                                        \
  X(products, a* b + c + u64(a) * b + u64((long long)int(a) * int(c)) + p * q)                                       \
  X(high_products, (u64(a) * b >> 32) + ((long long)int(a) * int(b) >> 32) + u64((unsigned __int128)p * q >> 64))    \
  X(short_products, (a & 0xffffff) * (b & 0xfff) + c + (int(a << 8) >> 8) * (int(b) >> 20))                          \
  X(quotients, a / (b | 1) + a % (c | 1) + int(a) / (int(b >> 1) | 1) + p / (q | 1) + p % (c | 1))                   \
  X(wide_sums, u64((((unsigned __int128)p << 64 | q) + ((unsigned __int128)q << 64 | p) - c) >> 60))                 \
  X(shifts, (a << b % 32) + (a >> c % 32) + (int(a) >> b % 32) + (p << a % 64) + (p >> b % 64) + ((long long)q >> c % 64)) \
  X(logic, (a & ~b | c) ^ (a | ~c) ^ ~(b ^ c) * 3 ^ (a & b | ~a & c) * 5 ^ (p & q | ~p) ^ (a << 3 | b) + (a ^ b) + c) \
  X(fields, (a >> 5 & 0x3ff) + (int(b << 7) >> 20) + int8_t(c) + int16_t(a) + (a >> b % 32 & (1u << c % 32) - 1))    \
  X(bytes, __builtin_bswap32(a) + __builtin_rotateleft32(b, c) + (a & 0xff00 | b >> 24 | c << 16) + __builtin_bswap64(p)) \
  X(counts, __builtin_popcount(a) + 40 * __builtin_popcountll(p) + 4000 * (b ? __builtin_clz(b) : 32) +              \
                (u64(q ? __builtin_ctzll(q) : 64) << 20) + (u64(__builtin_bitreverse32(c)) << 32))                   \
  X(extremes, min(a, b) + 3 * max(int(a), max(int(b), int(c))) + min(max(int(c), -9), 99) + max(p, q)) \
  X(orders, (a < b) + 2 * (int(a) <= int(c)) + 4 * (p > q) + 8 * ((long long)p >= (long long)q) + 16 * (b == c) +    \
                32 * (int16_t(a) < int16_t(b)) + 64 * (uint16_t(a) > uint16_t(c)))                                   \
  X(halves, uint16_t(uint16_t(a) * u32(uint16_t(b)) + c) + uint16_t(int16_t(a) >> b % 16) + max(int16_t(b), int16_t(c))) \
  X(saturation, __builtin_elementwise_add_sat(a, b) + 3ull * u32(__builtin_elementwise_sub_sat(int(a), int(c))))      \
  X(single, bits(x + y) ^ bits(x * -z) * 3 ^ bits(fmaf(x, y, z)) * 5 ^ bits(fabsf(x) - y) * 7)                       \
  X(single_quotients, bits(x / y) ^ bits(sqrtf(z)) * 3)                                                              \
  X(double_precision, bits(u + v) ^ bits(u * v) * 3 ^ bits(fma(u, -v, u)) * 5 ^ bits(u / v) * 7 ^ bits(sqrt(u)) * 11) \
  X(roundings, bits(floorf(x)) ^ bits(ceilf(y)) * 3 ^ bits(truncf(z)) * 5 ^ bits(rintf(int(a) / 512.f)) * 7 ^ bits(floor(u)) ^ bits(round(int(b) / 8.))) \
  X(conversions, bits(float(int(a))) ^ bits(float(b)) * 3 ^ bits(double(p)) ^ bits(float(q)) * 5 ^ bits(float(u)) * 7 ^ bits(double(x)) ^ \
                     int(int(c) / 7.f) ^ u64(a * 1e9) ^ bits(float(b >> 8 & 0xff)) * 11)                             \
  X(float_orders, (x < y) + 2 * !(x >= z) + 4 * (y != z) + 8 * (u <= v) + 16 * __builtin_isnan(x) + 32 * __builtin_isinf(u) + \
                      64 * __builtin_isnormal(y) + 128 * __builtin_isfinite(z) + 256 * __builtin_isnormal(v))        \
  X(powers_of_two, bits(ldexpf(x, int(b % 600) - 300)) ^ bits(ldexp(u, int(c % 4400) - 2200)) ^ decomposed(y) * 3 ^ decomposed(v) * 5) \
  X(half_precision, bits(float(half(a) + half(b))) ^ bits(float(half(a) * half(c))) * 3 ^ bits(float(_Float16(x))) * 5 ^ (half(b) < half(c)))

BOTH _Float16 half(u32 a) { return as<_Float16>(uint16_t(a)); }

template <class T>
BOTH u64 decomposed(T x) {
  int exponent;
  T fraction = std::frexp(x, &exponent);
  return __builtin_isfinite(x) ? bits(fraction) + exponent : 0;
}

#define DEFINE(name, ...)                                                             \
  BOTH u64 name(u32 i) {                                                              \
    u32 a = word(5 * i), b = word(7 * i + 1000), c = word(11 * i + 2000);             \
    u64 p = pair(3 * i), q = pair(13 * i + 3000);                                     \
    float x = as<float>(a), y = as<float>(b), z = as<float>(c);                       \
    double u = as<double>(p), v = as<double>(q);                                      \
    return __VA_ARGS__;                                                               \
  }                                                                                   \
  /* What depends on the block alone is worked out by the scalar unit. */             \
  __device__ u64 scalar_##name(u32) { return name(blockIdx.x); }
CASES(DEFINE)

// AMD's library builds these from instructions that are close, not exact.
BOTH double elementary(u32 i) {
  float x = 0.01f + i / 100.f;
  return expf(x) / 1e4 + logf(x) + sinf(x) + cosf(3 * x) + powf(x, 0.7f) + tanhf(x) + atanf(x) + exp(x / 9.) + log(x * 1.) + sin(x * 1.);
}
__global__ void tabulate_elementary(double* out) { out[in_grid()] = elementary(in_grid()); }

int main() {
#define RUN(name, ...)                   \
  EXPECT_EACH(name, 8, 250, name(i));    \
  EXPECT_EACH(scalar_##name, 500, 1, name(i));
  CASES(RUN)
  double* values = managed<double>(1000);
  tabulate_elementary<<<4, 250>>>(values);
  finish("elementary");
  for (u32 i = 0; i < 1000; i++)
    if (!(fabs(values[i] - elementary(i)) < 1e-5)) mismatches += printf("elementary %u is %g\n", i, values[i]);
  return verdict();
}
