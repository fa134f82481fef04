//! The special registers.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::Requirement;
use crate::Type;

/// A read-only register that every module has.
pub(crate) struct SpecialRegister {
    pub ty: Type,
    pub vector_len: u32,
    /// Whether `mov` may still read the register at the narrower width of older PTX versions.
    pub was_narrower: bool,
    pub requirement: Requirement,
}

/// Names without their `%`, type, vector length, and requirement in the instruction table's notation.
/// `name<N>suffix` stands for `N` numbered registers.
const REGISTERS: &[(&str, Type, u32, &str)] = &[
    ("tid ntid ctaid nctaid", Type::U32, 4, "1.0"),
    ("clusterid nclusterid cluster_ctaid cluster_nctaid", Type::U32, 4, "7.8/90"),
    ("cluster_ctarank cluster_nctarank", Type::U32, 1, "7.8/90"),
    ("is_explicit_cluster", Type::Pred, 1, "7.8/90"),
    ("gridid", Type::U64, 1, "1.0"),
    ("laneid warpid smid pm<8>", Type::U32, 1, "1.3"),
    ("nwarpid nsmid lanemask_eq lanemask_le lanemask_lt lanemask_ge lanemask_gt", Type::U32, 1, "2.0/20"),
    ("clock", Type::U32, 1, "1.0"),
    ("clock_hi", Type::U32, 1, "5.0/20"),
    ("clock64", Type::U64, 1, "2.0/20"),
    ("pm<8>_64", Type::U64, 1, "4.0/50"),
    ("envreg<32>", Type::B32, 1, "2.1"),
    ("globaltimer", Type::U64, 1, "3.1/30"),
    ("globaltimer_lo globaltimer_hi", Type::U32, 1, "3.1/30"),
    ("reserved_smem_offset_begin reserved_smem_offset_end", Type::B32, 1, "7.6/80"),
    ("reserved_smem_offset_cap reserved_smem_offset_<2>", Type::B32, 1, "7.6/80"),
    ("total_smem_size dynamic_smem_size", Type::U32, 1, "4.1/20"),
    ("aggr_smem_size", Type::U32, 1, "8.1/90"),
    ("current_graph_exec", Type::U64, 1, "8.0/50"),
    ("perctamemoryoffset", Type::U64, 1, "9.4/80"),
    ("perctamemorysize", Type::U32, 1, "9.4/80"),
];

impl SpecialRegister {
    /// Every special register, by its full name.
    pub fn all() -> &'static FxHashMap<String, Self> {
        static ALL: LazyLock<FxHashMap<String, SpecialRegister>> = LazyLock::new(|| {
            let mut all = FxHashMap::default();
            for &(names, ty, vector_len, needs) in REGISTERS {
                let requirement = Requirement::parse(needs).expect("the table is well formed");
                let was_narrower = matches!(names, "tid ntid ctaid nctaid" | "gridid");
                for name in names.split(' ').flat_map(numbered) {
                    all.insert(
                        name,
                        SpecialRegister { ty, vector_len, was_narrower, requirement: requirement.clone() },
                    );
                }
            }
            all
        });
        &ALL
    }
}

fn numbered(name: &str) -> Vec<String> {
    match name.split(['<', '>']).collect::<Vec<_>>()[..] {
        [stem, count, suffix] => (0..count.parse().unwrap_or(0)).map(|n| format!("%{stem}{n}{suffix}")).collect(),
        _ => vec![format!("%{name}")],
    }
}
