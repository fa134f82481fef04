//! A kernel as the interpreter runs it: a slot for each register, and a handler for each instruction.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_ir::{
    self as ir, BlockId, Callee, Class, FloatRules, FunctionId, Input, InstId, InstKind, Position, SharedVariable,
    Slots, Sources, Symbol, Terminator,
};

use crate::access::Role;
use crate::compute::{self, Mode};
use crate::dump::KernelDump;
use crate::inst::{Inst, Operand, Signature};
use crate::lanes::{Slot, SlotSet};
use crate::simd::Simd;
use crate::specialization::{Budget, Jit, JitCounts, Specializations};
use crate::{Place, access, intrinsic, observer};

/// A compiled kernel.
pub struct Program {
    pub(crate) simd: Simd,
    pub(crate) functions: Vec<Function>,
    /// The function that a pointer names.
    pub(crate) by_address: HashMap<u64, FunctionId>,
    pub(crate) shared_variables: Vec<SharedVariable>,
    pub(crate) has_shared_gaps: bool,
    pub(crate) allows_misalignment: bool,
    pub(crate) has_lockstep_warps: bool,
    pub(crate) has_explicit_yields: bool,
    pub(crate) float_rules: FloatRules,
    pub(crate) calls_host: bool,
    /// Whether a thread can notice what other blocks do, and so might wait for them.
    pub(crate) polls: bool,
    /// Whether a group can have more state than its registers: local memory, async stores, or having polled.
    pub(crate) has_own_memory: bool,
    pub(crate) specializations: Option<Specializations>,
    pub(crate) jit_counts: Arc<JitCounts>,
    pub(crate) jit_budget: Arc<Budget>,
    pub(crate) dump: Option<KernelDump>,
    sources: Sources,
    /// Where dynamic shared memory starts.
    pub(crate) dynamic_shared_base: u32,
    shared_size: u32,
    parameter_size: u32,
}

pub(crate) struct Function {
    name: String,
    pub blocks: Vec<BasicBlock>,
    pub slots: usize,
    pub parameters: Vec<Operand>,
    /// The classes of the function's results.
    pub results: Vec<Class>,
    /// The read-only registers, in the order of their slots.
    pub inputs: Vec<(Slot, Input)>,
    /// The slots of inputs that hold the block's index, with the axis.
    pub block_indices: Vec<(Slot, u8)>,
    /// The slots that can be read before they are written.
    pub unset: Vec<Slot>,
    pub frame_size: u32,
    pub frame_alignment: u32,
    pub signatures: Vec<Signature>,
    pub symbols: Vec<Symbol>,
    /// Where the registers of `symbols` are.
    pub named: HashMap<ir::Reg, Operand>,
    /// The slots of the `named` registers, which are live in every lane at all times.
    pub pinned: SlotSet,
}

pub(crate) struct BasicBlock {
    pub insts: Vec<Inst>,
    pub terminator: Terminator,
    /// The first two successors and the first operand again, where a branch finds them at once.
    pub next: [BlockId; 2],
    pub condition: Slot,
    pub successors: Vec<BlockId>,
    pub operands: Vec<Operand>,
    pub results: Vec<Operand>,
    pub live_in: SlotSet,
    /// Whether the block's back edge closes a loop in which a thread may be waiting for another.
    pub is_polling_latch: bool,
    /// The position of each instruction, and then of the terminator.
    positions: Vec<Position>,
}

impl Program {
    /// `kernel` has been optimised.
    pub(crate) fn compile(
        mut kernel: ir::Kernel,
        simd: Simd,
        jit: Jit,
        jit_counts: Arc<JitCounts>,
        jit_budget: Arc<Budget>,
        dump: Option<KernelDump>,
    ) -> Program {
        let blocks = || kernel.functions.iter().flat_map(|function| &function.blocks);
        let has = |wanted: fn(InstKind) -> bool| blocks().flat_map(|block| &block.body).any(|inst| wanted(inst.kind));
        let mut slots: Vec<Slots> = kernel.functions.iter().map(Slots::assign).collect();
        let target = match simd.target() {
            _ if jit == Jit::Never => Err("the JIT is turned off"),
            // Machine code does not keep shared variables apart, nor count instructions exactly.
            _ if kernel.has_shared_gaps || !kernel.functions[0].symbols.is_empty() => Err("it is checked or debugged"),
            _ if has(|kind| kind == InstKind::Clock) => Err("it reads the clock"),
            target => target.ok_or("the JIT needs AVX2 or AVX-512"),
        };
        Program {
            simd,
            functions: kernel
                .functions
                .iter()
                .zip(&slots)
                .zip(kernel.polling_latches())
                .map(|((it, slots), latches)| Function::compile(it, slots, &latches, kernel.float_rules, simd))
                .collect(),
            by_address: kernel.functions.iter().map(|f| f.address).zip((0..).map(FunctionId)).skip(1).collect(),
            calls_host: blocks().any(|block| matches!(block.terminator.kind, Terminator::Call(Callee::Host(_)))),
            polls: kernel.polls(),
            has_own_memory: kernel.functions[0].frame_size > 0
                || has(|kind| {
                    !matches!(kind, InstKind::Compute(_) | InstKind::Store(_))
                        && !matches!(kind, InstKind::Load(access) if !access.is_coherent())
                }),
            specializations: target
                .and_then(|target| {
                    Specializations::new(
                        kernel.functions.swap_remove(0),
                        slots.swap_remove(0),
                        target,
                        jit == Jit::Always,
                    )
                    .ok_or("it is too large")
                })
                .inspect_err(|reason| dump.iter().for_each(|dump| _ = dump.note(format!("not compiled: {reason}"))))
                .ok(),
            jit_counts,
            jit_budget,
            dump,
            shared_variables: kernel.shared_variables,
            has_shared_gaps: kernel.has_shared_gaps,
            allows_misalignment: kernel.allows_misalignment,
            has_lockstep_warps: kernel.has_lockstep_warps,
            has_explicit_yields: kernel.has_explicit_yields,
            float_rules: kernel.float_rules,
            sources: kernel.sources,
            dynamic_shared_base: kernel.dynamic_shared_base,
            shared_size: kernel.shared_size,
            parameter_size: kernel.parameter_size,
        }
    }

    /// The kernel's symbol, as mangled.
    pub fn name(&self) -> &str {
        &self.functions[0].name
    }

    /// The bytes of static shared memory that the kernel declares.
    pub fn shared_size(&self) -> u32 {
        self.shared_size
    }

    pub fn shared_variables(&self) -> &[SharedVariable] {
        &self.shared_variables
    }

    /// The shared address at which dynamic shared memory starts.
    pub fn dynamic_shared_base(&self) -> u32 {
        self.dynamic_shared_base
    }

    /// The symbol of a function, as mangled, and the names that it declares.
    pub fn function(&self, id: FunctionId) -> (&str, &[Symbol]) {
        let function = &self.functions[id];
        (&function.name, &function.symbols)
    }

    pub fn parameter_size(&self) -> u32 {
        self.parameter_size
    }

    /// The bytes of local memory in the entry point's own frame.
    pub fn frame_size(&self) -> u32 {
        self.functions[0].frame_size
    }

    pub(crate) fn place(&self, function: FunctionId, block: BlockId, inst: InstId) -> Place {
        let function = &self.functions[function];
        Place::new(&function.name, &self.sources, function.blocks[block].position(inst))
    }
}

impl Function {
    fn compile(
        function: &ir::Function,
        slots: &Slots,
        polling_latches: &[BlockId],
        rules: FloatRules,
        simd: Simd,
    ) -> Function {
        let operands = |registers: &[ir::Reg]| -> Vec<Operand> {
            registers
                .iter()
                .map(|&reg| Operand { slot: Slot(slots.of(reg)), class: function.classes[reg.index()] })
                .collect()
        };
        let mut signatures = Vec::new();
        let mut compile_inst = |(inst, role): (&ir::Inst<InstKind>, Option<Role>)| {
            let mut compiled = Inst::compile(inst, role, slots, rules, simd);
            if matches!(
                inst.kind,
                InstKind::Probe { .. } | InstKind::Mma(_) | InstKind::BulkCopy(_) | InstKind::Sample(_)
            ) {
                compiled.operands[0] = Slot(signatures.len() as u32);
                signatures.push(Signature { operands: operands(&inst.operands), results: operands(&inst.results) });
            }
            compiled
        };
        let compile_block = |(id, block): (u32, &ir::BasicBlock)| {
            let successors = block.successors.to_vec();
            BasicBlock {
                insts: block.body.iter().zip(access::roles(&block.body)).map(&mut compile_inst).collect(),
                terminator: block.terminator.kind.clone(),
                next: [0, 1].map(|edge| successors.get(edge).copied().unwrap_or(BlockId::ENTRY)),
                condition: padded::<1>(&block.terminator.operands, slots)[0],
                successors,
                operands: operands(&block.terminator.operands),
                results: operands(&block.terminator.results),
                live_in: slots.live_in(BlockId(id)).map(Slot).collect(),
                is_polling_latch: polling_latches.binary_search(&BlockId(id)).is_ok(),
                positions: block.body.iter().map(|inst| inst.position).chain([block.terminator.position]).collect(),
            }
        };
        let blocks: Vec<BasicBlock> = (0..).zip(&function.blocks).map(compile_block).collect();
        let mut inputs: Vec<(Slot, Input)> =
            function.inputs.iter().map(|&(reg, input)| (Slot(slots.of(reg)), input)).collect();
        inputs.sort_unstable_by_key(|&(Slot(slot), _)| slot);
        let block_index = |&(slot, input)| if let Input::BlockIndex(axis) = input { Some((slot, axis)) } else { None };
        let a_return = blocks.iter().find(|block| block.terminator == Terminator::Return);
        let named: Vec<ir::Reg> = function.named_registers().collect();
        Function {
            signatures,
            symbols: function.symbols.clone(),
            pinned: named.iter().map(|&reg| Slot(slots.of(reg))).collect(),
            named: named.iter().copied().zip(operands(&named)).collect(),
            name: function.name.clone(),
            slots: slots.count(),
            parameters: operands(&function.parameters),
            results: a_return.iter().flat_map(|block| &block.operands).map(|operand| operand.class).collect(),
            block_indices: inputs.iter().filter_map(block_index).collect(),
            inputs,
            unset: slots.live_in(BlockId::ENTRY).map(Slot).collect(),
            frame_size: function.frame_size,
            frame_alignment: function.frame_alignment,
            blocks,
        }
    }
}

impl BasicBlock {
    #[inline]
    pub fn position(&self, inst: InstId) -> Position {
        self.positions[inst.index().min(self.insts.len())]
    }
}

impl Inst {
    fn compile(inst: &ir::Inst<InstKind>, role: Option<Role>, slots: &Slots, rules: FloatRules, simd: Simd) -> Inst {
        let mode = Mode::of(inst.kind, rules);
        Inst {
            handler: match inst.kind {
                InstKind::Compute(op) => compute::handler(op, mode, simd),
                InstKind::Mma(mma) => compute::mma::handler(mma, simd),
                InstKind::Load(access) | InstKind::AsyncLoad(access) => match role {
                    Some(role) => access::read_ahead_handler(role, simd),
                    None => access::load_handler(access.unit, simd),
                },
                InstKind::Store(access) => access::store_handler(access.unit, simd),
                InstKind::Atomic(access, op) => access::atomic_handler(access.unit, op, simd),
                InstKind::Probe { .. } => observer::handler(simd),
                _ => intrinsic::handler(simd),
            },
            results: padded(&inst.results, slots),
            operands: padded(&inst.operands, slots),
            has_result: !inst.results.is_empty(),
            stash: role.map_or(0, Role::stash),
            mode,
            kind: inst.kind,
        }
    }
}

fn padded<const N: usize>(registers: &[ir::Reg], slots: &Slots) -> [Slot; N] {
    std::array::from_fn(|index| Slot(registers.get(index).map_or(0, |&reg| slots.of(reg))))
}
