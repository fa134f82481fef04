//! Conversions. Where an instruction names two types of one kind, the result's comes first.

use lanescope_ir::{Class, Encoding, FloatOp, Format, IntOp, Op, Reg, Rounding, Sign, WordOp};

use super::float::{Arithmetic, ROUNDINGS, sign_bit};
use crate::function::Lowering;
use crate::instruction::{Cursor, Operand};

const FORMATS: [(&str, Format); 4] =
    [(".F16", Format::F16), (".BF16", Format::Bf16), (".F32", Format::F32), (".F64", Format::F64)];
/// The formats of at most 8 bits.
const ENCODINGS: [(&str, Encoding); 5] = [
    (".E4M3", Encoding::E4m3),
    (".E5M2", Encoding::E5m2),
    (".E3M2", Encoding::E3m2),
    (".E2M3", Encoding::E2m3),
    (".E2M1", Encoding::E2m1),
];
/// The bits of a single-precision fraction that TF32 lacks.
const BELOW_TF32: u64 = 0x1fff;

#[derive(Clone, Copy)]
struct Integer {
    bits: u32,
    sign: Sign,
}

impl Integer {
    const WORD: Integer = Integer { bits: 32, sign: Sign::Signed };

    /// Takes a modifier such as `.U16`.
    fn take(inst: &mut Cursor) -> Option<Integer> {
        inst.find(|modifier| {
            let sign = [(".U", Sign::Unsigned), (".S", Sign::Signed)]
                .into_iter()
                .find(|(start, _)| modifier.starts_with(start));
            Some(Integer { sign: sign?.1, bits: modifier[2..].parse().ok()? })
        })
    }

    fn class(self) -> Class {
        if self.bits == 64 { Class::B64 } else { Class::B32 }
    }
}

fn rounding(inst: &mut Cursor) -> Rounding {
    inst.pick(&ROUNDINGS).unwrap_or(Rounding::Nearest)
}

/// The bits that a value of `encoding` takes in a register.
fn packed_bits(encoding: Encoding) -> u32 {
    if encoding == Encoding::E2m1 { 4 } else { 8 }
}

impl Lowering<'_> {
    /// Rounds and clamps. NaN gives 0.
    fn float_to_integer(&mut self, value: Reg, from: Format, to: Integer, rounding: Rounding) -> Reg {
        let arithmetic = Arithmetic { rounding, ..Arithmetic::plain(from) };
        let whole =
            if rounding == Rounding::Zero { value } else { self.float(FloatOp::Integral, arithmetic, &[value]) };
        let result = self.compute(Op::FloatToInt { from, to: to.class(), sign: to.sign }, &[whole]);
        if to.bits < 32 { self.clamp(result, to.sign, to.bits, to.sign) } else { result }
    }

    /// Rounds a double to a single, which is flushed if it would be tiny with an unbounded exponent.
    fn narrow_and_flush(&mut self, double: Reg, rounding: Rounding) -> Reg {
        let single = self.change_format(double, Format::F64, Format::F32, rounding);
        let twice = self.float(FloatOp::Add, Arithmetic::plain(Format::F64), &[double, double]);
        let twice = self.change_format(twice, Format::F64, Format::F32, rounding);
        let magnitude = self.int_with(IntOp::And, twice, !sign_bit(Format::F32));
        let limit = self.const_u32((2.0 * f32::MIN_POSITIVE).to_bits().into());
        let is_tiny = self.less(magnitude, limit, Sign::Unsigned);
        let zero = self.int_with(IntOp::And, single, sign_bit(Format::F32));
        self.select(is_tiny, zero, single)
    }

    /// Packs `a` above `b`, in `bits` bits each, and fills the rest of the word from the bottom of `rest`.
    fn pack_below(&mut self, [a, b]: [Reg; 2], bits: u32, rest: Option<Operand>) -> Option<Reg> {
        let pair = self.insert(b, a, bits, bits);
        if bits == 16 {
            return Some(pair);
        }
        // A suffix such as `.24` repeats how many bits of `rest` are kept.
        let rest = rest.map(|rest| if rest.suffix == ".H1" { rest } else { rest.without_suffix() })?;
        let rest = self.read_part(rest, 32, Sign::Unsigned)?;
        Some(self.insert(pair, rest, 2 * bits, 32 - 2 * bits))
    }

    fn round_to_tf32(&mut self, value: Reg, rounding: Rounding) -> Reg {
        let mut rounded = value;
        if rounding == Rounding::Nearest {
            let is_odd = self.extract(value, BELOW_TF32.count_ones(), 1, Sign::Unsigned);
            let biased = self.int_with(IntOp::Add, value, BELOW_TF32 / 2);
            rounded = self.int(IntOp::Add, biased, is_odd);
        }
        let rounded = self.int_with(IntOp::And, rounded, !BELOW_TF32);
        let is_nan = self.is_nan(value, Format::F32);
        let nan = self.const_u32(0x7fff_ffff);
        self.select(is_nan, nan, rounded)
    }
}

pub fn f2f(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let to = inst.pick(&FORMATS)?;
    let from = inst.pick(&FORMATS)?;
    let rounding = rounding(inst);
    let flushes = inst.has(".FTZ");
    let [target, a] = inst.operands()?;
    let a = this.read_float(a, from)?;
    let result = match (flushes, from, to) {
        (true, Format::F64, Format::F32) => this.narrow_and_flush(a, rounding),
        (true, Format::F32, Format::F64) => {
            // Adding -0 flushes the source, and gives a NaN the usual bits.
            let negative_zero = this.const_u32(sign_bit(from));
            let flushed =
                this.float(FloatOp::Add, Arithmetic { flush: true, ..Arithmetic::plain(from) }, &[a, negative_zero]);
            this.change_format(flushed, from, to, rounding)
        }
        _ => {
            let a = this.flushed_if(flushes && from == Format::F32 && to != Format::F16, a, from);
            let result = this.change_format(a, from, to, rounding);
            this.flushed_if(flushes && to == Format::F32, result, to)
        }
    };
    this.write_float(target, result, to)
}

pub fn frnd(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let format = inst.pick(&FORMATS).unwrap_or(Format::F32);
    let arithmetic = Arithmetic::take(inst, format);
    let [target, a] = inst.operands()?;
    let a = this.read_float(a, format)?;
    let a = this.flushed_if(arithmetic.flush, a, format);
    let result = this.float(FloatOp::Integral, Arithmetic { flush: false, ..arithmetic }, &[a]);
    this.write_float(target, result, format)
}

/// A NaN gives 0 with `.NTZ`, and otherwise only the top bit.
pub fn f2i(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let to = Integer::take(inst).unwrap_or(Integer::WORD);
    let from = inst.pick(&FORMATS).unwrap_or(Format::F32);
    let [target, a] = inst.operands()?;
    let a = this.read_float(a, from)?;
    let rounding = rounding(inst);
    // Only rounding away from zero can tell a subnormal from zero.
    let flushes = inst.has(".FTZ") && matches!(rounding, Rounding::Up | Rounding::Down);
    let a = this.flushed_if(flushes, a, from);
    let mut result = this.float_to_integer(a, from, to, rounding);
    if !inst.has(".NTZ") {
        let is_nan = this.is_nan(a, from);
        let top_bit = 1u64 << (to.bits - 1);
        let top_bit = this.constant(if to.sign == Sign::Signed { top_bit.wrapping_neg() } else { top_bit }, to.class());
        result = this.select(is_nan, top_bit, result);
    }
    this.write(target, result)
}

pub fn i2f(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let to = inst.pick(&FORMATS).unwrap_or(Format::F32);
    let from = Integer::take(inst).unwrap_or(Integer::WORD);
    let [target, a] = inst.operands()?;
    let a = if from.bits == 64 { this.read_pair(a) } else { this.read_part(a, from.bits, from.sign) }?;
    let result =
        this.compute(Op::IntToFloat { from: from.class(), sign: from.sign, to, rounding: rounding(inst) }, &[a]);
    this.write_float(target, result, to)
}

pub fn i2i(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let to = Integer::take(inst).filter(|_| inst.has(".S32") && inst.has(".SAT"))?;
    let [target, a] = inst.operands()?;
    let a = this.read(a)?;
    let result = this.clamp(a, Sign::Signed, to.bits, to.sign);
    this.write(target, result)
}

/// Clamps two words, and packs them below the rest of a third.
pub fn i2ip(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let to = Integer::take(inst).filter(|_| inst.has(".S32"))?;
    let has_relu = inst.pick(&[(".SAT", false), (".SATRELU", true)])? || inst.has(".RELU");
    let target = inst.operand()?;
    let values = this.read_each(inst.operands()?, Class::B32)?.map(|value| {
        let clamped = this.clamp(value, Sign::Signed, to.bits, to.sign);
        if has_relu { this.int_with(IntOp::Max(Sign::Signed), clamped, 0) } else { clamped }
    });
    let result = this.pack_below(values, to.bits, inst.operand())?;
    this.write(target, result)
}

/// Converts two floats to bytes, and packs them below the rest of a third operand.
pub fn f2ip(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let to = Integer::take(inst).filter(|_| inst.has(".F32") && inst.has(".NTZ"))?;
    let rounding = rounding(inst);
    let has_relu = inst.has(".RELU");
    let target = inst.operand()?;
    let values = this.read_floats(inst, Format::F32)?.map(|value| {
        let integer = this.float_to_integer(value, Format::F32, to, rounding);
        if has_relu { this.int_with(IntOp::Max(Sign::Signed), integer, 0) } else { integer }
    });
    let result = this.pack_below(values, to.bits, inst.operand())?;
    this.write(target, result)
}

/// What `F2FP` converts to or from.
#[derive(Clone, Copy)]
enum Packed {
    Format(Format),
    Tiny(Encoding),
    Tf32,
}

impl Packed {
    fn take(inst: &mut Cursor) -> Option<Packed> {
        inst.find(|modifier| {
            let format = FORMATS.iter().find(|(name, _)| *name == modifier).map(|&(_, format)| Packed::Format(format));
            let tiny =
                ENCODINGS.iter().find(|(name, _)| *name == modifier).map(|&(_, encoding)| Packed::Tiny(encoding));
            format.or(tiny).or((modifier == ".TF32").then_some(Packed::Tf32))
        })
    }

    fn bits(self) -> u32 {
        match self {
            Packed::Format(Format::F16 | Format::Bf16) => 16,
            Packed::Tiny(encoding) => packed_bits(encoding),
            _ => 32,
        }
    }
}

/// Converts floats and packs them. The last modifier names the layout: `PACK_AB` takes two operands, `UNPACK_B` the two
/// elements of one, and `MERGE_C` fills the rest of the result from another.
pub fn f2fp(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let to = Packed::take(inst).unwrap_or(Packed::Format(Format::F16));
    let from = Packed::take(inst).unwrap_or(Packed::Format(Format::F32));
    let rounding = rounding(inst);
    let limits =
        [(".RELU", FloatOp::Relu), (".SATFINITE", FloatOp::Finite)].map(|(name, op)| inst.has(name).then_some(op));
    let limit = |this: &mut Lowering, value, format| {
        limits.into_iter().flatten().fold(value, |value, op| this.float(op, Arithmetic::plain(format), &[value]))
    };
    let convert = |this: &mut Lowering, single: Reg| match to {
        Packed::Format(format) => {
            let narrowed = this.change_format(single, Format::F32, format, rounding);
            Some(limit(this, narrowed, format))
        }
        Packed::Tiny(encoding) => (rounding == Rounding::Nearest).then(|| {
            let limited = limit(this, single, Format::F32);
            this.compute(Op::Word(WordOp::Encode(encoding)), &[limited])
        }),
        Packed::Tf32 => {
            let rounded = this.round_to_tf32(single, rounding);
            let limited = limit(this, rounded, Format::F32);
            Some(this.int_with(IntOp::And, limited, !BELOW_TF32))
        }
    };
    let layout = inst.find(Some)?;
    let target = inst.operand()?;
    let singles = match layout {
        ".PACK_AB" | ".PACK_AB_MERGE_C" => this.read_floats(inst, Format::F32)?,
        ".UNPACK_B" | ".UNPACK_B_MERGE_C" => {
            let word = this.read_part(inst.operand()?, 32, Sign::Unsigned)?;
            [from.bits(), 0].map(|first| {
                let element = this.extract(word, first, from.bits(), Sign::Unsigned);
                match from {
                    Packed::Format(format) => this.change_format(element, format, Format::F32, Rounding::Nearest),
                    Packed::Tiny(encoding) => this.compute(Op::Word(WordOp::Decode(encoding)), &[element]),
                    Packed::Tf32 => element,
                }
            })
        }
        ".MERGE_C" | ".PACK_B" => {
            let [single] = this.read_floats(inst, Format::F32)?;
            let mut result = convert(this, single)?;
            if layout == ".MERGE_C" {
                let high = this.read_float(inst.operand()?, Format::F16)?;
                result = this.pack_halves([result, high]);
            }
            return this.write(target, result);
        }
        _ => return None,
    };
    let values = [convert(this, singles[0])?, convert(this, singles[1])?];
    let result = this.pack_below(values, Some(to.bits()).filter(|&bits| bits < 32)?, inst.operand())?;
    this.write(target, result)
}
