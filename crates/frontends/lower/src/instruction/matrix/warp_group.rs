//! `wgmma`. Each of the four warps loads its fragments, and multiplies 16 rows.

use lanescope_ir::{
    Arithmetic, AsyncQueue, Class, Input, InstKind, IntOp, Reg, Rendezvous, Sign, Space, Unit, WARP_GROUP,
};
use lanescope_ptx::{Instruction, Opcode, Operand, Type};

use super::{constant, is_sparse};
use crate::Result;
use crate::function::Lowering;
use crate::instruction::memory::Location;
use crate::operand::{operand, types};

/// A decoded matrix descriptor. The matrix is made of swizzle atoms, each with 8 lines that are as wide as the swizzle.
#[derive(Clone, Copy)]
struct MatrixDescriptor {
    start: Reg,
    /// The base-2 logarithm of the bytes in a line.
    width: Reg,
    /// The byte strides between atoms, along the lines and across them.
    along: Reg,
    across: Reg,
    /// Where the swizzle's pattern starts.
    phase: Reg,
    /// The lines run along M or N, and not along K.
    is_transposed: bool,
}

impl<'m> Lowering<'_, 'm> {
    pub(in crate::instruction) fn wgmma(&mut self, inst: Instruction<'m>) -> Result {
        match inst.opcode() {
            Opcode::WgmmaMmaAsync => return self.wgmma_mma_async(inst),
            Opcode::WgmmaCommitGroup => self.b.push(InstKind::CommitGroup(AsyncQueue::Mmas), &[], &[]),
            Opcode::WgmmaWaitGroup => {
                self.wait_group(inst, AsyncQueue::Mmas)?;
                // The warps meet here because libraries let one thread signal that the whole warp group has finished
                // with its shared memory.
                self.rendezvous(Rendezvous::WarpGroup)?;
            }
            _ => {
                self.sync_warp();
                self.b.push(InstKind::AsyncMmaFence, &[], &[]);
            }
        }
        Ok(())
    }

    fn wgmma_mma_async(&mut self, inst: Instruction<'m>) -> Result {
        let [d, a, b] = types(inst)?;
        let scale_at = if is_sparse(inst) { 5 } else { 3 };
        let mma = self.describe_mma(inst, [d, a, b, d], is_sparse(inst).then(|| constant(inst, 4)).transpose()?)?;
        let [a_count, _, c_count, _] = mma.registers();
        let bits = mma.arithmetic.bits();
        let is_a_in_registers = matches!(operand(inst, 1)?, Operand::Vector(_));
        let last = inst.operands().len() - 1;
        let is_transposed = |index| Ok(bits == 16 && constant(inst, index)? != 0);
        self.sync_warp();
        let (row, _) = self.row_and_word();
        let a = if is_a_in_registers {
            self.read_fragment(inst, 1, Class::B32, a_count)?
        } else {
            let descriptor = self.matrix_descriptor(inst, 1, is_transposed(last - 1)?)?;
            let rank = self.b.input(Input::ThreadRank, Class::B32);
            let warp = self.b.int_with(IntOp::And, rank, (WARP_GROUP - 32).into());
            let parts = [self.bits_from(warp, 1), row];
            let row = self.b.int(IntOp::Add, &parts);
            (0..a_count as u64).map(|index| self.load_word(descriptor, row, index % 2 * 8, index / 2)).collect()
        };
        let descriptor = self.matrix_descriptor(inst, 2, is_transposed(last)?)?;
        let depth = u64::from(mma.depth);
        let b = (0..u64::from(mma.tiles) * depth).map(|at| self.load_word(descriptor, row, at / depth * 8, at % depth));
        let mut factors = [a, b.collect()];
        if matches!(mma.arithmetic, Arithmetic::Float { .. }) {
            let signs = (0..32 / bits).fold(0, |signs, _| signs << bits | 1 << (bits - 1));
            for (words, index) in factors.iter_mut().zip(scale_at + 1..) {
                if constant(inst, index)? < 0 {
                    words.iter_mut().for_each(|word| *word = self.b.int_with(IntOp::Xor, *word, signs));
                }
            }
        }
        let scale_d = self.source(inst, scale_at, Type::Pred)?;
        let old = self.read_fragment(inst, 0, Class::B32, c_count)?;
        let c: Vec<Reg> = old.into_iter().map(|old| self.or_zero(scale_d, old)).collect();
        let metadata = mma.sparse.map(|_| self.source(inst, 3, Type::B32)).transpose()?;
        let results = self.emit_mma(mma, &[&factors[0], &factors[1], &c, metadata.as_slice()]);
        self.write_fragment(inst, &results)
    }

    fn matrix_descriptor(
        &mut self,
        inst: Instruction<'m>,
        index: usize,
        is_transposed: bool,
    ) -> Result<MatrixDescriptor> {
        let descriptor = self.source(inst, index, Type::B64)?;
        let mut field = |start, length, scale| {
            let bits = self.bits_from(descriptor, start);
            let bits = self.low_bits(bits, length, Sign::Unsigned);
            self.b.int_with(IntOp::ShiftLeft, bits, scale)
        };
        let [start, leading, stride] = [0, 16, 32].map(|start| field(start, 14, 4));
        let phase = field(49, 3, 7);
        let mode = field(62, 2, 0);
        // Modes 1, 2 and 3 have lines of 128, 64 and 32 bytes, and without a swizzle they have 16.
        let is_plain = self.is_zero(mode, false);
        let [four, eight] = [4, 8].map(|value| self.b.constant(value, Class::B32));
        let swizzled = self.b.int(IntOp::Sub, &[eight, mode]);
        let width = self.b.select(is_plain, four, swizzled);
        let (along, across) = match is_transposed {
            true => (self.b.select(is_plain, stride, leading), self.b.select(is_plain, leading, stride)),
            false => (leading, stride),
        };
        Ok(MatrixDescriptor { start, width, along, across, phase, is_transposed })
    }

    /// Loads this lane's word of row or column `row + row_offset`, from the `depth`-th set of four words along K.
    fn load_word(&mut self, descriptor: MatrixDescriptor, row: Reg, row_offset: u64, depth: u64) -> Reg {
        let row = self.b.int_with(IntOp::Add, row, row_offset);
        let (_, word) = self.row_and_word();
        let word = self.b.int_with(IntOp::Add, word, 4 * depth);
        if !descriptor.is_transposed {
            let byte = self.b.int_with(IntOp::ShiftLeft, word, 2);
            return self.load_swizzled(descriptor, row, byte, Unit::B32);
        }
        let [even, byte] = [word, row].map(|index| self.b.int_with(IntOp::ShiftLeft, index, 1));
        let lines = [even, self.b.int_with(IntOp::Add, even, 1)];
        let halves = lines.map(|line| self.load_swizzled(descriptor, line, byte, Unit::B16));
        self.pack(&halves, 16)
    }

    fn load_swizzled(&mut self, descriptor: MatrixDescriptor, line: Reg, byte: Reg, unit: Unit) -> Reg {
        let MatrixDescriptor { start, width, along, across, phase, .. } = descriptor;
        let right = IntOp::ShiftRight(Sign::Unsigned);
        let line_in_atom = self.b.int_with(IntOp::And, line, 7);
        let atom_across = self.bits_from(line, 3);
        let atom_along = self.b.int(right, &[byte, width]);
        let lines = self.b.int(IntOp::Sub, &[line_in_atom, atom_along]);
        let mut address = self.b.int(IntOp::ShiftLeft, &[lines, width]);
        address = [start, byte].into_iter().fold(address, |sum, part| self.b.int(IntOp::Add, &[sum, part]));
        address = self.b.int(IntOp::MulAdd, &[atom_across, across, address]);
        address = self.b.int(IntOp::MulAdd, &[atom_along, along, address]);
        let one = self.b.constant(1, Class::B32);
        let line_bytes = self.b.int(IntOp::ShiftLeft, &[one, width]);
        let shifted = self.b.int(IntOp::Sub, &[address, phase]);
        let parts = [self.bits_from(shifted, 3), self.b.int_with(IntOp::Sub, line_bytes, 16)];
        let flips = self.b.int(IntOp::And, &parts);
        let base = self.b.int(IntOp::Xor, &[address, flips]);
        self.load_unit(Location { space: Space::Shared, base, offset: 0 }, unit, InstKind::AsyncLoad)
    }
}
