//! The instruction table. Decoding, checking, suggestions and the tests' generator all read it.
//!
//! Each opcode has rows, and a row is a list of words. Modifiers match as a set, except that types, state spaces and
//! matrix layouts keep their order. Operands match by position.
//!
//! | Word | Meaning |
//! |---|---|
//! | `.rn\|rz`, `.ftz?` | one of these modifiers; an optional one |
//! | `:hi\|lo` | one of these, directly after the opcode or the `:` word before it |
//! | `.m64n<8..256/8>k16` | one for each number from 8 to 256 in steps of 8 |
//! | `(a b \| c)`, `(a b)?` | either group of words; an optional group |
//! | `$name` | an entry of [`super::abbreviations`] |
//! | `@7.8/90`, `.cluster@7.8/90` | the group, or the modifier, needs PTX 7.8 and sm_90 |
//! | `@/100f+110f`, `@<6.4/70` | it needs one of these targets; it is gone from PTX 6.4 on sm_70 and later |
//! | `T U V W`, `2T`, `u32` | a value of the first to fourth type, twice the width of the first, or a fixed type |
//! | `=T`, `^T`, `~T` | it is written; it must be a register; the register may be wider |
//! | `!T`, `-T`, `&T`, `%T`, `_T` | it may be inverted; negated; an address; a special register; the sink |
//! | `#`, `#4,8,16`, `u32#0..15` | any integer constant; one of these; one of these or a register |
//! | `T.part` | it may have a video selector: `part`, `halves`, `halfmask`, `bytes` or `bytemask` |
//! | `{T*4}`, `{T*v}`, `{T*3x/2}`, `{T*d-1}` | a vector of 4; of `.vN`; 3/2 of `.xN`, rounded up; `.Nd` less 1 |
//! | `{T*V}` | as `v`, which without `.vN` is a scalar, but here that cannot be in braces |
//! | `{T*mk/64}` | a vector of the shape's m times k, divided by 64 |
//! | `=T\|=pred`, `[]`, `[texref,{T*2}]` | a pair; an address; a handle with coordinates |
//! | `label`, `labels`, `function`, `callees`, `list` | what branches and calls take |

macro_rules! table {
    ($($variant:ident $name:literal [$($row:literal),+ $(,)?])*) => {
        /// An operation: the words at the start of an instruction that select its rows in the table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Opcode {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
            /// An opcode that the table does not have. [`Instruction::mnemonic`](crate::Instruction::mnemonic) spells
            /// it.
            Unknown,
        }

        impl Opcode {
            /// Every opcode in the table.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its spelling, which is empty for [`Unknown`](Self::Unknown).
            pub fn name(self) -> &'static str {
                [$($name,)* ""][self as usize]
            }

            /// The opcode with this spelling.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub(super) fn rows(self) -> &'static [&'static str] {
                const ROWS: &[&[&str]] = &[$(&[$($row),+],)* &[]];
                ROWS[self as usize]
            }
        }
    };
}

table! {
    // Arithmetic
    Add "add" [
        "($int|u16x2@8.0/90|s16x2@8.0/90|u8x4@9.2/107f+120f|s8x4@9.2/107f+120f | .sat .s32 | .cc $carry @1.2) =T T T",
        ".sat .u32|u16x2|s16x2|u8x4|s8x4 =T T T @9.2/107f+120f",
        "$float3",
        "$mixed",
    ]
    Sub "sub" ["($int | .sat .s32 | .cc $carry @1.2 | .sat? .u8x4|s8x4 @9.2/107f+120f) =T T T", "$float3", "$mixed"]
    Mul "mul" [
        ":hi|lo $int =T T T",
        ":wide .u16|u32|s16|s32 =2T T T",
        "$float3",
        "$narrowing",
        "((.bf16x2 .bf16x2 .f16x2 | .f16x2 .f16x2 .bf16x2) $rubin | $to_quad $quad) =T U V",
    ]
    Mad "mad" [
        "(:hi|lo $int | :hi .sat .s32 | :hi|lo .cc $carry @3.0/20) =T T T T",
        ":wide .u16|u32|s16|s32 =2T T T 2T",
        "(($rnd @/20 | @<3.2/20) .ftz? .sat? .f32 | ($rnd | @<1.4) .f64 @/13) =T T T T",
    ]
    Fma "fma" [
        "$rnd (.ftz? .sat? .f32 @2.0/20 | .f64 @1.4/13 | .ftz? .f32x2 @8.6/100) =T T T T",
        "(.rn .ftz? .sat|relu@7.0/80? $half @4.2/53 | $rnd .relu? $brain @7.0/80) =T T T T",
        ".rn .oob .relu? $half|$brain =T T T T @8.1/90",
        "$rnd .sat? .f32 .f16|bf16 =T U U T @8.6/100",
        "$rnd .f32x2 .f16x2|bf16x2 .f32x2 .f32x2 =T U V W $rubin",
        "$to_quad $quad =T U V T",
    ]
    Addc "addc" [".cc? $carry =T T T @1.2"]
    Subc "subc" [".cc? $carry =T T T @1.2"]
    Madc "madc" [":hi|lo .cc? $carry =T T T T @3.0/20"]
    Clmad "clmad" [":hi|lo .u64 =T T T T @9.3/80"]
    Mul24 "mul24" [":hi|lo $int32 =T T T"]
    Mad24 "mad24" ["(:hi|lo $int32 | :hi .sat .s32) =T T T T"]
    Sad "sad" ["$int =T T T T"]
    Div "div" ["($int | (.approx | :full) .ftz? .f32 @1.4 | $rounded) =T T T"]
    Rem "rem" ["$int =T T T"]
    Abs "abs" ["$sign", ".ftz? $half =T T @6.5/53"]
    Neg "neg" ["$sign", "(.ftz? $half @6.0/53 | .s8x4 @9.2/107f+120f) =T T"]
    Min "min" ["$extreme"]
    Max "max" ["$extreme"]
    Popc "popc" [".b32|b64 =u32 T @2.0/20"]
    Clz "clz" [".b32|b64 =u32 T @2.0/20"]
    Bfind "bfind" [".shiftamt? .u32|u64|s32|s64 =u32 T @2.0/20"]
    Fns "fns" [".b32 =T T T s32 @6.0/30"]
    Brev "brev" [".b32|b64 =T T @2.0/20"]
    Bfe "bfe" [".u32|u64|s32|s64 =T T u32#0..255 u32#0..255 @2.0/20"]
    Bfi "bfi" [".b32|b64 =T T T u32#0..255 u32#0..255 @2.0/20"]
    Szext "szext" [".clamp|wrap $int32 =T T u32 @7.6/70"]
    Bmsk "bmsk" [".clamp|wrap .b32 =u32 u32 u32 @7.6/70"]
    Dp4a "dp4a" ["$int32 $int32 =u32 T U u32 @5.0/61"]
    Dp2a "dp2a" [":lo|hi $int32 $int32 =u32 T U u32 @5.0/61"]
    Testp "testp" [".finite|infinite|number|notanumber|normal|subnormal .f32|f64 =pred T @2.0/20"]
    Copysign "copysign" [".f32|f64 =T T T @2.0/20"]
    Rcp "rcp" ["(.approx .ftz? .f32 @1.4 | .approx|$rnd .ftz .f64 @2.1/20 | $rounded) =T T"]
    Sqrt "sqrt" ["(.approx .ftz? .f32 @1.4 | $rounded) =T T"]
    Rsqrt "rsqrt" ["$approximate", "(.approx .ftz@4.0/20? @1.4 | @<1.4) .f64 =T T @/13"]
    Sin "sin" ["$approximate"]
    Cos "cos" ["$approximate"]
    Lg2 "lg2" ["$approximate"]
    Ex2 "ex2" ["$approximate", ".approx ($half @7.0/75 | .ftz $brain @7.8/90) =T T"]
    Tanh "tanh" [".approx (.f32|$half @7.0/75 | $brain @7.8/90) =T T"]

    // Comparison, selection and logic
    Set "set" [
        ".u32|s32|f32 ($compared | $fcmp .ftz? .f32) =T U U $combine",
        ".f16 ($compared | $fcmp .ftz? .f16|f32) =T U U $combine @4.2/53",
        ".bf16 ($compared | $fcmp .f16|bf16|f32) =T U U $combine_register @7.8/90",
        "$fcmp .u16|s16|u32|s32 =T U U (.ftz? .f16 $combine @6.5/53 | .bf16 $combine_register @7.8/90)",
        "$fcmp (.ftz? .f16x2|u32@6.5|s32@6.5 .f16x2 @4.2/53 | .bf16x2|u32|s32 .bf16x2 @7.8/90) =T U U \
         $combine_register",
        "($ordered .s8x4|s16x2 | $ordered|lo|ls|hi|hs .u8x4|u16x2) =T T T $rubin",
    ]
    Setp "setp" [
        "($compared | $fcmp .ftz? .f32) (=_pred | =_pred|=_pred) T T $combine",
        "$fcmp =pred T T (.ftz? .f16 $combine @4.2/53 | .bf16 $combine_register @7.8/90)",
        "$fcmp (.ftz? .f16x2 @4.2/53 | .bf16x2 @7.8/90) (=pred | =_pred|=_pred) T T $combine_register",
    ]
    Selp "selp" ["$scalar =T T T !pred"]
    Slct "slct" ["$scalar (.s32 | .ftz? .f32) =T T T U"]
    And "and" ["$logic !T"]
    Or "or" ["$logic !T"]
    Xor "xor" ["$logic !T"]
    Not "not" ["$logic"]
    Cnot "cnot" ["$bits =T T"]
    Lop3 "lop3" [".b32 =T T T T # @4.3/50", ".or|and .b32 =_T|=pred T T T # !pred @8.2/70"]
    Shf "shf" [":l|r .clamp|wrap .b32 =T T T u32 @3.1/32"]
    Shl "shl" ["$bits =T T u32"]
    Shr "shr" ["$bits|$int =T T u32"]

    // Moves and conversions
    Mov "mov" [
        ".pred|$scalar|b128@8.3/70 =T !&%T",
        "(.v2 $scalar | .v4 .b32|u32|s32|f32 | .v4|v8 .b16|u16|s16) {=_T*v} {%T*v}",
        "$bits (=T {T*1} | {=T*1} T)",
        ".b16 (=T {%b8*2} | {=_b8*2} T)",
        ".b32 (=T ({%b16*2} | {%b8*4}) | ({=_b16*2} | {=_b8*4}) T)",
        ".b64 (=T ({%b32*2} | {%b16*4}) | ({=_b32*2} | {=_b16*4}) T)",
        ".b128 (=T ({%b64*2} | {%b32*4}) | ({=_b64*2} | {=_b32*4}) T) @8.3/70",
    ]
    Shfl "shfl" [".up|down|bfly|idx .b32 (=T | =T|=_pred) T T T (.sync u32 @6.0/30 | @3.0/30 @<6.4/70)"]
    Prmt "prmt" [".b32 .f4e|b4e|rc8|ecl|ecr|rc16? =T T T T @2.0/20"]
    Cvt "cvt" [
        "$anyint $anyint =~T ~%U",
        ".sat (.u8 .s8|$int | .s8 .u8|$int | .u16 .s8|s16|u32|s32|u64|s64 | .s16 .u16|u32|s32|u64|s64 \
         | .u32 .s8|s16|s32|u64|s64 | .s32 .u32|u64|s64 | .u64 .s8|s16|s32|s64 | .s64 .u64) =~T ~%U",
        "$rnd .sat? (.f16|f64@/13 | .ftz? .f32) $anyint =~T ~U",
        "$irnd .sat? $anyint (.f16|f64@/13 | .ftz? .f32) =~T ~U",
        "$irnd? .sat? (.f16 .f16 | .ftz? .f32 .f32 | .f64 .f64 @/13) =~T ~U",
        ".sat? (.ftz? .f32 .f16 | .f64 .f16 @/13 | .ftz? .f64 .f32 @/13) =~T ~U",
        "$rnd .sat? (.ftz? .f16 .f32 | .f16 .f64 @/13 | .ftz? .f32 .f64 @/13) =~T ~U",
        "($rnd .bf16 $anyint|f64 | $irnd $anyint .bf16 | $irnd? .bf16 .bf16 | $rnd? .f64 .bf16) =T U @7.8/90",
        "$rnd? (.bf16 .f16 | .f16 .bf16) =T U @7.8/90",
        "$rnd? .ftz@7.8/90? .f32 .bf16 =T U @7.1/80",
        ".rn|rz|rm@7.8/90|rp@7.8/90 .ftz@7.8/90? .bf16 .f32 =T U @7.0/80",
        ".rn|rz .relu? .satfinite@8.1? $pzo (.f16|bf16 .f32 =T U | .f16x2|bf16x2 .f32 =T U U) @7.0/80",
        ".rs $pzo .relu? .satfinite? .f16x2|bf16x2 .f32 =T U U ^b32 @8.7/100a+103a",
        "(.rna .satfinite@8.1? @7.0/80 | .rn|rz .relu? .satfinite@8.6/100? $pzo @7.8/90) .tf32 .f32 =T U",
        ".rn .satfinite .relu? $fp8x2 (.f32 =T U U | .f16x2|bf16x2@9.1/$blackwell =T U) (@7.8/90 | @8.1/89)",
        ".rn .relu? .f16x2 ($fp8x2 (@7.8/90 | @8.1/89) | $fp6x2 @8.6/$blackwell) =T U",
        ".rn .satfinite .relu? $fp6x2 (.f32 =T U U | .f16x2|bf16x2 =T U @9.1) @8.6/$blackwell",
        ".rn .relu? .satfinite? .bf16x2 $fp8x2|$fp6x2 =T U (.scaled::n2::ue8m0 ^b16)? @9.2/$blackwell",
        ".rs $pzo .relu? .satfinite .e4m3x4|e5m2x4|e2m3x4|e3m2x4|e2m1x4 .f32 =T {U*4} ^b32 @8.7/100a+103a",
        ".rn|rz .satfinite .relu? .pzo? $fp8x2|$fp6x2 (.f32 =T U U | .f16x2|bf16x2 =T U) (.scaled::n1::ue8m0 ^b8)? \
         $rubin",
        ".satfinite? .ue5m3x2 (.f32 =T U U | .f16x2|bf16x2 =T U) (.rn|rz|rp | .rn|rz .scaled::n1::ue8m0 ^b8) $rubin",
        ".rn (.f16x2 .ue5m3x2 =T U | .satfinite? .bf16x2 .ue5m3x2 =T U (.scaled::n2::ue8m0 ^b16)?) $rubin",
        "(.rz|rp .satfinite? .ue8m0x2 (.f32 =T U U | .bf16x2 =T U) | .rn .bf16x2 .ue8m0x2 =T U) @8.6/$blackwell",
        ".rn .relu? (.satfinite .s2f6x2 (.f32 =T U U | .bf16x2 =T U) | .satfinite? .bf16x2 .s2f6x2 =T U) \
         (.scaled::n2::ue8m0 ^b16)? @9.1/$exact+120a+121a",
    ]
    CvtPack "cvt.pack" [
        ".sat (.u16|s16 .s32 =u32 ~U ~U | .u8|s8|u4@/75|s4@/75|u2@/75|s2@/75 .s32 .b32 =u32 ~U ~U ~V) @6.5/72",
    ]
    Spcompress "spcompress" [
        ".sp::2:4 $x64 (.b8 (.b2 {=b32*1x/4} | .b4 {=b32*1x/2}) | .b16 (.b2 {=b32*1x/8} | .b4 {=b32*1x/4})) \
         {=b32*1x} {b32*2x} ^b32 @9.4/107a",
    ]
    Spdecompress "spdecompress" [
        ".b8 .sp::1:2 .x<2,4,8,16,32,64> {=b32*1x/2} (.b2 {b32*1x/16} | .b4 {b32*1x/8}) {b32*1x/4} @9.4/107a",
        ".b8 .sp::1:4 .x<1,2,4,8,16,32,64> {=b32*1x} (.b2 {b32*1x/16} | .b4 {b32*1x/8}) {b32*1x/4} @9.4/107a",
        ".b8 .sp::1:8 .x<1,2,4,8,16,32,64> {=b32*2x} .b4 {b32*1x/8} {b32*1x/4} @9.4/107a",
        ".b8 .sp::1:16 .x<1,2,4,8,16,32> {=b32*4x} .b4 {b32*1x/8} {b32*1x/4} @9.4/107a",
        ".b8 .sp::2:4 .x<1,2,4,8,16,32,64> {=b32*1x} (.b2 {b32*1x/8} | .b4 {b32*1x/4}) {b32*1x/2} @9.4/107a",
        ".b8 .sp::2:8 .x<1,2,4,8,16,32,64> {=b32*2x} .b4 {b32*1x/4} {b32*1x/2} @9.4/107a",
        ".b8 .sp::2:16 .x<1,2,4,8,16,32> {=b32*4x} .b4 {b32*1x/4} {b32*1x/2} @9.4/107a",
        ".b8 .sp::4:8 .x<1,2,4,8,16,32,64> {=b32*2x} .b4 {b32*1x/2} {b32*1x} @9.4/107a",
        ".b8 .sp::4:16 .x<1,2,4,8,16,32> {=b32*4x} .b4 {b32*1x/2} {b32*1x} @9.4/107a",
        ".b16 .sp::1:2 .x<1,2,4,8,16,32,64> {=b32*1x} (.b2 {b32*1x/16} | .b4 {b32*1x/8}) {b32*1x/2} @9.4/107a",
        ".b16 .sp::1:4 .x<1,2,4,8,16,32,64> {=b32*2x} (.b2 {b32*1x/16} | .b4 {b32*1x/8}) {b32*1x/2} @9.4/107a",
        ".b16 .sp::1:8 .x<1,2,4,8,16,32> {=b32*4x} .b4 {b32*1x/8} {b32*1x/2} @9.4/107a",
        ".b16 .sp::1:16 .x<1,2,4,8,16> {=b32*8x} .b4 {b32*1x/8} {b32*1x/2} @9.4/107a",
        ".b16 .sp::2:4 .x<1,2,4,8,16,32,64> {=b32*2x} (.b2 {b32*1x/8} | .b4 {b32*1x/4}) {b32*1x} @9.4/107a",
        ".b16 .sp::2:8 .x<1,2,4,8,16,32> {=b32*4x} .b4 {b32*1x/4} {b32*1x} @9.4/107a",
        ".b16 .sp::2:16 .x<1,2,4,8,16> {=b32*8x} .b4 {b32*1x/4} {b32*1x} @9.4/107a",
    ]
    Cvta "cvta" ["$window .u32|u64 (=T &T | :to =T T) @2.0/20"]
    Isspacep "isspacep" ["$window =pred (u64 | u32) @2.0/20"]
    Mapa "mapa" [".shared::cluster? .u32|u64 =T &T u32 @7.8/90"]
    Getctarank "getctarank" [".shared::cluster? .u32|u64 =u32 &T @7.8/90"]

    // Loads and stores
    Ld "ld" [
        ".weak@6.0/70? $loadable .ca|cg|cs|lu|cv? $narrow {=_~T*v} []",
        ".weak@6.0/70? .global? .ca|cg|cs|lu|cv|$evict1? $prefetch? $narrow {=_~T*v} [].unified $policy",
        ".weak? .global? (.ca|cg|cs|lu|cv? | $evict1? $evict2?) $prefetch? $wide {=_~T*v} [].unified $policy",
        ".volatile (.local@9.1|$anyshared $narrow | .global? ($narrow | $wide) $prefetch?) {=_~T*v} [] @1.1",
        ".relaxed|acquire $scope $anyshared $narrow {=_~T*v} [] @6.0/70",
        ".relaxed|acquire $scope .global? ($narrow | $evict2? $wide) $evict1? $prefetch? \
         {=_~T*v} [] $policy @6.0/70",
        ".mmio .relaxed .sys .global? $stored {=~T*v} [] @8.2/70",
        ".global .nc (.ca|cg|cs|$evict1? $narrow | (.ca|cg|cs | $evict1? $evict2?) $wide) $prefetch? \
         {=_~T*v} [] $policy @3.1/32",
        "(.global .nc?)? .proxy::readonly ($narrow | $wide) {=_~T*v} [] @9.4/90",
    ]
    Ldu "ldu" [".global? ($short) {=_~T*v} [] @2.0"]
    St "st" [
        ".weak@6.0/70? $storable .wb|cg|cs|wt? $narrow [] {~T*v}",
        ".weak@6.0/70? .global? .wb|cg|cs|wt|$evict1? $narrow [] {~T*v} $policy",
        ".weak? .global? (.wb|cg|cs|wt? | $evict1? $evict2?) $wide [] {_~T*v} $policy",
        ".volatile (.global|local@9.1|$anyshared? $narrow | .global? $wide) [] {~T*v} @1.1",
        ".relaxed|release $scope $anyshared $narrow [] {~T*v} @6.0/70",
        ".relaxed|release $scope .global? ($narrow | $evict2? $wide) $evict1? [] {~T*v} $policy @6.0/70",
        ".mmio .relaxed .sys .global? $stored [] {~T*v} @8.2/70",
    ]
    StAsync "st.async" [
        ".weak|cluster? .shared::cluster? $complete (.v2|v4? .b32|u32|s32|f32 | .v2? .b64|u64|s64|f64 | .b128 @9.2) \
         [] {T*V} [] @8.1/90",
        ".release (.gpu|sys | .mmio .sys) .global? .b8|u8|s8|$scalar [] T @8.7/100",
    ]
    StBulk "st.bulk" [".weak? .shared::cta? [] (u64#0..16777216/8 | ^u32 @9.0) #0 @8.6/100"]
    MultimemLdReduce "multimem.ld_reduce" [
        "(.weak? | .relaxed|acquire $scope) .global? ($multi_int | .add (.v2|v4? .f32 | .f64) \
         | (.min|max | .add .acc::f32@8.2?) $multi_half | (.min|max | .add .acc::f16?) $multi_fp8) {=T*V} [] @8.1/90",
    ]
    MultimemSt "multimem.st" [
        "(.weak? | .relaxed|release $scope) .global? \
         (.b32|b64|u32|u64|s32|s64|f64 | .v2|v4? .f32 | $multi_half | $multi_fp8) [] {T*V} @8.1/90",
    ]
    MultimemRed "multimem.red" [
        "(.relaxed|release $scope)? .global? ($multi_int | .add (.v2|v4? .f32 | .f64 | $multi_half)) [] {T*V} @8.1/90",
    ]
    MultimemStAsync "multimem.st.async" [".release .gpu|sys .global? .b8|u8|s8|$scalar [] ~T @9.3/100"]
    MultimemRedAsync "multimem.red.async" [".release .gpu|sys .global? .add .u32|s32|u64 [] T @9.3/100"]
    Prefetch "prefetch" [
        ".global|local? .L1|L2 [] @2.0/20",
        ".global? .L2::evict_last|L2::evict_normal [] @7.4/80",
        ".global? .L1::32B .valid_addr [] @9.4/90",
        ".const|param? .tensormap [] @8.0/90",
    ]
    Prefetchu "prefetchu" [".L1 [] @2.0/20"]
    Applypriority "applypriority" [".global? .L2::evict_normal [] #128 @7.4/80"]
    ApplypriorityAsyncBulk "applypriority.async.bulk" [".global? .bulk_group .L2::evict_normal [] $size $rubin"]
    ApplypriorityAsyncBulkTensor "applypriority.async.bulk.tensor" [
        ".global? .bulk_group .L2::evict_normal $tensor_read $rubin",
    ]
    Discard "discard" [".global? .L2 [] #128 @7.4/80"]
    Createpolicy "createpolicy" [
        "$evict2|L2::evict_unchanged .L2::evict_first|L2::evict_unchanged? .b64 \
         (:range .global? =T [] u32 u32 | :fractional =T f32?) @7.4/80",
        ":cvt .L2 .b64 =T T @7.4/80",
    ]

    // Asynchronous copies
    CpAsync "cp.async" [
        "$shared .global $prefetch? [] [] (.ca #4,8,16 | .cg #16) (u32#0..16 | !pred @7.5)? $policy @7.0/80",
    ]
    CpAsyncCommitGroup "cp.async.commit_group" ["@7.0/80"]
    CpAsyncWaitGroup "cp.async.wait_group" ["# @7.0/80"]
    CpAsyncWaitAll "cp.async.wait_all" ["@7.0/80"]
    CpAsyncMbarrierArrive "cp.async.mbarrier.arrive" [".noinc? $shared? .b64 [] @7.0/80"]
    CpAsyncBulk "cp.async.bulk" [
        "$bulk_order .shared::cta .global $complete [] [] $size \
         ($report | .ignore_oob .mbarrier::report::disabled@9.4/107f? u32#0..15 u32#0..15 @9.2) [] $policy @8.6/90",
        "$bulk_order .shared::cluster .global $complete $report [] [] $size [] $multicast $policy @8.0/90",
        "(.weak@9.3? | .relaxed .cta|cluster .b128 @9.3/90a+$blackwell) .shared::cluster .shared::cta $complete \
         [] [] $size [] @8.0/90",
        "$bulk_order .global .shared::cta .bulk_group [] [] $size $policy (.cp_mask b16 @8.6/100)? @8.0/90",
    ]
    CpReduceAsyncBulk "cp.reduce.async.bulk" [
        "(.relaxed .cta|cluster @9.3)? .shared::cluster .shared::cta $complete \
         (.and|or|xor .b32 | .inc|dec .u32 | .add .u32|s32|u64 | .min|max $int32) [] [] $size [] @8.0/90",
        "$reduce_order .global .shared::cta .bulk_group $bulk_reduction [] [] $size $policy @8.0/90",
    ]
    CpAsyncBulkPrefetch "cp.async.bulk.prefetch" [".L2 .global [] $size $keep @8.0/90"]
    MultimemCpAsyncBulk "multimem.cp.async.bulk" [
        "$bulk_order .global .shared::cta .bulk_group [] [] $size (.cp_mask b16 @/100)? @9.1/90",
    ]
    MultimemCpReduceAsyncBulk "multimem.cp.reduce.async.bulk" [
        "$reduce_order .global .shared::cta .bulk_group $bulk_reduction [] [] $size @9.1/90",
    ]
    CpAsyncBulkTensor "cp.async.bulk.tensor" [
        "[] ($tile [] | .3d|4d|5d $tensor [] $im2col | .2d .tile::gather4 $rows [] $tcgen) \
         (.shared::cta@8.6 | .shared::cluster $multicast) .global $complete $report \
         .cta_group::<1,2>@8.6/$datacenter? $policy @8.0/90",
        ".shared::cta .global $complete [] (.2d .tile::gather4 $rows [] | .3d|4d|5d .im2col::w $tensor [] {b16*2}) \
         $policy @8.6/100",
        ".global .shared::cta .bulk_group ($tensor_write | .2d .tile::scatter4 $rows $tcgen) [] $policy @8.0/90",
    ]
    CpReduceAsyncBulkTensor "cp.reduce.async.bulk.tensor" [
        ".global .shared::cta .bulk_group .add|min|max|inc|dec|and|or|xor $tensor_write [] $policy @8.0/90",
    ]
    CpAsyncBulkPrefetchTensor "cp.async.bulk.prefetch.tensor" [".L2 .global $tensor_read $keep @8.0/90"]
    CpAsyncBulkCommitGroup "cp.async.bulk.commit_group" ["@8.0/90"]
    CpAsyncBulkWaitGroup "cp.async.bulk.wait_group" [".read? # @8.0/90"]
    TensormapReplace "tensormap.replace" [
        ".tile .global|shared::cta? .b1024 [] (.global_address .b64 U | .rank .b32 U#0..4 \
         | .box_dim|global_dim|element_stride .b32 #0..4 U | .global_stride .b64 #0..4 U \
         | .b32 (.elemtype (#0..12 | #13..15 @8.7/$blackwell) | .interleave_layout #0..2 | .fill_mode #0..1 \
         | .swizzle_mode (#0..3 | #4 @8.8/103a+107a) | .swizzle_atomicity #0..3 @8.6/$blackwell)) @8.3/90a+$blackwell",
    ]
    TensormapCpFenceproxy "tensormap.cp_fenceproxy" [
        ".global .shared::cta .tensormap::generic .release $scope .sync .aligned [] [] #128 @8.3/90",
    ]

    // The fabric between GPUs
    FabricTryGet "fabric.try_get" [
        "$fabric $complete .b128 [] [^u32,^u64] $size [] $policy",
        "$fabric $fabric_tile $complete [] $fabric_tensor [] $policy",
    ]
    FabricTryPut "fabric.try_put" [
        "$fabric_write .b128",
        "$fabric $fabric_tile .multimem? .mbarrier::complete_tx::16B ($fabric_tensor \
         | $counted_tensor) [] $size [] $policy",
        "$fabric .multimem? .mbarrier::complete_tx::16B .cp_mask .b128 [^u32,^u64] [] $size [] b16",
    ]
    FabricTryRed "fabric.try_red" [
        "$fabric_write (.and|or|xor .b32|b64 | .min|max .u32|s32|u64|s64|f16|bf16 | .add .u32|u64|f16|bf16|f32|f64)",
    ]
    FabricTryPullred "fabric.try_pullred" [
        "$fabric .multimem $complete .sync [] [^u32,^u64] $size [] #4294967295 (.and|or|xor .b32|b64 \
         | .min|max .u32|s32|u64|s64|f16|bf16|$fp8 | .add (.u32|u64|f32 | .acc::f32? .f16|bf16 | .acc::f16 $fp8))",
    ]
    FabricTryAtom "fabric.try_atom" [
        "$fabric .mbarrier::complete_tx::16B [^u32,^u64] [] [] [] $policy (.and|or|xor .b32|b64 \
         | .exch|cas .b32|b64|b128 | .min|max|add .u32|u64|f16x2|bf16x2 | .add .f32|f64) @9.4",
    ]
    FabricSubmit "fabric.submit" [".op_restrict::fetching? @9.3/100"]
    FabricWait "fabric.wait" [".sync_restrict::reads @9.3/100"]

    // Textures and surfaces
    Tex "tex" [
        "$texel (.1d $tex1 | .a1d@2.3 $layer2) ($mip {f32*1} {f32*1}) ({s32*1} @4.3/30)? (.s32 | .f32 $depth)",
        "$texel (.2d $tex2 | .a2d@2.3 $layer4) ($mip {f32*2} {f32*2}) ({s32*2} @4.3/30)? (.s32 | .f32 $depth)",
        "$texel .s32|f32 .3d $tex4 ($mip {f32*4} {f32*4}) ({s32*4} @4.3/30)?",
        "$texel .f32 $cube ($mip {f32*4} {f32*4} @4.3) $depth @3.0",
        "$texel .s32 .2dms|a2dms :base? $tex4 ({s32*2} @4.3)? @3.2/30",
    ]
    Tld4 "tld4" [
        ".r|g|b|a .v4 .u32|s32|f32 .f32 ({=_T*v} | {=_T*v}|=pred @7.1/60) \
         ((.2d $tex2 | .a2d@4.3/30 $layer4) ({s32*2} @4.3/30)? | $cube @4.3/30) $depth @2.2/20",
    ]
    Txq "txq" [
        ".width|height|depth|channel_data_type@2.1|channel_order@2.1|normalized_coords|array_size@4.1\
         |num_mipmap_levels@4.1/20|num_samples@4.1/30|filter_mode|addr_mode_<0..2> .b32 =T [texref] @1.5",
        ".force_unnormalized_coords@2.2|filter_mode|addr_mode_<0..2> .b32 =T [samplerref] @1.5",
        ":level .width|height|depth .b32 =T [texref] s32 @4.3/30",
    ]
    Istypep "istypep" [".texref|samplerref|surfref =pred &u64 @4.0/30"]
    Suld "suld" [":b .ca|cg|cs|cv? $surfel $outside {=_~T*v} $layered @1.5"]
    Sust "sust" [
        ":b .wb|cg|cs|wt? $surfel $outside $layered {~T*v} @1.5",
        ":p .v2|v4? .b32 $outside $surface {T*v} @2.0/20",
    ]
    Sured "sured" [
        ":b (.add .u32|u64|s32 | .min|max .u32|s32|u64@8.1/50|s64@8.1/50 | .and|or .b32) $outside $surface T @2.0/20",
        ":p (.add|min|max|and|or .b32 | .min|max .b64@8.1/50) $outside $surface T @2.0/20",
    ]
    Suq "suq" [
        ".width|height|depth|channel_data_type@2.1|channel_order@2.1|array_size@4.1|memory_layout@4.2 .b32 =T \
         [surfref] @1.5",
    ]

    // Control flow and the stack
    Bra "bra" [".uni? label"]
    Brx "brx" [":idx .uni? u32 labels @6.0/30"]
    Call "call" [".uni? list? function list?", ".uni? list? (^&u64 | ^u32) list? callees @2.1/20"]
    Ret "ret" [".uni?"]
    Exit "exit" [""]
    Stacksave "stacksave" [".u32|u64 =T @7.3/52"]
    Stackrestore "stackrestore" [".u32|u64 ^T @7.3/52"]
    Alloca "alloca" [".u32|u64 =T T #1,2,4,8,16,32,64,128,256,512,1024,2048,4096,8192,16384,32768,65536? @7.3/52"]

    // Synchronisation and communication
    Bar "bar" ["$barrier", ":warp .sync u32 @6.0/30"]
    Barrier "barrier" ["$barrier .aligned? @6.0/30"]
    BarrierClusterArrive "barrier.cluster.arrive" [".release@8.0|relaxed@8.0? .aligned? @7.8/90"]
    BarrierClusterWait "barrier.cluster.wait" [".acquire@8.0? .aligned? @7.8/90"]
    Membar "membar" [".cta|gl|sys@2.0/20 @1.4", ":proxy (.alias @7.5/60 | .async @8.0/90)"]
    Fence "fence" [
        ".sc|acq_rel|acquire@8.6/90|release@8.6/90? $scope @6.0/70",
        "(:proxy .async::generic)? (.acquire .sync_restrict::shared::cluster | .release .sync_restrict::shared::cta) \
         .cluster @8.6/90",
        ".mbarrier_init .release .cluster @8.0/90",
        ":proxy (.alias @7.5/70 | .async .global|shared::cta|shared::cluster? @8.0/90)",
        ":proxy .tensormap::generic $scope (.release | .acquire [] #128) @8.3/90",
        ":proxy .alias .acquire|release .sys (@9.4/90 | .fabric::fabric|fabric::generic|generic::fabric @9.3/100)",
        ":proxy .async::generic .release .sync_restrict::shared::cluster::read .cta|cluster @9.4/90",
    ]
    Atom "atom" [
        "$atom_order ($reduction | .exch .b32|b64|b128@8.3/90) =_T [] T ($anyshared | .global? $policy) @1.1/11",
        "$atom_order .global|$anyshared? .cas .b16@6.3/70|b32|b64|b128@8.3/90 =_T [] T T @1.1/11",
        "$atom_order .global? $vector_reduction {=_T*v} [] {T*v} $policy",
    ]
    Red "red" [
        "$red_order $reduction [] T ($anyshared | .global? $policy) @1.2/11",
        "$red_order .global? $vector_reduction [] {T*v} $policy",
    ]
    RedAsync "red.async" [
        ".relaxed .cluster .shared::cluster? $complete \
         (.inc|dec .u32 | .min|max $int32 | .and|or|xor .b32 | .add .u32|s32|u64) [] T [] @8.1/90",
        ".release (.gpu|sys | .mmio .sys) .global? .add .u32|s32|u64|s64 [] T @8.7/100",
    ]
    Vote "vote" ["(.all|any|uni .pred | .ballot .b32 @/20) =T !pred (.sync u32 @6.0/30 | @1.2/12 @<6.4/70)"]
    Match "match" [".sync .b32|b64 (.any|all =u32 | .all =_u32|=_pred) T u32 @6.0/70"]
    Activemask "activemask" [".b32 =T @6.2/30"]
    Redux "redux" [
        ".sync (.add|min|max $int32 | .and|or|xor .b32 | .min|max .abs? .NaN? .f32 @8.6/100f) =T T u32 @7.0/80",
    ]
    Griddepcontrol "griddepcontrol" [".launch_dependents|wait @7.8/90"]
    Elect "elect" [".sync =_u32|=pred u32 @8.0/90"]
    MbarrierInit "mbarrier.init" [".layout::v0@9.3/90|layout::v1@9.3/90? $shared? .b64 [] $arrivals @7.0/80"]
    MbarrierInval "mbarrier.inval" ["$shared? .b64 [] @7.0/80"]
    MbarrierExpectTx "mbarrier.expect_tx" ["$transaction"]
    MbarrierCompleteTx "mbarrier.complete_tx" ["$transaction"]
    MbarrierArrive "mbarrier.arrive" ["$arrive"]
    MbarrierArriveDrop "mbarrier.arrive_drop" ["$arrive"]
    MbarrierTestWait "mbarrier.test_wait" ["$wait @7.0/80", "$conditional"]
    MbarrierTryWait "mbarrier.try_wait" ["$wait u32? @7.8/90", "$conditional u32?"]
    MbarrierPendingCount "mbarrier.pending_count" [".layout::v0@9.3/90? .b64 =u32 T @7.0/80"]
    MbarrierCheckLayout "mbarrier.check_layout" [".layout::v0|layout::v1 $shared? .b64 =pred [] @9.3/90"]
    ClusterlaunchcontrolTryCancel "clusterlaunchcontrol.try_cancel" [
        ":async .shared::cta? $complete .multicast::cluster::all@/$blackwell? .b128 [] [] @8.6/100",
    ]
    ClusterlaunchcontrolQueryCancel "clusterlaunchcontrol.query_cancel" [
        "(.is_canceled .pred =T | .get_first_ctaid .v4 .b32 {=_T*v} \
         | .get_first_ctaid::x|get_first_ctaid::y|get_first_ctaid::z .b32 =T) .b128 U @8.6/100",
    ]

    // Matrices, by the warp
    WmmaLoad "wmma.load" [
        "$warp $fragment_space (:a|b $layout $k16 .f16 {=f16x2*8} | :c $layout $accumulator \
         | :a $layout ($k16 (.s8|u8 {=b32*mk/128} @6.3/72 | .bf16 {=b32*mk/64} @7.0/80)) \
         | :b $layout ($k16 (.s8|u8 {=b32*nk/128} @6.3/72 | .bf16 {=b32*nk/64} @7.0/80)) \
         | :a|b $layout (.m16n16k8 .tf32 {=b32*4} | .m8n8k4 .f64 {=f64*1}) @7.0/80 \
         | (:a .row | :b .col) (.m8n8k32 .s4|u4 | .m8n8k128 .b1) {=b32*1} @6.3/75) [] u32? @6.0/70",
    ]
    WmmaStore "wmma.store" [":d $warp $layout $fragment_space [] $accumulator u32? @6.0/70"]
    WmmaMma "wmma.mma" [
        "$warp $layout $layout $k16 (.f16 {=f16x2*4} | .f32 {=f32*8}) {f16x2*8} {f16x2*8} (.f16 {f16x2*4} \
         | .f32 {f32*8}) (.satfinite @<6.5)? @6.0/70",
        "$warp $layout $layout $k16 $di (.s8 .s8 | .u8 .u8) $ab8 $ci @6.3/72",
        "$warp $layout $layout $d32 ($k16 .bf16 .bf16 $ab16 | .m16n16k8 .tf32 .tf32 $ab32) $c32 @7.0/80",
        "$warp $layout $layout .m8n8k4 $rnd? .f64 .f64 .f64 .f64 {=T*2} {T*1} {T*1} {T*2} @7.0/80",
        "$warp .row .col .m8n8k32 $di (.s4 .s4 | .u4 .u4) $ab4 $ci @6.3/75",
        ".xor|and@7.1/80 .popc $warp .row .col .m8n8k128 .s32 .b1 .b1 .s32 {=T*2} {b32*1} {b32*1} {T*2} @6.3/75",
    ]
    Mma "mma" [
        ".sync .aligned .m8n8k4 $layout $layout .f16 .f16 .f16 .f16 {=f16x2*4} {f16x2*2} {f16x2*2} {f16x2*4} @6.4/70",
        ".sync .aligned .m8n8k4 $layout $layout .f32 .f16 .f16 {=f32*8} {f16x2*2} {f16x2*2} \
         (.f16 {f16x2*4} | .f32 {f32*8}) @6.4/70",
        "$mma .m16n8k8@6.5/75|m16n8k16@7.0/80 ($d16 .f16 .f16 $ab16 $c16 | $d32 .f16 .f16 $ab16 $c32)",
        "$mma $d32 (.m16n8k4|m16n8k8 .tf32 .tf32 $ab32 | .m16n8k8|m16n8k16 .bf16 .bf16 $ab16) $c32 @7.0/80",
        "$mma .m16n8k16@8.7|m16n8k32 ($d16 $fp8 $fp8 $ab8 $c16 @8.7 | $d32 $fp8 $fp8 $ab8 $c32) @8.4/89",
        "$mma .m16n8k32 .kind::f8f6f4 ($d16 $fp864 $fp864 $ab8 $c16 | $d32 $fp864 $fp864 $ab8 $c32) @8.7/120f",
        "$mma .m16n8k32 .kind::f8f6f4 ($d16 $fp8 $fp8 $ab8 $c16 | $d32 $fp8 $fp8 $ab8 $c32) $tcgen",
        "$mma .m16n8k64 $d32 .e2m1 .e2m1 $ab4 $c32 $fp4_scale $scales @8.7/120f",
        "$mma .m16n8k32 .kind::mxf8f6f4 .scale_vec::1X? $d32 $fp864 $fp864 $ab8 $c32 .ue8m0 $scales @8.7/120f",
        "$mma .m8n8k4@7.0/80|m16n8k4@7.8/90|m16n8k8@7.8/90|m16n8k16@7.8/90 $rnd? .f64 .f64 .f64 .f64 \
         {=T*mn/32} {T*mk/32} {T*nk/32} {T*mn/32}",
        "$mma .m8n8k16@6.5/75|m16n8k16@7.0/80|m16n8k32@7.0/80 $di .u8|s8 .u8|s8 $ab8 $ci",
        "$mma .m8n8k32@6.5/75|m16n8k32@7.0/80|m16n8k64@7.0/80 $di .u4|s4 .u4|s4 $ab4 $ci",
        "$mma .m8n8k128|m16n8k128@/80|m16n8k256@/80 .xor|and@7.1/80 .popc .s32 .b1 .b1 \
         {=T*mn/32} {b32*mk/1024} {b32*nk/1024} $ci @7.0/75",
        "$sparse ($d16 .f16 .f16 $sparse16 $c16 | $d32 (.f16 .f16 | .bf16 .bf16) $sparse16 $c32) \
         ^b32 (.m16n8k16 #0..3 | .m16n8k32 #0..1)",
        "$sparse $d32 .tf32 .tf32 $sparse32 $c32 ^b32 (.m16n8k8 #0..3 | .m16n8k16 #0..1)",
        "$sparse .m16n8k64 $d32 $fp8 $fp8 $sparse8 $c32 ^b32 #0 @8.4/89",
        "$sparse $di .u8|s8 .u8|s8 $sparse8 $ci ^b32 (.m16n8k32 #0..1 | .m16n8k64 #0)",
        "$sparse $di .u4|s4 .u4|s4 $sparse4 $ci ^b32 (.m16n8k64 #0..1 | .m16n8k128 #0)",
        ".sp::ordered_metadata $mma .m16n8k64 .kind::f8f6f4 \
         ($d16 $fp864 $fp864 $sparse8 $c16 | $d32 $fp864 $fp864 $sparse8 $c32) ^b32 #0 @8.7/120f",
        ".sp::ordered_metadata $mma .m16n8k128 $d32 .e2m1 .e2m1 $sparse4 $c32 ^b32 #0 $fp4_scale \
         $scales @8.7/120a+121a",
        ".sp::ordered_metadata $mma .m16n8k64 .kind::mxf8f6f4 .scale_vec::1X? $d32 $fp864 $fp864 $sparse8 $c32 .ue8m0 \
         ^b32 #0 $scales @8.7/120f",
    ]
    Ldmatrix "ldmatrix" [
        ".sync .aligned .m8n8 .x1|x2|x4 .trans? $shared? .b16 {=b32*1x} [] @6.5/75",
        ".sync .aligned $shared? (.m16n16 .x1|x2 .trans (.b8 | .b8x16 .b6x16_p32|b4x16_p64) {=b32*2x} \
         | .m8n16 .x1|x2|x4 .b8x16 .b6x16_p32|b4x16_p64 {=b32*1x}) [] @8.6/$blackwell",
        ".sync .aligned $shared? .m8n16 .x1|x2|x4 .s8 .s4 {=b32*1x} [] @9.4/90a+$blackwell",
    ]
    Stmatrix "stmatrix" [
        ".sync .aligned .x1|x2|x4 $shared? (.m8n8 .trans? .b16 @7.8/90 \
         | .m16n8 .trans .b8 @8.6/$blackwell) [] {b32*1x}",
    ]
    Movmatrix "movmatrix" [".sync .aligned .m8n8 .trans .b16 =b32 ^b32 @7.8/75"]

    // Matrices, by the warpgroup
    WgmmaMmaAsync "wgmma.mma_async" [
        "$wg .m64n<8..256/8>k16 $wg_half (b64 b64 $wg_scales #0,1 | {b32*4} b64 $wg_scales) #0,1",
        "$wg (.m64n<8..256/8>k8 $wg32 .tf32 .tf32 | .m64n<8..256/8>k32 ($wg16 | $wg32) $fp8 $fp8) $wg_ab $wg_scales",
        "$wg .m64n<8..24/8,32..256/16>k32 $wg_int $wg_ab pred",
        "$wg .m64n<8..24/8,32..256/16>k256 .s32 .b1 .b1 .and .popc {=T*mn/128} $wg_ab pred",
        ".sp@8.2 $wg .m64n<8..256/8>k32 $wg_half (b64 b64 ^b32 #0,1 $wg_scales #0,1 \
         | {b32*4} b64 ^b32 #0,1 $wg_scales) #0,1",
        ".sp@8.2 $wg .m64n<8..256/8>k16 $wg32 .tf32 .tf32 $wg_ab ^b32 #0,1 $wg_scales",
        ".sp@8.2 $wg .m64n<8..256/8>k64 ($wg16 | $wg32) $fp8 $fp8 $wg_ab ^b32 #0 $wg_scales",
        ".sp@8.2 $wg .m64n<8..24/8,32..256/16>k64 $wg_int $wg_ab ^b32 #0 pred",
    ]
    WgmmaFence "wgmma.fence" ["$wg"]
    WgmmaCommitGroup "wgmma.commit_group" ["$wg"]
    WgmmaWaitGroup "wgmma.wait_group" ["$wg #"]

    // Fifth-generation tensor cores
    Tcgen05Alloc "tcgen05.alloc" ["$group .sync .aligned .shared::cta? .b32 [] $columns $tcgen"]
    Tcgen05Dealloc "tcgen05.dealloc" ["$group .sync .aligned .b32 T $columns $tcgen"]
    Tcgen05RelinquishAllocPermit "tcgen05.relinquish_alloc_permit" ["$group .sync .aligned $tcgen"]
    Tcgen05Ld "tcgen05.ld" [
        ".sync .aligned .pack::16b? .b32 $tmem_load $tcgen",
        ":red .sync .aligned .x2|x4|x8|x16|x32|x64|x128 .min|max (.abs? .NaN? .f32 | $int32) {=T*1x} =T [] \
         (.32x32b | .16x32bx2 #) @8.8/103f+110f",
        "(:red :spcompress .NaN? {=b32*1x/32} {=T*1x/2} =T | :spcompress {=b32*1x/32} {=T*1x/2}) .sync .aligned \
         .32x32b .x4|x8|x16|x32|x64|x128 .min|max .sp::2:4 .abs? .f32 .b2 [] @9.4/107a",
    ]
    Tcgen05St "tcgen05.st" [
        ".sync .aligned .unpack::16b? .b32 [] ((.32x32b|16x64b | .16x32bx2 #) $x128 {T*1x} \
         | .16x128b $x64 {T*2x} | .16x256b $x32 {T*4x}) $tcgen",
    ]
    Tcgen05WaitLd "tcgen05.wait::ld" [".sync .aligned $tcgen"]
    Tcgen05WaitSt "tcgen05.wait::st" [".sync .aligned $tcgen"]
    Tcgen05Cp "tcgen05.cp" [
        "$group (.128x256b|4x256b|128x128b | .64x128b .warpx2::02_13|warpx2::01_23 | .32x128b .warpx4) \
         (.b8x16 .b6x16_p32|b4x16_p64)? [] b64 $tcgen",
    ]
    Tcgen05Shift "tcgen05.shift" ["$group .down [] @8.6/$exact"]
    Tcgen05Mma "tcgen05.mma" [
        "[] (b64 $collect_a? | [] $collect_a? | [] .ashift .collector::a::lastuse|collector::a::discard?) b64 (.sp \
         [])? b32 (.cta_group::1 {b32*4}? | .cta_group::2 {b32*8}?) pred ($kinds \
         | .kind::f16|kind::tf32 #0..15 @/100f) $collect $tcgen",
        "$group .block_scale $collect_a? $collect [] (b64 | []) b64 (.sp [])? b32 [] [] pred \
         .kind::mxf8f6f4 .scale_vec::1X@/$exact|block32@8.8? $tcgen",
        "$group .block_scale $collect_a? $collect [] (b64 | []) b64 (.sp [] @/$exact)? b32 [] [] pred \
         (.kind::mxf4 .scale_vec::2X@/$exact|block32@8.8? \
         | .kind::mxf4nvf4@8.7 .scale_vec::2X@/$exact|scale_vec::4X@/$exact|block16@8.8|block32@8.8) $tcgen",
        ".decompress::lut::b $collect_a? $collect [] (b64 | []) b64 [] b32 (.kind::f8f6f4 (.cta_group::1 {b32*4}? \
         | .cta_group::2 {b32*8}?) | $group .kind::mxf8f6f4 .block_scale .block32? [] []) pred $rubin",
        ":ws .cta_group::1 $kinds $collect_b? [] (b64 | []) b64 (.sp [])? b32 pred b64? $tcgen",
    ]
    Tcgen05FenceBeforeThreadSync "tcgen05.fence::before_thread_sync" ["$tcgen"]
    Tcgen05FenceAfterThreadSync "tcgen05.fence::after_thread_sync" ["$tcgen"]
    Tcgen05Commit "tcgen05.commit" [
        "$group .mbarrier::arrive::one .sync_restrict::shared::read::mma::a@9.4/107f? .shared::cluster? .b64 [] \
         $multicast $tcgen",
    ]

    // Video
    Vadd "vadd" ["$video3 .sat? $video"]
    Vsub "vsub" ["$video3 .sat? $video"]
    Vabsdiff "vabsdiff" ["$video3 .sat? $video"]
    Vmin "vmin" ["$video3 .sat? $video"]
    Vmax "vmax" ["$video3 .sat? $video"]
    Vshl "vshl" ["$int32 $int32 .u32 .sat? .clamp|wrap $video"]
    Vshr "vshr" ["$int32 $int32 .u32 .sat? .clamp|wrap $video"]
    Vmad "vmad" ["$video3 .sat? .shr7|shr15? =T (-T.part -T.part -T | .po T.part T.part T) @2.0/20"]
    Vset "vset" ["$int32 $int32 $ordered $video"]
    Vadd2 "vadd2" ["$video3 .sat|add? $video2"]
    Vsub2 "vsub2" ["$video3 .sat|add? $video2"]
    Vavrg2 "vavrg2" ["$video3 .sat|add? $video2"]
    Vabsdiff2 "vabsdiff2" ["$video3 .sat|add? $video2"]
    Vmin2 "vmin2" ["$video3 .sat|add? $video2"]
    Vmax2 "vmax2" ["$video3 .sat|add? $video2"]
    Vset2 "vset2" ["$int32 $int32 $ordered .add? $video2"]
    Vadd4 "vadd4" ["$video3 .sat|add? $video4"]
    Vsub4 "vsub4" ["$video3 .sat|add? $video4"]
    Vavrg4 "vavrg4" ["$video3 .sat|add? $video4"]
    Vabsdiff4 "vabsdiff4" ["$video3 .sat|add? $video4"]
    Vmin4 "vmin4" ["$video3 .sat|add? $video4"]
    Vmax4 "vmax4" ["$video3 .sat|add? $video4"]
    Vset4 "vset4" ["$int32 $int32 $ordered .add? $video4"]

    // Miscellaneous
    Brkpt "brkpt" ["@/11"]
    Nanosleep "nanosleep" [".u32 T @6.3/70"]
    Pmevent "pmevent" ["#0..15 @1.4", ".mask #0..65535 @3.0/20"]
    Trap "trap" [""]
    Setmaxnreg "setmaxnreg" [":inc|dec .sync .aligned .u32 #24..256/8 @8.0/90a+$blackwell"]
}
