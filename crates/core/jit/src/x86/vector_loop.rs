//! Encodes a loop over chunks, and allocates registers for its values. A chunk is the lanes that fill one vector; see
//! the [crate's terms](crate).
//!
//! RSI is the chunk's number, and RCX is that number times the size of a vector. The first three vector registers and
//! K1 are scratch registers for the code of a single node.

use std::ops::Range;

use iced_x86::Code::*;
use iced_x86::Register::{self, EAX, ECX, ESI, K0, R9, R10, R11, R12, RDI, XMM0, YMM0, ZMM0};
use iced_x86::RoundingControl;
use lanescope_ir::Rounding;
use smallvec::SmallVec;

use super::assembler::Operand::{self, Word};
use super::assembler::{Assembler, Memory, cell, emit};
use crate::Target;
use crate::flow::CompilationUnit;
use crate::frame::{FrameOffset, Owner};
use crate::graph::{Base, Kind, Node, NodeId};
use crate::item::Loop;
use crate::primitive::{Primitive, Shape};

/// The registers that hold the first pointers that a loop uses.
const POINTERS: [Register; 5] = [R9, R10, R11, R12, RDI];
/// The allocator numbers the vector registers from 0, and the mask registers from this number.
const FIRST_MASK: usize = 32;

pub struct LoopEncoder<'a, 'u> {
    pub code: &'a mut Assembler,
    pub unit: &'a mut CompilationUnit<'u>,
    pub target: Target,
    pub pointers: Vec<(FrameOffset, Register)>,
    /// The table whose entry for this chunk is in RDX.
    pub stride_table: Option<i32>,
    nodes: &'a [Node],
    /// For each node, the positions in the schedule that still use it, with the next use last.
    uses: Vec<SmallVec<[u32; 4]>>,
    /// The node that each register holds.
    holders: [Option<NodeId>; FIRST_MASK + 8],
    /// A bit for each register that the current node uses.
    pinned: u64,
    /// The node that each spill slot holds.
    spills: Vec<Option<NodeId>>,
}

pub fn is_mask(register: Register) -> bool {
    (K0..=Register::K7).contains(&register)
}

pub fn encode(code: &mut Assembler, unit: &mut CompilationUnit, Loop { graph, chunks, skip_mask }: Loop) {
    let schedule = graph.schedule();
    let nodes = &graph.nodes[..];
    let target = unit.assumptions.target;
    let mut uses = vec![SmallVec::new(); nodes.len()];
    for (position, &id) in schedule.iter().enumerate().rev() {
        nodes[id as usize].arguments.iter().for_each(|&argument| uses[argument as usize].push(position as u32));
    }
    let mut pointers: Vec<(FrameOffset, Register)> = Vec::new();
    for &id in &schedule {
        if let Some(Base::Pointer(pointer)) =
            nodes[id as usize].kind.chunk_address().map(|chunk_address| chunk_address.base)
            && pointers.iter().all(|&(other, _)| other != pointer)
            && let Some(&register) = POINTERS.get(pointers.len())
        {
            pointers.push((pointer, register));
            emit!(code, Mov_r64_rm64, register, cell(pointer));
        }
    }
    emit!(code, Mov_r32_imm32, ESI, Word(chunks.start as u32));
    emit!(code, Mov_r32_imm32, ECX, Word(chunks.start as u32 * target.bytes() as u32));
    let top = code.here();
    let next = code.label();
    let spills = Vec::new();
    let mut encoder = LoopEncoder {
        code,
        unit,
        target,
        pointers,
        stride_table: None,
        nodes,
        uses,
        holders: [None; _],
        pinned: 0,
        spills,
    };
    if let Some(active) = skip_mask {
        let bits = encoder.bits(active);
        emit!(encoder.code, (encoder.by_target(Movzx_r32_rm16, Movzx_r32_rm8)), EAX, bits);
        emit!(encoder.code, Test_rm32_r32, EAX, EAX);
        encoder.code.jump(Je_rel32_64, next);
    }
    schedule.into_iter().for_each(|id| encoder.node(id));
    code.bind(next);
    if chunks.len() > 1 {
        emit!(code, Inc_rm32, ESI);
        emit!(code, Add_rm32_imm32, ECX, Word(target.bytes() as u32));
        emit!(code, Cmp_rm32_imm32, ESI, Word(chunks.end as u32));
        code.jump(Jb_rel32_64, top);
    }
}

impl LoopEncoder<'_, '_> {
    /// Chooses by the target.
    pub fn by_target<T>(&self, avx512: T, avx2: T) -> T {
        if self.target == Target::Avx512 { avx512 } else { avx2 }
    }

    /// The full-width register that has this number in the allocator.
    pub fn full_register(&self, number: usize) -> Register {
        if number >= FIRST_MASK {
            K0 + (number - FIRST_MASK) as u32
        } else {
            self.by_target(ZMM0, YMM0) + number as u32
        }
    }

    fn half_register(&self, whole: Register) -> Register {
        self.alias_in(whole, self.by_target(YMM0, XMM0))
    }

    /// The register that overlaps `whole` in the family (XMM, YMM or ZMM) that starts with `first`.
    pub fn alias_in(&self, whole: Register, first: Register) -> Register {
        first + (whole as u32 - self.full_register(0) as u32)
    }

    fn spill_slot(&mut self, number: usize) -> Memory {
        cell(self.unit.layout.of(Owner::Spill(number)))
    }

    fn register_file(&self, id: NodeId) -> Range<usize> {
        if self.target == Target::Avx512 && self.nodes[id as usize].is_vector_mask() {
            FIRST_MASK + 2..FIRST_MASK + 8
        } else {
            3..self.by_target(32, 16)
        }
    }

    /// The number of the register that holds `id`, if any.
    fn holder(&self, id: NodeId) -> Option<usize> {
        self.register_file(id).find(|&number| self.holders[number] == Some(id))
    }

    /// Allocates a register for `id`. If none is free, evicts the value whose next use is furthest away.
    fn allocate(&mut self, id: NodeId) -> Register {
        let next_use = |number: usize| {
            self.holders[number].map_or(u32::MAX, |id| self.uses[id as usize].last().copied().unwrap_or(0))
        };
        let free = self.register_file(id).filter(|number| self.pinned >> number & 1 == 0);
        let number = free.rev().max_by_key(|&number| next_use(number)).expect("a node has few arguments");
        let register = self.full_register(number);
        if let Some(old) = self.holders[number].replace(id)
            && !self.nodes[old as usize].is_rematerializable()
            && !self.spills.contains(&Some(old))
        {
            let spill = self.spills.iter().position(Option::is_none).unwrap_or(self.spills.len());
            self.spills.resize(self.spills.len().max(spill + 1), None);
            self.spills[spill] = Some(old);
            let memory = self.spill_slot(spill);
            let code = if is_mask(register) { VEX_Kmovw_m16_kr } else { self.store_code() };
            emit!(self.code, (code), memory, register);
        }
        self.pinned |= 1 << number;
        register
    }

    /// The register that holds an argument of the current node.
    pub fn fetch(&mut self, id: NodeId) -> Register {
        if let Some(number) = self.holder(id) {
            self.pinned |= 1 << number;
            return self.full_register(number);
        }
        let register = self.allocate(id);
        self.reload(id, register);
        register
    }

    fn reload(&mut self, id: NodeId, register: Register) {
        match self.spills.iter().position(|&spilled| spilled == Some(id)) {
            Some(spill) => {
                let memory = self.spill_slot(spill);
                let code = if is_mask(register) { VEX_Kmovw_kr_km16 } else { self.load_code() };
                emit!(self.code, (code), register, memory);
            }
            None => self.read(self.nodes[id as usize].kind, register, &[]),
        }
    }

    /// Counts the current node's use of `arguments`, and frees what nothing needs any more.
    fn release(&mut self, arguments: &[NodeId]) {
        for &id in arguments {
            self.uses[id as usize].pop();
            if self.uses[id as usize].is_empty() {
                if let Some(number) = self.holder(id) {
                    self.holders[number] = None;
                    self.pinned &= !(1 << number);
                }
                self.spills.iter_mut().filter(|spilled| **spilled == Some(id)).for_each(|spilled| *spilled = None);
            }
        }
    }

    fn node(&mut self, id: NodeId) {
        self.pinned = 0;
        let Node { kind, arguments } = &self.nodes[id as usize];
        if let Kind::Op { primitive, immediate, rounding } = *kind {
            return self.operate(id, primitive, immediate, rounding);
        }
        let registers: SmallVec<[Register; 4]> = arguments.iter().map(|&argument| self.fetch(argument)).collect();
        if self.nodes[id as usize].has_effect() {
            self.write(*kind, &registers);
        } else {
            let result = self.allocate(id);
            self.read(*kind, result, &registers);
        }
        self.release(arguments);
    }

    /// A memory operand for a rematerialisable node that is in no register and is needed only here, with whether it is
    /// broadcast.
    fn fold_load(&mut self, id: NodeId, element_size: u8) -> Option<(Memory, bool)> {
        let node = &self.nodes[id as usize];
        if element_size == 0
            || !node.is_rematerializable()
            || self.uses[id as usize].len() != 1
            || self.holder(id).is_some()
        {
            return None;
        }
        match node.kind {
            Kind::Load { chunk_address, .. } => Some((self.address(chunk_address), false)),
            Kind::Splat { chunk_address, size } if size == element_size && self.target == Target::Avx512 => {
                Some((self.address(chunk_address), true))
            }
            _ => None,
        }
    }

    fn operate(&mut self, id: NodeId, primitive: Primitive, immediate: Option<u8>, rounding: Rounding) {
        let arguments = &self.nodes[id as usize].arguments[..];
        let shape = primitive.shape();
        let (&last, leading) = arguments.split_last().expect("an operation has an argument");
        let tied = (shape == Shape::Tied).then(|| leading[0]);
        let mut operands: SmallVec<[Operand; 6]> = SmallVec::new();
        operands.extend(
            leading.iter().skip(tied.is_some().into()).map(|&argument| Operand::Register(self.fetch(argument))),
        );
        // Loading the tied value could change the registers of the address.
        let is_foldable = rounding == Rounding::Nearest && tied.is_none_or(|tied| self.holder(tied).is_some());
        match self.fold_load(last, if is_foldable { primitive.element_size() } else { 0 }) {
            Some((memory, is_broadcast)) => {
                operands.extend([memory.into()].into_iter().chain(is_broadcast.then_some(Operand::Broadcast)))
            }
            None => operands.push(match self.fetch(last) {
                vmask if is_mask(vmask) && shape != Shape::VectorMask => Operand::Masked(vmask),
                register if shape == Shape::HalfIn => self.half_register(register).into(),
                register => register.into(),
            }),
        }
        let result = match tied {
            Some(tied) => self.tied_register(id, tied),
            None => {
                self.release(arguments);
                self.allocate(id)
            }
        };
        operands.insert(0, if shape == Shape::HalfOut { self.half_register(result) } else { result }.into());
        operands.extend(immediate.map(Operand::Byte));
        operands.extend(
            match rounding {
                Rounding::Nearest => None,
                Rounding::Zero => Some(RoundingControl::RoundTowardZero),
                Rounding::Down => Some(RoundingControl::RoundDown),
                Rounding::Up => Some(RoundingControl::RoundUp),
            }
            .map(Operand::Rounding),
        );
        self.code.emit(primitive.code(self.target).expect("the plan has only what the target has"), &operands);
        if tied.is_some() {
            self.release(arguments);
        }
    }

    /// A register for `id` that starts with the value of `tied`, the argument that the instruction overwrites.
    fn tied_register(&mut self, id: NodeId, tied: NodeId) -> Register {
        let holder = self.holder(tied);
        if let Some(number) = holder.filter(|_| self.uses[tied as usize].len() == 1) {
            self.holders[number] = Some(id);
            return self.full_register(number);
        }
        self.pinned |= holder.map_or(0, |number| 1 << number);
        let result = self.allocate(id);
        match holder {
            Some(number) => emit!(self.code, (self.load_code()), result, self.full_register(number)),
            None => self.reload(tied, result),
        }
        result
    }
}
