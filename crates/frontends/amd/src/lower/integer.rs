//! Integer arithmetic, for both the scalar and the vector ALU.

use lanescope_ir::IntOp::{self, Add, And, Max, Min, Mul, Or, ShiftLeft, ShiftRight, Sub, Xor};
use lanescope_ir::Sign::{Signed, Unsigned};
use lanescope_ir::{Class, Op, Reg, Sign, Test, WordOp};

use super::function::Lowering;
use super::values::{Fact, Value, sign};
use crate::Instruction;
use crate::masks::{truth, truth_table};
use crate::table::{Kind, Type};

/// Instructions that apply two operations in a row.
const FUSED_PAIRS: [(&str, [IntOp; 2]); 8] = [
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
    /// Applies `op`. A shift uses only the low bits of its count.
    fn int_with_masked_shift(&mut self, op: IntOp, a: Reg, b: Reg, ty: Type) -> Reg {
        let b = if matches!(op, ShiftLeft | ShiftRight(_)) { self.int_imm(And, b, u64::from(ty.bits) - 1) } else { b };
        self.int(op, a, b)
    }

    pub fn integer(&mut self, inst: &Instruction, operands: &[Reg]) -> Option<Reg> {
        let stem = inst.stem().trim_start_matches("pk_");
        let ty = inst.opcode.result;
        let sign = sign(inst.opcode.source);
        if inst.clamps {
            return self.saturating(stem, ty, operands);
        }
        Some(match (stem, operands) {
            ("mov" | "sext" | "cvt", &[a]) => a,
            ("add" | "add_nc" | "addk", &[a, b]) => self.int(Add, a, b),
            ("sub" | "sub_nc", &[a, b]) | ("subrev_nc", &[b, a]) => self.int(Sub, a, b),
            ("mul" | "mul_lo" | "mulk", &[a, b]) => self.int(Mul, a, b),
            ("mul_hi", &[a, b]) => self.int(IntOp::MulHigh(sign), a, b),
            ("mad", &[a, b, c]) => self.compute(Op::Int(IntOp::MulAdd, Class::B32), &[a, b, c]),
            ("lshl", &[a, b]) | ("lshlrev", &[b, a]) => self.int_with_masked_shift(ShiftLeft, a, b, ty),
            ("lshr" | "ashr", &[a, b]) | ("lshrrev" | "ashrrev", &[b, a]) => {
                self.int_with_masked_shift(ShiftRight(sign), a, b, ty)
            }
            ("lshl1_add" | "lshl2_add" | "lshl3_add" | "lshl4_add", &[a, b]) => {
                let shifted = self.int_imm(ShiftLeft, a, (stem.as_bytes()[4] - b'0').into());
                self.int(Add, shifted, b)
            }
            ("abs", &[a]) => self.unary(IntOp::Abs, a),
            ("absdiff", &[a, b]) => {
                let difference = self.int(Sub, a, b);
                self.unary(IntOp::Abs, difference)
            }
            ("sad", &[a, b, c]) if inst.opcode.source.bits == 32 => {
                let [most, least] = [Max(Unsigned), Min(Unsigned)].map(|op| self.int(op, a, b));
                let distance = self.int(Sub, most, least);
                self.int(Add, distance, c)
            }
            ("cvt_pk", &[a, b]) if inst.opcode.source.bits == 32 => {
                let [low, high] = [a, b].map(|value| self.clamp_to_half(value, sign, sign));
                self.insert_half(low, high, true)
            }
            (_, &[a, b, c]) if FUSED_PAIRS.iter().any(|(name, _)| *name == stem) => {
                let (_, [first, second]) = FUSED_PAIRS.into_iter().find(|(name, _)| *name == stem)?;
                let partial = self.int_with_masked_shift(first, a, b, ty);
                self.int_with_masked_shift(second, partial, c, ty)
            }
            _ => match truth_table(stem) {
                Some(table) => self.bitwise(table, [*operands.first()?, *operands.last()?]),
                None => {
                    let min_or_max =
                        |this: &mut Self, is_max, a, b| this.int(if is_max { Max(sign) } else { Min(sign) }, a, b);
                    self.min_max(stem, operands, min_or_max).or_else(|| self.bit_manipulation(inst, operands))?
                }
            },
        })
    }

    /// Lowers the minimum, maximum and median instructions in terms of `min_or_max`, whose flag asks for the maximum.
    pub fn min_max(
        &mut self,
        stem: &str,
        operands: &[Reg],
        min_or_max: impl Fn(&mut Self, bool, Reg, Reg) -> Reg,
    ) -> Option<Reg> {
        Some(match (stem, operands) {
            ("min" | "max", &[a, b]) => min_or_max(self, stem == "max", a, b),
            ("min3" | "max3" | "minmax" | "maxmin", &[a, b, c]) => {
                let first = min_or_max(self, stem.starts_with("max"), a, b);
                min_or_max(self, matches!(stem, "max3" | "minmax"), first, c)
            }
            ("med3", &[a, b, c]) => {
                let [least, most] = [false, true].map(|is_max| min_or_max(self, is_max, a, b));
                let upper = min_or_max(self, false, most, c);
                min_or_max(self, true, least, upper)
            }
            _ => return None,
        })
    }

    /// Lowers bit fields, bit counts and byte permutations.
    fn bit_manipulation(&mut self, inst: &Instruction, operands: &[Reg]) -> Option<Reg> {
        let stem = inst.stem();
        let ty = inst.opcode.source;
        let sign = sign(inst.opcode.source);
        let class = if ty.bits == 64 { Class::B64 } else { Class::B32 };
        Some(match (stem, operands) {
            ("bfe", &[a, ref control @ ..]) => {
                let first = self.int_imm(And, control[0], u64::from(ty.bits) - 1);
                let count = if let [_, count] = *control {
                    self.int_imm(And, count, 31)
                } else {
                    self.extract_bits(control[0], 16, 7, Unsigned)
                };
                match [first, count].map(|reg| self.b.constant_value(reg)) {
                    [Some(first), Some(count)] => self.extract_bits(a, first, count, sign),
                    _ => self.compute(Op::Int(IntOp::Extract(sign), class), &[a, first, count]),
                }
            }
            ("bfm", &[count, first]) => {
                let ones = self.b.constant(u64::MAX, class);
                let upper = self.int_with_masked_shift(ShiftLeft, ones, count, ty);
                let mask = self.not(upper);
                self.int_with_masked_shift(ShiftLeft, mask, first, ty)
            }
            ("bfi", &[mask, a, b]) => {
                let table = self.const_u32(0xca);
                self.compute(Op::Word(WordOp::Logic3), &[mask, a, b, table])
            }
            ("bitset0" | "bitset1", &[a, index]) => {
                let one = self.b.constant(1, class);
                let bit = self.int_with_masked_shift(ShiftLeft, one, index, ty);
                self.bitwise(if stem == "bitset0" { truth::AND_NOT_B } else { truth::OR }, [a, bit])
            }
            ("alignbit" | "alignbyte", &[high, low, count]) => {
                let bits = self.int_imm(ShiftLeft, count, if stem == "alignbit" { 0 } else { 3 });
                let bits = self.int_imm(And, bits, 31);
                self.compute(Op::Word(WordOp::FunnelRight), &[low, high, bits])
            }
            ("perm", &[high, low, selectors]) => self.permute_bytes(high, low, selectors),
            ("pack_ll" | "pack_lh" | "pack_hl" | "pack_hh", _) => {
                let [low, high] = [0, 1].map(|index| {
                    let word = self.get_word(&inst.sources[index], 0);
                    self.int_imm(ShiftRight(Unsigned), word, if stem.as_bytes()[5 + index] == b'h' { 16 } else { 0 })
                });
                self.insert_half(low, high, true)
            }
            ("brev" | "bfrev", &[a]) => self.unary(IntOp::ReverseBits, a),
            ("bcnt0" | "bcnt1", &[a]) => {
                let counted = if stem == "bcnt0" { self.not(a) } else { a };
                self.unary(IntOp::CountOnes, counted)
            }
            ("bcnt" | "mbcnt_lo", &[mut a, b]) => {
                if stem == "mbcnt_lo" {
                    let ones = self.const_u32(u64::MAX);
                    let lane = self.lane();
                    let from_here = self.int(ShiftLeft, ones, lane);
                    a = self.bitwise(truth::AND_NOT_B, [a, from_here]);
                }
                let count = self.unary(IntOp::CountOnes, a);
                self.int(Add, count, b)
            }
            ("mbcnt_hi", &[_, b]) => b,
            ("clz" | "ctz" | "cls", &[a]) => {
                let signs = self.int_imm(ShiftRight(Signed), a, u64::from(ty.bits) - 1);
                let searched = match stem {
                    "clz" => a,
                    "ctz" => self.unary(IntOp::ReverseBits, a),
                    _ => self.int(Xor, a, signs),
                };
                let is_empty = self.equals(searched, 0, false);
                let count = self.unary(IntOp::LeadingZeros, searched);
                self.select_imm(is_empty, u64::MAX, count)
            }
            _ => return None,
        })
    }

    /// A selector below 8 names a byte, one below 12 the sign of an odd byte, 12 gives 0 and any other 0xff.
    fn permute_bytes(&mut self, high: Reg, low: Reg, selectors: Reg) -> Reg {
        let nibbles = self.b.constant(0x0000_fdb9_7654_3210, Class::B64);
        let fills = self.const_u32(12);
        let mut result = self.const_u32(0);
        for first in [0, 8, 16, 24] {
            let selector = self.extract_bits(selectors, first, 8, Unsigned);
            let shift = self.int_imm(ShiftLeft, selector, 2);
            let nibble = self.int(ShiftRight(Unsigned), nibbles, shift);
            let nibble = self.compute(Op::LowWord, &[nibble]);
            let chosen = self.compute(Op::Word(WordOp::PermuteBytes), &[low, high, nibble]);
            let is_zero = self.equals(selector, 12, false);
            let is_full = self.less(fills, selector, Unsigned);
            let byte = self.int_imm(And, chosen, 0xff);
            let byte = [(is_zero, 0), (is_full, 0xff)]
                .into_iter()
                .fold(byte, |byte, (holds, fill)| self.select_imm(holds, fill, byte));
            let placed = self.int_imm(ShiftLeft, byte, first);
            result = self.int(Or, result, placed);
        }
        result
    }

    /// Applies the operation with this truth `table` to words, pairs or predicates.
    pub fn bitwise(&mut self, table: u8, [a, b]: [Reg; 2]) -> Reg {
        match table {
            truth::NOT_A => self.not(a),
            truth::XOR => self.int(Xor, a, b),
            truth::AND => self.int(And, a, b),
            truth::OR => self.int(Or, a, b),
            truth::AND_NOT_B | truth::OR_NOT_B => {
                let inverse = self.not(b);
                self.int(if table == truth::AND_NOT_B { And } else { Or }, a, inverse)
            }
            // Exchanging the two middle rows of the table swaps the operands.
            truth::AND_NOT_A | truth::OR_NOT_A => self.bitwise(table ^ 0b0110, [b, a]),
            _ => {
                let inverse = self.bitwise(table ^ truth::ALL, [a, b]);
                self.not(inverse)
            }
        }
    }

    pub fn clamp_to_half(&mut self, value: Reg, from: Sign, to: Sign) -> Reg {
        let capped = self.int_imm(Min(from), value, if to == Signed { 0x7fff } else { 0xffff });
        self.int_imm(Max(from), capped, if to == Signed { 0xffff_8000 } else { 0 })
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

    /// Returns the result and its carry or borrow. If `carry` comes from the low halves of a 64-bit operation, the
    /// result is the high half of one 64-bit instruction.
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
                let zero = self.const_u32(0);
                let unit = self.select_imm(carry, 1, zero);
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
            "f" | "t" => return Some(self.const_bool(relation == "t")),
            "bitcmp0" | "bitcmp1" => {
                let shifted = self.int_with_masked_shift(ShiftRight(Unsigned), a, b, ty);
                let bit = self.int_imm(And, shifted, 1);
                return Some(self.equals(bit, 0, relation == "bitcmp1"));
            }
            "eq" | "ne" | "lg" => (equal, relation != "eq", [a, b]),
            "lt" | "ge" => (less, relation == "ge", [a, b]),
            _ => (less, relation == "le", [b, a]),
        };
        Some(self.compute(Op::Compare { test, negate }, &operands))
    }
}
