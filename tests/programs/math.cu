// CUDA's math library, which is ordinary PTX, against the host's in long double.
#include <cmath>
#include <limits>

#include "check.h"

// Name, the expression on the device and on the host, and the error in ulp that NVIDIA documents for float and double.
#define FUNCTIONS(F)                                    \
  F(Divide, x / y, x / y, 0, 0)                         \
  F(Sqrt, sqrt(x), sqrtl(x), 0, 0)                      \
  F(Rsqrt, rsqrt(x), 1 / sqrtl(x), 2, 1)                \
  F(Cbrt, cbrt(x), cbrtl(x), 1, 1)                      \
  F(Hypot, hypot(x, y), hypotl(x, y), 3, 2)             \
  F(Exp, exp(x), expl(x), 2, 1)                         \
  F(Exp2, exp2(x), exp2l(x), 2, 1)                      \
  F(Expm1, expm1(x), expm1l(x), 1, 1)                   \
  F(Log, log(x), logl(x), 1, 1)                         \
  F(Log2, log2(x), log2l(x), 1, 1)                      \
  F(Log10, log10(x), log10l(x), 2, 1)                   \
  F(Log1p, log1p(x), log1pl(x), 1, 1)                   \
  F(Pow, pow(x, y), powl(x, y), 4, 2)                   \
  F(Sin, sin(x), sinl(x), 2, 2)                         \
  F(Cos, cos(x), cosl(x), 2, 2)                         \
  F(Tan, tan(x), tanl(x), 4, 2)                         \
  F(Asin, asin(x), asinl(x), 2, 2)                      \
  F(Acos, acos(x), acosl(x), 2, 2)                      \
  F(Atan2, atan2(x, y), atan2l(x, y), 3, 2)             \
  F(Sinh, sinh(x), sinhl(x), 3, 2)                      \
  F(Tanh, tanh(x), tanhl(x), 2, 1)                      \
  F(Asinh, asinh(x), asinhl(x), 3, 3)                   \
  F(Erf, erf(x), erfl(x), 2, 2)                         \
  F(Erfc, erfc(x), erfcl(x), 4, 5)                      \
  F(Tgamma, tgamma(x), tgammal(x), 5, 10)               \
  F(Fmod, fmod(x, y), fmodl(x, y), 0, 0)                \
  F(Remainder, remainder(x, y), remainderl(x, y), 0, 0) \
  F(Round, round(x), roundl(x), 0, 0)                   \
  F(Rint, rint(x), rintl(x), 0, 0)                      \
  F(Floor, floor(x), floorl(x), 0, 0)                   \
  F(Ldexp, ldexp(x, -130), ldexpl(x, -130), 0, 0)       \
  F(Logb, logb(x), logbl(x), 0, 0)                      \
  F(Fdim, fdim(x, y), fdiml(x, y), 0, 0)

constexpr u32 COUNT = 2000;

template <class T>
T input(u32 i) {
  using Limits = std::numeric_limits<T>;
  const T edges[] = {0, 0.5, 1, 2, 3, Limits::denorm_min(), Limits::min(), Limits::max(), INFINITY, NAN};
  const int spreads[] = {2, 8, 30, Limits::max_exponent};
  int spread = spreads[i % 4], exponent = int(mix(i + 1) % (2 * spread)) - spread;
  T magnitude = mix(i) % 7 ? std::ldexp(T(1 + mix(i + 2) / 4294967311.0), exponent) : edges[mix(i + 3) % 10];
  return mix(i + 4) % 3 ? magnitude : -magnitude;
}

// A bound of 0 still allows the half ulp of rounding, and a little for the reference's own.
template <class T>
bool within(T got, long double exact, double ulps) {
  using Limits = std::numeric_limits<T>;
  if (!std::isfinite(T(exact))) return std::isnan(exact) ? std::isnan(got) : got == T(exact);
  int exponent = exact == 0 ? Limits::min_exponent : std::max(ilogbl(exact) + 1, Limits::min_exponent);
  // Infinity is one step above the largest finite number.
  long double value = std::isinf(got) ? copysignl(ldexpl(1, Limits::max_exponent), got) : got;
  return fabsl(value - exact) <= (ulps + 0.501) * ldexpl(1, exponent - Limits::digits);
}

template <class Function, class T>
__global__ void evaluate(const T* in, T* out) {
  out[in_grid()] = Function::device(in[in_grid()], in[COUNT + in_grid()]);
}

template <class Function, class T>
void check(const char* name, double ulps) {
  T *in = managed<T>(2 * COUNT), *out = managed<T>(COUNT);
  for (u32 i = 0; i < 2 * COUNT; i++) in[i] = input<T>(i);
  evaluate<Function><<<COUNT / 200, 200>>>(in, out);
  finish(name);
  for (u32 i = 0; i < COUNT; i++) {
    long double exact = Function::host(in[i], in[COUNT + i]);
    if (within(out[i], exact, ulps)) continue;
    printf("%s of %a, %a in %zu bytes is %a, not %a\n", name, in[i], in[COUNT + i], sizeof(T), out[i], (double)exact);
    mismatches++;
    return;
  }
}

#define DEFINE(name, on_device, on_host, ...)                                 \
  struct name {                                                               \
    template <class T>                                                        \
    __device__ static T device(T x, T y) {                                    \
      return on_device;                                                       \
    }                                                                         \
    static long double host(long double x, long double y) { return on_host; } \
  };
FUNCTIONS(DEFINE)

int main() {
#define CHECK(name, on_device, on_host, single_ulps, double_ulps) \
  check<name, float>(#name, single_ulps);                         \
  check<name, double>(#name, double_ulps);
  FUNCTIONS(CHECK)
  return verdict();
}
