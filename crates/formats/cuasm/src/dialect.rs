//! How a text that CuAssembler wrote differs from one of lanescope's. The rest of the crate treats the two alike.

use crate::parse::{Instruction, Label};

/// CuAssembler writes these, but they can have only one value, or repeat what its other lines say.
#[rustfmt::skip]
const REDUNDANT: [&str; 12] = [
    ".__elf_machine", ".__elf_ehsize", ".__elf_shentsize", ".__segment_startsection", ".__segment_endsection",
    ".global", ".weak", ".type", ".other", ".sectionentsize", ".headerflags", ".map_symbolname",
];
/// The prefix of the labels with which CuAssembler lists an instruction in an attribute. The function, the attribute
/// and a number follow, separated by dots.
const OFFSET_LABEL: &str = ".CUASM_OFFSET_LABEL.";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// A text is CuAssembler's until it has a `.cuasm_version`.
    #[default]
    CuAssembler,
    Lanescope,
}

impl Dialect {
    pub fn ignores_directive(self, name: &str) -> bool {
        self == Dialect::CuAssembler && is_redundant(name)
    }

    /// Whether a `.size` for no symbol is left out. CuAssembler gives sizes under the names that nvdisasm makes up for
    /// symbols that share one.
    pub fn ignores_unknown_sizes(self) -> bool {
        self == Dialect::CuAssembler
    }

    /// Gives origins to the labels of a section, if the text has none for them. In CuAssembler's, each gets the lowest
    /// origin among the instructions up to the next label.
    ///
    /// `labels` are in descending order of offset, and `origins` has one for each of `instructions`.
    pub fn infer_label_origins(
        self,
        labels: &mut [&mut Label],
        instructions: &[Instruction],
        origins: &[Option<u64>],
        old_size: u64,
    ) {
        if self != Dialect::CuAssembler {
            return;
        }
        let mut end = origins.len();
        let mut origin = old_size;
        for label in labels {
            let start = instructions.partition_point(|instruction| instruction.offset < label.offset);
            origin = origins[start..end].iter().flatten().copied().min().unwrap_or(origin);
            label.origin = Some(if label.offset == 0 { 0 } else { origin });
            end = start;
        }
    }
}

/// Whether only CuAssembler has this directive.
pub fn is_redundant(directive: &str) -> bool {
    REDUNDANT.contains(&directive)
}

/// The name of the attribute that must list the instruction at `label`, if that is one of CuAssembler's offset labels.
/// Either dialect may have them.
pub fn listing_attribute(label: &str) -> Option<&str> {
    label.strip_prefix(OFFSET_LABEL)?.rsplit('.').nth(1)
}
