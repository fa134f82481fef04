//! Lays out a kernel's shared variables as ptxas does.
//!
//! The order matters: a program may rely on an alignment that it has not declared, and that the order gives it.

use std::collections::HashMap;

use lanescope_ir::{self as ir, Mode, SharedVariable};
use lanescope_ptx::{self as ptx, Linkage, Span, TargetScope};

use crate::module::SharedDeclaration;
use crate::{Module, Result, invalid};

/// More static shared memory than any GPU has. A launch checks the real limit.
const MAX_SHARED_SIZE: u64 = 1 << 20;
const RESERVED_SHARED_SIZE: u32 = 1024;
/// The gaps between shared variables are wide as far as this address, and narrow after it.
const WIDE_GAPS_END: u32 = 96 << 10;
const WIDE_GAP: u32 = 16 << 10;
const NARROW_GAP: u32 = 256;
/// The gap in architecture-specific code. Matrix descriptors reach only 256 KiB, which rules out wide gaps, and their
/// swizzle patterns repeat at this distance.
const PATTERN_GAP: u32 = 1024;

/// The padding between variables, which keeps an access beyond one from landing in the next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gaps {
    None,
    Patterned,
    Wide,
}

#[derive(Clone)]
struct Placed {
    /// `None` for the memory that the GPU reserves.
    declaration: Option<Span>,
    variable: SharedVariable,
    alignment: u32,
}

/// Places each variable after those that were asked for before it.
pub(crate) struct SharedLayout {
    gaps: Gaps,
    placed: Vec<Placed>,
    offsets: HashMap<Option<Span>, u32>,
    /// The bytes that count against the kernel's limits.
    size: u32,
    dynamic_alignment: u32,
}

impl SharedLayout {
    pub fn new(module: &Module, mode: Mode) -> Self {
        Self::with_gaps(match mode {
            Mode::Run | Mode::Count => Gaps::None,
            _ if module.target().is_some_and(|target| target.scope != TargetScope::Portable) => Gaps::Patterned,
            _ => Gaps::Wide,
        })
    }

    fn with_gaps(gaps: Gaps) -> Self {
        SharedLayout { gaps, placed: Vec::new(), offsets: HashMap::new(), size: 0, dynamic_alignment: 1 }
    }

    /// The offset of a shared variable, or `None` for dynamic shared memory, which follows the static variables.
    pub fn offset(&mut self, name: &str, variable: SharedDeclaration) -> Result<Option<u32>> {
        let alignment = variable.alignment.clamp(1, MAX_SHARED_SIZE as u32);
        if variable.is_dynamic {
            self.dynamic_alignment = self.dynamic_alignment.max(alignment).max(16);
            return Ok(None);
        }
        if variable.size.saturating_add(self.size.into()) > MAX_SHARED_SIZE
            && !self.offsets.contains_key(&Some(variable.span))
        {
            return invalid(format!("with `{name}`, the kernel has over {MAX_SHARED_SIZE} bytes of shared memory"));
        }
        Ok(Some(self.place(Some(variable.span), name, variable.size as u32, alignment)))
    }

    /// The offset of the shared memory that a GPU reserves in each thread block for NVIDIA's own headers.
    pub fn reserved_offset(&mut self) -> u32 {
        self.place(None, "<reserved>", RESERVED_SHARED_SIZE, 16)
    }

    fn place(&mut self, declaration: Option<Span>, name: &str, size: u32, alignment: u32) -> u32 {
        if let Some(&offset) = self.offsets.get(&declaration) {
            return offset;
        }
        let offset = self.next_offset(alignment);
        if declaration.is_some() {
            self.size = self.size.next_multiple_of(alignment) + size;
        }
        let variable = SharedVariable { name: name.to_owned(), offset, size };
        self.placed.push(Placed { declaration, variable, alignment });
        self.offsets.insert(declaration, offset);
        offset
    }

    fn next_offset(&self, alignment: u32) -> u32 {
        let Some(Placed { variable: last, .. }) = self.placed.last() else { return 0 };
        let end = last.offset + last.size;
        let gap = match self.gaps {
            Gaps::None => 0,
            Gaps::Patterned => PATTERN_GAP,
            Gaps::Wide if end < WIDE_GAPS_END => WIDE_GAP,
            Gaps::Wide => NARROW_GAP,
        };
        (end + gap).next_multiple_of(alignment)
    }

    /// The layout in ptxas's order, or `None` if it is in that order already. `functions` are the kernel's functions.
    ///
    /// Externally visible variables come first. Among those, and among the rest, module-scope variables precede
    /// function-scope ones, and otherwise the order is that of the declarations.
    pub fn reordered<'m>(
        &self,
        module: &'m ptx::Module,
        functions: impl Iterator<Item = ptx::Function<'m>>,
    ) -> Option<SharedLayout> {
        if self.placed.len() < 2 {
            return None;
        }
        let in_module = module.variables().map(|variable| (variable, variable.linkage(), false));
        let in_functions = functions.flat_map(|function| {
            let declared = function.body().filter_map(ptx::Statement::variables).flatten();
            declared.map(move |variable| (variable, function.linkage(), true))
        });
        let ranks: HashMap<Span, _> = in_module
            .chain(in_functions)
            .filter(|(variable, ..)| variable.space() == ptx::Space::Shared)
            .map(|(variable, linkage, is_local)| (variable.span(), (linkage == Linkage::Internal, is_local)))
            .collect();
        let rank = |placed: &Placed| placed.declaration.map(|span| (ranks.get(&span), span));
        if self.placed.is_sorted_by_key(rank) {
            return None;
        }
        let mut sorted = self.placed.clone();
        sorted.sort_by_key(rank);
        let mut layout = SharedLayout::with_gaps(self.gaps);
        for Placed { declaration, variable, alignment } in sorted {
            layout.place(declaration, &variable.name, variable.size, alignment);
        }
        Some(layout)
    }

    pub fn write_to(self, kernel: &mut ir::Kernel) {
        kernel.has_shared_gaps = self.gaps != Gaps::None;
        kernel.shared_size = self.size.next_multiple_of(self.dynamic_alignment);
        kernel.dynamic_shared_base = self.next_offset(self.dynamic_alignment);
        kernel.shared_variables = self.placed.into_iter().map(|placed| placed.variable).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets are those in ptxas 13.2's machine code for this module.
    #[test]
    fn variables_lie_where_ptxas_puts_them() {
        let text = ".version 8.0\n.target sm_80\n.address_size 64
            .shared .align 4 .b8 private[12];
            .func helper() { .shared .align 16 .b8 in_helper[16]; st.volatile.shared.u8 [in_helper], 1; }
            .weak .shared .align 2 .b8 public[6];
            .visible .entry k() {
                .shared .align 1 .b8 first[3], unused[64];
                .shared .align 8 .b8 second[8];
                call helper;
                st.volatile.shared.u8 [private], 1;
                st.volatile.shared.u8 [second], 1;
                st.volatile.shared.u8 [first], 1;
                st.volatile.shared.u8 [public], 1;
            }";
        let kernel = Module::parse(text.into()).unwrap().lower("k", &[], Mode::Run, 80).unwrap();
        let offsets: Vec<_> = kernel.shared_variables.iter().map(|it| (&*it.name, it.offset)).collect();
        assert_eq!(offsets, [("public", 0), ("first", 6), ("second", 16), ("private", 24), ("in_helper", 48)]);
        assert_eq!(kernel.shared_size, 64);
    }
}
