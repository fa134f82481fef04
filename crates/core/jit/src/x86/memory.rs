//! Encodes the nodes of a loop that read and write memory.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, AL, DL, DX, EAX, ECX, EDX, K1, R8, RAX, RCX, RDX, RSI, XMM0, YMM0, YMM1, ZMM0};

use super::assembler::Operand::{self, Byte, Masked, Zeroing};
use super::assembler::{FRAME, Label, Memory, POOL, SHARED, at, cell, emit, location};
use super::vector_loop::{LoopEncoder, is_mask};
use crate::Target;
use crate::frame::{Location, Owner};
use crate::graph::{Base, ChunkAddress, ChunkStride, Kind};

pub fn fixed_base(base: Base) -> Option<Register> {
    match base {
        Base::Frame => Some(FRAME),
        Base::Pool => Some(POOL),
        Base::Shared => Some(SHARED),
        Base::Pointer(_) => None,
    }
}

impl LoopEncoder<'_, '_> {
    pub fn load_code(&self) -> Code {
        self.by_target(EVEX_Vmovdqu32_zmm_k1z_zmmm512, VEX_Vmovdqu_ymm_ymmm256)
    }

    pub fn store_code(&self) -> Code {
        self.by_target(EVEX_Vmovdqu32_zmmm512_k1z_zmm, VEX_Vmovdqu_ymmm256_ymm)
    }

    /// The chunk's bits of a mask.
    pub fn bits(&self, mask: Location) -> Memory {
        location(mask).by(RSI, self.by_target(2, 1))
    }

    fn scratch(&mut self) -> Memory {
        cell(self.unit.layout.of(Owner::Scratch))
    }

    /// The memory operand for the current chunk. The code that computes it may overwrite R8 and RDX.
    pub fn address(&mut self, ChunkAddress { base, stride, offset }: ChunkAddress) -> Memory {
        let kept =
            self.pointers.iter().find(|&&(pointer, _)| base == Base::Pointer(pointer)).map(|&(_, register)| register);
        let memory = at(fixed_base(base).or(kept).unwrap_or(R8), offset);
        if let (Base::Pointer(pointer), R8) = (base, memory.base) {
            emit!(self.code, Mov_r64_rm64, R8, cell(pointer));
        }
        match stride {
            ChunkStride::Vectors(0) => memory,
            ChunkStride::Vectors(count) => memory.by(RCX, count.into()),
            ChunkStride::Table(table) => {
                if self.stride_table.replace(table) != Some(table) {
                    emit!(self.code, Movsxd_r64_rm32, RDX, at(POOL, table).by(RSI, 4));
                }
                memory.by(RDX, 1)
            }
        }
    }

    /// Each lane's number times `factor`, or with `None` its bit.
    fn lane_constants(&mut self, factor: Option<u32>) -> Memory {
        let words: Vec<u32> =
            (0..self.target.lanes() as u32).map(|lane| factor.map_or(1 << lane, |factor| factor * lane)).collect();
        at(POOL, self.unit.pool.add(&words))
    }

    pub fn read(&mut self, kind: Kind, result: Register, arguments: &[Register]) {
        match kind {
            Kind::Load { chunk_address, size } => {
                let memory = self.address(chunk_address);
                self.load(result, memory, size, arguments.first().copied());
            }
            Kind::Splat { chunk_address, size } => {
                let code = match size {
                    4 => self.by_target(EVEX_Vpbroadcastd_zmm_k1z_xmmm32, VEX_Vpbroadcastd_ymm_xmmm32),
                    _ => self.by_target(EVEX_Vpbroadcastq_zmm_k1z_xmmm64, VEX_Vpbroadcastq_ymm_xmmm64),
                };
                emit!(self.code, (code), result, self.address(chunk_address));
            }
            Kind::LoadMask(mask) if is_mask(result) => emit!(self.code, VEX_Kmovw_kr_km16, result, self.bits(mask)),
            Kind::LoadMask(mask) => {
                let own_bit = self.lane_constants(None);
                emit!(self.code, VEX_Vpbroadcastb_ymm_xmmm8, result, self.bits(mask));
                emit!(self.code, VEX_Vpand_ymm_ymm_ymmm256, result, result, own_bit);
                emit!(self.code, VEX_Vpcmpeqd_ymm_ymm_ymmm256, result, result, own_bit);
            }
            Kind::Gather { chunk_address, size, first } => {
                let memory = self.address(chunk_address);
                let done = self.code.label();
                if let [offsets, vmask] = *arguments {
                    self.if_contiguous(offsets, vmask, done, |this| {
                        this.load(result, memory.by(RAX, 1), 4, Some(vmask))
                    });
                }
                self.gather(result, memory, arguments[0], size, first);
                self.code.bind(done);
            }
            _ => unreachable!("these have no result, or are operations"),
        }
    }

    pub fn write(&mut self, kind: Kind, arguments: &[Register]) {
        match kind {
            Kind::Store { chunk_address, size } => {
                let memory = self.address(chunk_address);
                self.store(memory, arguments[0], size, arguments.get(1).copied());
            }
            Kind::Prefetch(chunk_address) => emit!(self.code, Prefetcht1_m8, self.address(chunk_address)),
            Kind::StoreMask(mask) if is_mask(arguments[0]) => {
                emit!(self.code, VEX_Kmovw_m16_kr, self.bits(Location::Frame(mask)), arguments[0]);
            }
            Kind::StoreMask(mask) => {
                self.vmask_bits(arguments[0]);
                emit!(self.code, Mov_rm8_r8, self.bits(Location::Frame(mask)), AL);
            }
            Kind::Scatter { chunk_address, size, adds } => {
                let memory = self.address(chunk_address);
                let done = self.code.label();
                let offsets = arguments[0];
                let vmask = arguments[1];
                if size == 4 && !adds {
                    self.if_contiguous(offsets, vmask, done, |this| {
                        this.store(memory.by(RAX, 1), arguments[2], 4, Some(vmask))
                    });
                }
                self.scatter(memory, arguments, size, adds, done);
                self.code.bind(done);
            }
            _ => unreachable!("these have a result"),
        }
    }

    fn load(&mut self, result: Register, memory: Memory, size: u8, vmask: Option<Register>) {
        let code = match (size, vmask.filter(|_| self.target == Target::Avx2)) {
            (_, Some(vmask)) => return emit!(self.code, VEX_Vpmaskmovd_ymm_ymm_m256, result, vmask, memory),
            (1, _) => self.by_target(EVEX_Vpmovzxbd_zmm_k1z_xmmm128, VEX_Vpmovzxbd_ymm_xmmm64),
            (2, _) => self.by_target(EVEX_Vpmovzxwd_zmm_k1z_ymmm256, VEX_Vpmovzxwd_ymm_xmmm128),
            (4, _) => self.load_code(),
            _ => self.by_target(EVEX_Vmovdqu64_zmm_k1z_zmmm512, VEX_Vmovdqu_ymm_ymmm256),
        };
        match vmask {
            Some(vmask) => emit!(self.code, (code), result, memory, Masked(vmask), Zeroing),
            None => emit!(self.code, (code), result, memory),
        }
    }

    fn store(&mut self, memory: Memory, value: Register, size: u8, vmask: Option<Register>) {
        let code = match size {
            1 => EVEX_Vpmovdb_xmmm128_k1z_zmm,
            2 => EVEX_Vpmovdw_ymmm256_k1z_zmm,
            4 => self.store_code(),
            _ => self.by_target(EVEX_Vmovdqu64_zmmm512_k1z_zmm, VEX_Vmovdqu_ymmm256_ymm),
        };
        match vmask {
            None => emit!(self.code, (code), memory, value),
            Some(vmask) if is_mask(vmask) => emit!(self.code, (code), memory, value, Masked(vmask)),
            // A masked store of AVX2 is slow on many processors.
            Some(vmask) => {
                let partial = self.code.label();
                let done = self.code.label();
                emit!(self.code, VEX_Vpcmpeqd_ymm_ymm_ymmm256, YMM0, YMM0, YMM0);
                emit!(self.code, VEX_Vtestps_ymm_ymmm256, vmask, YMM0);
                self.code.jump(Jae_rel32_64, partial);
                emit!(self.code, (code), memory, value);
                self.code.jump(Jmp_rel32_64, done);
                self.code.bind(partial);
                emit!(self.code, VEX_Vpmaskmovd_m256_ymm_ymm, memory, vmask, value);
                self.code.bind(done);
            }
        }
    }

    /// Puts a bit for each lane in EAX.
    fn vmask_bits(&mut self, vmask: Register) {
        emit!(self.code, (self.by_target(VEX_Kmovw_r32_kr, VEX_Vmovmskps_r32_ymm)), EAX, vmask);
    }

    /// If the lanes of `vmask` are at contiguous words, runs `transfer` with the first lane's offset in RAX, and goes
    /// to `done`.
    fn if_contiguous(&mut self, offsets: Register, vmask: Register, done: Label, transfer: impl FnOnce(&mut Self)) {
        const UNEQUAL: u8 = 4;
        let first = self.alias_in(offsets, XMM0);
        let lane_offsets = self.lane_constants(Some(4));
        let apart = self.code.label();
        if self.target == Target::Avx512 {
            emit!(self.code, EVEX_Vpbroadcastd_zmm_k1z_xmmm32, ZMM0, first);
            emit!(self.code, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, ZMM0, ZMM0, lane_offsets);
            emit!(self.code, EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, K1, ZMM0, offsets, Byte(UNEQUAL), Masked(vmask));
            emit!(self.code, VEX_Kortestw_kr_kr, K1, K1);
            self.code.jump(Jne_rel32_64, apart);
        } else {
            emit!(self.code, VEX_Vpbroadcastd_ymm_xmmm32, YMM0, first);
            emit!(self.code, VEX_Vpaddd_ymm_ymm_ymmm256, YMM0, YMM0, lane_offsets);
            emit!(self.code, VEX_Vpcmpeqd_ymm_ymm_ymmm256, YMM1, YMM0, offsets);
            emit!(self.code, VEX_Vtestps_ymm_ymmm256, YMM1, vmask);
            self.code.jump(Jae_rel32_64, apart);
        }
        emit!(self.code, VEX_Vmovd_rm32_xmm, EAX, XMM0);
        emit!(self.code, Movsxd_r64_rm32, RAX, EAX);
        transfer(self);
        self.code.jump(Jmp_rel32_64, done);
        self.code.bind(apart);
    }

    /// Inserting one element after another is faster than the gather instructions of many processors.
    fn gather(&mut self, result: Register, memory: Memory, offsets: Register, size: u8, first: u8) {
        let list = self.scratch();
        let each = 16 / i32::from(size.max(4));
        emit!(self.code, (self.store_code()), list, offsets);
        for quarter in 0..self.by_target(4, 2) {
            let part = XMM0 + (quarter + 1) as u32 / 2;
            if size < 4 {
                emit!(self.code, VEX_Vpxor_xmm_xmm_xmmm128, part, part, part);
            }
            for lane in 0..each {
                emit!(self.code, Movsxd_r64_rm32, RAX, list.plus(4 * (i32::from(first) + quarter * each + lane)));
                let element = memory.by(RAX, 1);
                let lane = lane as u8;
                match (size, lane) {
                    (1, _) => emit!(self.code, VEX_Vpinsrb_xmm_xmm_r32m8_imm8, part, part, element, Byte(4 * lane)),
                    (2, _) => emit!(self.code, VEX_Vpinsrw_xmm_xmm_r32m16_imm8, part, part, element, Byte(2 * lane)),
                    (4, 0) => emit!(self.code, VEX_Vmovd_xmm_rm32, part, element),
                    (4, _) => emit!(self.code, VEX_Vpinsrd_xmm_xmm_rm32_imm8, part, part, element, Byte(lane)),
                    (_, 0) => emit!(self.code, VEX_Vmovq_xmm_xmmm64, part, element),
                    _ => emit!(self.code, VEX_Vpinsrq_xmm_xmm_rm64_imm8, part, part, element, Byte(1)),
                }
            }
            if quarter % 2 == 1 {
                let half = YMM0 + quarter as u32 / 2;
                emit!(
                    self.code,
                    VEX_Vinserti128_ymm_ymm_xmmm128_imm8,
                    self.by_target(half, result),
                    half,
                    part,
                    Byte(1)
                );
            }
        }
        if self.target == Target::Avx512 {
            emit!(self.code, EVEX_Vinserti64x4_zmm_k1z_zmm_ymmm256_imm8, result, ZMM0, YMM1, Byte(1));
        }
    }

    /// The lanes store in ascending order, so the highest one's store stays.
    fn scatter(&mut self, memory: Memory, arguments: &[Register], size: u8, adds: bool, done: Label) {
        let list = self.scratch();
        let values = self.scratch().plus(self.target.bytes());
        for (index, &vector) in (0..).zip(arguments[..1].iter().chain(&arguments[2..])) {
            emit!(self.code, (self.store_code()), list.plus(index * self.target.bytes()), vector);
        }
        let (code, value): (Code, Operand) = match size {
            _ if adds => (Add_rm32_r32, EDX.into()),
            1 => (Mov_rm8_r8, DL.into()),
            2 => (Mov_rm16_r16, DX.into()),
            4 => (Mov_rm32_r32, EDX.into()),
            _ => (Mov_rm64_r64, RDX.into()),
        };
        self.stride_table = None;
        self.vmask_bits(arguments[1]);
        emit!(self.code, Test_rm32_r32, EAX, EAX);
        self.code.jump(Je_rel32_64, done);
        emit!(self.code, Push_r64, RCX);
        let top = self.code.here();
        emit!(self.code, Tzcnt_r32_rm32, ECX, EAX);
        let (fetch, register, stride) = if size == 8 { (Mov_r64_rm64, RDX, 8) } else { (Mov_r32_rm32, EDX, 4) };
        emit!(self.code, (fetch), register, values.by(RCX, stride));
        emit!(self.code, Movsxd_r64_rm32, RCX, list.by(RCX, 4));
        emit!(self.code, (code), memory.by(RCX, 1), value);
        emit!(self.code, VEX_Blsr_r32_rm32, EAX, EAX);
        self.code.jump(Jne_rel32_64, top);
        emit!(self.code, Pop_r64, RCX);
    }
}
