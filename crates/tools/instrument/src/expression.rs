//! Parses the subset of C's expressions that has no side effects.

use std::str::FromStr;

use crate::Result;
use crate::types::Scalar;

/// Bounds the depth of every walk over an expression.
const MAX_OPERATORS: usize = 100;

/// The binary operators with their precedence. An operator comes before any other that is a prefix of it.
const BINARY: [(&str, u8); 18] = [
    ("||", 1),
    ("&&", 2),
    ("|", 3),
    ("^", 4),
    ("&", 5),
    ("==", 6),
    ("!=", 6),
    ("<<", 8),
    (">>", 8),
    ("<=", 7),
    (">=", 7),
    ("<", 7),
    (">", 7),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];
const PREFIX: [&str; 6] = ["!", "~", "-", "+", "*", "&"];
const FUNCTIONS: [&str; 4] = ["isnan", "isinf", "isfinite", "abs"];

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    /// A literal's bits and type.
    Literal(u64, Scalar),
    Name(String),
    /// A member access, with `.` or `->`.
    Field(Box<Expression>, String),
    Index(Box<[Expression; 2]>),
    /// A prefix operator or a call of a built-in function.
    Unary(&'static str, Box<Expression>),
    Binary(&'static str, Box<[Expression; 2]>),
    Cast {
        to: Scalar,
        is_pointer: bool,
        value: Box<Expression>,
    },
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text.trim(), operators: 0 };
        let expression = parser.binary(0)?;
        if parser.rest.is_empty() { Ok(expression) } else { Err(parser.expected("an operator")) }
    }
}

struct Parser<'t> {
    /// The text that is still to be parsed, with no leading space.
    rest: &'t str,
    operators: usize,
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_$".contains(character)
}

impl<'t> Parser<'t> {
    fn expected(&self, what: &str) -> String {
        if self.rest.is_empty() {
            format!("expected {what} at the end")
        } else {
            format!("expected {what} at `{}`", self.rest)
        }
    }

    fn take(&mut self, length: usize) -> &'t str {
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        token
    }

    fn operator(&mut self, symbol: &str) -> Result<bool> {
        if !self.rest.starts_with(symbol) {
            return Ok(false);
        }
        self.take(symbol.len());
        self.operators += 1;
        if self.operators > MAX_OPERATORS {
            Err(format!("an expression has at most {MAX_OPERATORS} operators"))
        } else {
            Ok(true)
        }
    }

    /// Parses an expression, and the bracket `close` after it.
    fn enclosed(&mut self, close: char) -> Result<Expression> {
        let inner = self.binary(0)?;
        self.rest = self.rest.strip_prefix(close).ok_or_else(|| self.expected(&format!("`{close}`")))?.trim_start();
        Ok(inner)
    }

    /// Parses an expression whose binary operators all have a precedence above `floor`.
    fn binary(&mut self, floor: u8) -> Result<Expression> {
        let mut left = self.unary()?;
        while let Some(&(symbol, precedence)) = BINARY.iter().find(|(symbol, _)| self.rest.starts_with(symbol))
            && precedence > floor
        {
            self.operator(symbol)?;
            left = Expression::Binary(symbol, [left, self.binary(precedence)?].into());
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expression> {
        for symbol in PREFIX {
            if self.operator(symbol)? {
                return Ok(Expression::Unary(symbol, self.unary()?.into()));
            }
        }
        let mut value = if self.operator("(")? {
            let (inside, after) = self.rest.split_once(')').unwrap_or_default();
            let pointee = inside.trim_end().strip_suffix('*');
            if let Some(to) = Scalar::named(pointee.unwrap_or(inside).trim_end()) {
                self.rest = after.trim_start();
                return Ok(Expression::Cast { to, is_pointer: pointee.is_some(), value: self.unary()?.into() });
            }
            self.enclosed(')')?
        } else {
            self.primary()?
        };
        loop {
            value = if self.operator("[")? {
                Expression::Index([value, self.enclosed(']')?].into())
            } else if self.operator(".")? || self.operator("->")? {
                Expression::Field(value.into(), self.name("a field")?.into())
            } else {
                return Ok(value);
            };
        }
    }

    fn primary(&mut self) -> Result<Expression> {
        if self.rest.trim_start_matches('.').starts_with(|first: char| first.is_ascii_digit()) {
            return self.number();
        }
        if let [b'\'', code, b'\'', ..] = *self.rest.as_bytes() {
            self.take(3);
            return Ok(Expression::Literal(code.into(), Scalar::INT));
        }
        Ok(match self.name("a value")? {
            name @ ("true" | "false") => Expression::Literal((name == "true").into(), Scalar::Bool),
            "nullptr" | "NULL" => Expression::Literal(0, Scalar::LONG),
            name if self.operator("(")? => {
                let unknown = || format!("`{name}` cannot be called; the functions are {}", FUNCTIONS.join(", "));
                let function = FUNCTIONS.into_iter().find(|&known| known == name).ok_or_else(unknown)?;
                Expression::Unary(function, self.enclosed(')')?.into())
            }
            name => Expression::Name(name.into()),
        })
    }

    /// Parses a name, including its namespaces or a register's `%`.
    fn name(&mut self, what: &str) -> Result<&'t str> {
        let word = self.rest.strip_prefix('%').unwrap_or(self.rest);
        let after = word.trim_start_matches(|character| is_in_word(character) || character == ':');
        if after.len() == word.len() { Err(self.expected(what)) } else { Ok(self.take(self.rest.len() - after.len())) }
    }

    fn number(&mut self) -> Result<Expression> {
        let is_hexadecimal = self.rest.starts_with("0x") || self.rest.starts_with("0X");
        let mut follows_exponent = false;
        let end = self.rest.find(|character: char| {
            let belongs = is_in_word(character) || character == '.' || follows_exponent && "+-".contains(character);
            follows_exponent = !is_hexadecimal && "eE".contains(character);
            !belongs
        });
        let text = self.take(end.unwrap_or(self.rest.len())).to_ascii_lowercase();
        let literal = if !is_hexadecimal && text.contains(['.', 'e', 'f']) {
            match text.strip_suffix('f') {
                Some(digits) => digits.parse::<f32>().ok().map(|value| (value.to_bits().into(), Scalar::Float(4))),
                None => text.parse::<f64>().ok().map(|value| (value.to_bits(), Scalar::Float(8))),
            }
        } else {
            let digits = text.trim_end_matches(['u', 'l']);
            let radix = if is_hexadecimal {
                16
            } else if digits.starts_with('0') {
                8
            } else {
                10
            };
            let value = u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), radix);
            // As in C, the type is the first that holds the value.
            let may_be_unsigned = radix != 10 || text.contains('u');
            let types = [(4, true), (4, false), (8, true), (8, false)].into_iter().filter(|&(size, is_signed)| {
                let has_size = size == 8 || !text.contains('l');
                has_size && if is_signed { !text.contains('u') } else { may_be_unsigned || size == 8 }
            });
            value.ok().and_then(|value| {
                let holds =
                    |&(size, is_signed): &(u64, bool)| u128::from(value) >> (8 * size - u64::from(is_signed)) == 0;
                types.clone().find(holds).map(|(size, is_signed)| (value, Scalar::Integer { size, is_signed }))
            })
        };
        literal.map(|(bits, ty)| Expression::Literal(bits, ty)).ok_or_else(|| format!("`{text}` is not a number"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Expression {
        text.parse().unwrap()
    }

    #[test]
    fn operators_bind_as_in_c() {
        assert_eq!(parse("a||b&&c|d^e&f==g<h<<i+j*k"), parse("a||(b&&(c|(d^(e&(f==(g<(h<<(i+(j*k)))))))))"));
        assert_eq!(parse("a - b - -*p->q[1].r"), parse("(a - b) - (-(*(((p.q)[1]).r)))"));
        assert_eq!(parse("%r1%%r2 % n"), parse("((%r1) % (%r2)) % (n)"));
        assert_eq!(parse("(float)a/1e-3+0xe+1"), parse("((((float)a) / 0.001) + 14) + 1"));
    }

    #[test]
    fn a_literal_has_the_type_that_c_gives_it() {
        for (text, size, is_signed) in
            [("1", 4, true), ("0x80000000", 4, false), ("2147483648", 8, true), ("1ul", 8, false)]
        {
            assert!(
                matches!(parse(text), Expression::Literal(_, ty) if ty == Scalar::Integer { size, is_signed }),
                "{text}"
            );
        }
    }

    #[test]
    fn depth_is_limited() {
        for text in ["(", "-", "a+", "a[", "(int)"].map(|step| step.repeat(100_000) + "1") {
            assert!(text.parse::<Expression>().unwrap_err().contains("at most 100 operators"));
        }
    }
}
