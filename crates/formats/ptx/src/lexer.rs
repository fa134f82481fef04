//! Splits text into tokens. Only white space is left out, so the tokens and the gaps between them are the whole text.

use crate::Span;

/// What a token is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// An identifier, such as `add`, `%r1`, `$L__BB0_1` or `_`.
    Name,
    /// A word with a leading dot: a directive, a qualifier or a component, such as `.shared::cta`.
    Dotted,
    /// An integer or floating-point literal, not yet known to be well formed.
    Number,
    /// A string, with its quotes.
    String,
    /// One punctuation character.
    Punct(u8),
    /// An operator of two characters, such as `<<` or `!=`.
    Operator,
    /// A `//` or `/* */` comment, or a line marker left by the C preprocessor.
    Comment,
    /// Text that PTX does not read: a `@@DWARF` line, or everything from `.source_begin` to `.source_end`.
    Verbatim,
    /// A stray character, or a string or comment that is never closed.
    Invalid,
    /// The end of the text. [`Lexer`]'s iterator stops here instead of yielding it.
    End,
}

/// A token and its place in the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// The token's kind.
    pub kind: TokenKind,
    /// The token's place in the text.
    pub span: Span,
}

/// An iterator over the tokens of PTX text, comments included.
///
/// ```
/// use lanescope_ptx::Lexer;
///
/// let text = "ld.u32 r, [p+4]; // next";
/// let tokens: Vec<_> = Lexer::new(text).map(|token| &text[token.span]).collect();
/// assert_eq!(tokens, ["ld", ".u32", "r", ",", "[", "p", "+", "4", "]", ";", "// next"]);
/// ```
#[derive(Clone, Debug)]
pub struct Lexer<'s> {
    bytes: &'s [u8],
    at: usize,
}

const WORD: u8 = 1;
const SPACE: u8 = 2;
const DIGIT: u8 = 4;
const MNEMONIC: u8 = 8;

static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'0'..=b'9' => WORD | MNEMONIC | DIGIT,
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' => WORD | MNEMONIC,
            b'.' | b':' => MNEMONIC,
            b' ' | b'\t' | b'\n' | b'\r' | 0x0c => SPACE,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

impl<'s> Lexer<'s> {
    /// Starts at the beginning of `text`, past any byte order mark.
    pub fn new(text: &'s str) -> Self {
        Self { bytes: text.as_bytes(), at: text.len() - text.strip_prefix('\u{feff}').unwrap_or(text).len() }
    }

    /// Covers only `span` of `text`.
    pub(crate) fn within(text: &'s str, span: Span) -> Self {
        Self { bytes: &text.as_bytes()[..span.end as usize], at: span.start as usize }
    }

    pub(crate) fn seek(&mut self, offset: u32) {
        self.at = offset as usize;
    }

    /// Skips the qualifiers that directly follow the last token, without splitting them, and returns their end.
    #[inline]
    pub(crate) fn skip_qualifiers(&mut self) -> u32 {
        if self.byte(self.at) == b'.' {
            self.at = self.past(self.at, MNEMONIC);
        }
        self.at as u32
    }

    /// The next token that is not a comment.
    #[inline]
    pub(crate) fn significant(&mut self) -> Token {
        loop {
            let token = self.token();
            if token.kind != TokenKind::Comment {
                return token;
            }
        }
    }

    #[inline(always)]
    fn token(&mut self) -> Token {
        let start = self.past(self.at, SPACE);
        let (kind, end) = match self.bytes.get(start) {
            None => (TokenKind::End, start),
            Some(b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$') => (TokenKind::Name, self.past(start + 1, WORD)),
            Some(b'%') if self.is(start + 1, WORD) => (TokenKind::Name, self.past(start + 2, WORD)),
            Some(&byte @ (b',' | b';' | b'[' | b']' | b'{' | b'}' | b'(' | b')' | b'+' | b'-' | b':')) => {
                (TokenKind::Punct(byte), start + 1)
            }
            Some(b'0'..=b'9') => (TokenKind::Number, self.number(start)),
            Some(b'.') if self.is(start + 1, WORD) => self.dotted(start),
            Some(&byte) => self.uncommon(start, byte),
        };
        self.at = end;
        Token { kind, span: Span::new(start, end) }
    }

    #[inline(never)]
    fn uncommon(&self, start: usize, byte: u8) -> (TokenKind, usize) {
        match (byte, self.byte(start + 1)) {
            (b'@', b'@') if self.bytes[start..].starts_with(b"@@DWARF") => {
                (TokenKind::Verbatim, self.end_of_line(start))
            }
            (b'/', b'/') => (TokenKind::Comment, self.end_of_line(start)),
            (b'/', b'*') => self.until(start + 2, b"*/", TokenKind::Comment),
            (b'#', _) => {
                let end = self.end_of_line(start);
                let rest = self.bytes[start + 1..end].trim_ascii_start();
                let number = rest.strip_prefix(b"line").unwrap_or(rest).trim_ascii_start();
                let is_marker = number.first().is_some_and(u8::is_ascii_digit);
                (if is_marker { TokenKind::Comment } else { TokenKind::Invalid }, end)
            }
            (b'"', _) => self.string(start),
            (b'<', b'<') | (b'>', b'>') | (b'&', b'&') | (b'|', b'|') | (b'<' | b'>' | b'=' | b'!', b'=') => {
                (TokenKind::Operator, start + 2)
            }
            (b'<' | b'>' | b'=' | b'!' | b'&' | b'|' | b'^' | b'~' | b'*' | b'/' | b'%' | b'?' | b'@', _) => {
                (TokenKind::Punct(byte), start + 1)
            }
            _ => (TokenKind::Invalid, start + (byte.leading_ones() as usize).max(1)),
        }
    }

    /// Tells `.5` and `.5e-3` from `.2d` and `.16x64b`.
    fn dotted(&self, start: usize) -> (TokenKind, usize) {
        if self.is(start + 1, DIGIT) {
            let end = self.exponent(self.past(start + 1, DIGIT));
            if !self.is(end, WORD) {
                return (TokenKind::Number, end);
            }
        }
        let mut end = self.past(start + 1, WORD);
        while self.byte(end) == b':' && self.byte(end + 1) == b':' && self.is(end + 2, WORD) {
            end = self.past(end + 2, WORD);
            // A ratio, as in `.sp::2:4`.
            if self.byte(end) == b':' && self.is(end + 1, DIGIT) {
                end = self.past(end + 1, DIGIT);
            }
        }
        match &self.bytes[start..end] {
            b".source_begin" => self.until(end, b".source_end", TokenKind::Verbatim),
            _ => (TokenKind::Dotted, end),
        }
    }

    /// Lexes a string. ptxas knows no escapes, but compilers write `\"` for a quote in a path. The last quote on a line
    /// ends the string even if it is escaped.
    fn string(&self, start: usize) -> (TokenKind, usize) {
        let marks = memchr::memchr2_iter(b'"', b'\n', &self.bytes[start + 1..]).map(|offset| start + 1 + offset);
        let mut end = None;
        for quote in marks.take_while(|&at| self.bytes[at] == b'"') {
            end = Some(quote + 1);
            if self.bytes[start..quote].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0 {
                break;
            }
        }
        end.map_or_else(|| (TokenKind::Invalid, self.end_of_line(start)), |end| (TokenKind::String, end))
    }

    /// A token that runs to the end of the next `closer`.
    fn until(&self, from: usize, closer: &[u8], kind: TokenKind) -> (TokenKind, usize) {
        match memchr::memmem::find(&self.bytes[from..], closer) {
            Some(length) => (kind, from + length + closer.len()),
            None => (TokenKind::Invalid, self.bytes.len()),
        }
    }

    #[inline]
    fn number(&self, start: usize) -> usize {
        let mut end = self.past(start + 1, DIGIT);
        if !self.is(end, MNEMONIC) {
            return end;
        }
        if self.byte(end) == b'.' {
            end = self.past(end + 1, DIGIT);
        }
        self.past(self.exponent(end), WORD)
    }

    fn exponent(&self, at: usize) -> usize {
        let digits = at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-'));
        if matches!(self.byte(at), b'e' | b'E') && self.is(digits, DIGIT) { self.past(digits, DIGIT) } else { at }
    }

    fn end_of_line(&self, start: usize) -> usize {
        let end = memchr::memchr(b'\n', &self.bytes[start..]).map_or(self.bytes.len(), |length| start + length);
        end - usize::from(self.bytes[end - 1] == b'\r')
    }

    #[inline]
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    #[inline]
    fn is(&self, at: usize, class: u8) -> bool {
        self.bytes.get(at).is_some_and(|&byte| CLASSES[usize::from(byte)] & class != 0)
    }

    #[inline]
    fn past(&self, mut at: usize, class: u8) -> usize {
        while self.is(at, class) {
            at += 1;
        }
        at
    }
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        Some(self.token()).filter(|token| token.kind != TokenKind::End)
    }
}
