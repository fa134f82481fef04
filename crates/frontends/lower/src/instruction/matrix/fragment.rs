//! `ldmatrix`, `stmatrix` and `movmatrix`, which move tiles of 8 by 8 halves.

use lanescope_ir::{Class, Collective, InstKind, IntOp, Op, Reg, Space, Strength, Unit, WordOp};
use lanescope_ptx::{Instruction, Opcode, Qualifier as Q, Type};

use crate::function::Lowering;
use crate::instruction::lookup_required;
use crate::instruction::memory::Location;
use crate::operand::types;
use crate::{Result, unsupported};

const ROW_BYTES: u32 = 16;

impl<'m> Lowering<'_, 'm> {
    pub(in crate::instruction) fn move_matrix(&mut self, inst: Instruction<'m>) -> Result {
        let [Type::B16] = types(inst)? else { return unsupported() };
        self.sync_warp();
        if inst.opcode() == Opcode::Movmatrix {
            let tile = self.source(inst, 1, Type::B32)?;
            let tile = self.transposed(tile);
            return self.result(inst, tile, Type::B32);
        }
        let count = lookup_required(inst, &[(Q::X1, 1), (Q::X2, 2), (Q::X4, 4)])?;
        let is_load = inst.opcode() == Opcode::Ldmatrix;
        let rows = self.shared_address(inst, is_load.into())?;
        let transposes = inst.has(Q::Trans);
        let locations = self.tile_locations(rows, count);
        if is_load {
            let words: Vec<Reg> =
                locations.into_iter().map(|at| self.load_unit(at, Unit::B32, InstKind::Load)).collect();
            let tiles: Vec<Reg> =
                words.into_iter().map(|word| if transposes { self.transposed(word) } else { word }).collect();
            return self.write_fragment(inst, &tiles);
        }
        for (at, tile) in locations.into_iter().zip(self.read_fragment(inst, 1, Class::B32, count as usize)?) {
            let tile = if transposes { self.transposed(tile) } else { tile };
            self.store_unit(at, Unit::B32, tile);
        }
        self.sync_warp();
        Ok(())
    }

    /// The location of this lane's word in each tile. In each of the first `8 * count` lanes, `rows` is the address of
    /// one row.
    fn tile_locations(&mut self, rows: Reg, count: u64) -> Vec<Location> {
        let lane = self.lane();
        let (row, word) = self.row_and_word();
        // This load exists only to check that each row is aligned.
        let address_lane = self.b.int_with(IntOp::And, lane, 8 * count - 1);
        let start = Location { space: Space::Shared, base: self.read_lane(rows, address_lane), offset: 0 };
        self.b.produce(InstKind::Load(start.access(Unit::B8, ROW_BYTES, Strength::Weak)), Class::B32, &[start.base]);
        let within = self.b.int_with(IntOp::ShiftLeft, word, 2);
        let locate_tile = |tile| {
            let address_lane = self.b.int_with(IntOp::Add, row, 8 * tile);
            let address = self.read_lane(rows, address_lane);
            Location { base: self.b.int(IntOp::Add, &[address, within]), ..start }
        };
        (0..count).map(locate_tile).collect()
    }

    fn read_lane(&mut self, value: Reg, lane: Reg) -> Reg {
        let all = self.b.constant(u32::MAX.into(), Class::B32);
        self.collective(Collective::Shuffle, &[all, value, lane])
    }

    /// Transposes an 8 by 8 tile. Each lane takes one 16-bit element from each of two rows.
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
