//! Integer arithmetic.

use lanescope_ir::{Class, IntOp, Op, Reg, Sign, WordOp};
use smallvec::SmallVec;

use crate::function::Lowering;
use crate::instruction::{Cursor, Operand};
use crate::operands::Words;
use crate::pairs::Addend;

/// The elements of a word that a `VI*` instruction works on: their width and their sign.
#[rustfmt::skip]
const ELEMENTS: [(&str, (u32, Sign)); 8] = [
    (".32", (32, Sign::Unsigned)), (".U32", (32, Sign::Unsigned)), (".S32", (32, Sign::Signed)),
    (".16x2", (16, Sign::Unsigned)), (".U16x2", (16, Sign::Unsigned)), (".S16x2", (16, Sign::Signed)),
    (".U8x4", (8, Sign::Unsigned)), (".S8x4", (8, Sign::Signed)),
];

/// An instruction is signed unless it says `.U32`.
pub fn sign(inst: &mut Cursor) -> Sign {
    if inst.has(".U32") { Sign::Unsigned } else { Sign::Signed }
}

/// The width and the sign of a comparison's operands.
pub fn compared_type(inst: &mut Cursor) -> (Class, Sign) {
    let wide = [(".U64", (Class::B64, Sign::Unsigned)), (".S64", (Class::B64, Sign::Signed))];
    inst.pick(&wide).unwrap_or_else(|| (Class::B32, sign(inst)))
}

/// Where a 32-bit sum and its carries go.
struct SumTargets {
    value: Operand,
    carries: [Option<Operand>; 2],
}

impl SumTargets {
    fn take(inst: &mut Cursor) -> Option<SumTargets> {
        Some(SumTargets { value: inst.operand()?, carries: [inst.predicate(), inst.predicate()] })
    }

    fn wants_carries(&self) -> bool {
        self.carries.iter().flatten().any(|carry| !carry.is_sink())
    }
}

impl Lowering<'_> {
    /// Adds words. With `.X`, the instruction's remaining operands are carries to add as well.
    fn add_words(&mut self, inst: &mut Cursor, targets: SumTargets, addends: &[Addend]) -> Option<()> {
        let (value, carries) = if inst.has(".X") {
            let carries_in = std::iter::from_fn(|| inst.predicate()).map(|carry| self.read_predicate(carry));
            let carries_in: Words = carries_in.collect::<Option<_>>()?;
            let known = self.high_sum(addends, &carries_in);
            let mut words = Words::new();
            if known.is_none() || targets.wants_carries() {
                words.extend(addends.iter().map(|addend| self.not_if(addend.is_negated, addend.value)));
                words.extend(carries_in.iter().map(|&carry| self.constant_if(carry, 1)));
            }
            let terms: SmallVec<[Addend; 5]> = words.iter().map(|&word| word.into()).collect();
            let value = known.unwrap_or_else(|| self.sum(&terms, Class::B32));
            (value, targets.wants_carries().then(|| self.carries_of_words(&words)))
        } else {
            let value = self.sum(addends, Class::B32);
            (value, targets.wants_carries().then(|| self.carries(addends, value)))
        };
        for (target, carry) in targets.carries.into_iter().zip(carries.into_iter().flatten()) {
            self.write_if_wanted(target, |_| carry)?;
        }
        self.write(targets.value, value)
    }

    /// Applies `op` to each element of `bits` bits in the `words`, extended as `sign` says.
    fn by_element<const N: usize>(
        &mut self,
        (bits, sign): (u32, Sign),
        words: [Reg; N],
        op: impl Fn(&mut Self, [Reg; N]) -> Reg,
    ) -> Reg {
        let mut element = |first| {
            let elements = words.map(|word| self.extract(word, first, bits, sign));
            (first, op(self, elements))
        };
        let elements: SmallVec<[(u32, Reg); 4]> = (0..32).step_by(bits as usize).map(&mut element).collect();
        elements[1..].iter().fold(elements[0].1, |word, &(first, element)| self.insert(word, element, first, bits))
    }

    /// The lesser of `a` and `b` if `wants_min` holds, and otherwise the greater.
    fn min_or_max(&mut self, wants_min: Reg, sign: Sign, a: Reg, b: Reg) -> Reg {
        self.either(wants_min, [IntOp::Min(sign), IntOp::Max(sign)], |this, op| this.int(op, a, b))
    }

    /// Computes with the first of `choices` if `predicate` holds, and otherwise with the second.
    pub fn either<T: Copy>(&mut self, predicate: Reg, choices: [T; 2], compute: impl Fn(&mut Self, T) -> Reg) -> Reg {
        match self.constant_value(predicate) {
            Some(holds) => compute(self, choices[usize::from(holds == 0)]),
            None => {
                let [then, otherwise] = choices.map(|choice| compute(self, choice));
                self.select(predicate, then, otherwise)
            }
        }
    }

    fn distance(&mut self, sign: Sign, a: Reg, b: Reg) -> Reg {
        let [max, min] = [IntOp::Max(sign), IntOp::Min(sign)].map(|op| self.int(op, a, b));
        self.int(IntOp::Sub, max, min)
    }

    /// Reads a word that may be negated.
    fn read_signed(&mut self, operand: Operand) -> Option<Reg> {
        let addend = self.read_addend(operand, Class::B32).filter(|_| !operand.is_inverted)?;
        Some(self.sum(&[addend], Class::B32))
    }
}

pub fn iadd(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let class = if inst.has(".64") { Class::B64 } else { Class::B32 };
    let targets = SumTargets::take(inst)?;
    let count = if inst.instruction.mnemonic == "IADD" { 2 } else { 3 };
    let addends = (0..count).map(|_| this.read_addend(inst.operand()?, class));
    let addends: SmallVec<[Addend; 3]> = addends.collect::<Option<_>>()?;
    if class == Class::B32 {
        return this.add_words(inst, targets, &addends);
    }
    let carries_in = std::iter::from_fn(|| inst.predicate()).map(|carry| this.read_predicate(carry));
    let carries_in: Words = carries_in.collect::<Option<_>>()?;
    let is_extended = inst.has(".X");
    if !is_extended && !targets.wants_carries() {
        let sum = this.sum(&addends, Class::B64);
        return this.write(targets.value, sum);
    }
    let mut terms: Words = addends.iter().map(|addend| this.not_if(addend.is_negated, addend.value)).collect();
    let negations = addends.iter().filter(|addend| addend.is_negated && !is_extended).count();
    terms.push(this.constant(negations as u64, Class::B64));
    for carry in carries_in {
        let word = this.constant_if(carry, 1);
        terms.push(this.extend(word, Sign::Unsigned));
    }
    this.add_with_carries(&targets, &terms)
}

impl Lowering<'_> {
    /// Adds 64-bit `terms`, and counts how often the sum wraps.
    fn add_with_carries(&mut self, targets: &SumTargets, terms: &[Reg]) -> Option<()> {
        let (sum, carries) = self.sum_with_carries(terms);
        for (target, carry) in targets.carries.into_iter().zip(carries) {
            self.write_if_wanted(target, |_| carry)?;
        }
        self.write(targets.value, sum)
    }

    /// The sum of 64-bit `terms`, and whether it has wrapped once and twice.
    fn sum_with_carries(&mut self, terms: &[Reg]) -> (Reg, [Reg; 2]) {
        let mut sum = terms[0];
        let [mut once, mut twice] = [self.const_bool(false); 2];
        for &term in &terms[1..] {
            if !self.is_zero(term) {
                sum = self.add_wide(sum, term);
                let wraps = self.less(sum, term, Sign::Unsigned);
                let again = self.int(IntOp::And, once, wraps);
                twice = self.int(IntOp::Or, twice, again);
                once = self.int(IntOp::Or, once, wraps);
            }
        }
        (sum, [once, twice])
    }
}

pub fn viadd(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let elements @ (bits, sign) = inst.pick(&ELEMENTS).unwrap_or((32, Sign::Unsigned));
    let saturates = inst.has(".ISAT");
    let [target, a, b] = inst.operands()?;
    let addends = [this.read_addend(a, Class::B32)?, this.read_addend(b, Class::B32)?];
    let add = |this: &mut Lowering, values: [Reg; 2]| {
        let terms = [0, 1].map(|index| Addend { value: values[index], ..addends[index] });
        match (saturates, bits, terms) {
            (true, 32, [a, b] | [b, a]) if !a.is_negated => {
                let op = if b.is_negated { WordOp::SaturatingSub(sign) } else { WordOp::SaturatingAdd(sign) };
                this.compute(Op::Word(op), &[a.value, b.value])
            }
            (true, ..32, _) => {
                let sum = this.sum(&terms, Class::B32);
                this.clamp(sum, Sign::Signed, bits, sign)
            }
            _ => this.sum(&terms, Class::B32),
        }
    };
    let sum = this.by_element(elements, addends.map(|addend| addend.value), add);
    this.write(target, sum)
}

pub fn imad(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let sign = sign(inst);
    let is_wide = inst.has(".WIDE");
    let is_high = inst.has(".HI");
    let targets = SumTargets::take(inst)?;
    let [a, b, c] = inst.operands()?;
    let [a, b] = this.read_each([a, b], Class::B32)?;
    if !is_wide && !is_high {
        let c = this.read_addend(c, Class::B32)?;
        if !c.is_negated && !inst.instruction.has(".X") && !targets.wants_carries() {
            let value = this.mul_add(a, b, c.value);
            return this.write(targets.value, value);
        }
        let product = this.int(IntOp::Mul, a, b);
        return this.add_words(inst, targets, &[product.into(), c]);
    }

    let c = this.read_addend(c, Class::B64)?;
    let is_extended = inst.has(".X");
    if is_high && this.is_zero(c.value) && !c.is_negated && !is_extended && !targets.wants_carries() {
        let high = this.int(IntOp::MulHigh(sign), a, b);
        return this.write(targets.value, high);
    }
    let zero = this.constant(0, Class::B64);
    let product = this.compute(Op::WideMulAdd(sign), &[a, b, zero]);
    let carry_in = this.read_predicate_or(inst.predicate(), c.is_negated && !is_extended)?;
    let carry_in = this.constant_if(carry_in, 1);
    let terms = [product, this.not_if(c.is_negated, c.value), this.extend(carry_in, Sign::Unsigned)];
    let (sum, [carry, _]) = match targets.wants_carries() {
        true => this.sum_with_carries(&terms),
        false => (this.sum(&terms.map(Addend::from), Class::B64), [zero; 2]),
    };
    this.write_if_wanted(targets.carries[0], |_| carry)?;
    let halves = this.split(sum);
    this.write_words(targets.value, &halves[usize::from(is_high)..])
}

/// `LEA d, a, b, n` is `(a << n) + b`. With `.HI` it takes the high word of a shifted pair, whose own high word is a
/// further operand or the sign of `a`.
pub fn lea(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let targets = SumTargets::take(inst)?;
    let [a, b] = inst.operands()?;
    let a = this.read_addend(a, Class::B32)?;
    let b = this.read_addend(b, Class::B32)?;
    let above = match (inst.has(".HI"), inst.has(".SX32")) {
        (false, _) => None,
        (true, false) => Some(this.read(inst.operand()?)?),
        (true, true) => Some(this.int_with(IntOp::ShiftRight(Sign::Signed), a.value, 31)),
    };
    let count = this.read(inst.operand()?)?;
    let shifted = match above {
        None => this.int(IntOp::ShiftLeft, a.value, count),
        Some(above) if inst.instruction.has(".X") => this.shift_pair_left([a.value, above], count),
        Some(above) => this.funnel_left([a.value, above], count),
    };
    this.add_words(inst, targets, &[Addend { value: shifted, ..a }, b])
}

pub fn iabs(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let [target, a] = inst.operands()?;
    let a = this.read(a)?;
    let magnitude = this.unary(IntOp::Abs, a);
    this.write(target, magnitude)
}

/// Takes the predicates that newer GPUs put before the result of a minimum, if they are all discarded.
fn skip_discarded_predicates(inst: &mut Cursor) -> Option<()> {
    std::iter::from_fn(|| inst.predicate()).all(Operand::is_sink).then_some(())
}

pub fn imnmx(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let (class, sign) = compared_type(inst);
    skip_discarded_predicates(inst)?;
    let [target, a, b, wants_min] = inst.operands()?;
    if inst.predicate().is_some_and(|extra| !extra.is_sink() || !extra.is_inverted) {
        return None;
    }
    let [a, b] = this.read_each([a, b], class)?;
    let wants_min = this.read_predicate(wants_min)?;
    let result = this.min_or_max(wants_min, sign, a, b);
    this.write(target, result)
}

pub fn vimnmx(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let elements @ (_, sign) = inst.pick(&ELEMENTS).unwrap_or((32, Sign::Signed));
    let has_relu = inst.has(".RELU");
    let target = inst.operand()?;
    skip_discarded_predicates(inst)?;
    let count = if inst.instruction.mnemonic == "VIMNMX3" { 3 } else { 2 };
    let values: Words = (0..count).map(|_| this.read(inst.operand()?)).collect::<Option<_>>()?;
    let wants_min = this.read_predicate(inst.operand()?)?;
    let choose = |this: &mut Lowering, [a, b]: [Reg; 2]| this.min_or_max(wants_min, sign, a, b);
    let mut result = values.into_iter().reduce(|a, b| this.by_element(elements, [a, b], choose))?;
    if has_relu {
        result = this.by_element(elements, [result], |this, [value]| this.int_with(IntOp::Max(sign), value, 0));
    }
    this.write(target, result)
}

/// The minimum or the maximum of `a + b` and `c`.
pub fn viaddmnmx(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let elements @ (bits, sign) = inst.pick(&ELEMENTS).unwrap_or((32, Sign::Signed));
    let has_relu = inst.has(".RELU");
    let [target, a, b, c, wants_min] = inst.operands()?;
    if bits < 32 && (a.is_negated || b.is_negated) {
        return None;
    }
    let values = [this.read_signed(a)?, this.read_signed(b)?, this.read(c)?];
    let wants_min = this.read_predicate(wants_min)?;
    let result = this.by_element(elements, values, |this, [a, b, c]| {
        let sum = this.int(IntOp::Add, a, b);
        let sum = this.extract(sum, 0, bits, sign);
        let chosen = this.min_or_max(wants_min, sign, sum, c);
        if has_relu { this.int_with(IntOp::Max(sign), chosen, 0) } else { chosen }
    });
    this.write(target, result)
}

pub fn vabsdiff(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let sign = sign(inst);
    let target = inst.operand()?;
    let [a, b, c] = this.read_each(inst.operands()?, Class::B32)?;
    let distance = this.distance(sign, a, b);
    let sum = this.int(IntOp::Add, distance, c);
    this.write(target, sum)
}

/// The distances between four pairs of bytes. With `.ACC`, their sum plus `c`.
pub fn vabsdiff4(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let sign = if inst.has(".U8") { Sign::Unsigned } else { Sign::Signed };
    let target = inst.operand()?;
    let [a, b, c] = this.read_each(inst.operands()?, Class::B32)?;
    let mut result = this.by_element((8, sign), [a, b], |this, [a, b]| this.distance(Sign::Signed, a, b));
    if inst.has(".ACC") {
        let ones = this.const_u32(0x0101_0101);
        result = this.compute(Op::Word(WordOp::DotBytes(Sign::Unsigned, Sign::Unsigned)), &[result, ones, c]);
    }
    this.write(target, result)
}

/// A dot product of four bytes with four, or of two halves with two bytes.
pub fn idp(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let signs = [(".U8", Sign::Unsigned), (".S8", Sign::Signed), (".U16", Sign::Unsigned), (".S16", Sign::Signed)];
    let a_sign = inst.pick(&signs)?;
    let b_sign = inst.pick(&signs)?;
    let [target, a, b, c] = inst.operands()?;
    let [a, b] = this.read_each([a, b], Class::B32)?;
    let mut sum = this.read_signed(c)?;
    if inst.has(".4A") {
        sum = this.compute(Op::Word(WordOp::DotBytes(a_sign, b_sign)), &[a, b, sum]);
    } else {
        let first_bit = inst.pick(&[(".LO", 0), (".HI", 16)]).filter(|_| inst.has(".2A"))?;
        for index in 0..2 {
            let half = this.extract(a, 16 * index, 16, a_sign);
            let byte = this.extract(b, first_bit + 8 * index, 8, b_sign);
            sum = this.mul_add(half, byte, sum);
        }
    }
    this.write(target, sum)
}
