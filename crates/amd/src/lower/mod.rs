//! From machine code to IR.
//!
//! The IR describes one thread. Each thread has its own copy of the scalar registers, and of a mask it has a predicate
//! for its own bit beside the whole word, which takes a ballot. Most kernels never look at another lane's bit, so no
//! ballot survives, and their threads can branch apart like any others. The rest are lowered again, with each wave in
//! lockstep.

mod coalesce;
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
/// The registers, from `v0` and from `s0`, that carry arguments.
pub const PASSED_VECTORS: u16 = 32;
const PASSED_SCALARS: u16 = 34;

pub struct Lowered {
    pub kernel: ir::Kernel,
    /// Its blocks must be launched with whole warps. It turns off the threads that its dispatch does not count.
    pub is_lockstep: bool,
}

/// Gathers the functions of one kernel.
struct Linker<'a> {
    object: &'a CodeObject,
    kernel: &'a Kernel,
    /// The address of the loaded image.
    base: u64,
    is_lockstep: bool,
    has_points: bool,
    lines: Lines<'a>,
    wanted: Vec<u64>,
    numbers: HashMap<u64, ir::FunctionId>,
}

impl Linker<'_> {
    /// The number that the function at `start` has, or will have, in the kernel.
    fn function(&mut self, start: u64) -> ir::FunctionId {
        *self.numbers.entry(start).or_insert_with(|| {
            self.wanted.push(start);
            ir::FunctionId(self.wanted.len() as u32 - 1)
        })
    }

    /// Gives up as soon as threads turn out to need a lockstep that they do not have.
    fn link(mut self) -> Option<Lowered> {
        let start = &self.kernel.start;
        let mut functions = Vec::new();
        self.function(start.address);
        while let Some(&address) = self.wanted.get(functions.len()) {
            let mut function = Lowering::translate(&mut self, address);
            function.eliminate_dead_code();
            let crosses_lanes =
                function.blocks.iter().any(|block| matches!(block.terminator.kind, Terminator::Collective(_)));
            (self.is_lockstep || !crosses_lanes).then_some(())?;
            coalesce::coalesce(&mut function);
            functions.push(function);
        }
        let shared = SharedVariable { name: "<static>".into(), offset: 0, size: start.shared };
        let kernel = ir::Kernel {
            functions,
            sources: self.lines.sources,
            shared_variables: (start.shared > 0).then_some(shared).into_iter().collect(),
            has_shared_gaps: false,
            allows_misalignment: true,
            has_lockstep_warps: true,
            float_rules: FloatRules {
                propagates_nans: true,
                flushes_global_atomics: false,
                flushes_shared_atomics: start.float_mode.flushes_single,
            },
            shared_size: start.shared,
            dynamic_shared_base: start.shared,
            parameter_size: self.kernel.parameter_size(),
        };
        Some(Lowered { kernel, is_lockstep: self.is_lockstep })
    }
}

impl CodeObject {
    /// Translates one of its kernels and all that it can call, for an image that is loaded at `base`. What cannot be
    /// translated becomes a trap that names it. With `has_points`, each instruction starts with a point.
    pub fn lower(&self, kernel: &Kernel, base: u64, has_points: bool) -> Lowered {
        let link = |is_lockstep| {
            let lines = Lines::new(&self.file);
            let wanted = Vec::new();
            let numbers = HashMap::default();
            Linker { object: self, kernel, base, is_lockstep, has_points, lines, wanted, numbers }.link()
        };
        link(false).or_else(|| link(true)).expect("any code runs in lockstep")
    }
}
