//! `ldmatrix`, `stmatrix` and `movmatrix`, which move tiles of 8 by 8 halves.

use lanescope_ir::{Class, Collective, InstKind, IntOp, Op, Reg, Space, Strength, Unit, WordOp};
use lanescope_ptx::{Instruction, Opcode, Qualifier as Q, Type};

use crate::function::Lowering;
use crate::instruction::choose;
use crate::instruction::memory::Location;
use crate::operand::types;
use crate::{Result, unsupported};

const ROW_BYTES: u32 = 16;

impl<'m> Lowering<'_, 'm> {
    pub(in crate::instruction) fn move_tiles(&mut self, i: Instruction<'m>) -> Result {
        let [Type::B16] = types(i)? else { return unsupported() };
        self.converge();
        if i.opcode() == Opcode::Movmatrix {
            let tile = self.source(i, 1, Type::B32)?;
            let tile = self.transposed(tile);
            return self.result(i, tile, Type::B32);
        }
        let count = choose(i, &[(Q::X1, 1), (Q::X2, 2), (Q::X4, 4)])?;
        let is_load = i.opcode() == Opcode::Ldmatrix;
        let rows = self.shared_address(i, is_load.into())?;
        let turn = i.has(Q::Trans);
        let places = self.places_in_tiles(rows, count);
        if is_load {
            let words: Vec<Reg> = places.into_iter().map(|at| self.load_unit(at, Unit::B32, InstKind::Load)).collect();
            let tiles: Vec<Reg> = words.into_iter().map(|it| if turn { self.transposed(it) } else { it }).collect();
            return self.write_fragment(i, &tiles);
        }
        for (at, tile) in places.into_iter().zip(self.read_fragment(i, 1, Class::B32, count as usize)?) {
            let tile = if turn { self.transposed(tile) } else { tile };
            self.store_unit(at, Unit::B32, tile);
        }
        self.converge();
        Ok(())
    }

    /// Where this lane's word of each tile lies, when each of the first lanes has the address of one row.
    fn places_in_tiles(&mut self, rows: Reg, count: u64) -> Vec<Location> {
        let lane = self.lane();
        let (row, word) = self.row_and_word();
        // Only this load sees whether a row is aligned.
        let giver = self.b.int_with(IntOp::And, lane, 8 * count - 1);
        let start = Location { space: Space::Shared, base: self.read_lane(rows, giver), offset: 0 };
        self.b.produce(InstKind::Load(start.access(Unit::B8, ROW_BYTES, Strength::Weak)), Class::B32, &[start.base]);
        let within = self.b.int_with(IntOp::ShiftLeft, word, 2);
        let place = |tile| {
            let giver = self.b.int_with(IntOp::Add, row, 8 * tile);
            let address = self.read_lane(rows, giver);
            Location { base: self.b.int(IntOp::Add, &[address, within]), ..start }
        };
        (0..count).map(place).collect()
    }

    fn read_lane(&mut self, value: Reg, lane: Reg) -> Reg {
        let all = self.b.constant(u32::MAX.into(), Class::B32);
        self.collective(Collective::Shuffle, &[all, value, lane])
    }

    /// Each lane takes one half from each of two rows.
    fn transposed(&mut self, tile: Reg) -> Reg {
        let (row, word) = self.row_and_word();
        let parts = [self.b.int_with(IntOp::ShiftLeft, word, 3), self.bits_from(row, 1)];
        let upper = self.b.int(IntOp::Add, &parts);
        let lower = self.b.int_with(IntOp::Add, upper, 4);
        let is_odd = self.b.int_with(IntOp::And, row, 1);
        let [step, even] = [0x2222, 0x5410].map(|bytes| self.b.constant(bytes, Class::B32));
        let operands = [
            self.read_lane(tile, upper),
            self.read_lane(tile, lower),
            self.b.int(IntOp::MulAdd, &[is_odd, step, even]),
        ];
        self.b.compute(Op::Word(WordOp::PermuteBytes), &operands)
    }
}
