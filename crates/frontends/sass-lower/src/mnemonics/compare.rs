//! Comparisons.

use lanescope_ir::{Class, FloatOp, FloatTest, Format, IntOp, Op, Reg, Sign, Test};

use super::float::{Arithmetic, one};
use super::half::half_format;
use super::integer::compared_type;
use crate::function::Lowering;
use crate::instruction::{Cursor, Operand};
use crate::values::Origin;

/// A relation in terms of a test.
#[derive(Clone, Copy)]
struct Relation<T> {
    test: T,
    swaps: bool,
    negates: bool,
}

const fn holds<T>(test: T, swaps: bool) -> Relation<T> {
    Relation { test, swaps, negates: false }
}

const fn fails<T>(test: T, swaps: bool) -> Relation<T> {
    Relation { test, swaps, negates: true }
}

#[derive(Clone, Copy)]
enum IntTest {
    Equal,
    Less,
}

const IN_ORDER: bool = false;
const SWAPPED: bool = true;

#[rustfmt::skip]
const INTEGER_RELATIONS: [(&str, Relation<IntTest>); 6] = [
    (".EQ", holds(IntTest::Equal, IN_ORDER)), (".NE", fails(IntTest::Equal, IN_ORDER)),
    (".LT", holds(IntTest::Less, IN_ORDER)),  (".GE", fails(IntTest::Less, IN_ORDER)),
    (".GT", holds(IntTest::Less, SWAPPED)),   (".LE", fails(IntTest::Less, SWAPPED)),
];

#[rustfmt::skip]
const FLOAT_RELATIONS: [(&str, Relation<FloatTest>); 14] = [
    (".EQ", holds(FloatTest::Equal, IN_ORDER)),       (".NEU", fails(FloatTest::Equal, IN_ORDER)),
    (".NE", holds(FloatTest::Unequal, IN_ORDER)),     (".EQU", fails(FloatTest::Unequal, IN_ORDER)),
    (".LT", holds(FloatTest::Less, IN_ORDER)),        (".GEU", fails(FloatTest::Less, IN_ORDER)),
    (".GT", holds(FloatTest::Less, SWAPPED)),         (".LEU", fails(FloatTest::Less, SWAPPED)),
    (".LE", holds(FloatTest::LessOrEqual, IN_ORDER)), (".GTU", fails(FloatTest::LessOrEqual, IN_ORDER)),
    (".GE", holds(FloatTest::LessOrEqual, SWAPPED)),  (".LTU", fails(FloatTest::LessOrEqual, SWAPPED)),
    (".NUM", holds(FloatTest::Ordered, IN_ORDER)),    (".NAN", fails(FloatTest::Ordered, IN_ORDER)),
];

/// The operation and the predicate that a comparison's answer is combined with.
#[derive(Clone, Copy)]
struct Combination {
    op: IntOp,
    other: Reg,
}

impl<T> Relation<T> {
    fn order(&self, [a, b]: [Reg; 2]) -> [Reg; 2] {
        if self.swaps { [b, a] } else { [a, b] }
    }
}

impl IntTest {
    fn of(self, class: Class, sign: Sign) -> Test {
        match self {
            IntTest::Equal => Test::Equal(class),
            IntTest::Less => Test::Less(class, sign),
        }
    }
}

impl Lowering<'_> {
    fn combination(&mut self, inst: &mut Cursor) -> Option<Combination> {
        let op = inst.pick(&[(".AND", IntOp::And), (".OR", IntOp::Or), (".XOR", IntOp::Xor)])?;
        Some(Combination { op, other: self.read_predicate(inst.operand()?)? })
    }

    fn combine(&mut self, Combination { op, other }: Combination, answer: Reg) -> Reg {
        self.int(op, answer, other)
    }

    /// Writes `answer` and its opposite, each combined.
    fn write_answers(&mut self, targets: [Operand; 2], combination: Combination, answer: Reg) -> Option<()> {
        self.write_if_wanted(Some(targets[0]), |this| this.combine(combination, answer))?;
        self.write_if_wanted(Some(targets[1]), |this| {
            let opposite = this.not(answer);
            this.combine(combination, opposite)
        })
    }

    /// Finishes a 64-bit comparison, given the answer for the low words. `highs` are in the order of the test.
    fn compare_high_words(&mut self, relation: Relation<IntTest>, sign: Sign, highs: [Reg; 2], low_answer: Reg) -> Reg {
        let Relation { test, negates, .. } = relation;
        let low_test = Op::Compare { test: test.of(Class::B32, Sign::Unsigned), negate: negates };
        if let Origin::Computed(op, lows) = self.origin(low_answer)
            && op == low_test
            && let known = [0, 1].map(|side| self.known_pair([lows[side], highs[side]]))
            && (0..2).any(|side| known[side].is_some_and(|whole| self.constant_value(whole).is_none()))
        {
            let wholes = [0, 1].map(|side| known[side].unwrap_or_else(|| self.pair([lows[side], highs[side]])));
            return self.compare(test.of(Class::B64, sign), negates, wholes);
        }
        let are_equal = self.equal(highs[0], highs[1]);
        let high_answer = self.compare(test.of(Class::B32, sign), negates, highs);
        self.select(are_equal, low_answer, high_answer)
    }

    /// Takes the instruction's relation and `.FTZ`, and gives a function that compares two floats by them.
    fn float_relation(inst: &mut Cursor, format: Format) -> Option<impl Fn(&mut Lowering, [Reg; 2]) -> Reg + use<>> {
        let relation = inst.pick(&FLOAT_RELATIONS)?;
        let flushes = inst.has(".FTZ");
        Some(move |this: &mut Lowering, values: [Reg; 2]| {
            let values = values.map(|value| this.flushed_if(flushes, value, format));
            this.compare(Test::Float(relation.test, format), relation.negates, relation.order(values))
        })
    }

    pub fn is_nan(&mut self, value: Reg, format: Format) -> Reg {
        self.compare(Test::Float(FloatTest::Ordered, format), true, [value, value])
    }
}

pub fn isetp(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let relation = inst.pick(&INTEGER_RELATIONS)?;
    let (class, sign) = compared_type(inst);
    let targets = inst.operands()?;
    let values = relation.order(this.read_each(inst.operands()?, class)?);
    let combination = this.combination(inst)?;
    let answer = if inst.has(".EX") {
        let low_answer = this.read_predicate(inst.operand()?).filter(|_| class == Class::B32)?;
        this.compare_high_words(relation, sign, values, low_answer)
    } else {
        this.compare(relation.test.of(class, sign), relation.negates, values)
    };
    this.write_answers(targets, combination, answer)
}

fn set_predicates(this: &mut Lowering, inst: &mut Cursor, format: Format) -> Option<()> {
    let relation = Lowering::float_relation(inst, format)?;
    let targets = inst.operands()?;
    let values = this.read_floats(inst, format)?;
    let combination = this.combination(inst)?;
    let answer = relation(this, values);
    this.write_answers(targets, combination, answer)
}

pub fn fsetp(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    set_predicates(this, inst, Format::F32)
}

/// With `.MIN` or `.MAX`, the first answer is whether `a` is that of the two, and the second whether both are NaN.
pub fn dsetp(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let Some(op) = inst.pick(&[(".MIN", FloatOp::Min), (".MAX", FloatOp::Max)]) else {
        return set_predicates(this, inst, Format::F64);
    };
    let targets: [Operand; 2] = inst.operands()?;
    let [a, b] = this.read_floats(inst, Format::F64)?;
    let combination = this.combination(inst)?;
    let chosen = this.float(op, Arithmetic::plain(Format::F64), &[a, b]);
    let are_both_nan = this.is_nan(chosen, Format::F64);
    let has_bits_of_a = this.equal(chosen, a);
    let is_number = this.not(are_both_nan);
    let answers = [this.int(IntOp::And, has_bits_of_a, is_number), are_both_nan];
    (0..2).try_for_each(|index| {
        this.write_if_wanted(Some(targets[index]), |this| this.combine(combination, answers[index]))
    })
}

pub fn fset(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let truth = if inst.has(".BF") { one(Format::F32) } else { u64::MAX };
    let relation = Lowering::float_relation(inst, Format::F32)?;
    let target = inst.operand()?;
    let values = this.read_floats(inst, Format::F32)?;
    let combination = this.combination(inst)?;
    let answer = relation(this, values);
    let answer = this.combine(combination, answer);
    let result = this.constant_if(answer, truth);
    this.write(target, result)
}

/// Takes the operands of a comparison of halves, and gives the answer for each half.
fn compare_halves(this: &mut Lowering, inst: &mut Cursor, format: Format) -> Option<([Reg; 2], Combination)> {
    let relation = Lowering::float_relation(inst, format)?;
    let operands = this.read_half_operands(inst, format)?;
    Some((this.for_each_half(operands, relation), this.combination(inst)?))
}

pub fn hsetp2(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let format = half_format(inst);
    let targets = inst.operands()?;
    let (answers, combination) = compare_halves(this, inst, format)?;
    if inst.has(".H_AND") {
        let both = this.int(IntOp::And, answers[0], answers[1]);
        return this.write_answers(targets, combination, both);
    }
    (0..2)
        .try_for_each(|half| this.write_if_wanted(Some(targets[half]), |this| this.combine(combination, answers[half])))
}

pub fn hset2(this: &mut Lowering, inst: &mut Cursor) -> Option<()> {
    let format = half_format(inst);
    let truth = if inst.has(".BF") { one(format) } else { 0xffff };
    let target = inst.operand()?;
    let (answers, combination) = compare_halves(this, inst, format)?;
    let halves = answers.map(|answer| {
        let answer = this.combine(combination, answer);
        this.constant_if(answer, truth)
    });
    let result = this.pack_halves(halves);
    this.write(target, result)
}
