//! Reads an instruction's text into its [`Syntax`].

use crate::syntax::{BARS, NUMBER, REGISTERS};
use crate::{Atom, Guard, Mistake, Syntax, Value, Word, alias, real};

/// The limit on an instruction's atoms, punctuation marks or words. No real instruction has half as many.
const MAX_PARTS: usize = 100;

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The offset of the first byte from `start` on that does not fit.
fn run(text: &str, start: usize, fits: impl Fn(u8) -> bool) -> usize {
    start + text.as_bytes()[start..].iter().take_while(|&&byte| fits(byte)).count()
}

fn register(name: &str) -> Option<(u8, Value<'static>)> {
    REGISTERS.iter().find_map(|&(letter, prefix, last)| match name.strip_prefix(prefix)? {
        _ if name == last => Some((letter, Value::Last)),
        digits => Some((letter, Value::Register(digits.parse().ok()?))),
    })
}

/// The number that `text` starts with, and its length.
fn number(text: &str) -> Option<(Value<'static>, usize)> {
    let start = usize::from(text.starts_with(['+', '-']));
    let mut end = run(text, start, is_in_name);
    // CuAssembler writes a float's bits as `0F3F800000`.
    if let Some(digits) = ["0x", "0X", "0F", "0f"].iter().find_map(|prefix| text[start..end].strip_prefix(prefix)) {
        let magnitude = i128::from(u64::from_str_radix(digits, 16).ok()?);
        return Some((Value::Hex(if text.starts_with('-') { -magnitude } else { magnitude }), end));
    }
    if let [b'.', b'0'..=b'9', ..] = text.as_bytes()[end..] {
        end = run(text, end + 1, is_in_name);
    }
    if text[..end].ends_with('e') && text[end..].starts_with(['+', '-']) {
        end = run(text, end + 1, is_in_name);
    }
    Some((Value::Decimal(real::parse(&text[..end])?), end))
}

/// The length of an expression that `text` starts with.
fn expression(text: &str) -> Option<usize> {
    let mut depth = 0;
    let is_end = |byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        byte == b')' && depth == 0
    };
    text.bytes().position(is_end).map(|last| last + 1)
}

impl<'a> Syntax<'a> {
    /// Parses an instruction. `text` has no control code, semicolon or comment.
    pub fn parse(text: &'a str) -> Result<Self, Mistake> {
        let skip_spaces = |from| run(text, from, |byte| byte.is_ascii_whitespace());
        let mut at = skip_spaces(0);
        let mut guard = None;
        if text[at..].starts_with('@') {
            let is_negated = text[at + 1..].starts_with('!');
            let start = at + 1 + usize::from(is_negated);
            let end = run(text, start, is_in_name);
            let (letter, predicate) = match register(&text[start..end]) {
                Some((letter @ (b'P' | b'Q'), Value::Register(number @ 0..7))) => (letter, number as u8),
                Some((letter @ (b'P' | b'Q'), Value::Last)) => (letter, 7),
                _ => return Err(Mistake::new(start, "a guard is one of P0 to P6 and PT, or of UP0 to UP6 and UPT")),
            };
            at = skip_spaces(end);
            guard = Some(Guard { predicate, is_negated, is_uniform: letter == b'Q' });
        }
        let end = run(text, at, is_in_name);
        if end == at {
            return Err(Mistake::new(at, "an instruction is missing here"));
        }
        let shape = Vec::with_capacity(16);
        let atoms = Vec::with_capacity(8);
        let words = Vec::with_capacity(8);
        let mut syntax = Syntax { guard, mnemonic: &text[at..end], shape, atoms, words, at };
        at = skip_spaces(end);
        while at < text.len() {
            if syntax.shape.len().max(syntax.words.len()) >= MAX_PARTS {
                return Err(Mistake::new(at, "this instruction is too long"));
            }
            at = skip_spaces(at + syntax.take(&text[at..], at)?);
        }
        alias::strip(&mut syntax);
        Ok(syntax)
    }

    /// Adds the punctuation mark, atom or word that `text` starts with, and returns its length.
    fn take(&mut self, text: &'a str, at: usize) -> Result<usize, Mistake> {
        let first = text.as_bytes()[0];
        let follows_atom = self.shape.last().is_some_and(|last| !b",[".contains(last));
        let is_in_brackets = || self.shape.iter().rfind(|mark| b"[]".contains(mark)) == Some(&b'[');
        if matches!(first, b',' | b'[' | b']') || first == b'+' && follows_atom && is_in_brackets() {
            self.shape.push(first);
            return Ok(1);
        }
        let name = &text[..run(text, 0, is_in_name)];
        let atom = match first {
            b'`' | b'0'..=b'9' if text[name.len()..].starts_with(['`', '@']) => {
                let length = expression(text).ok_or_else(|| Mistake::new(at, "this expression is never closed"))?;
                Some((NUMBER, Value::Expression(&text[..length]), length))
            }
            b'+' | b'-' | b'0'..=b'9' | b'I' | b'Q' => number(text).map(|(value, length)| (NUMBER, value, length)),
            _ => register(name).map(|(letter, value)| (letter, value, name.len())),
        };
        if let Some((letter, value, length)) = atom {
            // `[R2-0x10]` is short for `[R2+-0x10]`.
            if first == b'-' && follows_atom && self.shape.last() != Some(&b'+') && is_in_brackets() {
                self.shape.push(b'+');
            }
            self.shape.push(letter);
            self.atoms.push(Atom {
                value,
                at,
                has_point: matches!(value, Value::Decimal(_)) && text[..length].contains('.'),
            });
            return Ok(length);
        }
        let length = match first {
            b'-' | b'~' | b'!' | b'|' => 1,
            b'.' => run(text, 1, is_in_name),
            b'{' => text.find('}').map_or(text.len(), |last| last + 1),
            _ if !name.is_empty() => run(text, 0, |byte| is_in_name(byte) || byte == b'.'),
            _ => return Err(Mistake::new(at, "this character has no meaning in an instruction")),
        };
        let bars = || self.words.iter().filter(|word| BARS.contains(&word.text)).count();
        let text = if first == b'|' { BARS[bars() % 2] } else { &text[..length] };
        self.words.push(Word { gap: self.shape.len() as u8, text, at });
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_comes_back_as_it_was() {
        for text in [
            "@!UP0 IADD3.X R0, ~R1.reuse, -0x4, RZ, !PT",
            "FFMA R0, -|R1|.reuse, -c[0x0][R2+-0x8], -1.5",
            "STG.E desc[UR4][R2.64+0x10], R5",
            "STS [R1.X4], R0",
            "FSEL R1, R2, +QNAN , P0",
            "DMUL R2, R4, 1.80143985094819840000e+16",
            "HFMA2 R0, -RZ, RZ, 0.00010001659393310546875, 2.384185791015625e-07",
            "RET.REL.NODEC R20 `(f)",
            "MOV R4, 32@lo((f + .L_x_1@srel))",
            "DEPBAR.LE SB0, 0x1, {3,2}",
            "S2R R0, SR_TID.X",
            "TEX.LL RZ, R4, R4, 2D, 0x1",
        ] {
            assert_eq!(Syntax::parse(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn any_text_is_read_or_has_a_mistake_inside_it() {
        let pieces = [
            "R", "UR", "1", "0x", "e", "-", "+", ".", "@", "!", "`", "(", ")", "[", "]", "|", "{", " ", ",", "é",
            "IMAD",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let text: String = (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            match Syntax::parse(&text) {
                Ok(syntax) => assert!(syntax.to_string().contains(syntax.mnemonic)),
                Err(mistake) => assert!(text.is_char_boundary(mistake.at), "{text}"),
            }
        }
    }
}
