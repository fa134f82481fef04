// AMD's own rules for NaNs and subnormals, and instructions that the host has no counterpart of.
// The expected values follow the pseudocode of the RDNA3 guide.
#include "as_hip.h"
#include "check.h"

const u32 QUIET = 0x7fc12345, SIGNALLING = 0xff812345, INVALID = 0xffc00000;
const u32 ONE = 0x3f800000, TWO = 0x40000000, INF = 0x7f800000, NEGATIVE = 1u << 31;

// The instruction, its operands, and its result.
#define CASES(X)                                                                   \
  X(sum, "v_add_f32 %0, %1, %2", ONE, QUIET, 0, QUIET)                             \
  X(first_nan, "v_fma_f32 %0, %1, %2, %3", ONE, SIGNALLING, QUIET, 0xffc12345)     \
  X(invalid, "v_mul_f32 %0, %1, %2", INF, 0, 0, INVALID)                           \
  X(root, "v_sqrt_f32 %0, %1", NEGATIVE | ONE, 0, 0, INVALID)                      \
  X(logarithm, "v_log_f32 %0, %1", QUIET, 0, 0, QUIET)                             \
  X(narrowed, "v_cvt_f16_f32 %0, %1", QUIET, 0, 0, 0x7e09)                         \
  X(widened, "v_cvt_f32_f16 %0, %1", 0xfd01, 0, 0, 0xffe02000)                     \
  X(halves, "v_pk_add_f16 %0, %1, %2", 0x7c007e55, 0xfc003c00, 0, 0xfe007e55)      \
  X(quiet_loses, "v_max_f32 %0, %1, %2", QUIET, ONE, 0, ONE)                       \
  X(signalling_wins, "v_min_f32 %0, %1, %2", ONE, SIGNALLING, 0, 0xffc12345)       \
  X(median, "v_med3_f32 %0, %1, %2, %3", QUIET, TWO, ONE, ONE)                     \
  X(subnormal_sum, "v_add_f32 %0, %1, %2", 3, 4, 0, 7)                             \
  X(subnormal_root, "v_sqrt_f32 %0, %1", 4, 0, 0, 0)                               \
  X(subnormal_reciprocal, "v_rcp_f32 %0, %1", 0x7f000000, 0, 0, 0)                 \
  X(flushed, "s_denorm_mode 12\nv_add_f32 %0, %1, %2\ns_denorm_mode 15", 3, 4, 0, 0) \
  X(output_modifier, "v_add_f32_e64 %0, %1, %2 mul:2", ONE, ONE, 0, TWO)           \
  X(fraction, "v_fract_f16 %0, %1", 0x8001, 0, 0, 0x3bff)                          \
  X(scaled, "v_div_scale_f32 %0, vcc_lo, %1, %1, %2", ONE, 0x7f7fffff, 0, 0x5f800000) \
  X(fixed_up, "v_div_fixup_f32 %0, %1, %2, %3", TWO, NEGATIVE | ONE, ONE, NEGATIVE | TWO) \
  X(signed_bytes, "v_dot4_i32_iu8 %0, %1, %2, %3 neg_lo:[1,0,0]", 0x01ff02fe, 0x010101ff, 10, u32(-498)) \
  X(saturated, "v_dot4_u32_u8 %0, %1, %2, %3 clamp", 0xff, 0xff, ~9u, ~0u)         \
  X(nibbles, "v_dot8_i32_iu4 %0, %1, %2, %3 neg_lo:[1,1,0]", 0x8000007f, 0x20000033, 1, 3)

#define DEFINE(name, instruction, a, b, c, expected)                           \
  __device__ u64 name##_case(u32) {                                            \
    u32 result = 0;                                                            \
    asm volatile(instruction : "+v"(result) : "v"(a), "v"(b), "v"(c) : "vcc"); \
    return result;                                                             \
  }
CASES(DEFINE)

// The steps of a division, with a copy before the fix-up so that each one has to do its own part.
__device__ u64 stepwise_quotient(u32 i) {
  float numerator = __builtin_bit_cast(float, mix(i)), denominator = __builtin_bit_cast(float, mix(~i));
  bool is_scaled;
  float d = __builtin_amdgcn_div_scalef(numerator, denominator, false, &is_scaled);
  float n = __builtin_amdgcn_div_scalef(numerator, denominator, true, &is_scaled);
  float reciprocal = __builtin_amdgcn_rcpf(d);
  reciprocal = fmaf(fmaf(-d, reciprocal, 1), reciprocal, reciprocal);
  float quotient = n * reciprocal;
  quotient = fmaf(fmaf(-d, quotient, n), reciprocal, quotient);
  quotient = __builtin_amdgcn_div_fmasf(fmaf(-d, quotient, n), reciprocal, quotient, is_scaled);
  asm("v_mul_f32 %0, 1.0, %0" : "+v"(quotient));
  float stepwise = __builtin_amdgcn_div_fixupf(quotient, denominator, numerator), whole = numerator / denominator;
  // The scaling of a subnormal quotient rounds it a second time.
  return abs(__builtin_bit_cast(int, stepwise) - __builtin_bit_cast(int, whole)) <= (fabsf(whole) < 0x1p-126f);
}

__global__ void add_atomically(float* cells, float tiny) {
  __builtin_amdgcn_global_atomic_fadd_f32((__attribute__((address_space(1))) float*)cells, tiny);
  __builtin_amdgcn_global_atomic_fadd_f32((__attribute__((address_space(1))) float*)cells + 1, tiny);
}

int main() {
#define RUN(name, instruction, a, b, c, expected) EXPECT_EACH(name##_case, 1, 32, expected);
  CASES(RUN)
  EXPECT_EACH(stepwise_quotient, 400, 256, 1);
  u32* cells = managed<u32>(2);
  cells[1] = QUIET;
  add_atomically<<<1, 4>>>((float*)cells, 0x1p-149f);
  expect("add_atomically", cells, 2, [](u32 i) { return i ? QUIET : 4; });
  return verdict();
}
