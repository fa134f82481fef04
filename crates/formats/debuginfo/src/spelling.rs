//! Parses the text of a demangled C++ name: its scopes, template arguments, parameters and modifiers.

use crate::Modifier;

pub const ANONYMOUS: &str = "(anonymous namespace)";

/// Each byte that is outside all brackets and quotes, with its offset. An outermost bracket counts as outside.
fn outer_bytes(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut depth = 0_usize;
    let mut literal_end = 0;
    text.bytes().enumerate().filter(move |&(at, byte)| {
        let rest = &text.as_bytes()[at..];
        if at >= literal_end && byte == b'\'' {
            literal_end = at + if rest.starts_with(b"'\\") { 4 } else { 3 };
        } else if at >= literal_end && rest.starts_with(b"operator") {
            literal_end = at + 8 + rest[8..].iter().take_while(|byte| b"<>=-,".contains(byte)).count();
        }
        match byte {
            _ if at < literal_end => return false,
            b'<' | b'(' | b'[' | b'{' => depth += 1,
            b'>' | b')' | b']' | b'}' => {
                depth = depth.saturating_sub(1);
                return depth == 0;
            }
            _ => return depth == 0,
        }
        depth == 1
    })
}

fn split<'t>(text: &'t str, separator: &str) -> Vec<&'t str> {
    let mut parts = Vec::new();
    let mut start = 0;
    for (at, _) in outer_bytes(text) {
        if at >= start && text.as_bytes()[at..].starts_with(separator.as_bytes()) {
            parts.push(text[start..at].trim());
            start = at + separator.len();
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// The scopes of a name, then its last part. Never empty.
pub fn path(name: &str) -> Vec<&str> {
    split(name, "::")
}

/// The last part of a name, with its template arguments.
pub fn leaf(name: &str) -> &str {
    path(name).pop().unwrap_or(name)
}

/// All but the last part of a name.
pub fn scope(name: &str) -> &str {
    name.trim_end().strip_suffix(leaf(name)).and_then(|rest| rest.strip_suffix("::")).unwrap_or_default()
}

pub fn qualify(scope: &str, leaf: &str) -> String {
    if scope.is_empty() { leaf.to_owned() } else { format!("{scope}::{leaf}") }
}

/// Splits `text`, which must end with a bracketed list, into what precedes the list and the list's items.
fn bracketed(text: &str, open: u8, close: char) -> Option<(&str, Vec<&str>)> {
    let inside = text.strip_suffix(close)?;
    let (at, _) = outer_bytes(inside).filter(|&(_, byte)| byte == open).last()?;
    Some((&inside[..at], split(&inside[at + 1..], ",").into_iter().filter(|item| !item.is_empty()).collect()))
}

/// A template's name and its arguments.
pub fn template(name: &str) -> Option<(&str, Vec<&str>)> {
    bracketed(name, b'<', '>')
}

pub fn instantiate(template: &str, arguments: &[String]) -> String {
    let list = arguments.join(", ");
    format!("{template}<{list}{}>", if list.ends_with('>') { " " } else { "" })
}

/// The last part of a name, without its template arguments.
pub fn identifier(name: &str) -> &str {
    let leaf = leaf(name);
    template(leaf).map_or(leaf, |(identifier, _)| identifier)
}

/// A name's parts without any template arguments.
pub fn erased(name: &str) -> Vec<&str> {
    path(name).into_iter().map(identifier).filter(|part| !part.is_empty()).collect()
}

/// The types of the parameters in a function's signature.
pub fn parameters(signature: &str) -> Option<Vec<&str>> {
    Some(bracketed(&signature[..=signature.rfind(')')?], b'(', ')')?.1)
}

/// Whether this part of a name is a function, which makes the rest local to it.
pub fn is_function(part: &str) -> bool {
    part != ANONYMOUS && outer_bytes(part).any(|(_, byte)| byte == b'(')
}

/// A name's outer scopes are left out if it has more parts than this.
const MAX_PARTS: usize = 32;

/// The parts of a name as a debugger shows it. Like a host compiler, this drops the function around a local class, but
/// a lambda keeps that function's name, since it has no other.
pub fn parts(name: &str) -> Vec<String> {
    let path = path(name);
    let function = path[..path.len() - 1].iter().rposition(|part| is_function(part));
    let first = function.map_or(0, |function| function + 1).max(path.len().saturating_sub(MAX_PARTS));
    let mut parts: Vec<_> = path[first..].iter().map(|&part| part.to_owned()).collect();
    if function.is_some() && parts[0].starts_with('{') {
        parts[0] = path[..=first].join("::");
    }
    parts
}

const SUFFIXES: [(&str, Modifier); 6] = [
    ("*", Modifier::Pointer),
    ("&&", Modifier::RvalueReference),
    ("&", Modifier::Reference),
    (" const", Modifier::Const),
    (" volatile", Modifier::Volatile),
    (" restrict", Modifier::Restrict),
];

/// Splits a type such as `char const*` into its base name and its modifiers, innermost first.
pub fn undecorated<'t>(mut text: &'t str) -> (&'t str, Vec<Modifier>) {
    let mut modifiers = Vec::new();
    // A qualifier needs no space after a star.
    let strip = |text: &'t str, word: &str| {
        text.strip_suffix(word).or_else(|| text.strip_suffix(word.trim_start()).filter(|rest| rest.ends_with('*')))
    };
    while let Some((rest, modifier)) =
        SUFFIXES.iter().find_map(|&(word, modifier)| Some((strip(text, word)?, modifier)))
    {
        text = rest.trim_end();
        modifiers.push(modifier);
    }
    for (prefix, modifier) in [("const ", Modifier::Const), ("volatile ", Modifier::Volatile)] {
        if let Some(rest) = text.strip_prefix(prefix) {
            text = rest;
            modifiers.push(modifier);
        }
    }
    modifiers.reverse();
    (text, modifiers)
}

/// The inverse of [`undecorated`], with each modifier written as a suffix.
pub fn decorated(core: &str, modifiers: &[Modifier]) -> String {
    let suffix = |modifier| SUFFIXES.iter().find(|(_, known)| known == modifier).map(|(suffix, _)| *suffix);
    [core].into_iter().chain(modifiers.iter().filter_map(suffix)).collect()
}

/// Parses a non-type template argument into the name of its type and its value.
pub fn value(argument: &str) -> Option<(&str, i64)> {
    let integer = |text: &str| text.trim_end_matches(['U', 'L', 'u', 'l']).parse::<i128>().ok();
    Some(match argument.as_bytes() {
        b"true" | b"false" => ("bool", (argument == "true").into()),
        [b'\'', code, b'\''] | [b'\'', b'\\', code @ (b'\'' | b'\\'), b'\''] => ("char", (*code).into()),
        [b'(', ..] => {
            let (ty, number) = argument[1..].rsplit_once(')')?;
            (ty, integer(number)? as i64)
        }
        _ => match integer(argument)? {
            number if i32::try_from(number).is_ok() => ("int", number as i64),
            number => (if i64::try_from(number).is_ok() { "long" } else { "unsigned long" }, number as i64),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_inside_brackets_quotes_and_operators_do_not_count() {
        assert_eq!(path("a::B<c::d, '>'>::operator<"), ["a", "B<c::d, '>'>", "operator<"]);
        assert_eq!(path("f(a::b)::{lambda(c::d)#1}::operator()"), ["f(a::b)", "{lambda(c::d)#1}", "operator()"]);
        assert_eq!(template("a<x>::B<c<d, e>, ','>"), Some(("a<x>::B", vec!["c<d, e>", "','"])));
        assert_eq!(parameters("a::operator()(int, b<c, d> const&) const"), Some(vec!["int", "b<c, d> const&"]));
        assert_eq!((scope("a<b::c>::d<e::f>"), identifier("a<b::c>::d<e::f>")), ("a<b::c>", "d"));
    }

    #[test]
    fn both_places_for_const_give_one_spelling() {
        for text in ["const char *const &", "char const* const&"] {
            let (core, modifiers) = undecorated(text);
            assert_eq!(decorated(core, &modifiers), "char const* const&");
        }
    }

    #[test]
    fn any_text_can_be_taken_apart() {
        let pieces = ["<", ">", "(", ")", "'", "\\", "::", ":", ",", " ", "é", "operator", "a", "1", "*", " const"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(text.contains(leaf(&text)) && text.starts_with(scope(&text)), "{text}");
            let _ = (erased(&text), parameters(&text), undecorated(&text), value(&text), is_function(&text));
        }
    }
}
