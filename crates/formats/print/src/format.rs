//! The one formatter: C's `printf`, over any source of arguments.

use crate::specifier::{Conversion, Count, Specifier};
use crate::{field, float};

/// The limit to which widths, and the precisions of numbers, are clamped. It bounds what a stray `*` argument can
/// print.
pub const MAX_FIELD: usize = 16_384;

/// How an argument was passed, after C's default promotions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Long,
    Double,
    Pointer,
}

/// The values that follow a format, in order.
pub trait Arguments {
    type Error;
    /// Whether formats may have OpenCL's vectors, as in `%v4hld`. Each element is then one argument.
    const VECTORS: bool = false;

    /// Called with each specifier before it is converted, or with `None` if it is malformed. If this returns `false`,
    /// the specifier is copied to the output as it stands.
    fn admit(&mut self, _specifier: Option<&mut Specifier>, _spelling: &[u8]) -> bool {
        true
    }

    /// The bits of the next argument. For a [`Kind::Int`], those above the low 32 are ignored.
    fn next(&mut self, kind: Kind) -> Result<u64, Self::Error>;

    /// Appends at most `limit` bytes of the next argument, a string, or returns `false` if it is null.
    /// A `wide` string is made of `wchar_t`, and is appended as UTF-8.
    fn string(&mut self, wide: bool, limit: usize, out: &mut Vec<u8>) -> Result<bool, Self::Error>;
}

/// Appends what `printf` would print.
///
/// A malformed specifier is copied as it stands and takes no argument. `%n` takes its pointer and stores nothing.
pub fn format<A: Arguments>(mut format: &[u8], arguments: &mut A, out: &mut Vec<u8>) -> Result<(), A::Error> {
    while let Some(percent) = format.iter().position(|&byte| byte == b'%') {
        let (mut specifier, rest) = Specifier::parse(&format[percent + 1..], A::VECTORS);
        let spelling = &format[percent..format.len() - rest.len()];
        out.extend_from_slice(&format[..percent]);
        let is_admitted = arguments.admit(specifier.as_mut(), spelling);
        match specifier.filter(|_| is_admitted) {
            Some(specifier) => {
                convert(specifier, arguments, out)?;
                for _ in 1..specifier.lanes {
                    out.push(b',');
                    convert(specifier, arguments, out)?;
                }
            }
            None => out.extend_from_slice(spelling),
        }
        format = rest;
    }
    out.extend_from_slice(format);
    Ok(())
}

fn convert<A: Arguments>(specifier: Specifier, arguments: &mut A, out: &mut Vec<u8>) -> Result<(), A::Error> {
    let Specifier { mut flags, width, precision, bits, conversion, .. } = specifier;
    let mut resolve = |count| match count {
        Count::Given(count) => Ok(count),
        Count::Argument => arguments.next(Kind::Int).map(|raw| raw as i32),
    };
    let width = resolve(width)?;
    flags.left |= width < 0;
    let precision = precision.map(resolve).transpose()?.and_then(|count| usize::try_from(count).ok());
    let mut field = field::Field::open(out, flags, (width.unsigned_abs() as usize).min(MAX_FIELD));

    let digits = precision.map(|count| count.min(MAX_FIELD));
    let integer = if bits == 64 { Kind::Long } else { Kind::Int };
    let unused = 64 - bits;
    match conversion {
        Conversion::Signed => field.signed((arguments.next(integer)? << unused) as i64 >> unused, digits),
        Conversion::Unsigned(radix) => field.unsigned(arguments.next(integer)? << unused >> unused, radix, digits),
        Conversion::Pointer => field.pointer(arguments.next(Kind::Pointer)?, digits),
        Conversion::Float(style) => {
            float::write(&mut field, f64::from_bits(arguments.next(Kind::Double)?), style, digits)
        }
        Conversion::Character if bits == 64 => push_wide(arguments.next(Kind::Int)? as u32, field.out),
        Conversion::Character => field.out.push(arguments.next(Kind::Int)? as u8),
        Conversion::String => {
            const NULL: &[u8] = b"(null)";
            let limit = precision.unwrap_or(usize::MAX);
            if !arguments.string(bits == 64, limit, field.out)? && limit >= NULL.len() {
                field.out.extend_from_slice(NULL);
            }
        }
        Conversion::Written => return arguments.next(Kind::Pointer).map(drop),
        Conversion::Percent => {
            field.out.push(b'%');
            return Ok(());
        }
    }
    field.close();
    Ok(())
}

pub(crate) fn push_wide(code: u32, out: &mut Vec<u8>) {
    let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}
