//! Gathers what one kernel needs: its functions, its shared memory and its source lines.

use std::collections::HashMap;

use lanescope_ir::{self as ir, LineEntry, SharedVariable};
use lanescope_ptx::{self as ptx, Span, TargetScope};

use crate::function::Lowering;
use crate::module::{SharedDeclaration, Symbol};
use crate::{Entry, Error, Mode, Module, Result, invalid};

/// More static shared memory than any GPU has. A launch checks the real limit.
const MAX_SHARED_SIZE: u64 = 1 << 20;
const RESERVED_SHARED_SIZE: u32 = 1024;
/// The gaps between shared variables are wide as far as this address, and narrow after it.
const WIDE_GAPS_END: u32 = 96 << 10;
const WIDE_GAP: u32 = 16 << 10;
const NARROW_GAP: u32 = 256;
/// Descriptors of matrices reach only 256 KiB, and the patterns of their swizzles repeat at this distance.
const PATTERN_GAP: u32 = 1024;

pub(crate) struct Linker<'m> {
    pub module: &'m Module,
    pub entry: &'m Entry,
    /// Of the module's variables.
    pub addresses: &'m [u64],
    pub mode: Mode,
    /// The number in `sm_90`, of the card whose tensor cores to follow.
    pub architecture: u32,
    kernel: ir::Kernel,
    /// The functions wanted so far. Those that the kernel does not hold yet are still to translate.
    wanted: Vec<ptx::FunctionId>,
    functions: HashMap<ptx::FunctionId, ir::FunctionId>,
    has_pointer_targets: bool,
    shared_offsets: HashMap<Option<Span>, u32>,
    dynamic_alignment: u32,
    /// From a `.file` number to its place in the line table, once that is known.
    files: HashMap<u32, u32>,
    lines: HashMap<LineEntry, u32>,
    /// The latest entry for each file, line and column, which is what `inlined_at` means.
    latest_lines: HashMap<(u32, u32, u32), u32>,
}

impl<'m> Linker<'m> {
    pub fn new(module: &'m Module, entry: &'m Entry, addresses: &'m [u64], (mode, architecture): (Mode, u32)) -> Self {
        let mut kernel = ir::Kernel {
            parameter_size: entry.parameter_size,
            has_shared_gaps: matches!(mode, Mode::Check | Mode::Debug),
            ..ir::Kernel::default()
        };
        kernel.sources.files = module.files.iter().map(|(_, path)| path.clone()).collect();
        Linker {
            module,
            entry,
            addresses,
            mode,
            architecture,
            kernel,
            wanted: Vec::new(),
            functions: HashMap::new(),
            has_pointer_targets: false,
            shared_offsets: HashMap::new(),
            dynamic_alignment: 1,
            files: module.files.iter().map(|&(index, _)| index).zip(0..).collect(),
            lines: HashMap::new(),
            latest_lines: HashMap::new(),
        }
    }

    pub fn link(mut self, entry: ptx::FunctionId) -> Result<ir::Kernel, Error> {
        self.function(entry);
        while let Some(&id) = self.wanted.get(self.kernel.functions.len()) {
            let source = self.module.ptx.function_by_id(id);
            let mut function = Lowering::translate(&mut self, source)?;
            if let Some(Symbol::Function { address, .. }) = self.module.symbol(source.name()) {
                function.address = address;
            }
            self.kernel.functions.push(function);
        }
        self.kernel.shared_size = self.kernel.shared_size.next_multiple_of(self.dynamic_alignment);
        self.kernel.dynamic_shared_base = self.next_shared_offset(self.dynamic_alignment);
        Ok(self.kernel)
    }

    /// The number that a function has, or will have, in the kernel.
    pub fn function(&mut self, id: ptx::FunctionId) -> ir::FunctionId {
        *self.functions.entry(id).or_insert_with(|| {
            self.wanted.push(id);
            ir::FunctionId(self.wanted.len() as u32 - 1)
        })
    }

    /// Brings in every function that a pointer can lead to.
    pub fn want_pointer_targets(&mut self) {
        if !std::mem::replace(&mut self.has_pointer_targets, true) {
            self.module.pointer_targets().iter().for_each(|&id| _ = self.function(id));
        }
    }

    /// Where a shared variable lies, unless it is the dynamic memory that follows the others.
    pub fn shared_offset(&mut self, name: &str, variable: SharedDeclaration) -> Result<Option<u32>> {
        let alignment = variable.alignment.clamp(1, MAX_SHARED_SIZE as u32);
        if variable.is_dynamic {
            self.dynamic_alignment = self.dynamic_alignment.max(alignment).max(16);
            return Ok(None);
        }
        if variable.size.saturating_add(self.kernel.shared_size.into()) > MAX_SHARED_SIZE
            && !self.shared_offsets.contains_key(&Some(variable.span))
        {
            return invalid(format!("with `{name}`, the kernel has over {MAX_SHARED_SIZE} bytes of shared memory"));
        }
        Ok(Some(self.place_shared(Some(variable.span), name, variable.size as u32, alignment)))
    }

    /// Where the shared memory lies that a GPU sets aside in each block for NVIDIA's own headers.
    pub fn reserved_shared_offset(&mut self) -> u32 {
        self.place_shared(None, "<reserved>", RESERVED_SHARED_SIZE, 16)
    }

    fn place_shared(&mut self, declaration: Option<Span>, name: &str, size: u32, alignment: u32) -> u32 {
        if let Some(&offset) = self.shared_offsets.get(&declaration) {
            return offset;
        }
        let offset = self.next_shared_offset(alignment);
        if declaration.is_some() {
            self.kernel.shared_size = self.kernel.shared_size.next_multiple_of(alignment) + size;
        }
        self.kernel.shared_variables.push(SharedVariable { name: name.to_owned(), offset, size });
        self.shared_offsets.insert(declaration, offset);
        offset
    }

    fn next_shared_offset(&self, alignment: u32) -> u32 {
        let Some(end) = self.kernel.shared_variables.last().map(|last| last.offset + last.size) else { return 0 };
        let gap = match self.mode {
            Mode::Run | Mode::Count => 0,
            _ if self.module.target().is_some_and(|target| target.scope != TargetScope::Portable) => PATTERN_GAP,
            _ if end < WIDE_GAPS_END => WIDE_GAP,
            _ => NARROW_GAP,
        };
        (end + gap).next_multiple_of(alignment)
    }

    /// The line table's entry for a `.loc`, unless that names no line.
    pub fn source_line(&mut self, loc: ptx::Loc) -> Option<u32> {
        let inlined_at = loc.inlined_at.and_then(|at| {
            self.latest_lines.get(&(at.file, at.line, at.column)).copied().or_else(|| self.line_entry(at, None))
        });
        self.line_entry(loc.position, inlined_at).or(inlined_at)
    }

    fn line_entry(
        &mut self,
        ptx::Position { file, line, column }: ptx::Position,
        inlined_at: Option<u32>,
    ) -> Option<u32> {
        let entry = LineEntry { file: *self.files.get(&file).filter(|_| line > 0)?, line, column, inlined_at };
        let table = &mut self.kernel.sources.lines;
        let index = *self.lines.entry(entry).or_insert_with(|| {
            table.push(entry);
            table.len() as u32 - 1
        });
        self.latest_lines.insert((file, line, column), index);
        Some(index)
    }
}
