//! Integer operations on linear values. A rule gives `None` when its result has no such form.

use lanescope_ir::{Class, Sign};

use super::lanewise::Arguments;
use crate::lanes::Linear;
use crate::lanes::Value::{self, Uniform};

#[inline(always)]
pub(super) fn add(class: Class, a: &Value, b: &Value) -> Option<Linear> {
    match (a, b) {
        (Value::Linear(a), &Uniform(b)) | (&Uniform(b), Value::Linear(a)) => Some(a.plus(b, class)),
        (Value::Linear(a), Value::Linear(b)) => a.add(b, class),
        _ => None,
    }
}

#[inline(always)]
pub(super) fn subtract(class: Class, a: &Value, b: &Value) -> Option<Linear> {
    match (a, b) {
        (Value::Linear(a), Uniform(b)) => Some(a.plus(b.wrapping_neg(), class)),
        (_, Value::Linear(b)) => offset(class, b.times(u64::MAX, class)?, a),
        _ => None,
    }
}

#[inline(always)]
pub(super) fn multiply_add(class: Class, a: &Value, b: &Value, c: &Value) -> Option<Linear> {
    match (a, b, c) {
        (Value::Linear(a), &Uniform(b), _) | (&Uniform(b), Value::Linear(a), _) => offset(class, a.times(b, class)?, c),
        (Uniform(a), Uniform(b), Value::Linear(c)) => Some(c.plus(a.wrapping_mul(*b), class)),
        _ => None,
    }
}

#[inline(always)]
pub(super) fn wide_multiply_add(sign: Sign, arguments: Arguments) -> Option<Linear> {
    let wide = |word: u64| if sign == Sign::Signed { word as i32 as u64 } else { word };
    match (arguments.get(0), arguments.get(1), arguments.get(2)) {
        (Value::Linear(a), &Uniform(b), c) | (&Uniform(b), Value::Linear(a), c) => {
            offset(Class::B64, a.extend(sign)?.times(wide(b), Class::B64)?, c)
        }
        (&Uniform(a), &Uniform(b), Value::Linear(c)) => Some(c.plus(wide(a).wrapping_mul(wide(b)), Class::B64)),
        _ => None,
    }
}

/// `a + b`, where `a` may have become uniform.
#[inline(always)]
fn offset(class: Class, a: Linear, b: &Value) -> Option<Linear> {
    match b {
        Uniform(b) => Some(a.plus(*b, class)),
        Value::Linear(b) => a.add(b, class),
        _ => None,
    }
}

#[inline(always)]
pub(super) fn shift_left(class: Class, a: &Value, b: &Value) -> Option<Linear> {
    let (Value::Linear(a), &Uniform(count @ 0..31)) = (a, b) else { return None };
    a.times(1 << count, class)
}

/// For an `f` that [`Linear::map_bits`] accepts when its second operand is fixed.
#[inline(always)]
pub(super) fn bitwise(class: Class, a: &Value, b: &Value, f: impl Fn(u64, u64) -> u64) -> Option<Linear> {
    let (Value::Linear(a), &Uniform(b)) = (a, b) else { return None };
    a.map_bits(class, |a| f(a, b))
}

/// As [`bitwise`], with the fixed operand on either side.
#[inline(always)]
pub(super) fn logical(class: Class, arguments: Arguments, f: impl Fn(u64, u64) -> u64) -> Option<Linear> {
    let a = arguments.get(0);
    let b = arguments.get(1);
    let (a, b) = if a.uniform().is_some() { (b, a) } else { (a, b) };
    bitwise(class, a, b, f)
}

/// Division of numbers that are not negative by a power of two, where `f` is the bitwise equivalent.
#[inline(always)]
pub(super) fn divide(class: Class, arguments: Arguments, f: impl Fn(u64, u64) -> u64) -> Option<Linear> {
    let a = arguments.get(0);
    let b = arguments.get(1);
    let divisor = b.uniform().filter(|b| b.is_power_of_two())?;
    (range(class, Sign::Signed, a)?.0 >= 0 && divisor < 1 << 31).then(|| bitwise(class, a, b, f))?
}

#[inline(always)]
fn range(class: Class, sign: Sign, value: &Value) -> Option<(i64, i64)> {
    match *value {
        Value::Linear(ref linear) => linear.range(class, sign),
        Uniform(bits) => {
            let number = if (class, sign) == (Class::B32, Sign::Signed) { i64::from(bits as i32) } else { bits as i64 };
            (sign == Sign::Signed || number >= 0).then_some((number, number))
        }
        _ => None,
    }
}

/// Whether `a < b`, if that is the same in every lane.
#[inline(always)]
pub(super) fn less(class: Class, sign: Sign, arguments: Arguments) -> Option<bool> {
    let (a_low, a_high) = range(class, sign, arguments.get(0))?;
    let (b_low, b_high) = range(class, sign, arguments.get(1))?;
    (a_high < b_low || a_low >= b_high).then_some(a_high < b_low)
}

#[inline(always)]
pub(super) fn equal(class: Class, arguments: Arguments) -> Option<bool> {
    let range = |index| range(class, Sign::Signed, arguments.get(index));
    let (a_low, a_high) = range(0)?;
    let (b_low, b_high) = range(1)?;
    (a_high < b_low || b_high < a_low).then_some(false)
}

/// The lesser operand or the greater, if it is the same one in every lane.
#[inline(always)]
pub(super) fn min_or_max(class: Class, sign: Sign, is_min: bool, arguments: Arguments) -> Option<Linear> {
    match *arguments.get(usize::from(less(class, sign, arguments)? != is_min)) {
        Value::Linear(linear) => Some(linear),
        ref other => other.uniform().map(Linear::uniform),
    }
}

#[inline(always)]
pub(super) fn extend(sign: Sign, arguments: Arguments) -> Option<Linear> {
    let Value::Linear(a) = arguments.get(0) else { return None };
    a.extend(sign)
}

#[inline(always)]
pub(super) fn low_word(arguments: Arguments) -> Option<Linear> {
    let Value::Linear(a) = arguments.get(0) else { return None };
    Some(a.plus(0, Class::B32))
}
