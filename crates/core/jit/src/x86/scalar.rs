//! Encodes the items of a block that work on scalars and on whole masks.

use std::sync::Arc;

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, AL, EAX, EDX, RAX, RCX, RDX, RSI, XMM0, YMM0, YMM1};
use lanescope_ir::{Class, Sign};

use super::assembler::Operand::{self, Long, Signed, Word};
use super::assembler::{Assembler, INST_COUNT, Label, at, cell, emit, location};
use super::memory::fixed_base;
use super::{Encoder, vector_loop};
use crate::frame::{DEADLINE, FrameOffset};
use crate::graph::Base;
use crate::item::{Item, Scalar, ScalarOp, Snapshot, ValueRange};
use crate::native::Request;
use crate::request::{Addresses, Guard, WindowCache};

/// An access is prefetched this many times its last stride ahead.
const LOOK_AHEAD: u32 = 2;

pub fn code_of(op: ScalarOp, is_wide: bool) -> Code {
    let codes = match op {
        ScalarOp::Add => [Add_r32_rm32, Add_r64_rm64],
        ScalarOp::Sub => [Sub_r32_rm32, Sub_r64_rm64],
        ScalarOp::Mul => [Imul_r32_rm32, Imul_r64_rm64],
        ScalarOp::And => [And_r32_rm32, And_r64_rm64],
        ScalarOp::Or => [Or_r32_rm32, Or_r64_rm64],
        ScalarOp::Xor => [Xor_r32_rm32, Xor_r64_rm64],
        ScalarOp::ShiftLeft => [Shl_rm32_imm8, Shl_rm64_imm8],
        ScalarOp::ShiftRight(Sign::Unsigned) => [Shr_rm32_imm8, Shr_rm64_imm8],
        ScalarOp::ShiftRight(Sign::Signed) => [Sar_rm32_imm8, Sar_rm64_imm8],
        ScalarOp::Equal | ScalarOp::Less(_) | ScalarOp::SignExtend => [Cmp_r32_rm32, Cmp_r64_rm64],
    };
    codes[usize::from(is_wide)]
}

impl Encoder<'_> {
    pub(super) fn item(&mut self, item: Item) {
        match item {
            Item::Compute { op, is_wide, result, a, b } => {
                self.compute(op, is_wide, a, b);
                return self.put(result);
            }
            Item::Select { result, condition, then, otherwise } => {
                self.fetch(RDX, then);
                self.fetch(RAX, otherwise);
                emit!(self.code, Cmp_rm32_imm32, cell(condition), Word(0));
                emit!(self.code, Cmovne_r64_rm64, RAX, RDX);
                return self.put(result);
            }
            Item::Load { result, chunk_address, size } => {
                if let Base::Pointer(pointer) = chunk_address.base {
                    emit!(self.code, Mov_r64_rm64, RAX, cell(pointer));
                }
                let (code, register) = match size {
                    1 => (Movzx_r32_rm8, EAX),
                    2 => (Movzx_r32_rm16, EAX),
                    4 => (Mov_r32_rm32, EAX),
                    _ => (Mov_r64_rm64, RAX),
                };
                emit!(
                    self.code,
                    (code),
                    register,
                    at(fixed_base(chunk_address.base).unwrap_or(RAX), chunk_address.offset)
                );
                return self.put(result);
            }
            Item::DeoptIfAbove { cell: value, limit, exit } => {
                let exit = self.exit(exit);
                emit!(self.code, Cmp_rm32_imm32, cell(value), Word(limit as u32));
                return self.code.jump(Ja_rel32_64, exit);
            }
            Item::Guard(guard, exit) => self.guard(guard, exit),
            Item::Interpret(inst, exit) => {
                let exit = self.exit(exit);
                self.call_host(self.requests.len(), exit);
                self.requests.push((Request::Interpret(inst), None));
            }
            Item::Deadline(exit) => {
                let exit = self.exit(exit);
                let late = self.code.label();
                emit!(self.code, Cmp_r64_rm64, INST_COUNT, cell(DEADLINE));
                self.code.jump(Jae_rel32_64, late);
                self.call_host_out_of_line(Request::Deadline, late, exit);
            }
            Item::DeoptIfParked(block, exit) => {
                let exit = self.exit(exit);
                self.jump_if_any(block, exit);
            }
            Item::BroadcastMask { result, condition } => {
                self.fetch(RAX, Scalar::InFrame(condition));
                emit!(self.code, Neg_rm32, EAX);
                emit!(self.code, VEX_Vmovd_xmm_rm32, XMM0, EAX);
                emit!(self.code, VEX_Vpbroadcastd_ymm_xmmm32, YMM0, XMM0);
                emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, cell(result), YMM0);
            }
            Item::CopyMask { result, source, under } => {
                emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, YMM0, location(source));
                if let Some(under) = under {
                    emit!(self.code, VEX_Vpxor_ymm_ymm_ymmm256, YMM0, YMM0, cell(result));
                    emit!(self.code, VEX_Vpand_ymm_ymm_ymmm256, YMM0, YMM0, location(under));
                    emit!(self.code, VEX_Vpxor_ymm_ymm_ymmm256, YMM0, YMM0, cell(result));
                }
                emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, cell(result), YMM0);
            }
            Item::CombineMasks { op, result, a, b } => {
                let code = match op {
                    ScalarOp::And => VEX_Vpand_ymm_ymm_ymmm256,
                    ScalarOp::Or => VEX_Vpor_ymm_ymm_ymmm256,
                    _ => VEX_Vpxor_ymm_ymm_ymmm256,
                };
                emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, YMM0, location(a));
                emit!(self.code, (code), YMM0, YMM0, location(b));
                emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, cell(result), YMM0);
            }
            Item::CompareRanges { result, ranges, sign, is_wide, negate, each } => {
                let done = self.compare_ranges(result, ranges, sign, is_wide, negate);
                vector_loop::encode(&mut self.code, &mut self.unit, each);
                self.code.bind(done);
            }
            Item::Loop(body) => vector_loop::encode(&mut self.code, &mut self.unit, body),
            Item::VersionedLoop([active, all], [whole, partial]) => {
                let other = self.code.label();
                let done = self.code.label();
                emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, YMM0, location(active));
                emit!(self.code, VEX_Vptest_ymm_ymmm256, YMM0, location(all));
                self.code.jump(Jae_rel32_64, other);
                vector_loop::encode(&mut self.code, &mut self.unit, whole);
                self.code.jump(Jmp_rel32_64, done);
                self.code.bind(other);
                vector_loop::encode(&mut self.code, &mut self.unit, partial);
                self.code.bind(done);
            }
            Item::ScalarLoop(scalar_loop, exit) => self.scalar_loop(scalar_loop, exit),
            Item::SetFloatMode(mode) => emit!(self.code, VEX_Vldmxcsr_m32, location(mode)),
            Item::SaveFloatMode(saved) => emit!(self.code, VEX_Vstmxcsr_m32, cell(saved)),
        }
        self.in_rax = None;
    }

    /// Has out-of-line code at `start` make a request, and come back here.
    fn call_host_out_of_line(&mut self, request: Request, start: Label, exit: Label) {
        self.requests.push((request, Some([start, self.code.here(), exit])));
    }

    fn fetch(&mut self, register: Register, value: Scalar) {
        match value {
            Scalar::InFrame(source) if (register, self.in_rax) == (RAX, Some(source)) => {}
            Scalar::InFrame(source) => emit!(self.code, Mov_r64_rm64, register, cell(source)),
            Scalar::Constant(value) => match i32::try_from(value as i64) {
                Ok(small) => emit!(self.code, Mov_rm64_imm32, register, Signed(small)),
                Err(_) => emit!(self.code, Mov_r64_imm64, register, Long(value)),
            },
        }
    }

    fn put(&mut self, result: FrameOffset) {
        emit!(self.code, Mov_rm64_r64, cell(result), RAX);
        self.in_rax = Some(result);
    }

    /// Leaves the result in RAX.
    fn compute(&mut self, op: ScalarOp, is_wide: bool, a: Scalar, b: Scalar) {
        self.fetch(RAX, a);
        if op == ScalarOp::SignExtend {
            return emit!(self.code, Movsxd_r64_rm32, RAX, EAX);
        } else if is_wide && (op, b) == (ScalarOp::Add, Scalar::Constant(0)) {
            return;
        }
        let (value, other) = if is_wide { (RAX, RDX) } else { (EAX, EDX) };
        let second: Operand = match (op, b) {
            (ScalarOp::ShiftLeft | ScalarOp::ShiftRight(_), Scalar::Constant(count)) => Operand::Byte(count as u8),
            (_, Scalar::InFrame(source)) => cell(source).into(),
            _ => {
                self.fetch(RDX, b);
                other.into()
            }
        };
        emit!(self.code, (code_of(op, is_wide)), value, second);
        let flag = match op {
            ScalarOp::Equal => Sete_rm8,
            ScalarOp::Less(Sign::Signed) => Setl_rm8,
            ScalarOp::Less(Sign::Unsigned) => Setb_rm8,
            _ => return,
        };
        emit!(self.code, (flag), AL);
        emit!(self.code, Movzx_r32_rm8, EAX, AL);
    }

    /// If the two ranges decide the comparison for all lanes, sets the mask and jumps to the returned label. Otherwise
    /// falls through.
    fn compare_ranges(
        &mut self,
        result: FrameOffset,
        ranges: [ValueRange; 2],
        sign: Sign,
        is_wide: bool,
        negate: bool,
    ) -> Label {
        let [unsure, sure, done] = [(); 3].map(|()| self.code.label());
        let sized = |register: Register| if is_wide { register } else { EAX + (register as u32 - RAX as u32) };
        let [wraps, less] = if sign == Sign::Signed { [Jo_rel32_64, Jl_rel32_64] } else { [Jb_rel32_64; 2] };
        self.in_rax = None;
        for (ValueRange { least, spread }, [low, high]) in ranges.into_iter().zip([[RAX, RCX], [RDX, RSI]]) {
            self.fetch(low, least);
            self.fetch(high, Scalar::Constant(spread as u64));
            emit!(self.code, (code_of(ScalarOp::Add, is_wide)), sized(high), sized(low));
            self.code.jump(wraps, unsure);
        }
        let assume = |code: &mut Assembler, holds: bool, [a, b]: [Register; 2]| {
            let mask = if holds == negate { VEX_Vpxor_ymm_ymm_ymmm256 } else { VEX_Vpcmpeqd_ymm_ymm_ymmm256 };
            emit!(code, (mask), YMM0, YMM0, YMM0);
            emit!(code, (code_of(ScalarOp::Equal, is_wide)), sized(a), sized(b));
            code.jump(less, if holds { sure } else { unsure });
        };
        assume(&mut self.code, true, [RCX, RDX]);
        assume(&mut self.code, false, [RAX, RSI]);
        self.code.bind(sure);
        emit!(self.code, VEX_Vmovdqa_ymmm256_ymm, cell(result), YMM0);
        self.code.jump(Jmp_rel32_64, done);
        self.code.bind(unsure);
        done
    }

    fn guard(&mut self, guard: Guard, exit: Arc<Snapshot>) {
        let exit = self.exit(exit);
        let miss = self.code.label();
        let cache = cell(guard.cache);
        match guard.addresses {
            Addresses::Linear { cell: base, .. } => {
                let is_wide = guard.space.class() == Class::B64;
                let base = base.map_or(Scalar::Constant(0), Scalar::InFrame);
                self.compute(ScalarOp::Add, is_wide, base, Scalar::Constant(guard.anchor));
                if !is_wide {
                    emit!(self.code, Movsxd_r64_rm32, RAX, EAX);
                }
                emit!(self.code, Test_rm32_imm32, EAX, Word(guard.alignment - 1));
                self.code.jump(Jne_rel32_64, exit);
                emit!(self.code, Add_r64_rm64, RAX, cache.plus(WindowCache::BIAS));
                emit!(self.code, Cmp_r64_rm64, RAX, cache.plus(WindowCache::LIMIT));
                self.code.jump(Jae_rel32_64, miss);
                emit!(self.code, Add_r64_rm64, RAX, cache.plus(WindowCache::HOST));
                if guard.prefetches {
                    emit!(self.code, Mov_r64_rm64, RDX, RAX);
                    emit!(self.code, Sub_r64_rm64, RDX, cache.plus(WindowCache::POINTER));
                    emit!(self.code, Lea_r64_m, RDX, at(RAX, 0).by(RDX, LOOK_AHEAD));
                    emit!(self.code, Mov_rm64_r64, cache.plus(WindowCache::AHEAD), RDX);
                }
                emit!(self.code, Mov_rm64_r64, cache.plus(WindowCache::POINTER), RAX);
            }
            Addresses::PerLane { failures, .. } => {
                emit!(self.code, VEX_Vmovdqa_ymm_ymmm256, YMM1, cell(failures));
                emit!(self.code, VEX_Vptest_ymm_ymmm256, YMM1, location(guard.lanes));
                self.code.jump(Jne_rel32_64, miss);
            }
        }
        self.call_host_out_of_line(Request::Guard(guard), miss, exit);
    }
}
