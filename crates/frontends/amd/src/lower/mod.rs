//! From machine code to IR.
//!
//! The IR describes one thread, where the machine runs waves. Each thread gets its own copy of the scalar registers. A
//! lane mask is kept in two forms: a predicate for the thread's own bit, and the whole word, which takes a ballot.
//!
//! Most kernels never look at another lane's bit, so dead-code elimination removes every ballot, and their threads may
//! diverge as in lowered PTX. A kernel in which a collective survives is lowered again in lockstep mode, where branches
//! test whole masks and so are uniform across the wave.

mod control;
mod division;
mod float;
mod function;
mod integer;
mod lanes;
mod memory;
mod scalar;
mod values;
mod vector;

use foldhash::HashMap;
use lanescope_ir::{self as ir, FloatRules, SharedVariable, Terminator};

use crate::lines::Lines;
use crate::{CodeObject, Kernel};
use function::Lowering;

/// The host function that a kernel calls with the head of a list of hostcall packets.
pub const HOSTCALL: &str = "__lanescope_hostcall";
/// How many registers from `v0`, and below from `s0`, carry a call's arguments.
pub const ARGUMENT_VGPRS: u16 = 32;
const ARGUMENT_SGPRS: u16 = 34;

pub struct Lowered {
    pub kernel: ir::Kernel,
    /// Whether thread blocks must be launched with whole warps. The kernel itself disables the threads beyond the block
    /// size in its dispatch packet.
    pub is_lockstep: bool,
}

/// Gathers the functions of one kernel.
struct Linker<'a> {
    object: &'a CodeObject,
    kernel: &'a Kernel,
    /// The address of the loaded image.
    base: u64,
    is_lockstep: bool,
    has_debug_stops: bool,
    lines: Lines<'a>,
    /// The start address of each function found so far, indexed by its id.
    function_starts: Vec<u64>,
    function_ids: HashMap<u64, ir::FunctionId>,
}

impl Linker<'_> {
    /// The id of the function at `start`, which is queued for lowering if it is new.
    fn function(&mut self, start: u64) -> ir::FunctionId {
        *self.function_ids.entry(start).or_insert_with(|| {
            self.function_starts.push(start);
            ir::FunctionId(self.function_starts.len() as u32 - 1)
        })
    }

    /// Lowers the kernel and its callees. Returns `None` if a function needs lockstep mode and that is off.
    fn link(mut self) -> Option<Lowered> {
        let descriptor = &self.kernel.descriptor;
        let mut functions = Vec::new();
        self.function(descriptor.address);
        while let Some(&address) = self.function_starts.get(functions.len()) {
            let mut function = Lowering::translate(&mut self, address);
            function.eliminate_dead_code();
            let crosses_lanes =
                function.blocks.iter().any(|block| matches!(block.terminator.kind, Terminator::Collective(_)));
            if crosses_lanes && !self.is_lockstep {
                return None;
            }
            function.coalesce_registers();
            functions.push(function);
        }
        let shared = SharedVariable { name: "<static>".into(), offset: 0, size: descriptor.shared };
        let kernel = ir::Kernel {
            functions,
            sources: self.lines.sources,
            warp_size: self.object.target.wave_size,
            shared_variables: (descriptor.shared > 0).then_some(shared).into_iter().collect(),
            has_shared_gaps: false,
            allows_misalignment: true,
            has_lockstep_warps: true,
            has_explicit_yields: false,
            float_rules: FloatRules {
                propagates_nans: true,
                flushes_global_atomics: false,
                flushes_shared_atomics: descriptor.float_mode.flushes_single,
            },
            shared_size: descriptor.shared,
            dynamic_shared_base: descriptor.shared,
            parameter_size: self.kernel.parameter_size(),
        };
        Some(Lowered { kernel, is_lockstep: self.is_lockstep })
    }
}

impl CodeObject {
    /// Translates `kernel` and all that it can call, for an image that is loaded at `base`. What cannot be translated
    /// becomes a trap that names it. With `has_debug_stops`, a debugger can stop before each instruction.
    pub fn lower(&self, kernel: &Kernel, base: u64, has_debug_stops: bool) -> Lowered {
        let link = |is_lockstep| {
            let lines = Lines::new(&self.file, self.target);
            let function_starts = Vec::new();
            let function_ids = HashMap::default();
            Linker { object: self, kernel, base, is_lockstep, has_debug_stops, lines, function_starts, function_ids }
                .link()
        };
        link(false).or_else(|| link(true)).expect("any code runs in lockstep")
    }
}
