//! Encodes a function's plans: its entry, its blocks, and the way that lanes pass between those.

mod assembler;
mod lanes;
mod memory;
mod scalar;
mod walk;

use std::collections::BTreeSet;
use std::sync::Arc;

use assembler::Operand::{Signed, Word};
use assembler::{Assembler, CALL, FRAME, Label, Memory, POOL, SHARED, STEPS, at, cell, emit, place};
use iced_x86::Code::{Call_rel32_64, Je_rel32_64, Jmp_rel32_64, Jne_rel32_64};
use iced_x86::Register::{
    self, EAX, ESI, R8, R12, R13, R14, R15, RBP, RBX, RCX, RDI, RDX, RSI, XMM1, YMM0, YMM1, YMM2,
};

use crate::flow::Unit;
use crate::frame::{self, Cell, Owner};
use crate::item::{Edge, End, Plan, Snapshot};
use crate::native::{Code, Notes, Request, Start, Stop};

const SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

struct Encoder<'a> {
    unit: Unit<'a>,
    code: Assembler,
    /// Of each block, and then of the end.
    blocks: Vec<Label>,
    /// The blocks at which lanes ever wait. Their lanes are cleared when they have run.
    waits: BTreeSet<usize>,
    stops: Vec<(Label, Stop)>,
    /// Each with where the code comes to ask, goes on, and leaves.
    requests: Vec<(Request, Option<[Label; 3]>)>,
    ask: Label,
    leave: Label,
    /// The cell whose value is in RAX.
    latest: Option<Cell>,
}

pub fn encode(mut unit: Unit) -> Option<Code> {
    let mut code = Assembler::new();
    let plans = std::mem::take(&mut unit.plans);
    let mut encoder = Encoder {
        blocks: (0..=plans.len()).map(|_| code.label()).collect(),
        waits: unit.entries.iter().flatten().flat_map(|entry| &entry.parked).copied().collect(),
        stops: Vec::new(),
        requests: Vec::new(),
        ask: code.label(),
        leave: code.label(),
        latest: None,
        unit,
        code,
    };
    encoder.prologue();
    let first = encoder.code.size();
    let reached: Vec<(usize, Plan)> =
        plans.into_iter().enumerate().filter_map(|(index, plan)| Some((index, plan?))).collect();
    let following: Vec<usize> = reached.iter().skip(1).map(|&(index, _)| index).chain([encoder.unit.exit()]).collect();
    let mut block_offsets = Vec::new();
    for ((index, plan), following) in reached.into_iter().zip(following) {
        block_offsets.push((encoder.code.size(), format!("b{index}")));
        encoder.block(index, plan, following);
    }
    block_offsets.push((encoder.code.size(), "exits".to_owned()));
    encoder.epilogue();

    let starts = (0..encoder.unit.exit()).map(|block| encoder.start(block)).collect();
    let Encoder { unit: Unit { tables, pool, layout, variables, setting, .. }, code, stops, requests, .. } = encoder;
    let notes = Notes {
        bookkeeping: layout.bookkeeping(),
        tables,
        pool,
        layout,
        classes: setting.function.classes.clone(),
        inputs: variables,
        requests: requests.into_iter().map(|(request, _)| request).collect(),
        stops: stops.into_iter().map(|(_, stop)| stop).collect(),
        starts,
        first,
        block_offsets,
    };
    Code::new(&code.finish(), notes)
}

impl Encoder<'_> {
    /// Takes the frame, the pool, shared memory, the call and the address to go on at.
    fn prologue(&mut self) {
        SAVED.into_iter().for_each(|register| emit!(self.code, Push_r64, register));
        for (register, argument) in [(FRAME, RDI), (POOL, RSI), (SHARED, RDX), (CALL, RCX)] {
            emit!(self.code, Mov_r64_rm64, register, argument);
        }
        emit!(self.code, Mov_r64_rm64, STEPS, cell(frame::STEPS));
        emit!(self.code, Jmp_rm64, R8);
    }

    /// The end, and all that is rarely run.
    fn epilogue(&mut self) {
        self.code.bind(self.blocks[self.unit.exit()]);
        emit!(self.code, Mov_r32_imm32, EAX, Word(u32::MAX));
        self.code.bind(self.leave);
        emit!(self.code, Mov_rm64_r64, cell(frame::STEPS), STEPS);
        SAVED.into_iter().rev().for_each(|register| emit!(self.code, Pop_r64, register));
        emit!(self.code, VEX_Vzeroupper);
        emit!(self.code, Retnq);

        // With its own return address, the stack is aligned for a call.
        self.code.bind(self.ask);
        emit!(self.code, Mov_rm64_r64, cell(frame::STEPS), STEPS);
        emit!(self.code, Mov_r64_rm64, RDI, CALL);
        emit!(self.code, VEX_Vzeroupper);
        emit!(self.code, Call_rm64, at(CALL, 0));
        emit!(self.code, Test_rm32_r32, EAX, EAX);
        emit!(self.code, Retnq);

        for number in 0..self.requests.len() {
            let Some([start, back, exit]) = self.requests[number].1 else { continue };
            self.code.bind(start);
            self.ask(number, exit);
            self.code.jump(Jmp_rel32_64, back);
        }
        for (number, &(label, _)) in (0..).zip(&self.stops) {
            self.code.bind(label);
            emit!(self.code, Mov_r32_imm32, EAX, Word(number));
            self.code.jump(Jmp_rel32_64, self.leave);
        }
    }

    fn ask(&mut self, request: usize, exit: Label) {
        emit!(self.code, Mov_r32_imm32, ESI, Word(request as u32));
        self.code.jump(Call_rel32_64, self.ask);
        self.code.jump(Je_rel32_64, exit);
    }

    /// Where to jump to leave in that state.
    fn exit(&mut self, snapshot: Arc<Snapshot>) -> Label {
        if self.stops.last().is_none_or(|(_, last)| !Arc::ptr_eq(&last.snapshot, &snapshot)) {
            self.stops.push((self.code.label(), Stop { snapshot, barrier: None }));
        }
        self.stops[self.stops.len() - 1].0
    }

    fn snapshot_at(&self, block: usize) -> Option<Arc<Snapshot>> {
        let forms = self.unit.entries[block].as_ref()?.forms.clone().into_iter().collect();
        Some(Snapshot { block, step: 0, forms }.into())
    }

    fn start(&mut self, block: usize) -> Option<Start> {
        let snapshot = self.snapshot_at(block)?;
        let exit = self.unit.exit();
        let parked = self.parked(block).into_iter().filter(|&other| other != exit);
        let parked = parked.map(|other| (other, self.unit.layout.of(Owner::Lanes(other)))).collect();
        Some(Start { snapshot, running: self.unit.lanes(block), parked })
    }

    fn parked(&self, block: usize) -> BTreeSet<usize> {
        self.unit.entries[block].as_ref().map(|entry| entry.parked.clone()).unwrap_or_default()
    }

    fn lanes(&mut self, block: usize) -> Memory {
        cell(self.unit.layout.of(Owner::Lanes(block)))
    }

    fn block(&mut self, index: usize, Plan { items, end }: Plan, following: usize) {
        self.code.bind(self.blocks[index]);
        self.latest = None;
        items.into_iter().for_each(|item| self.item(item));
        let mut parked = self.parked(index);
        let steps = self.unit.setting.function.blocks[index].body.len() + 1;
        emit!(self.code, Add_rm64_imm32, STEPS, Signed(steps as i32));
        if let End::Leave(snapshot) = end {
            let exit = self.exit(snapshot);
            return self.code.jump(Jmp_rel32_64, exit);
        } else if let End::Barrier(_) = end {
            parked = parked.split_off(&self.unit.exit());
        }

        // YMM0 holds the lanes that go on.
        let running = self.unit.lanes(index);
        let own = self.lanes(index);
        emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, YMM0, place(running));
        if self.waits.contains(&index) {
            emit!(self.code, VEX_Vpxor_xmm_xmm_xmmm128, XMM1, XMM1, XMM1);
            emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, own, YMM1);
        }
        match end {
            End::Barrier(edge) if !self.unit.setting.is_alone => self.pause(index, edge.target),
            End::Jump(edge) | End::Barrier(edge) => self.go(edge.target, &parked, Some(following)),
            End::Choose(condition, edges) => {
                let is_second = edges[1].target == following;
                let last = edges[usize::from(is_second)];
                let skip = self.code.label();
                emit!(self.code, Cmp_rm32_imm32, cell(condition), Word(0));
                self.code.jump(if is_second { Je_rel32_64 } else { Jne_rel32_64 }, skip);
                self.go(edges[usize::from(!is_second)].target, &parked, None);
                self.code.bind(skip);
                self.go(last.target, &parked, Some(following));
            }
            End::Split(condition, edges) => self.split(place(condition), edges, parked, following),
            End::Leave(_) => {}
        }
    }

    /// Lets the block's other groups come to the barrier.
    fn pause(&mut self, block: usize, next: usize) {
        let lanes = self.lanes(next);
        let label = self.code.label();
        if !self.unit.attendance(next).1 {
            emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, lanes, YMM0);
        }
        self.code.jump(Jmp_rel32_64, label);
        let barrier = Some((block, self.code.size()));
        self.stops.extend(self.snapshot_at(next).map(|snapshot| (label, Stop { snapshot, barrier })));
        self.code.jump(Jmp_rel32_64, self.blocks[next]);
    }

    fn split(
        &mut self,
        condition: Memory,
        [then, otherwise]: [Edge; 2],
        mut parked: BTreeSet<usize>,
        following: usize,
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
        self.go(first, &parked, Some(following));
    }

    fn park(&mut self, block: usize, lanes: Register) {
        if block != self.unit.exit() {
            let waiting = self.lanes(block);
            emit!(self.code, VEX_Vpor_ymm_ymm_ymmm256, lanes, lanes, waiting);
            emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, waiting, lanes);
        }
    }

    /// Sends the lanes in YMM0 to `target`, and runs the lowest block that has any.
    fn go(&mut self, target: usize, parked: &BTreeSet<usize>, following: Option<usize>) {
        let is_next = parked.range(..target).next().is_none();
        // A block that knows its lanes needs them noted only while it waits.
        let is_noted = target != self.unit.exit() && !(is_next && self.unit.attendance(target).1);
        if is_noted && is_next && !parked.contains(&target) {
            let lanes = self.lanes(target);
            emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, lanes, YMM0);
        } else if is_noted {
            self.park(target, YMM0);
        }
        self.dispatch(target, parked, following);
    }

    /// Runs the lowest block that has lanes, which `target` does.
    fn dispatch(&mut self, target: usize, parked: &BTreeSet<usize>, following: Option<usize>) {
        parked.range(..target).for_each(|&lower| self.jump_if_any(lower, self.blocks[lower]));
        if following != Some(target) {
            self.code.jump(Jmp_rel32_64, self.blocks[target]);
        }
    }

    fn jump_if_any(&mut self, block: usize, label: Label) {
        let lanes = self.lanes(block);
        emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, YMM1, lanes);
        emit!(self.code, VEX_Vptest_ymm_ymmm256, YMM1, YMM1);
        self.code.jump(Jne_rel32_64, label);
    }
}
