//! Pieces of rows that the instruction table uses more than once, or that read better with a name.

/// What each `$name` in a row stands for.
#[rustfmt::skip]
pub(super) const ABBREVIATIONS: &[(&str, &str)] = &[
    // Targets
    ("blackwell", "100f+110f+120f"),
    ("datacenter", "100f+110f"),
    ("exact", "100a+103a+107a+110a"),
    ("rubin", "@9.4/107f"),
    // Types
    ("int", ".u16|u32|u64|s16|s32|s64"),
    ("int32", ".u32|s32"),
    ("bits", ".b16|b32|b64"),
    ("scalar", "$bits|$int|f32|f64@/13"),
    ("carry", ".u32|s32|u64@4.3/20|s64@4.3/20"),
    ("half", ".f16|f16x2"),
    ("brain", ".bf16|bf16x2"),
    ("stored", ".b8|u8|s8|$scalar|b128@8.3/70"),
    ("anyint", ".u8|s8|$int"),
    ("fp8x2", ".e4m3x2|e5m2x2"),
    ("fp6x2", ".e2m3x2|e3m2x2|e2m1x2"),
    ("fp8", ".e4m3|e5m2"),
    ("fp864", ".e4m3|e5m2|e3m2|e2m3|e2m1"),
    ("quad", ".e5m2x4|e4m3x4|e3m2x4|e2m3x4|e2m1x4|e2m1p4x4|ue8m0x4"),
    // Arithmetic
    ("rnd", ".rn|rz|rm|rp"),
    ("irnd", ".rni|rzi|rmi|rpi"),
    ("ordered", ".eq|ne|lt|le|gt|ge"),
    ("fcmp", "$ordered|equ|neu|ltu|leu|gtu|geu|num|nan"),
    ("combine", "(.and|or|xor !pred)?"),
    ("combine_register", "(.and|or|xor ^!pred)?"),
    ("cube", "(.cube [texref,{U*4}] | .acube@/20 [texref,{b32*4}])"),
    ("compared", "(.eq|ne $bits | $ordered .s16|s32|s64 | $ordered|lo|ls|hi|hs .u16|u32|u64 | $fcmp .f64@/13)"),
    ("float3", "(.rn|rz|rm@/20|rp@/20? .ftz? .sat? .f32 | $rnd? .f64 @/13 | $rnd? .ftz? .f32x2 @8.6/100 \
                | .rn? .ftz? .sat? $half @4.2/53 | .rn? $brain @7.8/90) =T T T"),
    ("narrowing", ".rz (.ftz .f16x2 | .bf16x2) .f32x2 .f32x2 =T U V $rubin"),
    ("to_quad", ".rn? .satfinite? .e5m2x4|e4m3x4 $quad @9.4/100a+103a"),
    ("mixed", "($rnd? .sat? .f32 .f16|bf16 =T U T @8.6/100 | $rnd? .f32x2 .f16x2|bf16x2 .f32x2 =T U V $rubin \
               | $narrowing | $to_quad =T U T)"),
    ("pzo", ".pzo@9.4/107f?"),
    ("sign", "(.s16|s32|s64 | .ftz? .f32 | .f64 @/13 | $brain @7.0/80) =T T"),
    ("xorsign", "(.xorsign .abs @7.2/86)?"),
    ("extreme", "(($int|u16x2@8.0/90|u8x4@9.2/107f+120f|f64@/13 | .relu .s32 @8.0/90 \
                 | .relu? .s16x2@8.0/90|s8x4@9.2/107f+120f | .ftz? .NaN@7.0/80? $xorsign .f32 | (.ftz? $half \
                 | $brain) .NaN? $xorsign @7.0/80) =T T T | .ftz? .NaN? .abs? .f32 =T T T T @8.8/100)"),
    ("rounded", "($rnd .ftz? .f32 @1.4/20 | .rn|rz@/20|rm@/20|rp@/20 .f64 @1.4/13 | .f32|f64 @<1.4)"),
    ("approximate", "(.approx .ftz? @1.4 | @<1.4) .f32 =T T"),
    ("logic", ".pred|$bits =T !T"),
    // Memory
    ("shared", ".shared|shared::cta@7.8"),
    ("anyshared", "$shared|shared::cluster@7.8/90"),
    ("scope", ".cta|cluster@7.8/90|gpu|sys"),
    ("window", ".const@3.1|global|local|$anyshared|param@7.7/70|param::entry@8.3/70"),
    ("policy", "(.L2::cache_hint u64 @7.4/80)?"),
    ("prefetch", ".L2::64B@7.4/75|L2::128B@7.4/75|L2::256B@7.4/80"),
    ("evict1", ".L1::evict_normal@7.4/70|L1::evict_unchanged@7.4/70|L1::evict_first@7.4/70|L1::evict_last@7.4/70\
                |L1::no_allocate@7.4/70"),
    ("evict2", ".L2::evict_normal|L2::evict_first|L2::evict_last"),
    ("short", "$stored | .v2 .b8|u8|s8|$scalar | .v4 .b8|u8|s8|b16|u16|s16|b32|u32|s32|f32"),
    ("narrow", "($short | .v8 .b8|u8|s8|b16|u16|s16)"),
    ("wide", "(.v8 .b32|u32|s32|f32 | .v4 .b64|u64|s64|f64) @8.8/100"),
    ("loadable", ".const|local|param|param::entry@8.3|param::func@8.3|$anyshared"),
    ("storable", ".local|param|param::func@8.3|$anyshared"),
    ("atomic", ".cta@5.0/60|cluster@7.8/90|gpu@5.0/60|sys@5.0/60?"),
    ("reduction", "(.and|or|xor .b32|b64@3.1/32 | .inc|dec .u32 | .min|max .u32|s32|u64@3.1/32|s64@3.1/32 \
                   | .add .u32|s32|u64|f32@2.0/20|f64@5.0/60 \
                   | .add .noftz .f32@9.4/90|f16@6.3/70|f16x2@6.2/60|bf16@7.8/90|bf16x2@7.8/90)"),
    ("vector_reduction", "(.add .noftz@9.4? .v2|v4 .f32 | .add|min|max .noftz (.v2|v4|v8 .f16|bf16 \
                          | .v2|v4 .f16x2|bf16x2)) @8.1/90"),
    ("atom_order", ".relaxed@6.0/70|acquire@6.0/70|release@6.0/70|acq_rel@6.0/70? $atomic"),
    ("red_order", ".relaxed@6.0/70|release@6.0/70? $atomic"),
    ("multi_int", "(.and|or|xor .b32|b64 | .add .u32|u64|s32 | .min|max .u32|s32|u64|s64)"),
    ("multi_half", "(.v2|v4|v8 .f16|bf16 | .v2|v4? .f16x2|bf16x2)"),
    ("multi_fp8", "(.v4|v8 $fp8 | .v2|v4|v8 $fp8x2 | .v2|v4? .e4m3x4|e5m2x4) @8.6/100f+110f+120a+121a"),
    // Asynchronous copies and barriers
    ("complete", ".mbarrier::complete_tx::bytes"),
    ("bulk_reduction", "(.and|or|xor .b32|b64 | .inc|dec .u32 | .add .u32|s32|u64|f32|f64 \
                        | .add .noftz .f16|bf16|f32@9.4 | .min|max .u32|s32|u64|s64|f16|bf16)"),
    ("report", ".mbarrier::report::disabled@9.4/107f|mbarrier::report::validity::per_element::ff@9.4/107f\
                |mbarrier::report::validity::per_16bytes::<8,80,8000,80000000>@9.4/107f?"),
    ("multicast", "(.multicast::cluster|multicast::cluster::16b@9.4 b16 | .multicast::cluster::32b b32 $rubin)?"),
    ("bulk_order", "(.weak@9.3? | .relaxed $scope .b128 @9.3/90a+$blackwell)"),
    ("reduce_order", "(.relaxed $scope @9.3)?"),
    ("keep", "($policy | .L2::evict_last $rubin)"),
    ("tensor", "([^&b64,{s32*d}] | .override::global_address [^&b64,^b64,{s32*d}] $rubin)"),
    ("rows", "([^&b64,{s32*5}] | .override::global_address [^&b64,^b64,{s32*5}] $rubin)"),
    ("tile", "(.tile? (.1d|2d|3d|4d|5d $tensor | .override::global_address $rubin \
              (.1d .override::global_dim [^&b64,^b64,{b16*1},{s32*1}] \
              | .2d|3d|4d|5d .override::global_dim_stride [^&b64,^b64,{b16*d},{b32*d-1},^b16,{s32*d}])))"),
    ("im2col", "(.im2col {b16*d-2} | .im2col::w|im2col::w::128 {b16*2} $tcgen)"),
    ("tensor_read", "($tile | .3d|4d|5d $tensor $im2col | .2d .tile::gather4 $rows $tcgen)"),
    ("tensor_write", "($tile | .3d|4d|5d .im2col_no_offs|im2col_no_offs::w@9.4/107f $tensor)"),
    ("fabric", ":async .shared::cta .mbarrier::report::fabric .relaxed .sys @9.3/100"),
    ("fabric_write", "$fabric .multimem? .mbarrier::complete_tx::16B ([^u32,^u64] \
                      | .counted::bytes [^u32,^u64,^u64]) [] $size [] $policy"),
    ("fabric_tile", ":tensor .tile? .override::global_address .b128 $rubin"),
    ("fabric_tensor", "(.1d|2d|3d|4d|5d [^&b64,^u32,^u64,{s32*d}] \
                       | .1d .override::global_dim [^&b64,^u32,^u64,{b16*1},{s32*1}] \
                       | .2d|3d|4d|5d .override::global_dim_stride [^&b64,^u32,^u64,{b16*d},{b32*d-1},^b16,{s32*d}])"),
    ("counted_tensor", ".counted::bytes (.1d|2d|3d|4d|5d [^&b64,^u32,^u64,^u64,{s32*d}] \
                        | .1d .override::global_dim [^&b64,^u32,^u64,^u64,{b16*1},{s32*1}] \
                        | .2d|3d|4d|5d .override::global_dim_stride \
                        [^&b64,^u32,^u64,^u64,{b16*d},{b32*d-1},^b16,{s32*d}])"),
    ("remote", "(.shared::cluster .multicast::cluster::32b b32 $rubin)"),
    ("group", ".cta_group::1|cta_group::2"),
    ("arrivals", "u32#1..1048575"),
    ("size", "u32#0..4294967280/16"),
    ("arrive_order", "(.release|relaxed@8.6/90 .cta|cluster@/90 @8.0)?"),
    ("arrive", "($arrive_order ($shared? =_u64 | .shared::cluster =_u64 @8.0/90) [] \
                ($arrivals @7.8/90 | :expect_tx u32 @8.0/90)? \
                | .noComplete (.release .cta @8.0)? $shared? =_u64 [] $arrivals \
                | $arrive_order =_u64 [] ($arrivals | :expect_tx u32)? $remote) .b64 @7.0/80"),
    ("wait", "(.acquire|relaxed@8.6/90 .cta|cluster@/90 @8.0)? $shared? .b64 (.phase_type::primary@9.3/90? =pred \
              | .phase_type::primary =pred|=pred =b8? @9.3/90) [] (u64 | :parity u32#0,1 @7.1)"),
    ("conditional", "(.acquire|relaxed .cta|cluster)? $shared? .b64 :parity .phase_type::conditional =pred \
                     [] u32#0,1 @9.3/90"),
    ("transaction", "(.relaxed .cta|cluster)? .b64 [] u32 ($anyshared? | $remote) @8.0/90"),
    ("barrier", ":cta@7.8? (.sync u32#0..15 $threads? | :arrive u32#0..15 u32#32..4294967264/32 @2.0/20 \
                 | :red (.popc .u32 | .and|or .pred) =T u32#0..15 $threads? !pred @2.0/20)"),
    ("threads", "u32#0..4294967264/32"),
    // Textures and surfaces
    ("texel", "(.v4 .u32|s32|f32|f16@4.2/53 | .v2 .f16x2@4.2/53) ({=_T*v} | {=_T*v}|=pred @7.1/60)"),
    ("tex1", "([texref,{U*1}] | [texref,^U] | [texref,samplerref,{U*1}] | [texref,samplerref,^U] | $tex4)"),
    ("tex2", "([texref,{U*2}] | [texref,samplerref,{U*2}] | $tex4)"),
    ("tex4", "([texref,{U*4}] | [texref,samplerref,{U*4}])"),
    ("layer2", "([texref,{b32*2}] | [texref,samplerref,{b32*2}])"),
    ("layer4", "([texref,{b32*4}] | [texref,samplerref,{b32*4}])"),
    ("mip", ":base@3.1/20? | :level U @3.1/20 | :grad @3.1/20"),
    ("depth", "(f32 @4.3/30)?"),
    ("surface", "(.1d ([surfref,{s32*1}] | [surfref,^s32]) | .2d [surfref,{s32*2}] | .3d@3.0/20 [surfref,{s32*4}])"),
    ("layered", "($surface | .a1d@3.0/20 [surfref,{s32*2}] | .a2d@3.0/20 [surfref,{s32*4}])"),
    ("surfel", "(.v2? .b8|b16|b32|b64 | .v4 .b8|b16|b32)"),
    ("outside", ".trap|clamp@2.0/20|zero@2.0/20"),
    // Matrices
    ("layout", ".row|col"),
    ("warp", ".sync (.aligned | @<6.3)"),
    ("k16", ".m16n16k16|m8n32k16@6.1|m32n8k16@6.1"),
    ("fragment_space", ".global|$shared?"),
    ("accumulator", "($k16 .f16 {=f16x2*4} | $k16|m16n16k8@7.0/80 .f32 {=f32*8} | $k16 .s32 {=s32*8} @6.3/72 \
                     | .m8n8k32|m8n8k128 .s32 {=s32*2} @6.3/75 | .m8n8k4 .f64 {=f64*2} @7.0/80)"),
    ("mma", ".sync .aligned .row .col"),
    ("sparse", ".sp@7.1/80|sp::ordered_metadata@8.5/80 $mma"),
    ("d16", ".f16 {=f16x2*mn/64}"),
    ("c16", ".f16 {f16x2*mn/64}"),
    ("d32", ".f32 {=f32*mn/32}"),
    ("c32", ".f32 {f32*mn/32}"),
    ("di", ".satfinite? .s32 {=s32*mn/32}"),
    ("ci", ".s32 {s32*mn/32}"),
    ("ab32", "{b32*mk/32} {b32*nk/32}"),
    ("ab16", "{b32*mk/64} {b32*nk/64}"),
    ("ab8", "{b32*mk/128} {b32*nk/128}"),
    ("ab4", "{b32*mk/256} {b32*nk/256}"),
    ("sparse32", "{b32*mk/64} {b32*nk/32}"),
    ("sparse16", "{b32*mk/128} {b32*nk/64}"),
    ("sparse8", "{b32*mk/256} {b32*nk/128}"),
    ("sparse4", "{b32*mk/512} {b32*nk/256}"),
    ("fp4_scale", "(.kind::mxf4 .scale_vec::2X? .ue8m0 \
                   | .kind::mxf4nvf4 (.scale_vec::2X|scale_vec::4X@9.1 .ue8m0 | .scale_vec::4X .ue4m3))"),
    ("scales", ".block_scale ^b32 {u16*2} ^b32 {u16*2}"),
    ("wg", ".sync .aligned @8.0/90a"),
    ("wg16", ".f16 {=f16x2*mn/256}"),
    ("wg32", ".f32 {=f32*mn/128}"),
    ("wg_half", "(($wg16 | $wg32) .f16 .f16 | $wg32 .bf16 .bf16)"),
    ("wg_int", ".satfinite? .s32 {=s32*mn/128} (.s8 .s8|u8@8.4 | .u8 .u8|s8@8.4)"),
    ("wg_ab", "(b64 | {b32*4}) b64"),
    ("wg_scales", "pred #-1,1 #-1,1"),
    ("tcgen", "@8.6/$datacenter"),
    ("tmem_load", "((.32x32b|16x64b $x128 {=b32*1x} | .16x128b $x64 {=b32*2x} | .16x256b $x32 {=b32*4x}) [] \
                   | .16x32bx2 $x128 {=b32*1x} [] #)"),
    ("columns", "(u32#32,64,128,256,512 | .exclusive u32#32..576/32 @9.4)"),
    ("x32", ".x1|x2|x4|x8|x16|x32"),
    ("x64", "$x32|x64"),
    ("x128", "$x64|x128"),
    ("kinds", ".kind::f16|kind::tf32|kind::f8f6f4|kind::i8@/100a+110a|kind::ti16@9.4/107f"),
    ("collect", ".collector::b::fill@9.4/107f|collector::b::use@9.4/107f|collector::b::lastuse@9.4/107f\
                 |collector::b::discard@9.4/107f?"),
    ("collect_a", ".collector::a::fill|collector::a::use|collector::a::lastuse|collector::a::discard"),
    ("collect_b", ".collector::b<0..3>::fill|collector::b<0..3>::use|collector::b<0..3>::lastuse\
                   |collector::b<0..3>::discard"),
    // Video
    ("video3", "$int32 $int32 $int32"),
    ("video", "(=T T.part T.part | (.add|min|max =T | =T.part) T.part T.part T) @2.0/20"),
    ("video2", "=T.halfmask ^T.halves ^T.halves ^T @3.0/30"),
    ("video4", "=T.bytemask ^T.bytes ^T.bytes ^T @3.0/30"),
];
