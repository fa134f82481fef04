//! Literals and constant expressions, which PTX evaluates as C would with 64-bit integers and doubles.

use super::{MAX_NESTING, Parser, Result, error};
use crate::diagnostic::quoted;
use crate::{Span, TokenKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value {
    Signed(i64),
    Unsigned(u64),
    /// A `0f` literal, which cannot take part in arithmetic.
    F32(u32),
    F64(f64),
}

impl Value {
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Signed(value) => Some(value),
            Self::Unsigned(value) => Some(value as i64),
            Self::F32(_) | Self::F64(_) => None,
        }
    }
}

/// An operator that waits for the value to its right.
#[derive(Clone, Copy)]
enum Pending<'s> {
    Parenthesis,
    Unary(&'s str),
    Binary(Value, &'s str, u8),
    Then(Value),
    Else(Value, Value),
}

fn precedence(operator: &str) -> Option<u8> {
    Some(match operator {
        "*" | "/" | "%" => 11,
        "+" | "-" => 10,
        "<<" | ">>" => 9,
        "<" | ">" | "<=" | ">=" => 8,
        "==" | "!=" => 7,
        "&" => 6,
        "^" => 5,
        "|" => 4,
        "&&" => 3,
        "||" => 2,
        "?" => 1,
        _ => return None,
    })
}

impl<'s> Parser<'s> {
    /// A literal that fits in 32 bits, as directives take.
    pub(super) fn number(&mut self) -> Result<u32> {
        let span = self.take(TokenKind::Number, "a number")?;
        match literal(&self.text[span]).and_then(Value::integer).map(u32::try_from) {
            Some(Ok(value)) => Ok(value),
            _ => error(span, format!("expected a 32-bit unsigned integer, found {}", quoted(&self.text[span]))),
        }
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let first = self.token.span;
        self.constant()?.integer().map_or_else(|| error(first.to(self.previous), "expected an integer"), Ok)
    }

    #[inline]
    pub(super) fn constant(&mut self) -> Result<Value> {
        if self.token.kind != TokenKind::Number {
            return self.expression(None);
        }
        let value = self.literal()?;
        match self.token.kind {
            TokenKind::Punct(b',' | b';' | b']' | b'}') | TokenKind::Dotted => Ok(value),
            _ => self.expression(Some(value)),
        }
    }

    #[inline]
    fn literal(&mut self) -> Result<Value> {
        let span = self.bump();
        let text = &self.text[span];
        literal(text).map_or_else(|| error(span, format!("{} is not a valid 64-bit number", quoted(text))), Ok)
    }

    /// Operator-precedence parsing with an explicit stack, starting from a value already read if there is one.
    fn expression(&mut self, mut first: Option<Value>) -> Result<Value> {
        let mut stack = Vec::new();
        loop {
            let mut value = match first.take() {
                Some(value) => value,
                None => self.primary(&mut stack)?,
            };
            loop {
                let operator = self.current();
                let binding = precedence(operator);
                value = reduce(&mut stack, value, binding.unwrap_or(0))?;
                let pending = match (binding, stack.last()) {
                    (Some(_), _) if operator == "?" => Pending::Then(value),
                    (Some(binding), _) => Pending::Binary(value, operator, binding),
                    (None, None) => return Ok(value),
                    (None, Some(&(Pending::Then(condition), _))) => {
                        stack.pop();
                        self.expect(b':')?;
                        stack.push((Pending::Else(condition, value), self.previous));
                        break;
                    }
                    (None, Some(_)) => {
                        stack.pop();
                        self.expect(b')')?;
                        continue;
                    }
                };
                stack.push((pending, self.bump()));
                break;
            }
        }
    }

    /// Pushes prefix operators and opening parentheses on `stack` up to a literal, and returns the literal.
    fn primary(&mut self, stack: &mut Vec<(Pending<'s>, Span)>) -> Result<Value> {
        loop {
            if stack.len() > MAX_NESTING {
                return error(self.token.span, format!("the expression is nested more than {MAX_NESTING} deep"));
            }
            match self.token.kind {
                TokenKind::Number => return self.literal(),
                TokenKind::Punct(b'+' | b'-' | b'!' | b'~') => {
                    stack.push((Pending::Unary(self.current()), self.bump()))
                }
                TokenKind::Punct(b'(') => {
                    let open = self.bump();
                    let cast = self.current();
                    if self.eat_word(".s64") || self.eat_word(".u64") {
                        self.expect(b')')?;
                        stack.push((Pending::Unary(cast), open));
                    } else {
                        stack.push((Pending::Parenthesis, open));
                    }
                }
                TokenKind::Name if !self.at_name() => {
                    self.bump();
                    return Ok(Value::Signed(32));
                }
                _ => return self.expected("a constant"),
            }
        }
    }
}

/// Applies the pending operators that bind at least as tightly as `binding`.
fn reduce(stack: &mut Vec<(Pending<'_>, Span)>, mut value: Value, binding: u8) -> Result<Value> {
    while let Some(&(pending, span)) = stack.last() {
        let result = match pending {
            Pending::Unary(operator) => unary(operator, value),
            Pending::Binary(_, "/" | "%", _) if value.integer() == Some(0) => return error(span, "division by zero"),
            Pending::Binary(left, operator, own) if own >= binding => binary(left, operator, value),
            Pending::Else(condition, then) if binding == 0 => select(condition, then, value),
            _ => break,
        };
        value = result.map_or_else(|| error(span, "this operator does not apply to constants of these types"), Ok)?;
        stack.pop();
    }
    Ok(value)
}

fn unary(operator: &str, value: Value) -> Option<Value> {
    Some(match (operator, value) {
        (_, Value::F32(_)) => return None,
        ("+", _) => value,
        ("-", Value::F64(value)) => Value::F64(-value),
        ("-", Value::Unsigned(value)) => Value::Unsigned(value.wrapping_neg()),
        ("-", _) => Value::Signed(value.integer()?.wrapping_neg()),
        ("!", _) => Value::Signed((value.integer()? == 0).into()),
        ("~", _) => Value::Unsigned(!value.integer()? as u64),
        (".u64", _) => Value::Unsigned(value.integer()? as u64),
        _ => Value::Signed(value.integer()?),
    })
}

fn binary(left: Value, operator: &str, right: Value) -> Option<Value> {
    if let (Value::F64(a), Value::F64(b)) = (left, right) {
        return Some(Value::F64(match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "/" => a / b,
            _ => return compare(a, operator, b),
        }));
    }
    let a = left.integer()?;
    let b = right.integer()?;
    let is_unsigned = |value| matches!(value, Value::Unsigned(_));
    let unsigned = is_unsigned(left) || is_unsigned(right);
    let (value, unsigned) = match operator {
        "+" => (a.wrapping_add(b), unsigned),
        "-" => (a.wrapping_sub(b), unsigned),
        "*" => (a.wrapping_mul(b), unsigned),
        "/" if unsigned => ((a as u64 / b as u64) as i64, true),
        "/" => (a.wrapping_div(b), false),
        "%" => ((a as u64 % b as u64) as i64, true),
        "<<" => (a.wrapping_shl(b as u32), is_unsigned(left)),
        ">>" if is_unsigned(left) => ((a as u64).wrapping_shr(b as u32) as i64, true),
        ">>" => (a.wrapping_shr(b as u32), false),
        "&" => (a & b, true),
        "^" => (a ^ b, true),
        "|" => (a | b, true),
        "&&" => ((a != 0 && b != 0).into(), false),
        "||" => ((a != 0 || b != 0).into(), false),
        _ if unsigned => return compare(a as u64, operator, b as u64),
        _ => return compare(a, operator, b),
    };
    Some(if unsigned { Value::Unsigned(value as u64) } else { Value::Signed(value) })
}

fn compare<T: PartialOrd>(a: T, operator: &str, b: T) -> Option<Value> {
    let holds = match operator {
        "<" => a < b,
        ">" => a > b,
        "<=" => a <= b,
        ">=" => a >= b,
        "==" => a == b,
        "!=" => a != b,
        _ => return None,
    };
    Some(Value::Signed(holds.into()))
}

fn select(condition: Value, then: Value, otherwise: Value) -> Option<Value> {
    let chosen = if condition.integer()? != 0 { then } else { otherwise };
    match (then, otherwise) {
        (Value::F64(_), Value::F64(_)) | (Value::Signed(_), Value::Signed(_)) => Some(chosen),
        _ => then.integer().and(otherwise.integer()).and(unary(".u64", chosen)),
    }
}

#[inline]
fn literal(text: &str) -> Option<Value> {
    // Nearly every literal is a short decimal.
    if let digits @ ([b'0'] | [b'1'..=b'9', ..]) = text.as_bytes()
        && digits.len() <= 18
        && let Some(value) = digits
            .iter()
            .try_fold(0, |value, digit| digit.is_ascii_digit().then(|| value * 10 + i64::from(digit - b'0')))
    {
        return Some(Value::Signed(value));
    }
    uncommon_literal(text)
}

fn uncommon_literal(text: &str) -> Option<Value> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'f' | b'F', bits @ ..] if bits.len() == 8 => {
            return u32::from_str_radix(&text[2..], 16).ok().map(Value::F32);
        }
        [b'0', b'd' | b'D', bits @ ..] if bits.len() == 16 => {
            return u64::from_str_radix(&text[2..], 16).ok().map(|bits| Value::F64(f64::from_bits(bits)));
        }
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        _ if text.contains(['.', 'e', 'E']) => return text.parse().ok().map(Value::F64),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    let value = u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()?;
    Some(match i64::try_from(value) {
        Ok(value) if !digits.ends_with('U') => Value::Signed(value),
        _ => Value::Unsigned(value),
    })
}
