//! `vprintf` against the C library, and on what C leaves undefined.

use lanescope_print::nvidia::{Misfit, Stores};
use lanescope_print::{MAX_FIELD, nvidia};

const FORMAT: u64 = 1 << 32;
const ARGUMENTS: u64 = 2 << 32;
const STRING: u64 = 3 << 32;

/// Runs one call over three separate allocations. An error is the address that could not be read.
fn device(format: &[u8], arguments: &[u8], string: &[u8]) -> Result<(String, i32), u64> {
    let format = [format, b"\0"].concat();
    let read = |address: u64, buffer: &mut [u8]| {
        let allocation = *[&[], &format[..], arguments, string].get((address >> 32) as usize).ok_or(address)?;
        let rest = allocation.get(address as u32 as usize..).filter(|rest| !rest.is_empty()).ok_or(address)?;
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok::<_, u64>(count)
    };
    let mut out = b"0.".to_vec();
    let call = nvidia::Call { format: FORMAT, arguments: ARGUMENTS, stores: Stores::UNKNOWN };
    let count = nvidia::vprintf(call, read, &mut out).inspect_err(|_| assert_eq!(out, b"0."))?.count;
    Ok((String::from_utf8_lossy(out.strip_prefix(b"0.").unwrap()).into(), count))
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn text(format: &str, arguments: &[u64]) -> String {
    device(format.as_bytes(), &words(arguments), b"").unwrap().0
}

#[cfg(target_env = "gnu")]
mod against_glibc {
    #![allow(unsafe_code)]

    use std::ffi::{CStr, CString};

    use fastrand::Rng;

    use super::*;

    /// Formats `value` with a seeded specifier, here and in the C library.
    macro_rules! compare {
        ($rng:expr, $lengths:expr, $letters:expr, $value:expr, $bits:expr, $string:expr) => {{
            let (format, [width, precision]) = specifier($rng, $lengths, $letters);
            let c_format = CString::new(format.as_str()).unwrap();
            let mut buffer = [0u8; 2048];
            // SAFETY: the size is the buffer's, and the format takes two ints and then a value of this type.
            let length = unsafe {
                libc::snprintf(buffer.as_mut_ptr().cast(), buffer.len(), c_format.as_ptr(), width, precision, $value)
            };
            let expected = String::from_utf8_lossy(&buffer[..length as usize]).into_owned();
            let arguments = words(&[u64::from(width as u32) | u64::from(precision as u32) << 32, $bits]);
            let actual = device(format.as_bytes(), &arguments, $string);
            assert_eq!(actual, Ok((expected, 3)), "{format} of {width}, {precision}, {:?}", $value);
        }};
    }

    /// A format that takes two ints before its value, through `*` or otherwise.
    fn specifier(rng: &mut Rng, lengths: &[&str], letters: &str) -> (String, [i32; 2]) {
        let flags: String = (0..rng.usize(..4)).map(|_| rng.choice(['-', '+', ' ', '#', '0', '\'']).unwrap()).collect();
        let width = rng.choice(["", "", "1", "7", "30", "*"]).unwrap();
        let precision = rng.choice(["", "", ".", ".0", ".1", ".2", ".5", ".13", ".17", ".800", ".*", ".*"]).unwrap();
        let skipped = "%d ".repeat(2 - width.matches('*').chain(precision.matches('*')).count());
        let length = rng.choice(lengths).unwrap();
        let letter = rng.choice(letters.as_bytes()).unwrap();
        let format = format!("{skipped}<%{flags}{width}{precision}{length}{}>%%", char::from(*letter));
        (format, [rng.i32(-20..20), rng.i32(-3..20)])
    }

    #[test]
    fn integers() {
        let rng = &mut Rng::with_seed(1);
        for _ in 0..30_000 {
            let value = [0, i64::MIN, rng.i64(..) >> rng.u32(..64), rng.i64(..)][rng.usize(..4)];
            compare!(rng, &["", "h", "hh"], "diouxX", value as i32, value as u64, b"");
            compare!(rng, &["l", "ll", "j", "z", "t"], "diouxX", value, value as u64, b"");
            compare!(rng, &[""], "c", value as i32, value as u64, b"");
            compare!(rng, &[""], "p", value as *const u8, value as u64, b"");
        }
    }

    #[test]
    fn floats() {
        let rng = &mut Rng::with_seed(2);
        let edges = [0.0, f64::INFINITY, f64::NAN, f64::MAX, f64::MIN_POSITIVE, 5e-324, 9.5, 0.000_099_999_95, 1e15];
        for _ in 0..60_000 {
            let tie = f64::from(rng.u16(..2000)) / f64::from(1 << rng.u32(..12));
            let decimal = f64::from(rng.u16(..200)) * 10f64.powi(rng.i32(-8..8));
            let choices = [rng.choice(edges).unwrap(), tie, decimal, rng.f64(), f64::from_bits(rng.u64(..))];
            let value = rng.choice(choices).unwrap().copysign(rng.f64() - 0.5);
            compare!(rng, &["", "l"], "fFeEgGaA", value, value.to_bits(), b"");
        }
    }

    #[test]
    fn strings() {
        let rng = &mut Rng::with_seed(3);
        let long = CString::new("long ".repeat(40)).unwrap();
        for _ in 0..5_000 {
            let string: &CStr = rng.choice([c"", c"%d", c"déjà vu", &long]).unwrap();
            compare!(rng, &[""], "s", string.as_ptr(), STRING, string.to_bytes_with_nul());
            compare!(rng, &[""], "s", std::ptr::null::<u8>(), 0, b"");
        }
    }
}

#[test]
fn values_sit_at_their_natural_alignment() {
    let arguments = words(&[0xdead_0000_0001, 2, 3 | 4 << 32, 0.5f64.to_bits()]);
    assert_eq!(device(b"%d %ld %hhd %d %Lg", &arguments, b""), Ok(("1 2 3 4 0.5".into(), 5)));
}

#[test]
fn binary_and_wide_characters() {
    assert_eq!(text("%#06b %lc", &[5 | 0xe9 << 32]), "0b0101 é");
    let string = words(&[0x61 | 0xe9 << 32, 0]);
    assert_eq!(device(b"%ls %.2ls", &words(&[STRING; 2]), &string), Ok(("aé a".into(), 2)));
}

#[test]
fn malformed_specifiers_are_copied_and_take_nothing() {
    assert_eq!(text("%y %*.3q %1$d %d 100%", &[7]), "%y %*.3q %1$d 7 100%");
}

#[test]
fn percent_n_stores_nothing() {
    assert_eq!(text("a%9nb%d", &[0xbad, 7]), "ab7");
}

#[test]
fn fields_are_capped() {
    assert_eq!(text("%99999999999999999999d", &[1]).len(), MAX_FIELD);
    assert_eq!(text("%*.*f", &[0x7fff_ffff_8000_0000, 0]).len(), MAX_FIELD + 2);
}

#[test]
fn a_failed_read_is_returned_and_prints_nothing() {
    assert_eq!(device(b"%d %d", &[0; 6], b""), Err(ARGUMENTS + 6));
    assert_eq!(device(b"%s", &words(&[STRING]), b"abc"), Err(STRING + 3));
    assert_eq!(device(b"%.3s", &words(&[STRING]), b"abc"), Ok(("abc".into(), 1)));
}

#[test]
fn a_null_format_returns_minus_one() {
    let call = nvidia::Call { format: 0, arguments: 0, stores: Stores::UNKNOWN };
    assert_eq!(nvidia::vprintf(call, |address, _| Err(address), &mut Vec::new()).map(|printed| printed.count), Ok(-1));
}

#[test]
fn any_format_gives_bounded_text_or_a_failed_read() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..5_000 {
        let format: Vec<u8> = (0..12).map(|_| *rng.choice(b"%%%%%*.-#09hlLdxfgeascpn\xff").unwrap()).collect();
        let arguments = words(&[(); 12].map(|()| rng.u64(..) >> rng.u32(..64)));
        match device(&format, &arguments, b"") {
            Ok((text, _)) => assert!(text.len() < 6 * MAX_FIELD),
            Err(_) => assert!(format.contains(&b's')),
        }
    }
}

#[test]
fn a_conversion_of_another_size_than_its_argument_is_told() {
    // A letter for each word of the arguments: part of a narrow value, of a wide one, or of none.
    let misfit = |format: &str, words: &str| {
        let mask = |letter| words.bytes().rev().fold(0, |mask, word| mask << 1 | u64::from(word == letter));
        let call = nvidia::Call {
            format: FORMAT,
            arguments: ARGUMENTS,
            stores: Stores { narrow: mask(b'n'), wide: mask(b'w') },
        };
        let read = |address: u64, buffer: &mut [u8]| {
            buffer[0] =
                address.checked_sub(FORMAT).and_then(|at| format.as_bytes().get(at as usize).copied()).unwrap_or(0);
            Ok::<_, ()>(1)
        };
        let printed = nvidia::vprintf(call, read, &mut Vec::new()).unwrap();
        printed.misfit.map(|Misfit { number, wanted_bits }| (number, wanted_bits))
    };
    assert_eq!(misfit("%u %u %u", "wwwwww"), Some((1, 32)));
    assert_eq!(misfit("%f %x %f", "wwwwww"), Some((2, 32)));
    assert_eq!(misfit("%p %f", "wwnn"), Some((2, 64)));
    assert_eq!(misfit("%d %lld %*c", "n.wwnn"), None);
    assert_eq!(misfit("%d %d", "ww"), None, "two arguments that were stored as one");
    assert_eq!(misfit("%d", "n.ww"), None, "an argument that the format ignores");
}
