//! The opcode table. A mnemonic spells an instruction's operation and types, so the table drives both decoding and
//! lowering.

use std::sync::LazyLock;

use foldhash::HashMap;

/// An instruction encoding (a microcode format, in AMD's manual). Each numbers its opcodes separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Sop1,
    Sop2,
    Sopk,
    Sopc,
    Sopp,
    Smem,
    Vopc,
    Vop1,
    Vop2,
    Vop3,
    Vop3p,
    Vopd,
    Ds,
    /// Includes the global and scratch instructions.
    Flat,
    Buffer,
}

/// Each family's mnemonics, without their prefix, in the order of their opcodes. Opcodes count up from 0, and `8:name`
/// restarts the count at 8.
const NAMES: [(Family, &str); 15] = [
    (
        Family::Sop1,
        "mov_b32 mov_b64 cmov_b32 cmov_b64 brev_b32 brev_b64 8:ctz_i32_b32 ctz_i32_b64 clz_i32_u32 clz_i32_u64
         cls_i32 cls_i32_i64 sext_i32_i8 sext_i32_i16 bitset0_b32 bitset0_b64 bitset1_b32 bitset1_b64
         bitreplicate_b64_b32 abs_i32 bcnt0_i32_b32 bcnt0_i32_b64 bcnt1_i32_b32 bcnt1_i32_b64 quadmask_b32
         quadmask_b64 wqm_b32 wqm_b64 not_b32 not_b64 and_saveexec_b32 and_saveexec_b64 or_saveexec_b32
         or_saveexec_b64 xor_saveexec_b32 xor_saveexec_b64 nand_saveexec_b32 nand_saveexec_b64 nor_saveexec_b32
         nor_saveexec_b64 xnor_saveexec_b32 xnor_saveexec_b64 and_not0_saveexec_b32 and_not0_saveexec_b64
         or_not0_saveexec_b32 or_not0_saveexec_b64 and_not1_saveexec_b32 and_not1_saveexec_b64 or_not1_saveexec_b32
         or_not1_saveexec_b64 and_not0_wrexec_b32 and_not0_wrexec_b64 and_not1_wrexec_b32 and_not1_wrexec_b64
         64:movrels_b32 movrels_b64 movreld_b32 movreld_b64 movrelsd_2_b32 71:getpc_b64 setpc_b64 swappc_b64 rfe_b64
         76:sendmsg_rtn_b32 sendmsg_rtn_b64",
    ),
    (
        Family::Sop2,
        "add_u32 sub_u32 add_i32 sub_i32 addc_u32 subb_u32 absdiff_i32 8:lshl_b32 lshl_b64 lshr_b32 lshr_b64 ashr_i32
         ashr_i64 lshl1_add_u32 lshl2_add_u32 lshl3_add_u32 lshl4_add_u32 min_i32 min_u32 max_i32 max_u32 and_b32
         and_b64 or_b32 or_b64 xor_b32 xor_b64 nand_b32 nand_b64 nor_b32 nor_b64 xnor_b32 xnor_b64 and_not1_b32
         and_not1_b64 or_not1_b32 or_not1_b64 bfe_u32 bfe_i32 bfe_u64 bfe_i64 bfm_b32 bfm_b64 mul_i32 mul_hi_u32
         mul_hi_i32 48:cselect_b32 cselect_b64 pack_ll_b32_b16 pack_lh_b32_b16 pack_hh_b32_b16 pack_hl_b32_b16",
    ),
    (
        Family::Sopk,
        "movk_i32 version cmovk_i32 cmpk_eq_i32 cmpk_lg_i32 cmpk_gt_i32 cmpk_ge_i32 cmpk_lt_i32 cmpk_le_i32
         cmpk_eq_u32 cmpk_lg_u32 cmpk_gt_u32 cmpk_ge_u32 cmpk_lt_u32 cmpk_le_u32 addk_i32 mulk_i32 getreg_b32
         setreg_b32 setreg_imm32_b32 call_b64 22:subvector_loop_begin subvector_loop_end waitcnt_vscnt waitcnt_vmcnt
         waitcnt_expcnt waitcnt_lgkmcnt",
    ),
    (
        Family::Sopc,
        "cmp_eq_i32 cmp_lg_i32 cmp_gt_i32 cmp_ge_i32 cmp_lt_i32 cmp_le_i32 cmp_eq_u32 cmp_lg_u32 cmp_gt_u32
         cmp_ge_u32 cmp_lt_u32 cmp_le_u32 bitcmp0_b32 bitcmp1_b32 bitcmp0_b64 bitcmp1_b64 cmp_eq_u64 cmp_lg_u64",
    ),
    (
        Family::Sopp,
        "nop setkill sethalt sleep set_inst_prefetch_distance clause 7:delay_alu waitcnt_depctr waitcnt wait_idle
         wait_event 16:trap round_mode denorm_mode 31:code_end branch cbranch_scc0 cbranch_scc1 cbranch_vccz
         cbranch_vccnz cbranch_execz cbranch_execnz cbranch_cdbgsys cbranch_cdbguser cbranch_cdbgsys_or_user
         cbranch_cdbgsys_and_user 48:endpgm endpgm_saved 52:wakeup setprio sendmsg sendmsghalt incperflevel
         decperflevel ttracedata ttracedata_imm icache_inv barrier",
    ),
    (
        Family::Smem,
        "load_b32 load_b64 load_b128 load_b256 load_b512 8:buffer_load_b32 buffer_load_b64 buffer_load_b128
         buffer_load_b256 buffer_load_b512 32:gl1_inv dcache_inv atc_probe atc_probe_buffer",
    ),
    (
        Family::Vopc,
        "cmp_f_f16 cmp_lt_f16 cmp_eq_f16 cmp_le_f16 cmp_gt_f16 cmp_lg_f16 cmp_ge_f16 cmp_o_f16 cmp_u_f16 cmp_nge_f16
         cmp_nlg_f16 cmp_ngt_f16 cmp_nle_f16 cmp_neq_f16 cmp_nlt_f16 cmp_t_f16 cmp_f_f32 cmp_lt_f32 cmp_eq_f32
         cmp_le_f32 cmp_gt_f32 cmp_lg_f32 cmp_ge_f32 cmp_o_f32 cmp_u_f32 cmp_nge_f32 cmp_nlg_f32 cmp_ngt_f32
         cmp_nle_f32 cmp_neq_f32 cmp_nlt_f32 cmp_t_f32 cmp_f_f64 cmp_lt_f64 cmp_eq_f64 cmp_le_f64 cmp_gt_f64
         cmp_lg_f64 cmp_ge_f64 cmp_o_f64 cmp_u_f64 cmp_nge_f64 cmp_nlg_f64 cmp_ngt_f64 cmp_nle_f64 cmp_neq_f64
         cmp_nlt_f64 cmp_t_f64 49:cmp_lt_i16 cmp_eq_i16 cmp_le_i16 cmp_gt_i16 cmp_ne_i16 cmp_ge_i16 57:cmp_lt_u16
         cmp_eq_u16 cmp_le_u16 cmp_gt_u16 cmp_ne_u16 cmp_ge_u16 64:cmp_f_i32 cmp_lt_i32 cmp_eq_i32 cmp_le_i32
         cmp_gt_i32 cmp_ne_i32 cmp_ge_i32 cmp_t_i32 cmp_f_u32 cmp_lt_u32 cmp_eq_u32 cmp_le_u32 cmp_gt_u32 cmp_ne_u32
         cmp_ge_u32 cmp_t_u32 cmp_f_i64 cmp_lt_i64 cmp_eq_i64 cmp_le_i64 cmp_gt_i64 cmp_ne_i64 cmp_ge_i64 cmp_t_i64
         cmp_f_u64 cmp_lt_u64 cmp_eq_u64 cmp_le_u64 cmp_gt_u64 cmp_ne_u64 cmp_ge_u64 cmp_t_u64 125:cmp_class_f16
         cmp_class_f32 cmp_class_f64",
    ),
    (
        Family::Vop1,
        "nop mov_b32 readfirstlane_b32 cvt_i32_f64 cvt_f64_i32 cvt_f32_i32 cvt_f32_u32 cvt_u32_f32 cvt_i32_f32
         10:cvt_f16_f32 cvt_f32_f16 cvt_nearest_i32_f32 cvt_floor_i32_f32 cvt_off_f32_i4 cvt_f32_f64 cvt_f64_f32
         cvt_f32_ubyte0 cvt_f32_ubyte1 cvt_f32_ubyte2 cvt_f32_ubyte3 cvt_u32_f64 cvt_f64_u32 trunc_f64 ceil_f64
         rndne_f64 floor_f64 pipeflush mov_b16 32:fract_f32 trunc_f32 ceil_f32 rndne_f32 floor_f32 exp_f32 39:log_f32
         42:rcp_f32 rcp_iflag_f32 46:rsq_f32 rcp_f64 49:rsq_f64 51:sqrt_f32 sqrt_f64 sin_f32 cos_f32 not_b32
         bfrev_b32 clz_i32_u32 ctz_i32_b32 cls_i32 frexp_exp_i32_f64 frexp_mant_f64 fract_f64 frexp_exp_i32_f32
         frexp_mant_f32 66:movreld_b32 movrels_b32 movrelsd_b32 72:movrelsd_2_b32 80:cvt_f16_u16 cvt_f16_i16
         cvt_u16_f16 cvt_i16_f16 rcp_f16 sqrt_f16 rsq_f16 log_f16 exp_f16 frexp_mant_f16 frexp_exp_i16_f16 floor_f16
         ceil_f16 trunc_f16 rndne_f16 fract_f16 sin_f16 cos_f16 sat_pk_u8_i16 cvt_norm_i16_f16 cvt_norm_u16_f16
         swap_b32 103:permlane64_b32 swaprel_b32 not_b16 cvt_i32_i16 cvt_u32_u16",
    ),
    (
        Family::Vop2,
        "1:cndmask_b32 dot2acc_f32_f16 add_f32 sub_f32 subrev_f32 fmac_dx9_zero_f32 mul_dx9_zero_f32 mul_f32
         mul_i32_i24 mul_hi_i32_i24 mul_u32_u24 mul_hi_u32_u24 15:min_f32 max_f32 min_i32 max_i32 min_u32 max_u32
         24:lshlrev_b32 lshrrev_b32 ashrrev_i32 and_b32 or_b32 xor_b32 xnor_b32 32:add_co_ci_u32 sub_co_ci_u32
         subrev_co_ci_u32 37:add_nc_u32 sub_nc_u32 subrev_nc_u32 43:fmac_f32 fmamk_f32 fmaak_f32
         47:cvt_pk_rtz_f16_f32 50:add_f16 sub_f16 subrev_f16 mul_f16 fmac_f16 fmamk_f16 fmaak_f16 max_f16 min_f16
         ldexp_f16 pk_fmac_f16",
    ),
    (
        Family::Vop3,
        "521:fma_dx9_zero_f32 mad_i32_i24 mad_u32_u24 cubeid_f32 cubesc_f32 cubetc_f32 cubema_f32 bfe_u32 bfe_i32
         bfi_b32 fma_f32 fma_f64 lerp_u8 alignbit_b32 alignbyte_b32 mullit_f32 min3_f32 min3_i32 min3_u32 max3_f32
         max3_i32 max3_u32 med3_f32 med3_i32 med3_u32 sad_u8 sad_hi_u8 sad_u16 sad_u32 cvt_pk_u8_f32 div_fixup_f32
         div_fixup_f64 567:div_fmas_f32 div_fmas_f64 msad_u8 qsad_pk_u16_u8 mqsad_pk_u16_u8 573:mqsad_u32_u8
         576:xor3_b32 mad_u16 580:perm_b32 xad_u32 lshl_add_u32 add_lshl_u32 fma_f16 min3_f16 min3_i16 min3_u16
         max3_f16 max3_i16 max3_u16 med3_f16 med3_i16 med3_u16 595:mad_i16 div_fixup_f16 add3_u32 lshl_or_b32
         and_or_b32 or3_b32 mad_u32_u16 mad_i32_i16 permlane16_b32 permlanex16_b32 cndmask_b16 maxmin_f32 minmax_f32
         maxmin_f16 minmax_f16 maxmin_u32 minmax_u32 maxmin_i32 minmax_i32 dot2_f16_f16 dot2_bf16_bf16
         764:div_scale_f32 div_scale_f64 mad_u64_u32 mad_i64_i32 add_co_u32 sub_co_u32 subrev_co_u32 add_nc_u16
         sub_nc_u16 mul_lo_u16 cvt_pk_i16_f32 cvt_pk_u16_f32 777:max_u16 max_i16 min_u16 min_i16 add_nc_i16
         sub_nc_i16 785:pack_b32_f16 cvt_pk_norm_i16_f16 cvt_pk_norm_u16_f16 796:ldexp_f32 bfm_b32 bcnt_u32_b32
         mbcnt_lo_u32_b32 mbcnt_hi_u32_b32 cvt_pk_norm_i16_f32 cvt_pk_norm_u16_f32 cvt_pk_u16_u32 cvt_pk_i16_i32
         sub_nc_i32 add_nc_i32 add_f64 mul_f64 min_f64 max_f64 ldexp_f64 mul_lo_u32 mul_hi_u32 mul_hi_i32
         trig_preop_f64 824:lshlrev_b16 lshrrev_b16 ashrrev_i16 828:lshlrev_b64 lshrrev_b64 ashrrev_i64
         864:readlane_b32 writelane_b32 and_b16 or_b16 xor_b16",
    ),
    (
        Family::Vop3p,
        "pk_mad_i16 pk_mul_lo_u16 pk_add_i16 pk_sub_i16 pk_lshlrev_b16 pk_lshrrev_b16 pk_ashrrev_i16 pk_max_i16
         pk_min_i16 pk_mad_u16 pk_add_u16 pk_sub_u16 pk_max_u16 pk_min_u16 pk_fma_f16 pk_add_f16 pk_mul_f16
         pk_min_f16 pk_max_f16 dot2_f32_f16 22:dot4_i32_iu8 dot4_u32_u8 dot8_i32_iu4 dot8_u32_u4 dot2_f32_bf16
         32:fma_mix_f32 fma_mixlo_f16 fma_mixhi_f16 64:wmma_f32_16x16x16_f16 wmma_f32_16x16x16_bf16
         wmma_f16_16x16x16_f16 wmma_bf16_16x16x16_bf16 wmma_i32_16x16x16_iu8 wmma_i32_16x16x16_iu4",
    ),
    (
        Family::Vopd,
        "fmac_f32 fmaak_f32 fmamk_f32 mul_f32 add_f32 sub_f32 subrev_f32 mul_dx9_zero_f32 mov_b32 cndmask_b32 max_f32
         min_f32 dot2acc_f32_f16 16:add_nc_u32 lshlrev_b32 and_b32",
    ),
    (
        Family::Ds,
        "add_u32 sub_u32 rsub_u32 inc_u32 dec_u32 min_i32 max_i32 min_u32 max_u32 and_b32 or_b32 xor_b32 mskor_b32
         store_b32 store_2addr_b32 store_2addr_stride64_b32 cmpstore_b32 cmpstore_f32 min_f32 max_f32 nop add_f32
         30:store_b8 store_b16 add_rtn_u32 sub_rtn_u32 rsub_rtn_u32 inc_rtn_u32 dec_rtn_u32 min_rtn_i32 max_rtn_i32
         min_rtn_u32 max_rtn_u32 and_rtn_b32 or_rtn_b32 xor_rtn_b32 mskor_rtn_b32 storexchg_rtn_b32
         storexchg_2addr_rtn_b32 storexchg_2addr_stride64_rtn_b32 cmpstore_rtn_b32 cmpstore_rtn_f32 min_rtn_f32
         max_rtn_f32 wrap_rtn_b32 swizzle_b32 load_b32 load_2addr_b32 load_2addr_stride64_b32 load_i8 load_u8
         load_i16 load_u16 consume append 64:add_u64 sub_u64 rsub_u64 inc_u64 dec_u64 min_i64 max_i64 min_u64 max_u64
         and_b64 or_b64 xor_b64 mskor_b64 store_b64 store_2addr_b64 store_2addr_stride64_b64 cmpstore_b64
         cmpstore_f64 min_f64 max_f64 96:add_rtn_u64 sub_rtn_u64 rsub_rtn_u64 inc_rtn_u64 dec_rtn_u64 min_rtn_i64
         max_rtn_i64 min_rtn_u64 max_rtn_u64 and_rtn_b64 or_rtn_b64 xor_rtn_b64 mskor_rtn_b64 storexchg_rtn_b64
         storexchg_2addr_rtn_b64 storexchg_2addr_stride64_rtn_b64 cmpstore_rtn_b64 cmpstore_rtn_f64 min_rtn_f64
         max_rtn_f64 118:load_b64 load_2addr_b64 load_2addr_stride64_b64 add_rtn_f32 126:condxchg32_rtn_b64
         160:store_b8_d16_hi store_b16_d16_hi load_u8_d16 load_u8_d16_hi load_i8_d16 load_i8_d16_hi load_u16_d16
         load_u16_d16_hi 173:bvh_stack_rtn_b32 176:store_addtid_b32 load_addtid_b32 permute_b32 bpermute_b32
         222:store_b96 store_b128 254:load_b96 load_b128",
    ),
    (
        Family::Flat,
        "16:load_u8 load_i8 load_u16 load_i16 load_b32 load_b64 load_b96 load_b128 store_b8 store_b16 store_b32
         store_b64 store_b96 store_b128 load_d16_u8 load_d16_i8 load_d16_b16 load_d16_hi_u8 load_d16_hi_i8
         load_d16_hi_b16 store_d16_hi_b8 store_d16_hi_b16 40:load_addtid_b32 store_addtid_b32 51:atomic_swap_b32
         atomic_cmpswap_b32 atomic_add_u32 atomic_sub_u32 atomic_csub_u32 atomic_min_i32 atomic_min_u32
         atomic_max_i32 atomic_max_u32 atomic_and_b32 atomic_or_b32 atomic_xor_b32 atomic_inc_u32 atomic_dec_u32
         atomic_swap_b64 atomic_cmpswap_b64 atomic_add_u64 atomic_sub_u64 atomic_min_i64 atomic_min_u64
         atomic_max_i64 atomic_max_u64 atomic_and_b64 atomic_or_b64 atomic_xor_b64 atomic_inc_u64 atomic_dec_u64
         80:atomic_cmpswap_f32 atomic_min_f32 atomic_max_f32 86:atomic_add_f32",
    ),
    (Family::Buffer, "43:gl0_inv gl1_inv"),
];

/// In VOP3, the instructions with three sources come before this opcode.
const FIRST_TWO_SOURCE_VOP3: u32 = 768;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bits,
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u16,
}

impl Type {
    pub const WORD: Type = Type { kind: Kind::Bits, bits: 32 };
    /// The type of a pair of registers.
    pub const PAIR: Type = Type { kind: Kind::Bits, bits: 64 };

    fn parse(text: &str) -> Option<Type> {
        // With `iu`, a modifier of the operand says whether it is signed.
        let kinds =
            [("b", Kind::Bits), ("iu", Kind::Bits), ("u", Kind::Unsigned), ("i", Kind::Signed), ("f", Kind::Float)];
        kinds.into_iter().find_map(|(prefix, kind)| Some(Type { kind, bits: text.strip_prefix(prefix)?.parse().ok()? }))
    }

    pub fn words(self) -> u16 {
        self.bits.div_ceil(32)
    }
}

#[derive(Debug)]
pub struct Opcode {
    pub family: Family,
    pub name: &'static str,
    /// The name without its types.
    pub stem: String,
    /// The first type in the mnemonic.
    pub result: Type,
    /// The last type in the mnemonic.
    pub source: Type,
}

impl Opcode {
    pub fn find(family: Family, number: u32) -> Option<&'static Opcode> {
        static ALL: LazyLock<HashMap<(Family, u32), Opcode>> = LazyLock::new(|| {
            let mut all = HashMap::default();
            for (family, names) in NAMES {
                let mut next = 0;
                for word in names.split_ascii_whitespace() {
                    let given = word.split_once(':').and_then(|(number, name)| Some((number.parse().ok()?, name)));
                    let (number, name) = given.unwrap_or((next, word));
                    all.insert((family, number), Opcode::new(family, name));
                    next = number + 1;
                }
            }
            all
        });
        ALL.get(&(family, number))
    }

    fn new(family: Family, name: &'static str) -> Self {
        let mut types = name.split('_').filter_map(Type::parse);
        let result = types.next().unwrap_or(Type::WORD);
        let stem: Vec<_> = name.split('_').filter(|word| Type::parse(word).is_none()).collect();
        Opcode { family, name, stem: stem.join("_"), result, source: types.next_back().unwrap_or(result) }
    }

    /// The type of a source of an arithmetic instruction.
    pub fn source_type(&self, index: usize) -> Type {
        match (&*self.stem, index) {
            ("lshlrev" | "lshrrev" | "ashrrev", 0) | ("bfm" | "bitset0" | "bitset1", _) => Type::WORD,
            ("lshl" | "lshr" | "ashr" | "bfe" | "bitcmp0" | "bitcmp1" | "cmp_class" | "trig_preop", 1) => Type::WORD,
            ("ldexp", 1) => Type { kind: Kind::Signed, bits: self.source.bits.min(32) },
            ("mad" | "dot2", 2) => self.result,
            _ => self.source,
        }
    }

    /// How many sources an instruction of the vector unit has, without an accumulator, a carry or a literal.
    pub fn arity(&self, number: u32) -> usize {
        match self.family {
            Family::Vop1 => usize::from(!matches!(self.name, "nop" | "pipeflush")),
            Family::Vopd if self.stem == "mov" => 1,
            Family::Vop3 if number < FIRST_TWO_SOURCE_VOP3 => 3,
            Family::Vop3p if ["mad", "fma", "wmma", "dot"].iter().any(|part| self.stem.contains(part)) => 3,
            _ => 2,
        }
    }
}
