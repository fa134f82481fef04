//! The syntax of log points and assertions.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::expression::Expression;

/// The largest width or precision that a placeholder may have.
const MAX_FIELD: u32 = 1000;

/// A log point or an assertion. It displays, and is stored, as it was written.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "PointText", into = "PointText")]
pub struct Point {
    text: String,
    pub(crate) place: Place,
    pub(crate) action: Action,
    /// When to log, or what to assert.
    pub(crate) condition: Option<Expression>,
}

#[derive(Serialize, Deserialize)]
enum PointText {
    Log(String),
    Assert(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Source {
        file: String,
        line: u32,
    },
    Ptx(u32),
    /// The entry of each function whose name matches this pattern.
    Entry(String),
}

#[derive(Clone, Debug)]
pub enum Action {
    Log(Vec<Piece>),
    /// An assertion, with the text of its condition.
    Assert(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Value(Expression, Style),
}

/// What follows the colon in `{x:+8.3f}`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Style {
    /// The flags and the width, as printf takes them.
    pub flags: String,
    pub precision: Option<u32>,
    pub letter: Option<char>,
}

impl Point {
    /// Reads `PLACE: TEXT [if CONDITION]`.
    pub fn log(text: &str) -> Result<Self> {
        let (place, rest) = split_place(text)?;
        let (message, condition) = split_condition(rest)?;
        let pieces = match message.strip_prefix(' ').unwrap_or(message) {
            "" => vec![Piece::Text(text[..text.len() - rest.len()].trim_end_matches(':').into())],
            message => pieces(message)?,
        };
        Ok(Point { text: text.into(), place, action: Action::Log(pieces), condition })
    }

    /// Reads `PLACE: CONDITION`.
    pub fn assertion(text: &str) -> Result<Self> {
        let (place, rest) = split_place(text)?;
        let action = Action::Assert(rest.trim().into());
        let condition = Some(rest.parse()?);
        Ok(Point { text: text.into(), place, action, condition })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let noun = if matches!(self.action, Action::Log(_)) { "log point" } else { "assertion" };
        write!(f, "{noun} `{}`", self.text)
    }
}

impl From<Point> for PointText {
    fn from(point: Point) -> Self {
        if matches!(point.action, Action::Log(_)) { PointText::Log(point.text) } else { PointText::Assert(point.text) }
    }
}

impl TryFrom<PointText> for Point {
    type Error = String;

    fn try_from(written: PointText) -> Result<Self> {
        match written {
            PointText::Log(text) => Point::log(&text),
            PointText::Assert(text) => Point::assertion(&text),
        }
    }
}

/// The offsets of the colons that are no part of a `::`.
fn lone_colons(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices(':').map(|(at, _)| at).filter(|&at| !text[..at].ends_with(':') && !text[at..].starts_with("::"))
}

fn split_place(text: &str) -> Result<(Place, &str)> {
    for at in lone_colons(text).take_while(|&at| !text[at..].starts_with(": ")) {
        let file = text[..at].trim();
        let after = &text[at + 1..];
        let (digits, rest) = after.split_once(':').unwrap_or((after, ""));
        match digits.parse() {
            Ok(line) if file == "ptx" || file.ends_with(".ptx") => return Ok((Place::Ptx(line), rest)),
            Ok(line) if !file.is_empty() => return Ok((Place::Source { file: file.into(), line }, rest)),
            _ => {}
        }
    }
    let (name, rest) = lone_colons(text).next().map_or((text, ""), |at| (&text[..at], &text[at + 1..]));
    if name.trim().is_empty() || name.contains(['.', '/', '{']) {
        return Err("it must start with a place and a colon, as in `sum.cu:42:`, `my_kernel:` or `ptx:120:`".into());
    }
    Ok((Place::Entry(name.trim().into()), rest))
}

fn split_condition(text: &str) -> Result<(&str, Option<Expression>)> {
    let Some((message, tail)) = text.rsplit_once(" if ").filter(|(_, tail)| !tail.contains(['{', '}'])) else {
        return Ok((text, None));
    };
    match tail.parse() {
        Ok(condition) => Ok((message, Some(condition))),
        Err(error) if tail.contains(['=', '<', '>', '&', '|', '[', '(', '%']) => Err(error),
        Err(_) => Ok((text, None)),
    }
}

fn pieces(mut text: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some(at) = text.find(['{', '}']) {
        let brace = &text[at..=at];
        let rest = &text[at + 1..];
        pieces.push(Piece::Text(text[..at].into()));
        text = if let Some(rest) = rest.strip_prefix(brace) {
            pieces.push(Piece::Text(brace.into()));
            rest
        } else {
            let lone = || format!("`{brace}` has no partner; write `{brace}{brace}` to print one");
            let (inside, rest) = rest.split_once('}').filter(|_| brace == "{").ok_or_else(lone)?;
            add_placeholder(inside, &mut pieces)?;
            rest
        };
    }
    pieces.push(Piece::Text(text.into()));
    Ok(pieces)
}

fn add_placeholder(inside: &str, pieces: &mut Vec<Piece>) -> Result<()> {
    if let Some(quoted) = inside.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        pieces.push(Piece::Text(quoted.into()));
        return Ok(());
    }
    let (value, format) = lone_colons(inside).last().map_or((inside, ""), |at| (&inside[..at], &inside[at + 1..]));
    let named = value.trim_end().strip_suffix('=');
    pieces.extend(named.map(|_| Piece::Text(value.into())));
    let style = style(format).ok_or_else(|| {
        format!("`{format}` is not a format: write [<][+][#][0][WIDTH][.PRECISION] and one of d x X o c s p e f g a")
    })?;
    pieces.push(Piece::Value(named.unwrap_or(value).parse()?, style));
    Ok(())
}

fn style(text: &str) -> Option<Style> {
    let letter = text.chars().last().filter(|&last| "duxXocspeEfFgGaA".contains(last));
    let text = &text[..text.len() - usize::from(letter.is_some())];
    let (head, precision) = text.split_once('.').map_or((text, None), |(head, digits)| (head, Some(digits)));
    let number = |digits: &str| digits.parse().ok().filter(|&size| size <= MAX_FIELD && !digits.starts_with('+'));
    let width = head.trim_start_matches(['<', '>', '-', '+', ' ', '#', '0']);
    (width.is_empty() || number(width).is_some()).then_some(())?;
    let precision = precision.map_or(Some(None), |digits| number(digits).map(Some))?;
    Some(Style { flags: head.replace('<', "-").replace('>', ""), precision, letter })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The message, with `_` for each value.
    fn outline(point: &Point) -> String {
        let Action::Log(pieces) = &point.action else { unreachable!() };
        pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "_" }).collect()
    }

    #[test]
    fn a_point_has_a_place_a_message_and_a_condition() {
        let source = |file: &str, line| Place::Source { file: file.into(), line };
        for (text, place, message, is_conditional) in [
            ("sum.cu:42: acc={acc} x={p[i]:.3f} if threadIdx.x == 0", source("sum.cu", 42), "acc=_ x=_", true),
            ("my: été.cu", Place::Entry("my".into()), "été.cu", false),
            ("a b/c:d.cu:7:100% \"{{}}\" {ns::x = :#x}", source("a b/c:d.cu", 7), "100% \"{}\" ns::x = _", false),
            ("k.ptx:9", Place::Ptx(9), "k.ptx:9", false),
            ("ns::scan<int>: if n", Place::Entry("ns::scan<int>".into()), "ns::scan<int>", true),
            ("*: see if it is 12:30: {\"if\"} so", Place::Entry("*".into()), "see if it is 12:30: if so", false),
        ] {
            let point = Point::log(text).unwrap();
            assert_eq!((&point.place, &*outline(&point), point.condition.is_some()), (&place, message, is_conditional));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, error) in [
            ("sum.cu: x", "must start with a place"),
            ("k: {x", "`{` has no partner"),
            ("k: x}", "`}` has no partner"),
            ("k: {x:n}", "`n` is not a format"),
            ("k: {x:99999999d}", "is not a format"),
            ("k: {}", "expected a value"),
            ("k: x if i = 0", "at `= 0`"),
        ] {
            assert!(Point::log(text).unwrap_err().contains(error), "{text}");
        }
    }
}
