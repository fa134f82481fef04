//! Which bits of a result are undefined, given those of the operands.
//!
//! Compilers pack fields into words, copy padding, and compute on values that they will not select. So a rule must be
//! exact wherever defined bits decide the result alone.

use lanescope_ir::{AtomicOp, Class, Format, IntOp, Op, Sign, Test, WordOp};

/// A value with its shadow, which has a set bit for each undefined bit of the value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bits {
    pub value: u64,
    pub undefined: u64,
}

impl Bits {
    /// The value with each undefined bit cleared.
    fn least(self) -> u64 {
        self.value & !self.undefined
    }

    /// The value with each undefined bit set.
    fn greatest(self) -> u64 {
        self.value | self.undefined
    }

    fn not(self) -> Bits {
        Bits { value: !self.value, ..self }
    }

    /// A carry is undefined where the least and the greatest possible sum differ.
    fn undefined_in_sum(self, other: Bits) -> u64 {
        let carries = self.least().wrapping_add(other.least()) ^ self.greatest().wrapping_add(other.greatest());
        self.undefined | other.undefined | carries
    }

    fn times(self, other: Bits) -> Bits {
        // An undefined bit of `a` reaches each higher bit of the product, unless `b` makes the product 0 or a shift.
        let spread_from = |a: Bits, b: Bits| match b.greatest() {
            0 => 0,
            most if most.is_power_of_two() && b.undefined == 0 => a.undefined << most.ilog2(),
            most => (a.undefined | a.undefined.wrapping_neg()) << most.trailing_zeros(),
        };
        Bits {
            value: self.value.wrapping_mul(other.value),
            undefined: spread_from(self, other) | spread_from(other, self),
        }
    }

    /// A defined 0 in either operand makes that bit of the result defined.
    fn undefined_in_and(self, other: Bits) -> u64 {
        (self.undefined | other.undefined) & self.greatest() & other.greatest()
    }
}

fn all_if(condition: bool) -> u64 {
    if condition { u64::MAX } else { 0 }
}

/// If `op` only moves bits, the number of leading operands that they come from. `op` can then move their shadows too.
pub fn moved_operands(op: Op) -> Option<usize> {
    match op {
        Op::Move(_) | Op::Extend(_) | Op::LowWord | Op::HighWord => Some(1),
        Op::Int(IntOp::ShiftLeft | IntOp::ShiftRight(_) | IntOp::ReverseBits | IntOp::Extract(_), _) => Some(1),
        Op::Concatenate | Op::Int(IntOp::Insert, _) => Some(2),
        Op::Word(WordOp::FunnelLeft | WordOp::FunnelRight | WordOp::PermuteBytes) => Some(2),
        _ => None,
    }
}

/// The undefined bits of the result of `op`, given its operands in order. Operands that it lacks are defined zeros.
pub fn undefined(op: Op, [a, b, c, d]: [Bits; 4]) -> u64 {
    let any = a.undefined | b.undefined | c.undefined | d.undefined;
    let bits = match op {
        Op::Select(_) if c.undefined != 0 => a.undefined | b.undefined | (a.value ^ b.value),
        Op::Select(_) => if c.value != 0 { a } else { b }.undefined,
        Op::Int(IntOp::And, _) => a.undefined_in_and(b),
        Op::Int(IntOp::Or, _) => a.not().undefined_in_and(b.not()),
        Op::Int(IntOp::Xor, _) => any,
        Op::Int(IntOp::Add, _) => a.undefined_in_sum(b),
        Op::Int(IntOp::Sub, _) => a.not().undefined_in_sum(b),
        Op::Int(IntOp::Mul, _) => a.times(b).undefined,
        Op::Int(IntOp::MulAdd, _) => a.times(b).undefined_in_sum(c),
        Op::WideMulAdd(Sign::Unsigned) => a.times(b).undefined_in_sum(c),
        Op::Word(WordOp::Logic3) if d.undefined == 0 => {
            // `d` is the truth table of `lop3`. A bit is undefined if the rows that it can select give both 0 and 1.
            let can_be = |bits: Bits, one: u64| if one != 0 { bits } else { bits.not() }.greatest();
            let mut outcomes = [0; 2];
            for row in 0..8 {
                outcomes[(d.value >> row & 1) as usize] |= can_be(a, row & 4) & can_be(b, row & 2) & can_be(c, row & 1);
            }
            outcomes[0] & outcomes[1]
        }
        Op::Compare { test: Test::Equal(_), .. } => all_if(any != 0 && (a.value ^ b.value) & !any == 0),
        Op::Compare { test: Test::Less(class, sign), .. } => {
            let bias = if sign == Sign::Signed { class.ones() / 2 + 1 } else { 0 };
            let [a, b] = [a, b].map(|bits| Bits { value: bits.value ^ bias, ..bits });
            all_if((a.least() < b.greatest()) != (a.greatest() < b.least()))
        }
        Op::Compare { test: Test::Float(_, format), .. }
        | Op::Float { format, .. }
        | Op::FloatToFloat { from: format, .. }
        | Op::FloatToInt { from: format, .. } => {
            let used_bits = if matches!(format, Format::F16 | Format::Bf16) { 0xffff } else { Class::B64.ones() };
            all_if(any & used_bits != 0)
        }
        _ => all_if(any != 0),
    };
    bits & op.class().ones()
}

/// The undefined bits that an atomic leaves in memory whose undefined bits were `old`.
pub fn after_atomic(op: AtomicOp, old: u64, operand: Bits) -> u64 {
    match op {
        AtomicOp::Exchange => operand.undefined,
        AtomicOp::And => (old | operand.undefined) & operand.greatest(),
        AtomicOp::Or => (old | operand.undefined) & !operand.least(),
        AtomicOp::Xor | AtomicOp::CompareExchange => old | operand.undefined,
        _ => all_if(old | operand.undefined != 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Reference = fn(u32, u32, u32) -> u32;

    /// The bits of the result that the undefined bits of three nibbles can change.
    fn changeable(reference: Reference, [a, b, c, _]: [Bits; 4]) -> u64 {
        let choices = |bits: Bits| (0..16).map(move |noise| (bits.value ^ noise & bits.undefined) as u32);
        let usual = reference(a.value as u32, b.value as u32, c.value as u32);
        let results =
            choices(a).flat_map(|a| choices(b).flat_map(move |b| choices(c).map(move |c| reference(a, b, c))));
        results.fold(0, |changed, result| changed | result ^ usual).into()
    }

    #[test]
    fn no_rule_misses_a_bit_and_most_are_exact() {
        let int = |op| Op::Int(op, Class::B32);
        let compare = |test| Op::Compare { test, negate: false };
        let rules: [(Op, Reference, bool); 10] = [
            (int(IntOp::And), |a, b, _| a & b, true),
            (int(IntOp::Or), |a, b, _| a | b, true),
            (int(IntOp::Add), |a, b, _| a + b, true),
            (int(IntOp::Sub), |a, b, _| a.wrapping_sub(b), true),
            (int(IntOp::MulAdd), |a, b, c| a * b + c, false),
            (Op::Word(WordOp::Logic3), |a, b, c| a & b | !a & c, true),
            (compare(Test::Equal(Class::B32)), |a, b, _| (a == b).into(), true),
            (compare(Test::Less(Class::B32, Sign::Unsigned)), |a, b, _| (a < b).into(), true),
            (compare(Test::Less(Class::B32, Sign::Signed)), |a, b, _| (a < b).into(), true),
            (int(IntOp::Min(Sign::Signed)), |a, b, _| a.min(b), false),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for (op, reference, is_exact) in rules.into_iter().cycle().take(2000) {
            let mut operands =
                [(); 4].map(|()| Bits { value: random.u64(..16), undefined: random.u64(..16) & random.u64(..) });
            operands[3] = Bits { value: 0xca, undefined: 0 };
            if matches!(op, Op::Compare { .. }) {
                operands[2].undefined = 0;
            }
            let found = undefined(op, operands);
            let truth = changeable(reference, operands);
            assert_eq!(if is_exact { found } else { found & truth }, truth, "{op:?} of {operands:?}");
        }
    }
}
