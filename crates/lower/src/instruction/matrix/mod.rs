//! The tensor cores' instructions.

mod fragment;
mod warp_group;
mod wmma;

use lanescope_ir::{
    Accumulation, Arithmetic, Class, Encoding, FloatOp, Format, InstKind, IntOp, Mma, Op, Reg, Rounding, Sign,
};
use lanescope_ptx::{Instruction, Opcode, Operand, Qualifier as Q, Shape, Type};

use super::convert::encoding_of;
use super::float::rounding;
use crate::function::Lowering;
use crate::operand::{bit_type, format_of, operand, sign_of, types};
use crate::{Result, invalid, unsupported};

/// How a generation's tensor cores add up products of elements with this many `bits`.
fn accumulation(architecture: u32, bits: u32, is_warp_group: bool) -> Accumulation {
    let (bits_per_sum, fraction_bits) = match architecture {
        _ if is_warp_group => (256, if bits == 8 { 13 } else { 25 }),
        ..90 => (128, if bits == 8 { 13 } else { 24 }),
        _ => (256, 25),
    };
    Accumulation { terms: (bits_per_sum / bits) as u8, fraction_bits }
}

fn constant(i: Instruction, index: usize) -> Result<i64> {
    if let Operand::Int(value) = operand(i, index)? { Ok(value) } else { invalid("this needs a constant") }
}

fn is_sparse(i: Instruction) -> bool {
    i.has(Q::Sp) || i.has(Q::SpOrderedMetadata)
}

/// The shape of an instruction that the table has, which is what keeps its sizes in bounds.
fn shape_of(i: Instruction) -> Result<Shape> {
    i.shape().filter(|_| i.fits_table()).map_or_else(unsupported, Ok)
}

impl<'m> Lowering<'_, 'm> {
    /// One warp's product, or 16 rows of it. If it is `sparse`, that is the selector.
    fn product(&self, i: Instruction, [d, a, b, c]: [Type; 4], sparse: Option<i64>) -> Result<Mma> {
        let Shape { m, n, k } = shape_of(i)?;
        let is_deferred = i.opcode() == Opcode::WgmmaMmaAsync;
        let arithmetic = match (encoding_of(a), encoding_of(b), a) {
            (Some(a), Some(b), _) => {
                let mut accumulation = accumulation(self.linker.architecture, a.width(), is_deferred);
                // The zeros that are left out take no places in a sum.
                accumulation.terms <<= u8::from(sparse.is_some());
                Arithmetic::Float { a, b, c: format_of(c)?, d: format_of(d)?, accumulation }
            }
            (.., Type::F64) => Arithmetic::Double(rounding(i)),
            (.., Type::B1) => Arithmetic::Bits { is_exclusive: i.has(Q::Xor) },
            _ => Arithmetic::Integer {
                bits: a.bits() as u8,
                a: sign_of(a),
                b: sign_of(b),
                saturates: i.has(Q::Satfinite),
            },
        };
        let depth = u32::from(k) * arithmetic.bits().min(32) / 128;
        if depth == 0 || i.has(Q::BlockScale) {
            return unsupported();
        }
        let height = m.min(16) as u8 / 8;
        let tiles = (n / 8) as u8;
        let sparse = sparse.map(|selector| selector as u8);
        Ok(Mma { height, tiles, depth: depth as u8, arithmetic, sparse, is_async: is_deferred })
    }

    /// The lane's row in a tile, and its word in that row.
    fn row_and_word(&mut self) -> (Reg, Reg) {
        let lane = self.lane();
        (self.b.int_with(IntOp::ShiftRight(Sign::Unsigned), lane, 2), self.b.int_with(IntOp::And, lane, 3))
    }

    fn read_fragment(&mut self, i: Instruction<'m>, index: usize, class: Class, count: usize) -> Result<Vec<Reg>> {
        self.read_vector(operand(i, index)?, bit_type(class.bits())?, count)
    }

    fn write_fragment(&mut self, i: Instruction<'m>, registers: &[Reg]) -> Result {
        self.write_vector(operand(i, 0)?, registers, bit_type(self.b.class(registers[0]).bits())?)
    }

    fn run_product(&mut self, product: Mma, operands: &[&[Reg]]) -> Vec<Reg> {
        let results: Vec<Reg> =
            (0..product.registers()[3]).map(|_| self.b.register(product.arithmetic.class())).collect();
        self.b.push(InstKind::Mma(product), &results, &operands.concat());
        results
    }

    pub(super) fn mma(&mut self, i: Instruction<'m>) -> Result {
        let all @ [_, a_type, b_type, _] = types(i)?;
        let product = self.product(i, all, is_sparse(i).then(|| constant(i, 5)).transpose()?)?;
        let [a, b, c, _] = product.registers();
        let class = product.arithmetic.class();
        self.converge();
        let mut factors = [self.read_fragment(i, 1, class, a)?, self.read_fragment(i, 2, class, b)?];
        // Four bits lie in the middle of their byte.
        for (words, _) in factors.iter_mut().zip([a_type, b_type]).filter(|(_, ty)| *ty == Type::E2m1) {
            words.iter_mut().for_each(|word| *word = self.bits_from(*word, 2));
        }
        let c = self.read_fragment(i, 3, class, c)?;
        let positions = product.sparse.map(|_| self.source(i, 4, Type::B32));
        let lacks_fp8 = (90..120).contains(&self.linker.architecture) && product.sparse.is_none();
        let results = match product.arithmetic {
            Arithmetic::Float { a, .. } if a.width() == 8 && lacks_fp8 => {
                self.product_through_halves(product, factors, &c)?
            }
            _ => self.run_product(product, &[&factors[0], &factors[1], &c, positions.transpose()?.as_slice()]),
        };
        self.write_fragment(i, &results)
    }

    /// Where only warp groups can multiply bytes, NVIDIA's assembler widens the low half of each word and then the high
    /// half, multiplies those from zero, and adds C last.
    fn product_through_halves(&mut self, product: Mma, factors: [Vec<Reg>; 2], c: &[Reg]) -> Result<Vec<Reg>> {
        let Arithmetic::Float { a, b, d, .. } = product.arithmetic else { return unsupported() };
        let half = Encoding::F16;
        let accumulation = accumulation(self.linker.architecture, 16, false);
        let wider = Mma { arithmetic: Arithmetic::Float { a: half, b: half, c: d, d, accumulation }, ..product };
        let mut sums = vec![self.b.constant(0, Class::B32); c.len()];
        for first in [0, 16] {
            let mut operands = Vec::new();
            for (word, encoding) in factors[0].iter().map(|&it| (it, a)).chain(factors[1].iter().map(|&it| (it, b))) {
                let pair = [first, first + 8].map(|start| {
                    let byte = self.bits_from(word, start);
                    let single = self.decode(byte, encoding);
                    self.change_format(single, Format::F32, Format::F16, Rounding::Nearest)
                });
                operands.push(self.pack(&pair, 16));
            }
            sums = self.run_product(wider, &[&operands, &sums]);
        }
        let add = Op::Float { op: FloatOp::Add, format: d, rounding: Rounding::Nearest, flush: false };
        let ty = if d == Format::F16 { Type::F16x2 } else { Type::F32 };
        let pairs = sums.into_iter().zip(c);
        pairs.map(|(sum, &c)| self.elementwise(ty, &[sum, c], |this, parts| Ok(this.b.compute(add, parts)))).collect()
    }
}
