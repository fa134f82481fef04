//! The words that follow an opcode.

use std::fmt;

use super::words;

words! {
    /// A word after an opcode that is neither a type nor a matrix shape.
    ///
    /// `.nan`, the comparison, and `.NaN`, which makes `min` and `max` propagate NaNs, are different words.
    #[non_exhaustive]
    pub enum Qualifier {
        Rn "rn", Rz "rz", Rm "rm", Rp "rp", Rna "rna", Rs "rs", Rni "rni", Rzi "rzi", Rmi "rmi", Rpi "rpi", Ftz "ftz",
        Noftz "noftz", Sat "sat", Satfinite "satfinite", Relu "relu", Approx "approx", Full "full", NaN "NaN",
        Xorsign "xorsign", Abs "abs", Oob "oob", Pzo "pzo",
        Hi "hi", Lo "lo", Wide "wide", Cc "cc", Shiftamt "shiftamt", Clamp "clamp", Wrap "wrap", L "l", R "r",
        Finite "finite", Infinite "infinite", Number "number", Notanumber "notanumber", Normal "normal",
        Subnormal "subnormal",
        Eq "eq", Ne "ne", Lt "lt", Le "le", Gt "gt", Ge "ge", Ls "ls", Hs "hs", Equ "equ", Neu "neu", Ltu "ltu",
        Leu "leu", Gtu "gtu", Geu "geu", Num "num", Nan "nan", And "and", Or "or", Xor "xor", Add "add", Inc "inc",
        Dec "dec", Min "min", Max "max", Cas "cas", Exch "exch", Popc "popc",
        F4e "f4e", B4e "b4e", Rc8 "rc8", Ecl "ecl", Ecr "ecr", Rc16 "rc16", Up "up", Down "down", Bfly "bfly",
        Idx "idx", All "all", Any "any", Uni "uni", Ballot "ballot", V2 "v2", V4 "v4", V8 "v8", To "to",
        ScaledN1Ue8m0 "scaled::n1::ue8m0", ScaledN2Ue8m0 "scaled::n2::ue8m0",
        Const "const", Global "global", Local "local", Param "param", ParamEntry "param::entry",
        ParamFunc "param::func", Shared "shared", SharedCta "shared::cta", SharedCluster "shared::cluster",
        Weak "weak", Volatile "volatile", Relaxed "relaxed", Acquire "acquire", Release "release", AcqRel "acq_rel",
        Sc "sc", Mmio "mmio", Cta "cta", Cluster "cluster", Gpu "gpu", Sys "sys", Gl "gl",
        Ca "ca", Cg "cg", Cs "cs", Lu "lu", Cv "cv", Wb "wb", Wt "wt", Nc "nc", L1 "L1", L2 "L2",
        L1EvictNormal "L1::evict_normal", L1EvictUnchanged "L1::evict_unchanged", L1EvictFirst "L1::evict_first",
        L1EvictLast "L1::evict_last", L1NoAllocate "L1::no_allocate", L2EvictNormal "L2::evict_normal",
        L2EvictUnchanged "L2::evict_unchanged", L2EvictFirst "L2::evict_first", L2EvictLast "L2::evict_last",
        L2CacheHint "L2::cache_hint", L264B "L2::64B", L2128B "L2::128B", L2256B "L2::256B", Tensormap "tensormap",
        Range "range", Fractional "fractional", Cvt "cvt",
        Sync "sync", Aligned "aligned", Arrive "arrive", Red "red", Warp "warp", Proxy "proxy", Alias "alias",
        Async "async", AsyncGeneric "async::generic", TensormapGeneric "tensormap::generic",
        MbarrierInit "mbarrier_init", SyncRestrictSharedCta "sync_restrict::shared::cta",
        SyncRestrictSharedCluster "sync_restrict::shared::cluster", LaunchDependents "launch_dependents", Wait "wait",
        Mask "mask",
        ExpectTx "expect_tx", NoComplete "noComplete", Noinc "noinc", Parity "parity",
        MbarrierCompleteTxBytes "mbarrier::complete_tx::bytes", MbarrierArriveOne "mbarrier::arrive::one",
        BulkGroup "bulk_group", MulticastCluster "multicast::cluster", MulticastClusterAll "multicast::cluster::all",
        CpMask "cp_mask", IgnoreOob "ignore_oob", Read "read", AccF16 "acc::f16", AccF32 "acc::f32",
        IsCanceled "is_canceled", GetFirstCtaid "get_first_ctaid", GetFirstCtaidX "get_first_ctaid::x",
        GetFirstCtaidY "get_first_ctaid::y", GetFirstCtaidZ "get_first_ctaid::z",
        Dim1d "1d", Dim2d "2d", Dim3d "3d", Dim4d "4d", Dim5d "5d", A1d "a1d", A2d "a2d", Cube "cube", Acube "acube",
        Dim2dms "2dms", A2dms "a2dms", Tile "tile", TileGather4 "tile::gather4", TileScatter4 "tile::scatter4",
        Im2col "im2col", Im2colW "im2col::w", Im2colW128 "im2col::w::128", Im2colNoOffs "im2col_no_offs",
        GlobalAddress "global_address", Rank "rank", BoxDim "box_dim", GlobalDim "global_dim",
        GlobalStride "global_stride", ElementStride "element_stride", Elemtype "elemtype",
        InterleaveLayout "interleave_layout", SwizzleMode "swizzle_mode", SwizzleAtomicity "swizzle_atomicity",
        FillMode "fill_mode",
        Base "base", Level "level", Grad "grad", G "g", B "b", A "a", C "c", D "d", P "p", Trap "trap", Zero "zero",
        Width "width", Height "height", Depth "depth", ChannelDataType "channel_data_type",
        ChannelOrder "channel_order", NormalizedCoords "normalized_coords", ArraySize "array_size",
        NumMipmapLevels "num_mipmap_levels", NumSamples "num_samples",
        ForceUnnormalizedCoords "force_unnormalized_coords", FilterMode "filter_mode", AddrMode0 "addr_mode_0",
        AddrMode1 "addr_mode_1", AddrMode2 "addr_mode_2", MemoryLayout "memory_layout",
        Row "row", Col "col", Trans "trans", X1 "x1", X2 "x2", X4 "x4", X8 "x8", X16 "x16", X32 "x32", X64 "x64",
        X128 "x128", Sp "sp", SpOrderedMetadata "sp::ordered_metadata", Ws "ws", BlockScale "block_scale",
        Block16 "block16", Block32 "block32", ScaleVec1X "scale_vec::1X", ScaleVec2X "scale_vec::2X",
        ScaleVec4X "scale_vec::4X", KindF16 "kind::f16", KindTf32 "kind::tf32", KindF8f6f4 "kind::f8f6f4",
        KindI8 "kind::i8", KindMxf4 "kind::mxf4", KindMxf4nvf4 "kind::mxf4nvf4", KindMxf8f6f4 "kind::mxf8f6f4",
        CtaGroup1 "cta_group::1", CtaGroup2 "cta_group::2", Lanes16x64b "16x64b", Lanes16x128b "16x128b",
        Lanes16x256b "16x256b", Lanes32x32b "32x32b", Lanes16x32bx2 "16x32bx2", Lanes128x256b "128x256b",
        Lanes4x256b "4x256b", Lanes128x128b "128x128b", Lanes64x128b "64x128b", Lanes32x128b "32x128b",
        Pack16b "pack::16b", Unpack16b "unpack::16b", Warpx20213 "warpx2::02_13", Warpx20123 "warpx2::01_23",
        Warpx4 "warpx4", Ashift "ashift",
        CollectorAFill "collector::a::fill", CollectorAUse "collector::a::use",
        CollectorALastuse "collector::a::lastuse", CollectorADiscard "collector::a::discard",
        CollectorB0Fill "collector::b0::fill", CollectorB0Use "collector::b0::use",
        CollectorB0Lastuse "collector::b0::lastuse", CollectorB0Discard "collector::b0::discard",
        CollectorB1Fill "collector::b1::fill", CollectorB1Use "collector::b1::use",
        CollectorB1Lastuse "collector::b1::lastuse", CollectorB1Discard "collector::b1::discard",
        CollectorB2Fill "collector::b2::fill", CollectorB2Use "collector::b2::use",
        CollectorB2Lastuse "collector::b2::lastuse", CollectorB2Discard "collector::b2::discard",
        CollectorB3Fill "collector::b3::fill", CollectorB3Use "collector::b3::use",
        CollectorB3Lastuse "collector::b3::lastuse", CollectorB3Discard "collector::b3::discard",
        L132B "L1::32B", ValidAddr "valid_addr", ProxyReadonly "proxy::readonly",
        MulticastCluster16b "multicast::cluster::16b", MulticastCluster32b "multicast::cluster::32b",
        LayoutV0 "layout::v0", LayoutV1 "layout::v1", PhaseTypePrimary "phase_type::primary",
        PhaseTypeConditional "phase_type::conditional", Im2colNoOffsW "im2col_no_offs::w",
        OverrideGlobalAddress "override::global_address", OverrideGlobalDim "override::global_dim",
        OverrideGlobalDimStride "override::global_dim_stride", ReportDisabled "mbarrier::report::disabled",
        ReportPer16bytes80000000 "mbarrier::report::validity::per_16bytes::80000000",
        ReportPer16bytes8000 "mbarrier::report::validity::per_16bytes::8000",
        ReportPer16bytes80 "mbarrier::report::validity::per_16bytes::80",
        ReportPer16bytes8 "mbarrier::report::validity::per_16bytes::8",
        ReportPerElementFf "mbarrier::report::validity::per_element::ff",
        SyncRestrictSharedClusterRead "sync_restrict::shared::cluster::read",
        Tensor "tensor",
        Multimem "multimem", MbarrierCompleteTx16B "mbarrier::complete_tx::16B",
        ReportFabric "mbarrier::report::fabric", CountedBytes "counted::bytes",
        OpRestrictFetching "op_restrict::fetching", SyncRestrictReads "sync_restrict::reads",
        FabricFabric "fabric::fabric", FabricGeneric "fabric::generic", GenericFabric "generic::fabric",
        Exclusive "exclusive", Spcompress "spcompress", KindTi16 "kind::ti16", DecompressLutB "decompress::lut::b",
        SyncRestrictSharedReadMmaA "sync_restrict::shared::read::mma::a", CollectorBFill "collector::b::fill",
        CollectorBUse "collector::b::use", CollectorBLastuse "collector::b::lastuse",
        CollectorBDiscard "collector::b::discard", Sp1Of2 "sp::1:2", Sp1Of4 "sp::1:4", Sp1Of8 "sp::1:8",
        Sp1Of16 "sp::1:16", Sp2Of4 "sp::2:4", Sp2Of8 "sp::2:8", Sp2Of16 "sp::2:16", Sp4Of8 "sp::4:8",
        Sp4Of16 "sp::4:16",
        Po "po", Shr7 "shr7", Shr15 "shr15",
    }
}

impl Qualifier {
    /// The state space that the qualifier names, leaving out any `::` part.
    pub fn space(self) -> Option<Space> {
        Some(match self {
            Self::Const => Space::Const,
            Self::Global => Space::Global,
            Self::Local => Space::Local,
            Self::Param | Self::ParamEntry | Self::ParamFunc => Space::Param,
            Self::Shared | Self::SharedCta | Self::SharedCluster => Space::Shared,
            _ => return None,
        })
    }

    /// The `N` of `.vN`.
    pub fn vector_len(self) -> Option<u32> {
        match self {
            Self::V2 => Some(2),
            Self::V4 => Some(4),
            Self::V8 => Some(8),
            _ => None,
        }
    }
}

words! {
    /// A state space.
    pub enum Space {
        Reg "reg", Sreg "sreg", Const "const", Global "global", Local "local", Param "param", Shared "shared",
        Tex "tex",
    }
}

words! {
    /// The type of a variable or of an instruction.
    #[non_exhaustive]
    pub enum Type {
        Pred "pred", B1 "b1", B2 "b2", B4 "b4", B8 "b8", B16 "b16", B32 "b32", B64 "b64", B128 "b128", B1024 "b1024",
        B8x16 "b8x16", B6x16P32 "b6x16_p32", B4x16P64 "b4x16_p64",
        U2 "u2", U4 "u4", U8 "u8", U16 "u16", U32 "u32", U64 "u64", U16x2 "u16x2", U8x4 "u8x4", S2 "s2", S4 "s4",
        S8 "s8", S16 "s16", S32 "s32", S64 "s64", S16x2 "s16x2", S8x4 "s8x4",
        F16 "f16", F16x2 "f16x2", Bf16 "bf16", Bf16x2 "bf16x2", Tf32 "tf32", F32 "f32", F32x2 "f32x2", F64 "f64",
        E4m3 "e4m3", E4m3x2 "e4m3x2", E4m3x4 "e4m3x4", E5m2 "e5m2", E5m2x2 "e5m2x2", E5m2x4 "e5m2x4", E3m2 "e3m2",
        E3m2x2 "e3m2x2", E3m2x4 "e3m2x4", E2m3 "e2m3", E2m3x2 "e2m3x2", E2m3x4 "e2m3x4", E2m1 "e2m1", E2m1x2 "e2m1x2",
        E2m1x4 "e2m1x4", Ue8m0 "ue8m0", Ue8m0x2 "ue8m0x2", Ue4m3 "ue4m3", Ue5m3x2 "ue5m3x2", S2f6x2 "s2f6x2",
        E2m1p4x4 "e2m1p4x4", Ue8m0x4 "ue8m0x4",
        Texref "texref", Samplerref "samplerref", Surfref "surfref",
    }
}

/// How the bits of a [`Type`] are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TypeKind {
    /// True or false.
    Pred,
    /// Untyped bits.
    Bits,
    /// Unsigned integers.
    Unsigned,
    /// Signed integers.
    Signed,
    /// Floating-point or fixed-point numbers.
    Float,
    /// A handle to a texture, sampler or surface.
    Opaque,
}

impl Type {
    /// The kind, the bits that one lane takes up, and the number of lanes.
    fn layout(self) -> (TypeKind, u32, u32) {
        use TypeKind::{Bits, Float, Opaque, Pred, Signed, Unsigned};
        match self {
            Self::Pred => (Pred, 1, 1),
            Self::B1 => (Bits, 1, 1),
            Self::B2 => (Bits, 2, 1),
            Self::B4 => (Bits, 4, 1),
            Self::B8 => (Bits, 8, 1),
            Self::B16 => (Bits, 16, 1),
            Self::B32 => (Bits, 32, 1),
            Self::B64 => (Bits, 64, 1),
            Self::B128 => (Bits, 128, 1),
            Self::B1024 => (Bits, 1024, 1),
            Self::U2 => (Unsigned, 2, 1),
            Self::U4 => (Unsigned, 4, 1),
            Self::U8 => (Unsigned, 8, 1),
            Self::U16 => (Unsigned, 16, 1),
            Self::U32 => (Unsigned, 32, 1),
            Self::U64 => (Unsigned, 64, 1),
            Self::S2 => (Signed, 2, 1),
            Self::S4 => (Signed, 4, 1),
            Self::S8 => (Signed, 8, 1),
            Self::S16 => (Signed, 16, 1),
            Self::S32 => (Signed, 32, 1),
            Self::S64 => (Signed, 64, 1),
            Self::B8x16 | Self::B6x16P32 | Self::B4x16P64 => (Bits, 8, 16),
            Self::U16x2 => (Unsigned, 16, 2),
            Self::U8x4 => (Unsigned, 8, 4),
            Self::S16x2 => (Signed, 16, 2),
            Self::S8x4 => (Signed, 8, 4),
            Self::F16 | Self::Bf16 => (Float, 16, 1),
            Self::F16x2 | Self::Bf16x2 => (Float, 16, 2),
            Self::F32 | Self::Tf32 => (Float, 32, 1),
            Self::F32x2 => (Float, 32, 2),
            Self::F64 => (Float, 64, 1),
            Self::E4m3 | Self::E5m2 | Self::E3m2 | Self::E2m3 | Self::Ue8m0 | Self::Ue4m3 => (Float, 8, 1),
            Self::E4m3x2 | Self::E5m2x2 | Self::E3m2x2 | Self::E2m3x2 => (Float, 8, 2),
            Self::Ue8m0x2 | Self::Ue5m3x2 | Self::S2f6x2 => (Float, 8, 2),
            Self::E4m3x4 | Self::E5m2x4 | Self::E3m2x4 | Self::E2m3x4 | Self::E2m1p4x4 | Self::Ue8m0x4 => (Float, 8, 4),
            Self::E2m1 => (Float, 4, 1),
            Self::E2m1x2 => (Float, 4, 2),
            Self::E2m1x4 => (Float, 4, 4),
            Self::Texref | Self::Samplerref | Self::Surfref => (Opaque, 64, 1),
        }
    }

    /// How the type's bits, or those of each packed value, are interpreted.
    pub fn kind(self) -> TypeKind {
        self.layout().0
    }

    /// The width in bits, including all packed values and their padding.
    pub fn bits(self) -> u32 {
        let (_, bits, lanes) = self.layout();
        bits * lanes
    }

    /// Its width in bytes, rounded up.
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// The number of values packed into the type: 2 for `.f16x2`.
    pub fn lanes(self) -> u32 {
        self.layout().2
    }
}

/// The dimensions of a matrix operation, as in `.m16n8k16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The rows of A and of the result.
    pub m: u16,
    /// The columns of B and of the result.
    pub n: u16,
    /// The columns of A and rows of B, or 0 in a shape such as `.m8n8`.
    pub k: u16,
}

impl Shape {
    fn from_name(name: &str) -> Option<Self> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('0'));
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k').map_or((rest, Some(0)), |(n, k)| (n, number(k)));
        Some(Self { m: number(m)?, n: number(n)?, k: k? })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".m{}n{}", self.m, self.n)?;
        if self.k == 0 { Ok(()) } else { write!(f, "k{}", self.k) }
    }
}

/// Any word after an opcode.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Modifier {
    /// Such as `.rn` or `.global`.
    Qualifier(Qualifier),
    /// Such as `.f32`.
    Type(Type),
    /// Such as `.m16n8k16`.
    Shape(Shape),
    /// A word that the table does not have, without its dot.
    Unknown(Box<str>),
}

impl Modifier {
    pub(crate) fn from_name(name: &str) -> Self {
        Type::from_name(name)
            .map(Self::Type)
            .or_else(|| Qualifier::from_name(name).map(Self::Qualifier))
            .or_else(|| Shape::from_name(name).map(Self::Shape))
            .unwrap_or_else(|| Self::Unknown(name.into()))
    }
}

impl fmt::Display for Modifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qualifier(qualifier) => qualifier.fmt(f),
            Self::Type(ty) => ty.fmt(f),
            Self::Shape(shape) => shape.fmt(f),
            Self::Unknown(name) => write!(f, ".{name}"),
        }
    }
}
