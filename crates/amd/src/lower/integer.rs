//! Integer arithmetic, which both units share.

use lanescope_ir::IntOp::{self, Add, And, Max, Min, Mul, Or, ShiftLeft, ShiftRight, Sub, Xor};
use lanescope_ir::Sign::{Signed, Unsigned};
use lanescope_ir::{Class, Op, Reg, Sign, Test, WordOp};

use super::function::Lowering;
use super::values::{Fact, Value, sign};
use crate::Instruction;
use crate::masks::truth_table;
use crate::table::{Kind, Type};

/// Those that are two others in a row.
const CHAINS: [(&str, [IntOp; 2]); 8] = [
    ("add3", [Add, Add]),
    ("or3", [Or, Or]),
    ("xor3", [Xor, Xor]),
    ("xad", [Xor, Add]),
    ("and_or", [And, Or]),
    ("lshl_add", [ShiftLeft, Add]),
    ("lshl_or", [ShiftLeft, Or]),
    ("add_lshl", [Add, ShiftLeft]),
];

impl Lowering<'_, '_> {
    /// A shift looks only at the low bits of its count.
    fn apply(&mut self, op: IntOp, a: Reg, b: Reg, ty: Type) -> Reg {
        let b = if matches!(op, ShiftLeft | ShiftRight(_)) { self.with(And, b, u64::from(ty.bits) - 1) } else { b };
        self.int(op, a, b)
    }

    pub fn integer(&mut self, it: &Instruction, operands: &[Reg]) -> Option<Reg> {
        let stem = it.stem().trim_start_matches("pk_");
        let ty = it.opcode.result;
        let sign = sign(it.opcode.source);
        if it.clamps {
            return self.saturating(stem, ty, operands);
        }
        Some(match (stem, operands) {
            ("mov" | "sext" | "cvt", &[a]) => a,
            ("add" | "add_nc" | "addk", &[a, b]) => self.int(Add, a, b),
            ("sub" | "sub_nc", &[a, b]) | ("subrev_nc", &[b, a]) => self.int(Sub, a, b),
            ("mul" | "mul_lo" | "mulk", &[a, b]) => self.int(Mul, a, b),
            ("mul_hi", &[a, b]) => self.int(IntOp::MulHigh(sign), a, b),
            ("mad", &[a, b, c]) => self.compute(Op::Int(IntOp::MulAdd, Class::B32), &[a, b, c]),
            ("lshl", &[a, b]) | ("lshlrev", &[b, a]) => self.apply(ShiftLeft, a, b, ty),
            ("lshr" | "ashr", &[a, b]) | ("lshrrev" | "ashrrev", &[b, a]) => self.apply(ShiftRight(sign), a, b, ty),
            ("lshl1_add" | "lshl2_add" | "lshl3_add" | "lshl4_add", &[a, b]) => {
                let shifted = self.with(ShiftLeft, a, (stem.as_bytes()[4] - b'0').into());
                self.int(Add, shifted, b)
            }
            ("abs", &[a]) => self.unary(IntOp::Abs, a),
            ("absdiff", &[a, b]) => {
                let difference = self.int(Sub, a, b);
                self.unary(IntOp::Abs, difference)
            }
            ("sad", &[a, b, c]) if it.opcode.source.bits == 32 => {
                let [most, least] = [Max(Unsigned), Min(Unsigned)].map(|op| self.int(op, a, b));
                let distance = self.int(Sub, most, least);
                self.int(Add, distance, c)
            }
            ("cvt_pk", &[a, b]) if it.opcode.source.bits == 32 => {
                let [low, high] = [a, b].map(|value| self.clamp_to_half(value, sign, sign));
                self.with_half(low, high, true)
            }
            (_, &[a, b, c]) if CHAINS.iter().any(|(name, _)| *name == stem) => {
                let (_, [first, second]) = CHAINS.into_iter().find(|(name, _)| *name == stem)?;
                let partial = self.apply(first, a, b, ty);
                self.apply(second, partial, c, ty)
            }
            _ => match truth_table(stem) {
                Some(table) => self.bitwise(table, [*operands.first()?, *operands.last()?]),
                None => {
                    let extreme =
                        |this: &mut Self, is_max, a, b| this.int(if is_max { Max(sign) } else { Min(sign) }, a, b);
                    self.extremes(stem, operands, extreme).or_else(|| self.bits(it, operands))?
                }
            },
        })
    }

    /// The least, the greatest, the median, and their like.
    pub fn extremes(
        &mut self,
        stem: &str,
        operands: &[Reg],
        extreme: impl Fn(&mut Self, bool, Reg, Reg) -> Reg,
    ) -> Option<Reg> {
        Some(match (stem, operands) {
            ("min" | "max", &[a, b]) => extreme(self, stem == "max", a, b),
            ("min3" | "max3" | "minmax" | "maxmin", &[a, b, c]) => {
                let first = extreme(self, stem.starts_with("max"), a, b);
                extreme(self, matches!(stem, "max3" | "minmax"), first, c)
            }
            ("med3", &[a, b, c]) => {
                let [least, most] = [false, true].map(|is_max| extreme(self, is_max, a, b));
                let upper = extreme(self, false, most, c);
                extreme(self, true, least, upper)
            }
            _ => return None,
        })
    }

    /// Fields, counts and permutations.
    fn bits(&mut self, it: &Instruction, operands: &[Reg]) -> Option<Reg> {
        let stem = it.stem();
        let ty = it.opcode.source;
        let sign = sign(it.opcode.source);
        let class = if ty.bits == 64 { Class::B64 } else { Class::B32 };
        Some(match (stem, operands) {
            ("bfe", &[a, ref control @ ..]) => {
                let first = self.with(And, control[0], u64::from(ty.bits) - 1);
                let count = if let [_, count] = *control {
                    self.with(And, count, 31)
                } else {
                    self.field(control[0], 16, 7, Unsigned)
                };
                match [first, count].map(|it| self.b.constant_value(it)) {
                    [Some(first), Some(count)] => self.field(a, first, count, sign),
                    _ => self.compute(Op::Int(IntOp::Extract(sign), class), &[a, first, count]),
                }
            }
            ("bfm", &[count, first]) => {
                let ones = self.b.constant(u64::MAX, class);
                let upper = self.apply(ShiftLeft, ones, count, ty);
                let mask = self.not(upper);
                self.apply(ShiftLeft, mask, first, ty)
            }
            ("bfi", &[mask, a, b]) => {
                let table = self.number(0xca);
                self.compute(Op::Word(WordOp::Logic3), &[mask, a, b, table])
            }
            ("bitset0" | "bitset1", &[a, index]) => {
                let one = self.b.constant(1, class);
                let bit = self.apply(ShiftLeft, one, index, ty);
                self.bitwise(if stem == "bitset0" { 4 } else { 14 }, [a, bit])
            }
            ("alignbit" | "alignbyte", &[high, low, count]) => {
                let bits = self.with(ShiftLeft, count, if stem == "alignbit" { 0 } else { 3 });
                let bits = self.with(And, bits, 31);
                self.compute(Op::Word(WordOp::FunnelRight), &[low, high, bits])
            }
            ("perm", &[high, low, selectors]) => self.permute_bytes(high, low, selectors),
            ("pack_ll" | "pack_lh" | "pack_hl" | "pack_hh", _) => {
                let [low, high] = [0, 1].map(|index| {
                    let word = self.get_word(&it.sources[index], 0);
                    self.with(ShiftRight(Unsigned), word, if stem.as_bytes()[5 + index] == b'h' { 16 } else { 0 })
                });
                self.with_half(low, high, true)
            }
            ("brev" | "bfrev", &[a]) => self.unary(IntOp::ReverseBits, a),
            ("bcnt0" | "bcnt1", &[a]) => {
                let counted = if stem == "bcnt0" { self.not(a) } else { a };
                self.unary(IntOp::CountOnes, counted)
            }
            ("bcnt" | "mbcnt_lo", &[mut a, b]) => {
                if stem == "mbcnt_lo" {
                    let ones = self.number(u64::MAX);
                    let lane = self.lane();
                    let from_here = self.int(ShiftLeft, ones, lane);
                    a = self.bitwise(4, [a, from_here]);
                }
                let count = self.unary(IntOp::CountOnes, a);
                self.int(Add, count, b)
            }
            ("mbcnt_hi", &[_, b]) => b,
            ("clz" | "ctz" | "cls", &[a]) => {
                let signs = self.with(ShiftRight(Signed), a, u64::from(ty.bits) - 1);
                let searched = match stem {
                    "clz" => a,
                    "ctz" => self.unary(IntOp::ReverseBits, a),
                    _ => self.int(Xor, a, signs),
                };
                let is_empty = self.equals(searched, 0, false);
                let count = self.unary(IntOp::LeadingZeros, searched);
                self.choose(is_empty, u64::MAX, count)
            }
            _ => return None,
        })
    }

    /// A selector below 8 names a byte, one below 12 the sign of an odd byte, 12 gives 0 and any other 0xff.
    fn permute_bytes(&mut self, high: Reg, low: Reg, selectors: Reg) -> Reg {
        let nibbles = self.b.constant(0x0000_fdb9_7654_3210, Class::B64);
        let fills = self.number(12);
        let mut result = self.number(0);
        for first in [0, 8, 16, 24] {
            let selector = self.field(selectors, first, 8, Unsigned);
            let place = self.with(ShiftLeft, selector, 2);
            let nibble = self.int(ShiftRight(Unsigned), nibbles, place);
            let nibble = self.compute(Op::LowWord, &[nibble]);
            let chosen = self.compute(Op::Word(WordOp::PermuteBytes), &[low, high, nibble]);
            let is_zero = self.equals(selector, 12, false);
            let is_full = self.less(fills, selector, Unsigned);
            let byte = self.with(And, chosen, 0xff);
            let byte = [(is_zero, 0), (is_full, 0xff)]
                .into_iter()
                .fold(byte, |byte, (holds, fill)| self.choose(holds, fill, byte));
            let placed = self.with(ShiftLeft, byte, first);
            result = self.int(Or, result, placed);
        }
        result
    }

    /// On words, pairs or predicates.
    pub fn bitwise(&mut self, table: u8, [a, b]: [Reg; 2]) -> Reg {
        match table {
            3 => self.not(a),
            6 | 8 | 14 => {
                self.int([(6, Xor), (8, And)].into_iter().find(|row| row.0 == table).map_or(Or, |row| row.1), a, b)
            }
            4 | 13 => {
                let inverse = self.not(b);
                self.int(if table == 4 { And } else { Or }, a, inverse)
            }
            2 | 11 => self.bitwise(table ^ 6, [b, a]),
            _ => {
                let inverse = self.bitwise(table ^ 15, [a, b]);
                self.not(inverse)
            }
        }
    }

    pub fn clamp_to_half(&mut self, value: Reg, from: Sign, to: Sign) -> Reg {
        let capped = self.with(Min(from), value, if to == Signed { 0x7fff } else { 0xffff });
        self.with(Max(from), capped, if to == Signed { 0xffff_8000 } else { 0 })
    }

    fn saturating(&mut self, stem: &str, ty: Type, operands: &[Reg]) -> Option<Reg> {
        let (is_sum, a, b) = match (stem, operands) {
            ("add" | "add_nc", &[a, b]) => (true, a, b),
            ("sub" | "sub_nc", &[a, b]) | ("subrev_nc", &[b, a]) => (false, a, b),
            _ => return None,
        };
        if ty.bits == 16 {
            let exact = self.int(if is_sum { Add } else { Sub }, a, b);
            return Some(self.clamp_to_half(exact, Signed, sign(ty)));
        }
        Some(
            self.compute(
                Op::Word(if is_sum { WordOp::SaturatingAdd } else { WordOp::SaturatingSub }(sign(ty))),
                &[a, b],
            ),
        )
    }

    /// Gives the result and its carry or borrow. The upper half of a 64-bit operation is taken from that operation.
    pub fn add_with_carry(&mut self, op: IntOp, operands: [Value; 2], carry: Option<Reg>) -> (Reg, Reg) {
        let [a, b] = operands.map(|operand| self.word(operand));
        let partial = self.int(op, a, b);
        let overflows = if op == Add { self.less(partial, a, Unsigned) } else { self.less(a, b, Unsigned) };
        let Some(carry) = carry else {
            self.facts.insert(overflows, Fact::CarryOf { op, low: partial, operands });
            return (partial, overflows);
        };
        let is_at_limit = self.equals(partial, if op == Add { u32::MAX.into() } else { 0 }, false);
        let passes_on = self.int(And, carry, is_at_limit);
        let result = match self.facts.get(&carry).copied() {
            Some(Fact::CarryOf { op: earlier, low, operands: lows }) if earlier == op => {
                // The halves of a sum come in either order.
                let [straight, crossed] =
                    [[0, 1], [1, 0]].map(|order| [0, 1].map(|index| [lows[index], operands[order[index]]]));
                let mut fit =
                    |pairs: [[Value; 2]; 2]| pairs.into_iter().filter_map(|halves| self.known_pair(halves)).count();
                let pairs = if op == Add && fit(crossed) > fit(straight) { crossed } else { straight };
                let [x, y] = pairs.map(|halves| self.pair(halves));
                let whole = self.int(op, x, y);
                let [_, high] = self.split(whole, Some(low));
                self.word(high)
            }
            _ => {
                let zero = self.number(0);
                let unit = self.choose(carry, 1, zero);
                self.int(op, partial, unit)
            }
        };
        (result, self.int(Or, overflows, passes_on))
    }

    pub fn compare(&mut self, stem: &str, ty: Type, operands: &[Reg]) -> Option<Reg> {
        let (relation, &[a, b]) = (stem.rsplit('_').next()?, operands) else { return None };
        if ty.kind == Kind::Float {
            return self.compare_floats(relation, ty, a, b);
        }
        let equal = Test::Equal(self.b.class(a));
        let less = Test::Less(self.b.class(a), sign(ty));
        let (test, negate, operands) = match relation {
            "f" | "t" => return Some(self.truth(relation == "t")),
            "bitcmp0" | "bitcmp1" => {
                let shifted = self.apply(ShiftRight(Unsigned), a, b, ty);
                let bit = self.with(And, shifted, 1);
                return Some(self.equals(bit, 0, relation == "bitcmp1"));
            }
            "eq" | "ne" | "lg" => (equal, relation != "eq", [a, b]),
            "lt" | "ge" => (less, relation == "ge", [a, b]),
            _ => (less, relation == "le", [b, a]),
        };
        Some(self.compute(Op::Compare { test, negate }, &operands))
    }
}
