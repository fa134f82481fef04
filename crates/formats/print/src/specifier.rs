//! The syntax of one conversion: `%[flags][width][.precision][length]conversion`.

#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub left: bool,
    pub plus: bool,
    pub space: bool,
    pub alternate: bool,
    pub zeros: bool,
    /// Set by a conversion letter that is a capital.
    pub upper: bool,
}

#[derive(Clone, Copy)]
pub enum Count {
    Given(i32),
    /// `*`
    Argument,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Radix {
    Binary,
    Octal,
    Decimal,
    Hexadecimal,
}

#[derive(Clone, Copy)]
pub enum Style {
    Fixed,
    Scientific,
    General,
    Hexadecimal,
}

#[derive(Clone, Copy)]
pub enum Conversion {
    Signed,
    Unsigned(Radix),
    Float(Style),
    Character,
    String,
    Pointer,
    /// `%n`
    Written,
    Percent,
}

/// One conversion of a format.
#[derive(Clone, Copy)]
pub struct Specifier {
    pub(crate) flags: Flags,
    pub(crate) width: Count,
    pub(crate) precision: Option<Count>,
    /// The size of an integer argument in bits. A device's `long double` is a `double`, so floats have only one size.
    pub(crate) bits: u32,
    /// The number of elements in a vector, or 1.
    pub(crate) lanes: u8,
    pub(crate) conversion: Conversion,
}

impl Specifier {
    /// How many arguments the specifier takes, counting a vector as one.
    pub fn arity(&self) -> usize {
        let stars =
            [Some(self.width), self.precision].into_iter().filter(|count| matches!(count, Some(Count::Argument)));
        stars.count() + usize::from(!matches!(self.conversion, Conversion::Percent))
    }

    /// Parses what follows a `%`, and returns the specifier and the remaining text. If the specifier is malformed, that
    /// text starts at the offending byte.
    #[inline]
    pub(crate) fn parse(mut text: &[u8], vectors: bool) -> (Option<Self>, &[u8]) {
        let mut flags = flags(&mut text);
        let width = count(&mut text);
        let precision = text.strip_prefix(b".").map(|rest| {
            text = rest;
            count(&mut text)
        });
        let (lanes, text) = match text {
            [b'v', b'1', b'6', rest @ ..] if vectors => (16, rest),
            [b'v', digit @ (b'2' | b'3' | b'4' | b'8'), rest @ ..] if vectors => (digit - b'0', rest),
            rest => (1, rest),
        };
        let (bits, text) = match text {
            [b'h', b'l', rest @ ..] if lanes > 1 => (32, rest),
            [b'h', b'h', rest @ ..] => (8, rest),
            [b'h', rest @ ..] => (16, rest),
            [b'l', b'l', rest @ ..] | [b'l' | b'j' | b'z' | b't' | b'L' | b'q', rest @ ..] => (64, rest),
            rest => (32, rest),
        };
        let Some(conversion) = text.first().copied().and_then(conversion) else { return (None, text) };
        flags.upper = text[0].is_ascii_uppercase();
        (Some(Self { flags, width, precision, bits, lanes, conversion }), &text[1..])
    }
}

fn flags(text: &mut &[u8]) -> Flags {
    let mut flags = Flags::default();
    loop {
        match text.first() {
            Some(b'-') => flags.left = true,
            Some(b'+') => flags.plus = true,
            Some(b' ') => flags.space = true,
            Some(b'#') => flags.alternate = true,
            Some(b'0') => flags.zeros = true,
            // The C locale does not group thousands.
            Some(b'\'') => {}
            _ => return flags,
        }
        *text = &text[1..];
    }
}

fn count(text: &mut &[u8]) -> Count {
    if let [b'*', rest @ ..] = *text {
        *text = rest;
        return Count::Argument;
    }
    let mut count = 0i32;
    while let [digit @ b'0'..=b'9', rest @ ..] = *text {
        count = count.saturating_mul(10).saturating_add((digit - b'0').into());
        *text = rest;
    }
    Count::Given(count)
}

fn conversion(letter: u8) -> Option<Conversion> {
    Some(match letter {
        b'd' | b'i' => Conversion::Signed,
        b'b' | b'B' => Conversion::Unsigned(Radix::Binary),
        b'o' => Conversion::Unsigned(Radix::Octal),
        b'u' => Conversion::Unsigned(Radix::Decimal),
        b'x' | b'X' => Conversion::Unsigned(Radix::Hexadecimal),
        b'f' | b'F' => Conversion::Float(Style::Fixed),
        b'e' | b'E' => Conversion::Float(Style::Scientific),
        b'g' | b'G' => Conversion::Float(Style::General),
        b'a' | b'A' => Conversion::Float(Style::Hexadecimal),
        b'c' => Conversion::Character,
        b's' => Conversion::String,
        b'p' => Conversion::Pointer,
        b'n' => Conversion::Written,
        b'%' => Conversion::Percent,
        _ => return None,
    })
}
