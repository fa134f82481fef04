//! The integer operations, each defined for one lane. In a `lanewise!`, the optional second closure is a
//! [rule](super::rules): a shortcut that gives the whole group's result without visiting the lanes.

use lanescope_ir::Sign::{self, Signed, Unsigned};
use lanescope_ir::{Class, Encoding, IntOp, ShuffleMode, WordOp};

use super::float::wrap_to_word;
use super::lanewise::lanewise;
use super::rules;
use crate::inst::Handler;
use crate::lanes::Value;
use crate::simd::Simd;

/// Defines a module with the operations that exist for both 32 and 64 bits. `$U` and `$S` are the unsigned and the
/// signed type, and `$UU` and `$SS` are twice as wide. `$divide` need not handle a zero divisor, but must not panic on
/// it.
macro_rules! int_ops {
    ($module:ident: $class:ident, $U:ty, $S:ty, twice: $UU:ty, $SS:ty, divide: |$a:ident, $b:ident| $divide:expr) => {
        pub(super) mod $module {
            use super::*;

            const CLASS: Class = Class::$class;
            const BITS: u32 = <$U>::BITS;

            #[inline(always)]
            fn shift_left(a: $U, count: u32) -> $U {
                a.unbounded_shl(count)
            }

            #[inline(always)]
            fn shift_right_signed(a: $S, count: u32) -> $S {
                a >> count.min(BITS - 1)
            }

            #[inline(always)]
            fn low_bits(count: u32) -> $U {
                !shift_left(<$U>::MAX, count)
            }

            /// `result`, or all ones if `divisor` is zero.
            #[inline(always)]
            fn or_all_ones(divisor: $U, result: $U) -> $U {
                if divisor == 0 { <$U>::MAX } else { result }
            }

            #[inline(always)]
            fn quotient($a: $U, $b: $U) -> $U {
                $divide
            }

            #[inline(always)]
            fn signed_quotient(a: $S, b: $S) -> $U {
                let magnitude = quotient(a.unsigned_abs(), b.unsigned_abs());
                if (a ^ b) < 0 { magnitude.wrapping_neg() } else { magnitude }
            }

            #[inline(always)]
            fn remainder(a: $U, b: $U, quotient: $U) -> $U {
                or_all_ones(b, a.wrapping_sub(quotient.wrapping_mul(b)))
            }

            #[inline(always)]
            fn extract_signed(a: $S, position: u32, length: u32) -> $S {
                let spare = BITS - length.min(BITS);
                shift_right_signed(shift_left(shift_right_signed(a, position) as $U, spare) as $S, spare)
            }

            pub fn arithmetic(op: IntOp, simd: Simd) -> Handler {
                macro_rules! logical {
                    ($operator:tt) => {
                        lanewise!(simd, |a: $U, b: $U| a $operator b, |args| {
                            rules::logical(CLASS, args, |a, b| a $operator b)
                        })
                    };
                }
                match op {
                    IntOp::Add => lanewise!(simd, |a: $U, b: $U| a.wrapping_add(b), |args| {
                        rules::add(CLASS, args.get(0), args.get(1))
                    }),
                    IntOp::Sub => lanewise!(simd, |a: $U, b: $U| a.wrapping_sub(b), |args| {
                        rules::subtract(CLASS, args.get(0), args.get(1))
                    }),
                    IntOp::Mul => lanewise!(simd, |a: $U, b: $U| a.wrapping_mul(b), |args| {
                        rules::multiply_add(CLASS, args.get(0), args.get(1), &Value::Uniform(0))
                    }),
                    IntOp::MulAdd => lanewise!(simd, |a: $U, b: $U, c: $U| a.wrapping_mul(b).wrapping_add(c), |args| {
                        rules::multiply_add(CLASS, args.get(0), args.get(1), args.get(2))
                    }),
                    IntOp::MulHigh(Unsigned) => lanewise!(simd, |a: $U, b: $U| ((a as $UU * b as $UU) >> BITS) as $U),
                    IntOp::MulHigh(Signed) => lanewise!(simd, |a: $S, b: $S| ((a as $SS * b as $SS) >> BITS) as $S),
                    IntOp::Div(Unsigned) => lanewise!(simd, |a: $U, b: $U| or_all_ones(b, quotient(a, b)), |args| {
                        rules::divide(CLASS, args, |a, b| a >> b.ilog2())
                    }),
                    IntOp::Div(Signed) => {
                        lanewise!(simd, |a: $S, b: $S| or_all_ones(b as $U, signed_quotient(a, b)), |args| {
                            rules::divide(CLASS, args, |a, b| a >> b.ilog2())
                        })
                    }
                    IntOp::Rem(Unsigned) => lanewise!(simd, |a: $U, b: $U| remainder(a, b, quotient(a, b)), |args| {
                        rules::divide(CLASS, args, |a, b| a & (b - 1))
                    }),
                    IntOp::Rem(Signed) => {
                        lanewise!(simd, |a: $S, b: $S| remainder(a as $U, b as $U, signed_quotient(a, b)), |args| {
                            rules::divide(CLASS, args, |a, b| a & (b - 1))
                        })
                    }
                    IntOp::Min(Unsigned) => lanewise!(simd, |a: $U, b: $U| a.min(b), |args| {
                        rules::min_or_max(CLASS, Unsigned, true, args)
                    }),
                    IntOp::Min(Signed) => lanewise!(simd, |a: $S, b: $S| a.min(b), |args| {
                        rules::min_or_max(CLASS, Signed, true, args)
                    }),
                    IntOp::Max(Unsigned) => lanewise!(simd, |a: $U, b: $U| a.max(b), |args| {
                        rules::min_or_max(CLASS, Unsigned, false, args)
                    }),
                    IntOp::Max(Signed) => lanewise!(simd, |a: $S, b: $S| a.max(b), |args| {
                        rules::min_or_max(CLASS, Signed, false, args)
                    }),
                    IntOp::Abs => lanewise!(simd, |a: $S| a.wrapping_abs()),
                    IntOp::And => logical!(&),
                    IntOp::Or => logical!(|),
                    IntOp::Xor => logical!(^),
                    IntOp::ShiftLeft => {
                        lanewise!(simd, |a: $U, b: u32| shift_left(a, b), |args| {
                            rules::shift_left(CLASS, args.get(0), args.get(1))
                        })
                    }
                    IntOp::ShiftRight(Unsigned) => lanewise!(simd, |a: $U, b: u32| a.unbounded_shr(b), |args| {
                        rules::bitwise(CLASS, args.get(0), args.get(1), |a, b| a.unbounded_shr(b as u32))
                    }),
                    IntOp::ShiftRight(Signed) => lanewise!(simd, |a: $S, b: u32| shift_right_signed(a, b), |args| {
                        rules::bitwise(CLASS, args.get(0), args.get(1), |a, b| {
                            shift_right_signed(a as $S, b as u32) as u64
                        })
                    }),
                    IntOp::CountOnes => lanewise!(simd, |a: $U| a.count_ones()),
                    IntOp::LeadingZeros => lanewise!(simd, |a: $U| a.leading_zeros()),
                    IntOp::ReverseBits => lanewise!(simd, |a: $U| a.reverse_bits()),
                    IntOp::Extract(Unsigned) => {
                        lanewise!(simd, |a: $U, b: u32, c: u32| a.unbounded_shr(b & 0xff) & low_bits(c & 0xff))
                    }
                    IntOp::Extract(Signed) => lanewise!(simd, |a: $S, b: u32, c: u32| extract_signed(a, b & 0xff, c & 0xff)),
                    IntOp::Insert => lanewise!(simd, |a: $U, b: $U, c: u32, d: u32| {
                        let field = shift_left(low_bits(d & 0xff), c & 0xff);
                        (shift_left(a, c & 0xff) & field) | (b & !field)
                    }),
                }
            }

            pub fn equal(simd: Simd) -> Handler {
                lanewise!(simd, |a: $U, b: $U| a == b, |args| rules::equal(CLASS, args))
            }

            pub fn less(sign: Sign, simd: Simd) -> Handler {
                match sign {
                    Unsigned => lanewise!(simd, |a: $U, b: $U| a < b, |args| rules::less(CLASS, Unsigned, args)),
                    Signed => lanewise!(simd, |a: $S, b: $S| a < b, |args| rules::less(CLASS, Signed, args)),
                }
            }
        }
    };
}

// No processor divides integers in vectors, but double precision gives a 32-bit quotient exactly.
int_ops!(narrow: B32, u32, i32, twice: u64, i64, divide: |a, b| wrap_to_word((f64::from(a) / f64::from(b)).trunc()));
int_ops!(wide: B64, u64, i64, twice: u128, i128, divide: |a, b| a / b.max(1));

pub(super) fn extend(sign: Sign, simd: Simd) -> Handler {
    match sign {
        Unsigned => lanewise!(simd, |a: u32| u64::from(a), |args| rules::extend(Unsigned, args)),
        Signed => lanewise!(simd, |a: i32| i64::from(a), |args| rules::extend(Signed, args)),
    }
}

pub(super) fn wide_mul_add(sign: Sign, simd: Simd) -> Handler {
    match sign {
        Unsigned => lanewise!(simd, |a: u32, b: u32, c: u64| c.wrapping_add(u64::from(a) * u64::from(b)), |args| {
            rules::wide_multiply_add(Unsigned, args)
        }),
        Signed => lanewise!(simd, |a: i32, b: i32, c: i64| c.wrapping_add(i64::from(a) * i64::from(b)), |args| {
            rules::wide_multiply_add(Signed, args)
        }),
    }
}

/// The operations that exist only for 32 bits.
pub(super) fn word(op: WordOp, simd: Simd) -> Handler {
    macro_rules! dot {
        ($A:ty, $B:ty) => {
            lanewise!(simd, |a: u32, b: u32, c: i32| {
                let product = |shift: u32| i32::from((a >> shift) as $A) * i32::from((b >> shift) as $B);
                c.wrapping_add(product(0) + product(8) + product(16) + product(24))
            })
        };
    }
    macro_rules! shuffle {
        ($mode:ident) => {
            lanewise!(simd, |a: u32, b: u32, c: u32| shuffle_source(ShuffleMode::$mode, a, b, c))
        };
    }
    macro_rules! by_encoding {
        ($encoding:expr, $E:ident => $body:expr) => {
            by_encoding!($encoding, $E => $body, E5m2 E4m3 E3m2 E2m3 E2m1)
        };
        ($encoding:expr, $E:ident => $body:expr, $($variant:ident)*) => {
            match $encoding {
                $(Encoding::$variant => {
                    const $E: Encoding = Encoding::$variant;
                    $body
                })*
                Encoding::Tf32 | Encoding::Bf16 | Encoding::F16 => unreachable!("these have more than 8 bits"),
            }
        };
    }
    match op {
        WordOp::Encode(encoding) => by_encoding!(encoding, E => lanewise!(simd, |a: f32| E.encode(a))),
        WordOp::Decode(encoding) => by_encoding!(encoding, E => lanewise!(simd, |a: u32| E.decode(a))),
        WordOp::SaturatingAdd(Unsigned) => lanewise!(simd, |a: u32, b: u32| a.saturating_add(b)),
        WordOp::SaturatingAdd(Signed) => lanewise!(simd, |a: i32, b: i32| a.saturating_add(b)),
        WordOp::SaturatingSub(Unsigned) => lanewise!(simd, |a: u32, b: u32| a.saturating_sub(b)),
        WordOp::SaturatingSub(Signed) => lanewise!(simd, |a: i32, b: i32| a.saturating_sub(b)),
        WordOp::FunnelLeft => {
            lanewise!(simd, |a: u32, b: u32, c: u32| b.unbounded_shl(c) | a.unbounded_shr(32 - c.min(32)))
        }
        WordOp::FunnelRight => {
            lanewise!(simd, |a: u32, b: u32, c: u32| a.unbounded_shr(c) | b.unbounded_shl(32 - c.min(32)))
        }
        WordOp::PermuteBytes => lanewise!(simd, |a: u32, b: u32, c: u32| permute_bytes(a, b, c)),
        WordOp::Logic3 => lanewise!(simd, |a: u32, b: u32, c: u32, d: u32| logic3(a, b, c, d)),
        WordOp::NthSetBit => lanewise!(simd, |a: u32, b: u32, c: i32| nth_set_bit(a, b, c)),
        WordOp::DotBytes(Unsigned, Unsigned) => dot!(u8, u8),
        WordOp::DotBytes(Unsigned, Signed) => dot!(u8, i8),
        WordOp::DotBytes(Signed, Unsigned) => dot!(i8, u8),
        WordOp::DotBytes(Signed, Signed) => dot!(i8, i8),
        WordOp::ShuffleSource(ShuffleMode::Up) => shuffle!(Up),
        WordOp::ShuffleSource(ShuffleMode::Down) => shuffle!(Down),
        WordOp::ShuffleSource(ShuffleMode::Butterfly) => shuffle!(Butterfly),
        WordOp::ShuffleSource(ShuffleMode::Index) => shuffle!(Index),
    }
}

#[inline(always)]
pub(super) fn concatenate(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// PTX's `prmt` in its default mode.
#[inline(always)]
fn permute_bytes(low: u32, high: u32, selectors: u32) -> u32 {
    let byte = |index: u32| {
        let selector = selectors >> (4 * index);
        let byte = (if selector & 4 == 0 { low } else { high } >> (8 * (selector & 3))) & 0xff;
        (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * index)
    };
    byte(0) | byte(1) | byte(2) | byte(3)
}

/// PTX's `lop3`: `table` is the truth table of a function of three bits.
#[inline(always)]
fn logic3(a: u32, b: u32, c: u32, table: u32) -> u32 {
    let choose = |condition: u32, then: u32, otherwise: u32| (condition & then) | (!condition & otherwise);
    let entry = |row: u32| (table >> row & 1).wrapping_neg();
    let by_c = |row: u32| choose(c, entry(row + 1), entry(row));
    choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0)))
}

/// PTX's `fns`.
fn nth_set_bit(mask: u32, base: u32, offset: i32) -> u32 {
    let is_set = |bit: &u32| mask.unbounded_shr(*bit) & 1 != 0;
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        _ if base >= 32 => None,
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(u32::MAX)
}

/// The lane that PTX's `shfl` reads. If that is out of range, gives `lane` itself with the sign bit set.
#[inline(always)]
fn shuffle_source(mode: ShuffleMode, lane: u32, distance: u32, control: u32) -> u32 {
    let lane = (lane & 31) as i32;
    let distance = (distance & 31) as i32;
    let clamp = (control & 31) as i32;
    let segment = (control >> 8 & 31) as i32;
    let limit = (lane & segment) | (clamp & !segment);
    let source = match mode {
        ShuffleMode::Up => lane - distance,
        ShuffleMode::Down => lane + distance,
        ShuffleMode::Butterfly => lane ^ distance,
        ShuffleMode::Index => (lane & segment) | (distance & !segment),
    };
    let is_valid = if mode == ShuffleMode::Up { source >= limit } else { source <= limit };
    (if is_valid { source } else { lane | i32::MIN }) as u32
}
