//! Comments, lists, numbers and strings.

use crate::diagnostic::{Outcome, Problem};
use crate::names::Names;

/// The offset of the first byte outside strings at which `is_end` holds for the rest.
fn find_outside_strings(text: &str, is_end: impl Fn(&[u8]) -> bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut is_quoted = false;
    let mut is_escaped = false;
    (0..bytes.len()).find(|&at| {
        is_quoted ^= bytes[at] == b'"' && !is_escaped;
        is_escaped = is_quoted && bytes[at] == b'\\' && !is_escaped;
        !is_quoted && is_end(&bytes[at..])
    })
}

pub fn without_comment(line: &str) -> &str {
    let end = find_outside_strings(line, |rest| rest.starts_with(b"//") || rest.starts_with(b"/*"));
    line[..end.unwrap_or(line.len())].trim_ascii_end()
}

/// Skips spaces and `/* */` comments. Returns the origin, from the last comment that holds only an offset, and the
/// remaining text.
pub fn skip_comments(mut text: &str) -> Outcome<'_, (Option<u64>, &str)> {
    let mut origin = None;
    loop {
        text = text.trim_ascii_start();
        let Some(inside) = text.strip_prefix("/*") else { return Ok((origin, text)) };
        let (comment, rest) =
            inside.split_once("*/").ok_or_else(|| Problem::new(text, "a /* comment must end on its own line"))?;
        origin = u64::from_str_radix(comment, 16).ok().filter(|_| comment.len() >= 4).or(origin);
        text = rest;
    }
}

/// The items between commas.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(text).filter(|text| !text.is_empty());
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let end = find_outside_strings(text, |rest| rest[0] == b',');
        rest = end.map(|end| &text[end + 1..]);
        Some(text[..end.unwrap_or(text.len())].trim_ascii())
    })
}

/// Exactly `N` items.
pub fn exactly<'t, const N: usize>(text: &'t str, usage: &str) -> Outcome<'t, [&'t str; N]> {
    items(text).collect::<Vec<_>>().try_into().map_err(|_| Problem::new(text, format!("this takes {usage}")))
}

pub fn literal(text: &str) -> Option<u128> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u128::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Parses a number of at most `bits` bits, or one of `names`.
pub fn number<'t>(text: &'t str, bits: u32, names: &Names) -> Outcome<'t, u64> {
    match literal(text).or_else(|| names.number(text.trim_matches('"')).map(u128::from)) {
        Some(number) if number >> bits == 0 => Ok(number as u64),
        Some(_) => Err(Problem::new(text, format!("this does not fit in {bits} bits"))),
        None => Err(Problem::new(text, "this is neither a number nor the name of one")
            .among(names.all().iter().map(String::as_str))),
    }
}

pub fn string(text: &str) -> Outcome<'_, Vec<u8>> {
    let inside = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let mut rest = inside.ok_or_else(|| Problem::new(text, "a string in quotes is missing here"))?;
    let mut bytes = Vec::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        let (byte, length) = match escape.bytes().next() {
            Some(b'x') => (escape.get(1..3).and_then(|digits| u8::from_str_radix(digits, 16).ok()), 3),
            first => {
                (b"\"\\ntr0".iter().position(|&letter| Some(letter) == first).map(|index| b"\"\\\n\t\r\0"[index]), 1)
            }
        };
        bytes.extend(plain.as_bytes());
        bytes.push(byte.ok_or_else(|| Problem::new(escape, r#"the escapes are \", \\, \n, \t, \r, \0 and \xNN"#))?);
        rest = &escape[length..];
    }
    bytes.extend(rest.as_bytes());
    Ok(bytes)
}
