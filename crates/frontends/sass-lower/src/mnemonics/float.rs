//! Arithmetic in single and double precision.

use std::f32::consts::TAU;

use lanescope_ir::{ApproxOp, Class, FloatOp, Format, IntOp, Op, Reg, Rounding, Sign};

use crate::function::Lowering;
use crate::instruction::{Cursor, Operand};
use crate::operands::Words;
use crate::values::Origin;

pub const ROUNDINGS: [(&str, Rounding); 7] = [
    (".RN", Rounding::Nearest),
    (".RM", Rounding::Down),
    (".RP", Rounding::Up),
    (".RZ", Rounding::Zero),
    (".FLOOR", Rounding::Down),
    (".CEIL", Rounding::Up),
    (".TRUNC", Rounding::Zero),
];
/// What ptxas multiplies an angle by before `MUFU.SIN` and `MUFU.COS`, which take turns.
const TURNS_PER_RADIAN: u64 = 0x3e22_f983;

/// The encoding of 1.
pub fn one(format: Format) -> u64 {
    match format {
        Format::F16 => 0x3c00,
        Format::Bf16 => 0x3f80,
        Format::F32 => 1f32.to_bits().into(),
        Format::F64 => 1f64.to_bits(),
    }
}

pub fn sign_bit(format: Format) -> u64 {
    match format {
        Format::F16 | Format::Bf16 => 1 << 15,
        Format::F32 => 1 << 31,
        Format::F64 => 1 << 63,
    }
}

/// How an operation rounds and limits its result.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    pub format: Format,
    pub rounding: Rounding,
    pub flush: bool,
    pub limit: Option<FloatOp>,
}

impl Arithmetic {
    pub fn plain(format: Format) -> Arithmetic {
        Arithmetic { format, rounding: Rounding::Nearest, flush: false, limit: None }
    }

    pub fn take(inst: &mut Cursor, format: Format) -> Arithmetic {
        Arithmetic {
            format,
            rounding: inst.pick(&ROUNDINGS).unwrap_or(Rounding::Nearest),
            flush: inst.has(".FTZ"),
            limit: inst.pick(&[(".SAT", FloatOp::Saturate), (".RELU", FloatOp::Relu)]),
        }
    }
}

impl Lowering<'_> {
    pub fn float(&mut self, op: FloatOp, arithmetic: Arithmetic, values: &[Reg]) -> Reg {
        let Arithmetic { format, rounding, flush, limit } = arithmetic;
        let result = self.compute(Op::Float { op, format, rounding, flush }, values);
        limit.map_or(result, |limit| self.float(limit, Arithmetic::plain(format), &[result]))
    }

    pub fn flushed_if(&mut self, flushes: bool, value: Reg, format: Format) -> Reg {
        if flushes { self.float(FloatOp::Flush, Arithmetic::plain(format), &[value]) } else { value }
    }

    pub fn change_format(&mut self, value: Reg, from: Format, to: Format, rounding: Rounding) -> Reg {
        if from == to { value } else { self.compute(Op::FloatToFloat { from, to, rounding }, &[value]) }
    }

    /// Applies the `-` and the `| |` of `operand` to `value`.
    pub fn with_sign_of(&mut self, operand: Operand, mut value: Reg, format: Format) -> Reg {
        if operand.is_absolute {
            value = self.int_with(IntOp::And, value, !sign_bit(format));
        }
        if operand.is_negated { self.int_with(IntOp::Xor, value, sign_bit(format)) } else { value }
    }

    /// Reads one float. A 16-bit one is in the low half of its register, or with `.H1` in the high half.
    pub fn read_float(&mut self, operand: Operand, format: Format) -> Option<Reg> {
        let unsigned = Operand { is_negated: false, is_absolute: false, ..operand };
        let value = match (format, operand.suffix) {
            (Format::F16 | Format::Bf16, "" | ".H1") => {
                let word = self.read(unsigned.without_suffix())?;
                self.half(word, u32::from(operand.suffix == ".H1"))
            }
            _ => self.read_as(unsigned, format.class())?,
        };
        Some(self.with_sign_of(operand, value, format))
    }

    /// Takes and reads the next `N` operands.
    pub fn read_floats<const N: usize>(&mut self, inst: &mut Cursor, format: Format) -> Option<[Reg; N]> {
        let values: Words = (0..N).map(|_| self.read_float(inst.operand()?, format)).collect::<Option<_>>()?;
        values[..].try_into().ok()
    }

    /// The minimum if `wants_min` holds, and otherwise the maximum, by the instruction's modifiers. With `.XORSIGN`, a
    /// number gets the product of the `signs`.
    pub fn float_min_max(
        inst: &mut Cursor,
        format: Format,
    ) -> impl Fn(&mut Lowering, Reg, [Reg; 2], Reg) -> Reg + use<> {
        let ops = if inst.has(".NAN") { [FloatOp::MinOrNan, FloatOp::MaxOrNan] } else { [FloatOp::Min, FloatOp::Max] };
        let arithmetic = Arithmetic { flush: inst.has(".FTZ"), ..Arithmetic::plain(format) };
        let multiplies_signs = inst.has(".XORSIGN");
        move |this: &mut Lowering, wants_min, values, signs| {
            let result = this.either(wants_min, ops, |this, op| this.float(op, arithmetic, &values));
            if !multiplies_signs {
                return result;
            }
            let magnitude = this.int_with(IntOp::And, result, !sign_bit(format));
            let sign = this.int_with(IntOp::And, signs, sign_bit(format));
            let signed = this.int(IntOp::Or, magnitude, sign);
            let is_nan = this.is_nan(result, format);
            this.select(is_nan, result, signed)
        }
    }

    /// The angle in radians of a number of turns.
    fn radians(&mut self, turns: Reg) -> Reg {
        // Undoing ptxas's multiplication gives the bits of the PTX, and saves one that rounds toward zero.
        if let Origin::Computed(Op::Float { op: FloatOp::Mul, format: Format::F32, .. }, [angle, factor, ..]) =
            self.origin(turns)
            && self.constant_value(factor) == Some(TURNS_PER_RADIAN)
        {
            return angle;
        }
        let single = Arithmetic::plain(Format::F32);
        let whole = self.float(FloatOp::Integral, single, &[turns]);
        let operands = [self.float(FloatOp::Sub, single, &[turns, whole]), self.const_u32(TAU.to_bits().into())];
        self.float(FloatOp::Mul, single, &operands)
    }

    fn reciprocal(&mut self, value: Reg, arithmetic: Arithmetic) -> Reg {
        let one = self.constant(one(arithmetic.format), arithmetic.format.class());
        self.float(FloatOp::Div, arithmetic, &[one, value])
    }

    /// `MUFU.RCP64H` and `RSQ64H`, which see and give only the high word of a double.
    fn high_word_reciprocal(&mut self, high: Reg, takes_root: bool) -> Reg {
        let double = Arithmetic { flush: true, ..Arithmetic::plain(Format::F64) };
        let zero = self.const_u32(0);
        let value = self.pair([zero, high]);
        let divisor = if takes_root { self.float(FloatOp::Sqrt, double, &[value]) } else { value };
        let result = self.reciprocal(divisor, double);
        let is_nan = self.is_nan(result, Format::F64);
        let nan = self.const_u32(0x7fff_ffff);
        let high = self.compute(Op::HighWord, &[result]);
        self.select(is_nan, nan, high)
    }
}

fn add(this: &mut Lowering, inst: &mut Cursor, format: Format) -> Option<()> {
    let arithmetic = Arithmetic::take(inst, format);
    let [target, mut a, mut b] = inst.operands()?;
    if a.is_negated && !b.is_negated && format == Format::F32 {
        std::mem::swap(&mut a, &mut b);
    }
    let op = if b.is_negated { FloatOp::Sub } else { FloatOp::Add };
    let mut values = [this.read_float(a, format)?, this.read_float(Operand { is_negated: false, ..b }, format)?];
    // A double's NaN passes through with the sign that it had before `| |`.
    if format == Format::F64 && b.is_absolute && this.constant_value(values[0]).is_some() {
        let raw = this.read_pair(b.bare())?;
        let is_nan = this.is_nan(raw, format);
        values[1] = this.select(is_nan, raw, values[1]);
    }
    let sum = this.float(op, arithmetic, &values);
    this.write(target, sum)
}

fn multiply<const N: usize>(this: &mut Lowering, inst: &mut Cursor, format: Format) -> Option<()> {
    let arithmetic = Arithmetic::take(inst, format);
    let target = inst.operand()?;
    let mut values: [Reg; N] = this.read_floats(inst, format)?;
    let scales = [(".D8", 0.125), (".D4", 0.25), (".D2", 0.5), (".M2", 2.0), (".M4", 4.0), (".M8", 8.0)];
    if let Some(scale) = inst.pick::<f32>(&scales) {
        let scale = this.const_u32(scale.to_bits().into());
        values[0] = this.float(FloatOp::Mul, Arithmetic { limit: None, ..arithmetic }, &[values[0], scale]);
    }
    let result = this.float(if N == 2 { FloatOp::Mul } else { FloatOp::MulAdd }, arithmetic, &values);
    this.write(target, result)
}

pub fn fadd(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    add(this, inst, Format::F32)
}

pub fn fmul(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    multiply::<2>(this, inst, Format::F32)
}

pub fn ffma(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    multiply::<3>(this, inst, Format::F32)
}

pub fn dadd(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    add(this, inst, Format::F64)
}

pub fn dmul(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    multiply::<2>(this, inst, Format::F64)
}

pub fn dfma(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    multiply::<3>(this, inst, Format::F64)
}

pub fn fmnmx(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let min_max = Lowering::float_min_max(inst, Format::F32);
    let [target, a, b, wants_min] = inst.operands()?;
    let values = [this.read_float(a, Format::F32)?, this.read_float(b, Format::F32)?];
    let [a, b] = this.read_each([a.bare(), b.bare()], Class::B32)?;
    let signs = this.int(IntOp::Xor, a, b);
    let wants_min = this.read_predicate(wants_min)?;
    let result = min_max(this, wants_min, values, signs);
    this.write(target, result)
}

pub fn fsel(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let target = inst.operand()?;
    let [a, b] = this.read_floats(inst, Format::F32)?;
    let predicate = this.read_predicate(inst.operand()?)?;
    let chosen = this.select(predicate, a, b);
    let result = this.flushed_if(inst.has(".FTZ"), chosen, Format::F32);
    this.write(target, result)
}

/// Whether `a / b` needs ptxas's slow path, because Newton's method could overflow, underflow or lose a zero's sign.
pub fn fchk(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let target = inst.operand()?;
    let [a, b] = this.read_floats(inst, Format::F32)?;
    let [a_exponent, b_exponent] = [a, b].map(|value| this.extract(value, 23, 8, Sign::Unsigned));
    let difference = this.int(IntOp::Sub, a_exponent, b_exponent);
    let mut is_within = |value: Reg, least: i64, most: i64| {
        let above_least = this.int_with(IntOp::Sub, value, least as u64);
        let count = this.const_u32((most - least + 1) as u64);
        this.less(above_least, count, Sign::Unsigned)
    };
    // The remainder is 47 bits below `a`, and must be exact.
    let tests = [is_within(a_exponent, 25, 253), is_within(difference, -124, 126), is_within(b_exponent, 2, 251)];
    // A zero over a positive number is common, and comes out right.
    let b_is_positive = is_within(b, 0, i32::MAX.into());
    let zero = this.const_u32(0);
    let a_is_zero = this.equal(a, zero);
    let gives_zero = this.int(IntOp::And, a_is_zero, b_is_positive);
    let is_in_range = this.int(IntOp::And, tests[0], tests[1]);
    let a_is_safe = this.int(IntOp::Or, is_in_range, gives_zero);
    let is_safe = this.int(IntOp::And, a_is_safe, tests[2]);
    let needs_slow_path = this.not(is_safe);
    this.write(target, needs_slow_path)
}

/// The multi-function unit. Reciprocals and square roots are correctly rounded here, which is closer than on a GPU.
pub fn mufu(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let format = inst.pick(&[(".F16", Format::F16), (".BF16", Format::Bf16)]).unwrap_or(Format::F32);
    let [target, a] = inst.operands()?;
    let function = inst.find(Some)?;
    let a = this.read_float(a, format)?;
    let a = this.change_format(a, format, Format::F32, Rounding::Nearest);
    let flush = format != Format::F16 && function != ".TANH";
    let single = Arithmetic { flush, ..Arithmetic::plain(Format::F32) };
    let approximate = |this: &mut Lowering, op, value| this.compute(Op::Approx { op, flush }, &[value]);
    let result = match function {
        ".RCP" => this.reciprocal(a, single),
        ".SQRT" => this.float(FloatOp::Sqrt, single, &[a]),
        ".RSQ" => approximate(this, ApproxOp::Rsqrt, a),
        ".EX2" => approximate(this, ApproxOp::Exp2, a),
        ".LG2" => approximate(this, ApproxOp::Log2, a),
        ".TANH" => approximate(this, ApproxOp::Tanh, a),
        ".SIN" | ".COS" => {
            let angle = this.radians(a);
            approximate(this, if function == ".SIN" { ApproxOp::Sin } else { ApproxOp::Cos }, angle)
        }
        ".RCP64H" | ".RSQ64H" => this.high_word_reciprocal(a, function == ".RSQ64H"),
        _ => return None,
    };
    let result = this.change_format(result, Format::F32, format, Rounding::Nearest);
    this.write_float(target, result, format)
}
