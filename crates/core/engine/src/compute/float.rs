//! What the floating-point operations mean, in terms of `lanescope_float`.

use lanescope_float::{Bf16, F16, Float, approx, propagate_converted_nan};
use lanescope_ir::Sign::{self, Signed, Unsigned};
use lanescope_ir::{ApproxOp, Class, FloatOp, FloatTest, Format, Rounding};

use super::Mode;
use super::lanewise::lanewise;
use crate::inst::Handler;
use crate::simd::Simd;

/// Expands `$body` once for each format, with `$F` as its type.
macro_rules! by_format {
    ($format:expr, $F:ident => $body:expr) => {
        by_format!($format, $F => $body, F16: F16, Bf16: Bf16, F32: f32, F64: f64)
    };
    ($format:expr, $F:ident => $body:expr, $($variant:ident: $type:ty),*) => {
        match $format {
            $(Format::$variant => {
                type $F = $type;
                $body
            })*
        }
    };
}

/// A handler that flushes its operands and its result as `$mode` says, where `$given` is the instruction's mode. An
/// operation that can round up to the least normal number lists the operands that double its result when they are
/// doubled.
macro_rules! flushing {
    ($simd:expr, $F:ty, $given:pat_param => $mode:expr, |$($name:ident),*| $meaning:expr) => {
        lanewise!($simd, $given => |$($name: $F),*| {
            $(let $name = $mode.flushed($name);)*
            $mode.with_nan_of($mode.flushed($meaning), [$($name),*])
        })
    };
    ($simd:expr, $F:ty, $given:pat_param => $mode:expr, |$($name:ident),*| $meaning:expr, $($doubled:ident),*) => {
        lanewise!($simd, $given => |$($name: $F),*| {
            $(let $name = $mode.flushed($name);)*
            let mut result = $meaning;
            if $mode.flush {
                $(let $doubled = $doubled.fadd($doubled, Rounding::Nearest);)*
                result = result.flush_if_tiny($meaning);
            }
            $mode.with_nan_of(result, [$($name),*])
        })
    };
}

/// The operations that round.
macro_rules! rounded {
    ($op:expr, $simd:expr, $F:ty, $given:pat_param => $mode:expr) => {
        match $op {
            FloatOp::Add => flushing!($simd, $F, $given => $mode, |a, b| a.fadd(b, $mode.rounding)),
            FloatOp::Sub => flushing!($simd, $F, $given => $mode, |a, b| a.fsub(b, $mode.rounding)),
            FloatOp::Mul => flushing!($simd, $F, $given => $mode, |a, b| a.fmul(b, $mode.rounding), a),
            FloatOp::MulAdd => flushing!($simd, $F, $given => $mode, |a, b, c| a.fma(b, c, $mode.rounding), a, c),
            FloatOp::Div => flushing!($simd, $F, $given => $mode, |a, b| a.fdiv(b, $mode.rounding), a),
            _ => flushing!($simd, $F, $given => $mode, |a| a.fsqrt($mode.rounding)),
        }
    };
}

pub(super) fn arithmetic(op: FloatOp, format: Format, mode: Mode, simd: Simd) -> Handler {
    macro_rules! exact {
        ($mode:ident, |$($name:ident),*| $meaning:expr) => {
            by_format!(format, F => flushing!(simd, F, $mode => $mode, |$($name),*| $meaning))
        };
    }
    match op {
        FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::MulAdd | FloatOp::Div | FloatOp::Sqrt => {
            match (format, mode) {
                (Format::F32, Mode::PLAIN) => rounded!(op, simd, f32, _ => Mode::PLAIN),
                (Format::F32, Mode::FLUSHING) => rounded!(op, simd, f32, _ => Mode::FLUSHING),
                (Format::F32, Mode::PROPAGATING) => rounded!(op, simd, f32, _ => Mode::PROPAGATING),
                (Format::F64, Mode::PLAIN | Mode::PROPAGATING) => rounded!(op, simd, f64, _ => Mode::PLAIN),
                _ => by_format!(format, F => rounded!(op, simd, F, mode => mode)),
            }
        }
        FloatOp::Integral => exact!(mode, |a| a.rint(mode.rounding)),
        FloatOp::Min => exact!(mode, |a, b| a.fmin(b)),
        FloatOp::Max => exact!(mode, |a, b| a.fmax(b)),
        FloatOp::MinOrNan => exact!(mode, |a, b| a.fmin_nan(b)),
        FloatOp::MaxOrNan => exact!(mode, |a, b| a.fmax_nan(b)),
        FloatOp::Flush => by_format!(format, F => lanewise!(simd, |a: F| a.flush())),
        FloatOp::Saturate => by_format!(format, F => lanewise!(simd, |a: F| a.saturate())),
        FloatOp::Relu => by_format!(format, F => lanewise!(simd, |a: F| a.relu())),
        FloatOp::Finite => by_format!(format, F => lanewise!(simd, |a: F| a.finite())),
    }
}

pub(super) fn approximate(op: ApproxOp, simd: Simd) -> Handler {
    match op {
        ApproxOp::Exp2 => flushing!(simd, f32, mode => mode, |a| approx::exp2(a)),
        ApproxOp::Log2 => flushing!(simd, f32, mode => mode, |a| approx::log2(a)),
        ApproxOp::Sin => flushing!(simd, f32, mode => mode, |a| approx::sin(a)),
        ApproxOp::Cos => flushing!(simd, f32, mode => mode, |a| approx::cos(a)),
        ApproxOp::Tanh => flushing!(simd, f32, mode => mode, |a| approx::tanh(a)),
        ApproxOp::Rsqrt => flushing!(simd, f32, mode => mode, |a| approx::rsqrt(a)),
        ApproxOp::Div => flushing!(simd, f32, mode => mode, |a, b| approx::divide(a, b)),
    }
}

pub(super) fn compare(test: FloatTest, format: Format, simd: Simd) -> Handler {
    macro_rules! holds {
        ($order:pat_param => $holds:expr) => {
            by_format!(format, F => lanewise!(simd, |a: F, b: F| {
                let $order = a.order(b);
                $holds
            }))
        };
    }
    match test {
        FloatTest::Less => holds!((less, _, _) => less),
        FloatTest::LessOrEqual => holds!((less, equal, _) => less | equal),
        FloatTest::Equal => holds!((_, equal, _) => equal),
        FloatTest::Unequal => holds!((less, _, greater) => less | greater),
        FloatTest::Ordered => holds!((less, equal, greater) => less | equal | greater),
    }
}

pub(super) fn convert(from: Format, to: Format, simd: Simd) -> Handler {
    by_format!(from, F => by_format!(to, T => lanewise!(simd, mode => |a: F| {
        let converted = T::narrow(a.widen(), mode.rounding);
        if mode.propagates_nans || <F as Float>::BITS == 64 { propagate_converted_nan(converted, a) } else { converted }
    })))
}

pub(super) fn from_integer(from: Class, sign: Sign, to: Format, mode: Mode, simd: Simd) -> Handler {
    match (from, sign, to, mode) {
        (Class::B32, Signed, Format::F32, Mode::PLAIN) => lanewise!(simd, |a: i32| f32::from_i32(a, Rounding::Nearest)),
        (Class::B64, Signed, ..) => {
            by_format!(to, T => lanewise!(simd, mode => |a: i64| T::from_i64(a, mode.rounding)))
        }
        (Class::B64, Unsigned, ..) => {
            by_format!(to, T => lanewise!(simd, mode => |a: u64| T::from_u64(a, mode.rounding)))
        }
        (_, Signed, ..) => by_format!(to, T => lanewise!(simd, mode => |a: i32| T::from_i32(a, mode.rounding))),
        (_, Unsigned, ..) => by_format!(to, T => lanewise!(simd, mode => |a: u32| T::from_u32(a, mode.rounding))),
    }
}

pub(super) fn to_integer(from: Format, to: Class, sign: Sign, simd: Simd) -> Handler {
    by_format!(from, F => match (to, sign) {
        (Class::B64, Signed) => lanewise!(simd, |a: F| a.widen() as i64),
        (Class::B64, Unsigned) => lanewise!(simd, |a: F| a.widen() as u64),
        (_, Signed) => lanewise!(simd, |a: F| clamp_to_word(a.widen(), i32::MIN.into(), i32::MAX.into())),
        (_, Unsigned) => lanewise!(simd, |a: F| clamp_to_word(a.widen(), 0.0, u32::MAX.into())),
    })
}

/// What `as` does, in a form that vectorises.
#[inline(always)]
fn clamp_to_word(x: f64, least: f64, greatest: f64) -> u32 {
    wrap_to_word(if x.is_nan() { 0.0 } else { x }.clamp(least, greatest).trunc())
}

/// The low 32 bits of a whole number below 2^51: adding 1.5 * 2^52 leaves them at the bottom of the significand.
#[inline(always)]
pub(super) fn wrap_to_word(x: f64) -> u32 {
    (x + (3u64 << 51) as f64).to_bits() as u32
}
