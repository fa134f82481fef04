//! Gathers what one kernel needs: its functions, its shared memory and its source lines.

use std::collections::HashMap;

use lanescope_ir::{self as ir, Entry, FloatRules, LineEntry, Mode};
use lanescope_ptx as ptx;

use crate::function::Lowering;
use crate::module::{SharedDeclaration, Symbol};
use crate::shared::SharedLayout;
use crate::{Error, Module, Result};

/// PTX's constant of this name, which is the same for every target.
const WARP_SZ: ir::WarpSize = ir::WarpSize(32);

pub(crate) struct Linker<'m> {
    pub module: &'m Module,
    pub entry: &'m Entry,
    /// The address of each of the module's variables.
    pub addresses: &'m [u64],
    pub mode: Mode,
    /// The compute capability whose tensor cores MMA follows, such as 90 for `sm_90`.
    pub architecture: u32,
    pub shared: SharedLayout,
    kernel: ir::Kernel,
    /// The functions found so far, indexed by IR id. The entries beyond the end of `kernel.functions` await
    /// translation.
    function_order: Vec<ptx::FunctionId>,
    functions: HashMap<ptx::FunctionId, ir::FunctionId>,
    has_pointer_targets: bool,
    /// The index in the kernel's source files of each `.file` number.
    files: HashMap<u32, u32>,
    lines: HashMap<LineEntry, u32>,
    /// The latest entry for each file, line and column, which is what `inlined_at` means.
    latest_lines: HashMap<(u32, u32, u32), u32>,
}

impl<'m> Linker<'m> {
    pub fn new(module: &'m Module, entry: &'m Entry, addresses: &'m [u64], mode: Mode, architecture: u32) -> Self {
        let mut kernel = ir::Kernel {
            warp_size: WARP_SZ,
            parameter_size: entry.parameter_size,
            float_rules: FloatRules { flushes_global_atomics: true, ..FloatRules::default() },
            ..ir::Kernel::default()
        };
        kernel.sources.files = module.files.iter().map(|(_, path)| path.clone()).collect();
        Linker {
            module,
            entry,
            addresses,
            mode,
            architecture,
            shared: SharedLayout::new(module, mode),
            kernel,
            function_order: Vec::new(),
            functions: HashMap::new(),
            has_pointer_targets: false,
            files: module.files.iter().map(|&(index, _)| index).zip(0..).collect(),
            lines: HashMap::new(),
            latest_lines: HashMap::new(),
        }
    }

    pub fn link(mut self, entry: ptx::FunctionId) -> Result<ir::Kernel, Error> {
        self.function(entry);
        while let Some(&id) = self.function_order.get(self.kernel.functions.len()) {
            let source = self.module.ptx.function_by_id(id);
            let mut function = Lowering::translate(&mut self, source)?;
            if let Some(Symbol::Function { address, .. }) = self.module.symbol(source.name()) {
                function.address = address;
            }
            self.kernel.functions.push(function);
        }
        // Only now are the kernel's shared variables known. Their offsets are constants in the code, so if ptxas would
        // order them differently, the kernel is translated again.
        let functions = self.function_order.iter().map(|&id| self.module.ptx.function_by_id(id));
        if let Some(shared) = self.shared.reordered(&self.module.ptx, functions) {
            let again = Linker::new(self.module, self.entry, self.addresses, self.mode, self.architecture);
            return Linker { shared, ..again }.link(entry);
        }
        self.shared.write_to(&mut self.kernel);
        Ok(self.kernel)
    }

    /// The IR id of a function, which is queued for translation if it is new.
    pub fn function(&mut self, id: ptx::FunctionId) -> ir::FunctionId {
        *self.functions.entry(id).or_insert_with(|| {
            self.function_order.push(id);
            ir::FunctionId(self.function_order.len() as u32 - 1)
        })
    }

    /// Queues every function that an indirect call can reach.
    pub fn link_pointer_targets(&mut self) {
        if !std::mem::replace(&mut self.has_pointer_targets, true) {
            for &id in self.module.pointer_targets().iter() {
                let _ = self.function(id);
            }
        }
    }

    /// The offset of a shared variable, or `None` for dynamic shared memory, which follows the static variables.
    pub fn shared_offset(&mut self, name: &str, variable: SharedDeclaration) -> Result<Option<u32>> {
        self.shared.offset(name, variable)
    }

    /// The line table's entry for a `.loc`, unless that names no line.
    pub fn source_line(&mut self, loc: ptx::Loc) -> Option<u32> {
        let inlined_at = loc.inlined_at.and_then(|at| {
            self.latest_lines.get(&(at.file, at.line, at.column)).copied().or_else(|| self.line_entry(at, None))
        });
        self.line_entry(loc.position, inlined_at).or(inlined_at)
    }

    /// The entry `line`, with the inlined calls that DWARF gives for the instruction at `offset` if `.loc` gave none.
    pub fn with_callers(&mut self, line: u32, offset: u32) -> u32 {
        let entry = self.kernel.sources.lines[line as usize];
        if entry.inlined_at.is_some() {
            return line;
        }
        let sites = self.module.inlined_calls().sites_at(offset);
        let inlined_at = sites.into_iter().rev().fold(None, |outer, site| self.line_entry(site, outer).or(outer));
        inlined_at.map_or(line, |_| self.intern(LineEntry { inlined_at, ..entry }))
    }

    fn line_entry(
        &mut self,
        ptx::Position { file, line, column }: ptx::Position,
        inlined_at: Option<u32>,
    ) -> Option<u32> {
        let entry = LineEntry { file: *self.files.get(&file).filter(|_| line > 0)?, line, column, inlined_at };
        let index = self.intern(entry);
        self.latest_lines.insert((file, line, column), index);
        Some(index)
    }

    fn intern(&mut self, entry: LineEntry) -> u32 {
        let table = &mut self.kernel.sources.lines;
        *self.lines.entry(entry).or_insert_with(|| {
            table.push(entry);
            table.len() as u32 - 1
        })
    }
}
