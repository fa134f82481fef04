//! The vector instructions that operations are made of, each in its AVX-512 form and its AVX2 form.

use iced_x86::Code;

use crate::Target;

/// How an instruction's operands differ from the plain case, in which all are whole vectors and the first is the
/// result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Plain,
    /// The result replaces the first argument.
    Tied,
    /// The last argument is half a vector.
    HalfIn,
    /// The result is half a vector.
    HalfOut,
    /// The result is a vector mask: a mask register with AVX-512, and a vector of all-ones and zeros with AVX2.
    VectorMask,
}

macro_rules! primitives {
    ($($name:ident $shape:ident $element:literal $evex:ident $vex:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Primitive {
            $($name,)*
        }

        const ROWS: &[(Shape, u8, Code, Code)] = &[$((Shape::$shape, $element, Code::$evex, Code::$vex),)*];
    };
}

impl Primitive {
    pub fn shape(self) -> Shape {
        ROWS[self as usize].0
    }

    /// The size of an element of the last argument, if that can lie in memory, or else 0.
    pub fn element_size(self) -> u8 {
        ROWS[self as usize].1
    }

    pub fn code(self, target: Target) -> Option<Code> {
        let (.., evex, vex) = ROWS[self as usize];
        Some(if target == Target::Avx512 { evex } else { vex }).filter(|&code| code != Code::INVALID)
    }
}

// Each row has a name, a shape, the size of an element, and the AVX-512 and the AVX2 encoding.
primitives! {
    Copy Plain 0 EVEX_Vmovdqa32_zmm_k1z_zmmm512 VEX_Vmovdqa_ymm_ymmm256,
    Add32 Plain 4 EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32 VEX_Vpaddd_ymm_ymm_ymmm256,
    Add64 Plain 8 EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64 VEX_Vpaddq_ymm_ymm_ymmm256,
    Sub32 Plain 4 EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32 VEX_Vpsubd_ymm_ymm_ymmm256,
    Sub64 Plain 8 EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64 VEX_Vpsubq_ymm_ymm_ymmm256,
    Mul32 Plain 4 EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32 VEX_Vpmulld_ymm_ymm_ymmm256,
    Mul64 Plain 8 EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64 INVALID,
    MulLowSigned Plain 8 EVEX_Vpmuldq_zmm_k1z_zmm_zmmm512b64 VEX_Vpmuldq_ymm_ymm_ymmm256,
    MulLowUnsigned Plain 8 EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64 VEX_Vpmuludq_ymm_ymm_ymmm256,
    MinSigned Plain 4 EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32 VEX_Vpminsd_ymm_ymm_ymmm256,
    MinUnsigned Plain 4 EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32 VEX_Vpminud_ymm_ymm_ymmm256,
    MaxSigned Plain 4 EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32 VEX_Vpmaxsd_ymm_ymm_ymmm256,
    MaxUnsigned Plain 4 EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32 VEX_Vpmaxud_ymm_ymm_ymmm256,
    Abs32 Plain 4 EVEX_Vpabsd_zmm_k1z_zmmm512b32 VEX_Vpabsd_ymm_ymmm256,
    LeadingZeros Plain 4 EVEX_Vplzcntd_zmm_k1z_zmmm512b32 INVALID,
    And Plain 4 EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32 VEX_Vpand_ymm_ymm_ymmm256,
    Or Plain 4 EVEX_Vpord_zmm_k1z_zmm_zmmm512b32 VEX_Vpor_ymm_ymm_ymmm256,
    Xor Plain 4 EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32 VEX_Vpxor_ymm_ymm_ymmm256,
    Logic3 Tied 4 EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8 INVALID,
    Shl32 Plain 4 EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32 VEX_Vpsllvd_ymm_ymm_ymmm256,
    Shl64 Plain 8 EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64 VEX_Vpsllvq_ymm_ymm_ymmm256,
    Shr32 Plain 4 EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32 VEX_Vpsrlvd_ymm_ymm_ymmm256,
    Shr64 Plain 8 EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64 VEX_Vpsrlvq_ymm_ymm_ymmm256,
    Sar32 Plain 4 EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32 VEX_Vpsravd_ymm_ymm_ymmm256,

    AddF32 Plain 4 EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er VEX_Vaddps_ymm_ymm_ymmm256,
    AddF64 Plain 8 EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er VEX_Vaddpd_ymm_ymm_ymmm256,
    SubF32 Plain 4 EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er VEX_Vsubps_ymm_ymm_ymmm256,
    SubF64 Plain 8 EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er VEX_Vsubpd_ymm_ymm_ymmm256,
    MulF32 Plain 4 EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er VEX_Vmulps_ymm_ymm_ymmm256,
    MulF64 Plain 8 EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er VEX_Vmulpd_ymm_ymm_ymmm256,
    DivF32 Plain 4 EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er VEX_Vdivps_ymm_ymm_ymmm256,
    DivF64 Plain 8 EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er VEX_Vdivpd_ymm_ymm_ymmm256,
    SqrtF32 Plain 4 EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er VEX_Vsqrtps_ymm_ymmm256,
    SqrtF64 Plain 8 EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er VEX_Vsqrtpd_ymm_ymmm256,
    FmaF32 Tied 4 EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er VEX_Vfmadd231ps_ymm_ymm_ymmm256,
    FmaF64 Tied 8 EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er VEX_Vfmadd231pd_ymm_ymm_ymmm256,
    MinF32 Plain 4 EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae VEX_Vminps_ymm_ymm_ymmm256,
    MinF64 Plain 8 EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae VEX_Vminpd_ymm_ymm_ymmm256,
    MaxF32 Plain 4 EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae VEX_Vmaxps_ymm_ymm_ymmm256,
    MaxF64 Plain 8 EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae VEX_Vmaxpd_ymm_ymm_ymmm256,
    RoundF32 Plain 4 EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae VEX_Vroundps_ymm_ymmm256_imm8,
    RoundF64 Plain 8 EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae VEX_Vroundpd_ymm_ymmm256_imm8,

    I32ToF32 Plain 4 EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er VEX_Vcvtdq2ps_ymm_ymmm256,
    U32ToF32 Plain 4 EVEX_Vcvtudq2ps_zmm_k1z_zmmm512b32_er INVALID,
    I32ToF64 HalfIn 0 EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er VEX_Vcvtdq2pd_ymm_xmmm128,
    I64ToF64 Plain 8 EVEX_Vcvtqq2pd_zmm_k1z_zmmm512b64_er INVALID,
    I64ToF32 HalfOut 0 EVEX_Vcvtqq2ps_ymm_k1z_zmmm512b64_er INVALID,
    F32ToI32 Plain 4 EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae VEX_Vcvttps2dq_ymm_ymmm256,
    F32ToU32 Plain 4 EVEX_Vcvttps2udq_zmm_k1z_zmmm512b32_sae INVALID,
    F64ToI64 Plain 8 EVEX_Vcvttpd2qq_zmm_k1z_zmmm512b64_sae INVALID,
    F32ToF64 HalfIn 0 EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae VEX_Vcvtps2pd_ymm_xmmm128,
    F64ToF32 HalfOut 0 EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er VEX_Vcvtpd2ps_xmm_ymmm256,
    F16ToF32 HalfIn 0 EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae INVALID,
    F32ToF16 HalfOut 0 EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae INVALID,
    U16ToU32 HalfIn 0 EVEX_Vpmovzxwd_zmm_k1z_ymmm256 VEX_Vpmovzxwd_ymm_xmmm128,
    U32ToU16 HalfOut 0 EVEX_Vpmovdw_ymmm256_k1z_zmm INVALID,
    I32ToI64 HalfIn 0 EVEX_Vpmovsxdq_zmm_k1z_ymmm256 VEX_Vpmovsxdq_ymm_xmmm128,
    U32ToU64 HalfIn 0 EVEX_Vpmovzxdq_zmm_k1z_ymmm256 VEX_Vpmovzxdq_ymm_xmmm128,

    ExtractHalf HalfOut 0 EVEX_Vextracti64x4_ymmm256_k1z_zmm_imm8 VEX_Vextracti128_xmmm128_ymm_imm8,
    InsertHalf HalfIn 0 EVEX_Vinserti64x4_zmm_k1z_zmm_ymmm256_imm8 VEX_Vinserti128_ymm_ymm_xmmm128_imm8,
    Permute Plain 4 EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32 VEX_Vpermd_ymm_ymm_ymmm256,
    PermuteTwo Tied 4 EVEX_Vpermt2d_zmm_k1z_zmm_zmmm512b32 INVALID,
    ShuffleWords Plain 4 INVALID VEX_Vshufps_ymm_ymm_ymmm256_imm8,
    PermutePairs Plain 8 INVALID VEX_Vpermq_ymm_ymmm256_imm8,
    Blend32 Plain 0 EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32 VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
    Blend64 Plain 0 EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64 VEX_Vblendvpd_ymm_ymm_ymmm256_ymm,

    Equal32 VectorMask 4 EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32 VEX_Vpcmpeqd_ymm_ymm_ymmm256,
    Equal64 VectorMask 8 EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64 VEX_Vpcmpeqq_ymm_ymm_ymmm256,
    Greater32 VectorMask 4 EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32 VEX_Vpcmpgtd_ymm_ymm_ymmm256,
    Greater64 VectorMask 8 EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64 VEX_Vpcmpgtq_ymm_ymm_ymmm256,
    CompareSigned32 VectorMask 4 EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8 INVALID,
    CompareSigned64 VectorMask 8 EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8 INVALID,
    CompareUnsigned32 VectorMask 4 EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8 INVALID,
    CompareUnsigned64 VectorMask 8 EVEX_Vpcmpuq_kr_k1_zmm_zmmm512b64_imm8 INVALID,
    CompareF32 VectorMask 4 EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae VEX_Vcmpps_ymm_ymm_ymmm256_imm8,
    CompareF64 VectorMask 8 EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae VEX_Vcmppd_ymm_ymm_ymmm256_imm8,
    MaskAnd VectorMask 0 VEX_Kandw_kr_kr_kr VEX_Vpand_ymm_ymm_ymmm256,
    MaskOr VectorMask 0 VEX_Korw_kr_kr_kr VEX_Vpor_ymm_ymm_ymmm256,
    MaskXor VectorMask 0 VEX_Kxorw_kr_kr_kr VEX_Vpxor_ymm_ymm_ymmm256,
    MaskJoin VectorMask 0 VEX_Kunpckbw_kr_kr_kr INVALID,
    MaskShiftRight VectorMask 0 VEX_Kshiftrw_kr_kr_imm8 INVALID,
}
