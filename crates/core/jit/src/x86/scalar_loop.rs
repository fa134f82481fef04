//! Encodes a loop that each lane runs by itself. RSI is the lane, and RAX, XMM0 and XMM1 are scratch registers.

use std::sync::Arc;

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, AL, EAX, EDX, ESI, R8, R9, R10, R11, R12, RAX, RCX, RDI, RDX, RSI, XMM0, XMM1, XMM2};
use lanescope_ir::{FloatOp, Sign};

use super::Encoder;
use super::assembler::Operand::{self as Argument, Byte, Signed, Word};
use super::assembler::{INST_COUNT, Label, SHARED, at, cell, emit, location};
use super::scalar::code_of;
use crate::frame::FrameOffset;
use crate::item::{ScalarOp, Snapshot};
use crate::native::Request;
use crate::request::{Guard, WindowCache};
use crate::scalar_loop::{Array, INTEGER_REGISTERS, Operand, ScalarInst, ScalarLoop};

const REGISTERS: [Register; INTEGER_REGISTERS as usize] = [INST_COUNT, SHARED, R12, R11, R10, R9, R8, RDI, RDX, RCX];
/// A loop whose loads keep changing their windows is left to the interpreter.
const MAX_MISSES: u32 = 64;
const PREFETCH_DISTANCE: i32 = 1024;

fn register(number: u8, is_wide: bool) -> Register {
    let whole = match number {
        Operand::SCRATCH => RAX,
        INTEGER_REGISTERS.. => return XMM2 + u32::from(number - INTEGER_REGISTERS),
        _ => REGISTERS[number as usize],
    };
    if is_wide { whole } else { EAX + (whole as u32 - RAX as u32) }
}

fn argument(operand: Operand, is_wide: bool) -> Argument {
    match operand {
        Operand::Register(number) => register(number, is_wide).into(),
        Operand::Fixed(at, _) => location(at).into(),
        Operand::Lane { home, is_wide } => cell(home).by(RSI, if is_wide { 8 } else { 4 }).into(),
    }
}

/// A check that misses its cache: the label that it jumps to, the address, the guard, and the address's cell.
struct Miss(Label, Operand, Guard, FrameOffset);

/// Cold code, which goes after the loop.
#[derive(Default)]
struct ColdCode {
    misses: Vec<Miss>,
    /// The general path of each array element, between the labels at which it starts and comes back.
    elements: Vec<(Label, Vec<ScalarInst>, Label)>,
}

impl Encoder<'_> {
    pub(super) fn scalar_loop(
        &mut self,
        ScalarLoop { insts, again, lanes, range, misses }: ScalarLoop,
        exit: Arc<Snapshot>,
    ) {
        let [before, mut body, after] = insts;
        let exit = self.exit(exit);
        let mut cold = ColdCode::default();
        let [next, misaligned, done] = [(); 3].map(|()| self.code.label());
        emit!(self.code, Mov_rm32_imm32, cell(misses), Word(MAX_MISSES));
        emit!(self.code, Mov_r32_imm32, ESI, Word(range.0 as u32));
        let restart = self.code.here();
        for inst in &body {
            if let ScalarInst::Element { array, .. } = *inst {
                self.compute_bounds(array);
            }
        }
        [INST_COUNT, SHARED].into_iter().for_each(|kept| emit!(self.code, Push_r64, kept));
        let lane = self.code.here();
        emit!(self.code, Mov_r32_rm32, EAX, ESI);
        emit!(self.code, Shr_rm32_imm8, EAX, Byte(5));
        emit!(self.code, Mov_r32_rm32, EAX, location(lanes).by(RAX, 4));
        emit!(self.code, Bt_rm32_r32, EAX, ESI);
        self.code.jump(Jae_rel32_64, next);
        before.into_iter().for_each(|inst| self.scalar_inst(inst, misaligned, &mut cold));
        let iteration = self.code.here();
        let test = body.pop_if(|inst| matches!(*inst, ScalarInst::Compare { to, .. } if to == again.0));
        body.into_iter().for_each(|inst| self.scalar_inst(inst, misaligned, &mut cold));
        if let Some(ScalarInst::Compare { op, negate, is_wide, a, b, .. }) = test {
            let [.., jumps] = self.compare(op, is_wide, a, b);
            self.code.jump(jumps[usize::from(negate == again.1)], iteration);
        } else {
            emit!(self.code, Test_rm32_r32, register(again.0, false), register(again.0, false));
            self.code.jump(if again.1 { Jne_rel32_64 } else { Je_rel32_64 }, iteration);
        }
        after.into_iter().for_each(|inst| self.scalar_inst(inst, misaligned, &mut cold));
        self.code.bind(next);
        emit!(self.code, Inc_rm32, ESI);
        emit!(self.code, Cmp_rm32_imm32, ESI, Word(range.1 as u32));
        self.code.jump(Jbe_rel32_64, lane);
        self.restore();
        self.code.jump(Jmp_rel32_64, done);

        for (start, general, back) in std::mem::take(&mut cold.elements) {
            self.code.bind(start);
            general.into_iter().for_each(|inst| self.scalar_inst(inst, misaligned, &mut cold));
            self.code.jump(Jmp_rel32_64, back);
        }
        self.code.bind(misaligned);
        self.restore();
        self.code.jump(Jmp_rel32_64, exit);
        for Miss(label, address, guard, address_cell) in cold.misses {
            self.code.bind(label);
            emit!(self.code, Mov_r64_rm64, RAX, argument(address, true));
            emit!(self.code, Mov_rm64_r64, cell(address_cell), RAX);
            emit!(self.code, Mov_rm32_r32, cell(misses + 4), ESI);
            self.restore();
            emit!(self.code, Dec_rm32, cell(misses));
            self.code.jump(Je_rel32_64, exit);
            self.call_host(self.requests.len(), exit);
            self.requests.push((Request::Guard(guard), None));
            emit!(self.code, Mov_r32_rm32, ESI, cell(misses + 4));
            self.code.jump(Jmp_rel32_64, restart);
        }
        self.code.bind(done);
    }

    /// Fills in an array's bounds from its guard's window. The count is capped at 2^31, so no negative index passes.
    fn compute_bounds(&mut self, Array { start, stride, cache, alignment, bounds }: Array) {
        let cache = cell(cache);
        let done = self.code.label();
        emit!(self.code, Mov_rm32_imm32, cell(bounds), Word(0));
        emit!(self.code, Mov_r64_rm64, RAX, location(start));
        emit!(self.code, Test_rm32_imm32, EAX, Word(alignment - 1));
        self.code.jump(Jne_rel32_64, done);
        emit!(self.code, Add_r64_rm64, RAX, cache.plus(WindowCache::BIAS));
        emit!(self.code, Mov_r64_rm64, RDX, cache.plus(WindowCache::LIMIT));
        emit!(self.code, Sub_r64_rm64, RDX, RAX);
        self.code.jump(Jbe_rel32_64, done);
        emit!(self.code, Add_r64_rm64, RAX, cache.plus(WindowCache::HOST));
        emit!(self.code, Mov_rm64_r64, cell(bounds + 8), RAX);
        emit!(self.code, Shr_rm64_imm8, RDX, Byte(stride.ilog2() as u8));
        emit!(self.code, Mov_r32_imm32, EAX, Word(1 << 31));
        emit!(self.code, Cmp_r64_rm64, RDX, RAX);
        emit!(self.code, Cmovb_r32_rm32, EAX, EDX);
        emit!(self.code, Mov_rm32_r32, cell(bounds), EAX);
        self.code.bind(done);
    }

    /// Emits a comparison. Returns the `setcc` and the `jcc` instructions for its result, each with its opposite.
    fn compare(&mut self, op: ScalarOp, is_wide: bool, a: Operand, b: Operand) -> [[Code; 2]; 2] {
        let scratch = register(Operand::SCRATCH, is_wide);
        self.copy(scratch, argument(a, is_wide), is_wide);
        emit!(self.code, (code_of(op, is_wide)), scratch, argument(b, is_wide));
        match op {
            ScalarOp::Less(Sign::Signed) => [[Setl_rm8, Setge_rm8], [Jl_rel32_64, Jge_rel32_64]],
            ScalarOp::Less(Sign::Unsigned) => [[Setb_rm8, Setae_rm8], [Jb_rel32_64, Jae_rel32_64]],
            _ => [[Sete_rm8, Setne_rm8], [Je_rel32_64, Jne_rel32_64]],
        }
    }

    fn restore(&mut self) {
        [SHARED, INST_COUNT].into_iter().for_each(|kept| emit!(self.code, Pop_r64, kept));
    }

    fn copy(&mut self, to: Register, from: Argument, is_wide: bool) {
        let code = match (to >= XMM0, from, is_wide) {
            (true, Argument::Register(_), _) => VEX_Vmovaps_xmm_xmmm128,
            (true, _, true) => VEX_Vmovq_xmm_xmmm64,
            (true, _, false) => VEX_Vmovd_xmm_rm32,
            (false, _, true) => Mov_r64_rm64,
            (false, _, false) => Mov_r32_rm32,
        };
        emit!(self.code, (code), to, from);
    }

    fn scalar_inst(&mut self, inst: ScalarInst, misaligned: Label, cold: &mut ColdCode) {
        match inst {
            ScalarInst::Move { to, from, is_wide } => {
                self.copy(register(to, is_wide), argument(from, is_wide), is_wide)
            }
            ScalarInst::SignExtend { to, from } => {
                emit!(self.code, Movsxd_r64_rm32, register(to, true), argument(from, false))
            }
            ScalarInst::Integer { op, is_wide, to, by } => {
                let (op, by) = match (op, by) {
                    (ScalarOp::ShiftLeft, Operand::Fixed(_, Some(count))) => (op, Byte(count as u8)),
                    (ScalarOp::Mul, Operand::Fixed(_, Some(factor))) if factor.is_power_of_two() => {
                        (ScalarOp::ShiftLeft, Byte(factor.ilog2() as u8))
                    }
                    _ => (op, argument(by, is_wide)),
                };
                emit!(self.code, (code_of(op, is_wide)), register(to, is_wide), by);
            }
            ScalarInst::Compare { op, negate, is_wide, to, a, b } => {
                let [flags, _] = self.compare(op, is_wide, a, b);
                emit!(self.code, (flags[usize::from(negate)]), AL);
                emit!(self.code, Movzx_r32_rm8, register(to, false), AL);
            }
            ScalarInst::Float { op, is_wide, to, operands } => self.float(op, is_wide, register(to, false), &operands),
            ScalarInst::Check { to, from, guard, cell: address } => {
                let pointer = register(to, true);
                let cache = cell(guard.cache);
                let miss = self.code.label();
                self.copy(pointer, argument(from, true), true);
                if guard.anchor != 0 {
                    emit!(self.code, Add_rm64_imm32, pointer, Signed(guard.anchor as i32));
                }
                emit!(self.code, Test_rm32_imm32, register(to, false), Word(guard.alignment - 1));
                self.code.jump(Jne_rel32_64, misaligned);
                emit!(self.code, Add_r64_rm64, pointer, cache.plus(WindowCache::BIAS));
                emit!(self.code, Cmp_r64_rm64, pointer, cache.plus(WindowCache::LIMIT));
                self.code.jump(Jae_rel32_64, miss);
                emit!(self.code, Add_r64_rm64, pointer, cache.plus(WindowCache::HOST));
                cold.misses.push(Miss(miss, from, guard, address));
            }
            ScalarInst::Element { to, index, array, general } => {
                let [outside, back] = [(); 2].map(|()| self.code.label());
                emit!(self.code, Cmp_r32_rm32, register(index, false), cell(array.bounds));
                self.code.jump(Jae_rel32_64, outside);
                emit!(self.code, Mov_r64_rm64, RAX, cell(array.bounds + 8));
                emit!(
                    self.code,
                    Lea_r64_m,
                    register(to, true),
                    at(RAX, 0).by(register(index, true), array.stride.into())
                );
                self.code.bind(back);
                cold.elements.push((outside, general, back));
            }
            ScalarInst::Prefetch(pointer) => {
                emit!(self.code, Prefetcht0_m8, at(register(pointer, true), PREFETCH_DISTANCE))
            }
            ScalarInst::Load { to, pointer, offset, size } => {
                let to = register(to, size == 8);
                let memory = at(register(pointer, true), offset);
                match size {
                    1 => emit!(self.code, Movzx_r32_rm8, to, memory),
                    2 => emit!(self.code, Movzx_r32_rm16, to, memory),
                    _ => self.copy(to, memory.into(), size == 8),
                }
            }
            ScalarInst::StoreLane { from, home, is_wide } => {
                let codes = if from < INTEGER_REGISTERS {
                    [Mov_rm32_r32, Mov_rm64_r64]
                } else {
                    [VEX_Vmovd_rm32_xmm, VEX_Vmovq_xmmm64_xmm]
                };
                emit!(
                    self.code,
                    (codes[usize::from(is_wide)]),
                    argument(Operand::Lane { home, is_wide }, is_wide),
                    register(from, is_wide)
                );
            }
        }
    }

    fn float(&mut self, op: FloatOp, is_wide: bool, to: Register, operands: &[Operand]) {
        let codes = match op {
            FloatOp::Add => [VEX_Vaddss_xmm_xmm_xmmm32, VEX_Vaddsd_xmm_xmm_xmmm64],
            FloatOp::Sub => [VEX_Vsubss_xmm_xmm_xmmm32, VEX_Vsubsd_xmm_xmm_xmmm64],
            FloatOp::Mul => [VEX_Vmulss_xmm_xmm_xmmm32, VEX_Vmulsd_xmm_xmm_xmmm64],
            _ => [VEX_Vfmadd231ss_xmm_xmm_xmmm32, VEX_Vfmadd231sd_xmm_xmm_xmmm64],
        };
        let first = match argument(operands[0], is_wide) {
            Argument::Register(first) => first,
            memory => {
                self.copy(XMM1, memory, is_wide);
                XMM1
            }
        };
        let code = codes[usize::from(is_wide)];
        let second = argument(operands[1], is_wide);
        match operands.get(2).map(|&addend| argument(addend, is_wide)) {
            None => emit!(self.code, (code), to, first, second),
            Some(Argument::Register(addend)) if addend == to => emit!(self.code, (code), to, first, second),
            Some(addend) => {
                let is_factor = first == to || matches!(second, Argument::Register(second) if second == to);
                let sum = if is_factor { XMM0 } else { to };
                self.copy(sum, addend, is_wide);
                emit!(self.code, (code), sum, first, second);
                if is_factor {
                    self.copy(to, sum.into(), is_wide);
                }
            }
        }
    }
}
