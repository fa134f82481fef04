// Conversions to and from formats of 8 bits and fewer, against the host code in NVIDIA's headers. Needs sm_120a.
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>

#include "check.h"

using u16 = unsigned short;

// Every pattern of the top 16 bits, exactly and just above and below, which takes in each tie and its neighbours.
BOTH float single(u32 index) {
  u32 bits = (index << 16) + (index >> 16) - 1;
  float value;
  memcpy(&value, &bits, 4);
  return value;
}

BOTH u32 halves(u32 index) { return index & 0xffff | mix(index) << 16; }

#ifdef __CUDA_ARCH__
#define EITHER(device, host) device
#else
#define EITHER(device, host) host
#endif

// `bits` is the size of a pair, and the last arguments are those of the header's conversions to the format.
#define FORMAT(name, bits, prefix, kind, finite...)                                                                     \
  BOTH u64 from_single_##name(u32 i) {                                                                                  \
    u32 d[2];                                                                                                           \
    float a = single(i), b = single(mix(i) % (3 << 16));                                                                \
    EITHER(asm("{.reg .b" #bits " t; cvt.rn.satfinite." #name "x2.f32 t, %2, %3; cvt.u32.u" #bits " %0, t;"             \
               "cvt.rn.satfinite.relu." #name "x2.f32 t, %2, %3; cvt.u32.u" #bits " %1, t;}"                            \
               : "=r"(d[0]), "=r"(d[1]) : "f"(a), "f"(b)),                                                              \
           (d[0] = __nv_cvt_float2_to_##prefix##x2({b, a}, finite),                                                     \
            d[1] = __nv_cvt_float2_to_##prefix##x2({b <= 0 ? 0 : b, a <= 0 ? 0 : a}, finite)));                         \
    return u64(d[1]) << 32 | d[0];                                                                                      \
  }                                                                                                                     \
  BOTH u64 from_halves_##name(u32 i) {                                                                                  \
    u32 d[2], a = halves(i);                                                                                            \
    EITHER(asm("{.reg .b" #bits " t; cvt.rn.satfinite." #name "x2.f16x2 t, %2; cvt.u32.u" #bits " %0, t;"               \
               "cvt.rn.satfinite." #name "x2.bf16x2 t, %2; cvt.u32.u" #bits " %1, t;}"                                  \
               : "=r"(d[0]), "=r"(d[1]) : "r"(a)),                                                                      \
           (d[0] = __nv_cvt_halfraw2_to_##prefix##x2({u16(a), u16(a >> 16)}, finite),                                   \
            d[1] = __nv_cvt_bfloat16raw2_to_##prefix##x2({u16(a), u16(a >> 16)}, finite)));                             \
    return u64(d[1]) << 32 | d[0];                                                                                      \
  }                                                                                                                     \
  BOTH u64 to_halves_##name(u32 i) {                                                                                    \
    u32 d, a = #prefix[2] == '6' ? i & 0x3f3f : i;                                                                      \
    EITHER(asm("{.reg .b" #bits " t; cvt.u" #bits ".u32 t, %1; cvt.rn.f16x2." #name "x2 %0, t;}" : "=r"(d) : "r"(a)),   \
           (d = __nv_cvt_##prefix##x2_to_halfraw2(a, kind).x | __nv_cvt_##prefix##x2_to_halfraw2(a, kind).y << 16));    \
    return d;                                                                                                           \
  }

FORMAT(e4m3, 16, fp8, __NV_E4M3, __NV_SATFINITE, __NV_E4M3)
FORMAT(e5m2, 16, fp8, __NV_E5M2, __NV_SATFINITE, __NV_E5M2)
FORMAT(e3m2, 16, fp6, __NV_E3M2, __NV_E3M2, cudaRoundNearest)
FORMAT(e2m3, 16, fp6, __NV_E2M3, __NV_E2M3, cudaRoundNearest)
FORMAT(e2m1, 8, fp4, __NV_E2M1, __NV_E2M1, cudaRoundNearest)

// The header has both the instructions and their equivalents for these.
BOTH u64 to_scales(u32 i) {
  u64 all = 0;
  for (auto saturation : {__NV_NOSAT, __NV_SATFINITE})
    for (auto rounding : {cudaRoundZero, cudaRoundPosInf})
      all = all << 16 | __nv_cvt_float2_to_e8m0x2({single(i), single(i ^ 1)}, saturation, rounding);
  return all;
}

BOTH u64 from_scales(u32 i) {
  __nv_bfloat162_raw pair = __nv_cvt_e8m0x2_to_bf162raw(i);
  return pair.x | u32(pair.y) << 16;
}

#define EXHAUST(function, count) EXPECT_EACH(function, (count) / 256, 256, function(i))
#define EXHAUST_FORMAT(name)            \
  EXHAUST(from_single_##name, 3 << 16); \
  EXHAUST(from_halves_##name, 1 << 16); \
  EXHAUST(to_halves_##name, 1 << 16)

int main() {
  EXHAUST_FORMAT(e4m3);
  EXHAUST_FORMAT(e5m2);
  EXHAUST_FORMAT(e3m2);
  EXHAUST_FORMAT(e2m3);
  EXHAUST_FORMAT(e2m1);
  EXHAUST(to_scales, 3 << 16);
  EXHAUST(from_scales, 1 << 16);
  return verdict();
}
