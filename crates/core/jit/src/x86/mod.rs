//! Encodes a function's plans: its prologue, its basic blocks, and the way that lanes pass between blocks.

mod assembler;
mod memory;
mod scalar;
mod scalar_loop;
mod vector_loop;

use std::collections::BTreeSet;
use std::sync::Arc;

use assembler::Operand::{Signed, Word};
use assembler::{Assembler, CONTEXT, FRAME, INST_COUNT, Label, Memory, POOL, SHARED, at, cell, emit, location};
use iced_x86::Code::{Call_rel32_64, Je_rel32_64, Jmp_rel32_64, Jne_rel32_64};
use iced_x86::Register::{
    self, EAX, ESI, R8, R12, R13, R14, R15, RBP, RBX, RCX, RDI, RDX, RSI, XMM1, YMM0, YMM1, YMM2,
};
use lanescope_ir::{BlockId, InstId};

use crate::flow::CompilationUnit;
use crate::frame::{self, FrameOffset, Owner};
use crate::item::{BlockEnd, Edge, Plan, Snapshot};
use crate::native::{BlockInfo, Code, ExitPoint, Metadata, Request};

const SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

struct Encoder<'a> {
    unit: CompilationUnit<'a>,
    code: Assembler,
    /// The label of each block, and then that of the epilogue.
    blocks: Vec<Label>,
    /// The blocks at which lanes are ever parked. Such a block's mask is cleared when it has run.
    parking_blocks: BTreeSet<BlockId>,
    exit_points: Vec<(Label, ExitPoint)>,
    /// The requests to the host. An out-of-line request has the labels at which it starts, resumes, and deoptimises.
    requests: Vec<(Request, Option<[Label; 3]>)>,
    call_host: Label,
    leave: Label,
    /// The cell whose value is in RAX.
    in_rax: Option<FrameOffset>,
}

pub fn encode(mut unit: CompilationUnit) -> Option<Code> {
    let mut code = Assembler::new();
    let plans = std::mem::take(&mut unit.plans);
    let mut encoder = Encoder {
        blocks: (0..=plans.len()).map(|_| code.label()).collect(),
        parking_blocks: unit.entries.iter().flatten().flat_map(|entry| &entry.parked).copied().collect(),
        exit_points: Vec::new(),
        requests: Vec::new(),
        call_host: code.label(),
        leave: code.label(),
        in_rax: None,
        unit,
        code,
    };
    encoder.prologue();
    let first = encoder.code.size();
    let reached: Vec<(BlockId, Plan)> =
        (0..).map(BlockId).zip(plans).filter_map(|(block, plan)| Some((block, plan?))).collect();
    let following: Vec<BlockId> =
        reached.iter().skip(1).map(|&(block, _)| block).chain([encoder.unit.exit()]).collect();
    let mut block_offsets = Vec::new();
    for ((block, plan), following) in reached.into_iter().zip(following) {
        block_offsets.push((encoder.code.size(), block.to_string()));
        encoder.block(block, plan, following);
    }
    block_offsets.push((encoder.code.size(), "exits".to_owned()));
    encoder.epilogue();

    let block_infos = BlockId::up_to(encoder.unit.entries.len()).map(|block| encoder.block_info(block)).collect();
    let Encoder {
        unit: CompilationUnit { tables, pool, layout, variable_inputs, assumptions, .. },
        code,
        exit_points,
        requests,
        ..
    } = encoder;
    let metadata = Metadata {
        bookkeeping: layout.bookkeeping(),
        tables,
        pool,
        layout,
        classes: assumptions.function.classes.clone(),
        inputs: variable_inputs,
        requests: requests.into_iter().map(|(request, _)| request).collect(),
        exit_points: exit_points.into_iter().map(|(_, stop)| stop).collect(),
        block_infos,
        first,
        block_offsets,
    };
    Code::new(&code.finish(), metadata)
}

impl Encoder<'_> {
    /// The arguments are the frame, the pool, shared memory, the callback's context and the address to resume at.
    fn prologue(&mut self) {
        SAVED.into_iter().for_each(|register| emit!(self.code, Push_r64, register));
        for (register, argument) in [(FRAME, RDI), (POOL, RSI), (SHARED, RDX), (CONTEXT, RCX)] {
            emit!(self.code, Mov_r64_rm64, register, argument);
        }
        emit!(self.code, Mov_r64_rm64, INST_COUNT, cell(frame::INST_COUNT));
        emit!(self.code, Jmp_rm64, R8);
    }

    /// Emits the return, and the cold code: the callback's trampoline, rare requests and exits.
    fn epilogue(&mut self) {
        self.code.bind(self.blocks[self.unit.exit()]);
        emit!(self.code, Mov_r32_imm32, EAX, Word(u32::MAX));
        self.code.bind(self.leave);
        emit!(self.code, Mov_rm64_r64, cell(frame::INST_COUNT), INST_COUNT);
        SAVED.into_iter().rev().for_each(|register| emit!(self.code, Pop_r64, register));
        emit!(self.code, VEX_Vzeroupper);
        emit!(self.code, Retnq);

        // With the trampoline's own return address, the stack is aligned for a call.
        self.code.bind(self.call_host);
        emit!(self.code, Mov_rm64_r64, cell(frame::INST_COUNT), INST_COUNT);
        emit!(self.code, Mov_r64_rm64, RDI, CONTEXT);
        emit!(self.code, VEX_Vzeroupper);
        emit!(self.code, Call_rm64, at(CONTEXT, 0));
        emit!(self.code, Test_rm32_r32, EAX, EAX);
        emit!(self.code, Retnq);

        for number in 0..self.requests.len() {
            let Some([start, back, exit]) = self.requests[number].1 else { continue };
            self.code.bind(start);
            self.call_host(number, exit);
            self.code.jump(Jmp_rel32_64, back);
        }
        for (number, &(label, _)) in (0..).zip(&self.exit_points) {
            self.code.bind(label);
            emit!(self.code, Mov_r32_imm32, EAX, Word(number));
            self.code.jump(Jmp_rel32_64, self.leave);
        }
    }

    /// Makes a request of the host, and jumps to `exit` if that is refused.
    fn call_host(&mut self, request: usize, exit: Label) {
        emit!(self.code, Mov_r32_imm32, ESI, Word(request as u32));
        self.code.jump(Call_rel32_64, self.call_host);
        self.code.jump(Je_rel32_64, exit);
    }

    /// The label that deoptimises to `snapshot`.
    fn exit(&mut self, snapshot: Arc<Snapshot>) -> Label {
        if self.exit_points.last().is_none_or(|(_, last)| !Arc::ptr_eq(&last.snapshot, &snapshot)) {
            self.exit_points.push((self.code.label(), ExitPoint { snapshot, barrier: None }));
        }
        self.exit_points[self.exit_points.len() - 1].0
    }

    fn snapshot_at(&self, block: BlockId) -> Option<Arc<Snapshot>> {
        let forms = self.unit.entries[block].as_ref()?.forms.clone().into_iter().collect();
        Some(Snapshot { block, inst: InstId::FIRST, forms }.into())
    }

    fn block_info(&mut self, block: BlockId) -> Option<BlockInfo> {
        let snapshot = self.snapshot_at(block)?;
        let exit = self.unit.exit();
        let parked = self.parked(block).into_iter().filter(|&other| other != exit);
        let parked = parked.map(|other| (other, self.unit.layout.of(Owner::Lanes(other)))).collect();
        Some(BlockInfo { snapshot, running: self.unit.lanes(block), parked })
    }

    fn parked(&self, block: BlockId) -> BTreeSet<BlockId> {
        self.unit.entries[block].as_ref().map(|entry| entry.parked.clone()).unwrap_or_default()
    }

    fn lanes(&mut self, block: BlockId) -> Memory {
        cell(self.unit.layout.of(Owner::Lanes(block)))
    }

    fn block(&mut self, block: BlockId, Plan { items, end }: Plan, following: BlockId) {
        self.code.bind(self.blocks[block]);
        self.in_rax = None;
        items.into_iter().for_each(|item| self.item(item));
        let mut parked = self.parked(block);
        let inst_count = self.unit.assumptions.function.blocks[block].body.len() + 1;
        emit!(self.code, Add_rm64_imm32, INST_COUNT, Signed(inst_count as i32));
        if let BlockEnd::Deoptimize(snapshot) = end {
            let exit = self.exit(snapshot);
            return self.code.jump(Jmp_rel32_64, exit);
        } else if let BlockEnd::Barrier(_) = end {
            parked = parked.split_off(&self.unit.exit());
        }

        // YMM0 holds the lanes that continue.
        let running = self.unit.lanes(block);
        let own = self.lanes(block);
        emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, YMM0, location(running));
        if self.parking_blocks.contains(&block) {
            emit!(self.code, VEX_Vpxor_xmm_xmm_xmmm128, XMM1, XMM1, XMM1);
            emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, own, YMM1);
        }
        match end {
            BlockEnd::Barrier(edge) if !self.unit.assumptions.is_whole_block => self.pause(block, edge.target),
            BlockEnd::Jump(edge) | BlockEnd::Barrier(edge) => self.jump_to_block(edge.target, &parked, Some(following)),
            BlockEnd::UniformBranch(condition, edges) => {
                let is_second = edges[1].target == following;
                let last = edges[usize::from(is_second)];
                let skip = self.code.label();
                emit!(self.code, Cmp_rm32_imm32, cell(condition), Word(0));
                self.code.jump(if is_second { Je_rel32_64 } else { Jne_rel32_64 }, skip);
                self.jump_to_block(edges[usize::from(!is_second)].target, &parked, None);
                self.code.bind(skip);
                self.jump_to_block(last.target, &parked, Some(following));
            }
            BlockEnd::DivergentBranch(condition, edges) => self.split(location(condition), edges, parked, following),
            BlockEnd::Deoptimize(_) => {}
        }
    }

    /// Returns to the caller, so that the thread block's other groups can come to the barrier.
    fn pause(&mut self, block: BlockId, next: BlockId) {
        let lanes = self.lanes(next);
        let label = self.code.label();
        if !self.unit.lanes_in(next).1 {
            emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, lanes, YMM0);
        }
        self.code.jump(Jmp_rel32_64, label);
        let barrier = Some((block, self.code.size()));
        self.exit_points.extend(self.snapshot_at(next).map(|snapshot| (label, ExitPoint { snapshot, barrier })));
        self.code.jump(Jmp_rel32_64, self.blocks[next]);
    }

    fn split(
        &mut self,
        condition: Memory,
        [then, otherwise]: [Edge; 2],
        mut parked: BTreeSet<BlockId>,
        following: BlockId,
    ) {
        let first = then.target.min(otherwise.target);
        let later = then.target.max(otherwise.target);
        let (taken, rest) = if then.target == first { (YMM0, YMM1) } else { (YMM1, YMM0) };
        emit!(self.code, VEX_Vpand_ymm_ymm_ymmm256, YMM2, YMM0, condition);
        emit!(self.code, VEX_Vpxor_ymm_ymm_ymmm256, rest, YMM0, YMM2);
        emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, taken, YMM2);
        self.park(later, YMM1);
        if !then.is_exact {
            let some = self.code.label();
            emit!(self.code, VEX_Vptest_ymm_ymmm256, YMM0, YMM0);
            self.code.jump(Jne_rel32_64, some);
            self.dispatch(later, &parked, None);
            self.code.bind(some);
        }
        parked.insert(later);
        self.jump_to_block(first, &parked, Some(following));
    }

    fn park(&mut self, block: BlockId, lanes: Register) {
        if block != self.unit.exit() {
            let waiting = self.lanes(block);
            emit!(self.code, VEX_Vpor_ymm_ymm_ymmm256, lanes, lanes, waiting);
            emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, waiting, lanes);
        }
    }

    /// Sends the lanes in YMM0 to `target`, and runs the lowest block that has any.
    fn jump_to_block(&mut self, target: BlockId, parked: &BTreeSet<BlockId>, following: Option<BlockId>) {
        let is_next = parked.range(..target).next().is_none();
        // A block whose lanes are known needs its mask stored only while they are parked.
        let stores_mask = target != self.unit.exit() && !(is_next && self.unit.lanes_in(target).1);
        if stores_mask && is_next && !parked.contains(&target) {
            let lanes = self.lanes(target);
            emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, lanes, YMM0);
        } else if stores_mask {
            self.park(target, YMM0);
        }
        self.dispatch(target, parked, following);
    }

    /// Jumps to the lowest block that has lanes. `target` is known to have some.
    fn dispatch(&mut self, target: BlockId, parked: &BTreeSet<BlockId>, following: Option<BlockId>) {
        parked.range(..target).for_each(|&lower| self.jump_if_any(lower, self.blocks[lower]));
        if following != Some(target) {
            self.code.jump(Jmp_rel32_64, self.blocks[target]);
        }
    }

    fn jump_if_any(&mut self, block: BlockId, label: Label) {
        let lanes = self.lanes(block);
        emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, YMM1, lanes);
        emit!(self.code, VEX_Vptest_ymm_ymmm256, YMM1, YMM1);
        self.code.jump(Jne_rel32_64, label);
    }
}
