//! Finds the namespaces and classes around a declaration, from the braces of its source file.

use std::collections::{HashMap, HashSet};

use crate::spelling::ANONYMOUS;

/// Deeper than this, the rest of a file is not looked at.
const MAX_NESTING: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EnclosingScopes {
    /// The open macros that stand for namespaces, such as `THRUST_NAMESPACE_BEGIN`.
    pub macros: Vec<String>,
    pub scopes: Vec<String>,
}

#[derive(Clone, Copy)]
enum Opening<'t> {
    /// A namespace or a class. `is_joined` marks a scope that shares its brace with the previous, as `b` in `namespace
    /// a::b`.
    Scope {
        name: &'t str,
        is_joined: bool,
    },
    Macro {
        name: &'t str,
        argument: Option<&'t str>,
    },
    /// A brace that adds no scope to a name: `extern "C"`, or an unnamed class.
    Linkage,
    /// A function's body, or the like.
    Block,
}

/// The scopes around each of the `wanted` identifiers, which are given with their line numbers.
pub fn enclosing_scopes<'t>(text: &'t str, wanted: &HashSet<(u32, &str)>) -> HashMap<(u32, &'t str), EnclosingScopes> {
    let tokens = tokens(text);
    let mut open = Vec::new();
    let mut conditions = Vec::new();
    let mut head = 0;
    let mut found = HashMap::new();
    for (index, &(line, token)) in tokens.iter().enumerate() {
        let is_macro = |edge| token.contains("NAMESPACE") && token.contains(edge);
        match token {
            _ if open.len() > MAX_NESTING => break,
            "#if" => conditions.push(open.clone()),
            // `#else` and `#elif` go back to the state at `#if`, as each branch may open a brace that is closed only
            // once.
            "#el" => open = conditions.last().cloned().unwrap_or(open),
            "#endif" => _ = conditions.pop(),
            "{" => open.extend(openings(tokens[head..index].iter().map(|&(_, token)| token))),
            "}" => while let Some(Opening::Scope { is_joined: true, .. }) = open.pop() {},
            _ if is_macro("BEGIN") => {
                let argument = if let [(_, "("), (_, name), ..] = tokens[index + 1..] { Some(name) } else { None };
                open.push(Opening::Macro { name: token, argument });
            }
            _ if is_macro("END") => _ = open.pop_if(|last| matches!(last, Opening::Macro { .. })),
            _ if wanted.contains(&(line, token)) => _ = found.entry((line, token)).or_insert_with(|| describe(&open)),
            _ => {}
        }
        if matches!(token, "{" | "}" | ";") {
            head = index + 1;
        }
    }
    found
}

/// The lines on which an `enum class` has its name.
pub fn scoped_enum_lines(text: &str) -> HashSet<u32> {
    let is_scoped = |words: &&[(u32, &str)]| matches!(words, [(_, "enum"), (_, "class" | "struct"), _]);
    tokens(text).windows(3).filter(is_scoped).map(|words| words[2].0).collect()
}

fn describe(open: &[Opening]) -> EnclosingScopes {
    let mut enclosing = EnclosingScopes::default();
    for opening in open {
        match *opening {
            Opening::Scope { name, .. } => enclosing.scopes.push(name.to_owned()),
            Opening::Macro { name, argument } => {
                enclosing.macros.push(name.to_owned());
                enclosing.scopes.extend(argument.map(str::to_owned));
            }
            Opening::Linkage => {}
            Opening::Block => enclosing = EnclosingScopes::default(),
        }
    }
    enclosing
}

/// What a brace opens, to judge by the tokens before it.
fn openings<'t>(head: impl Iterator<Item = &'t str>) -> Vec<Opening<'t>> {
    let mut paren_depth = 0_u32;
    let mut angle_depth = 0_u32;
    let mut words = Vec::new();
    for token in head {
        match token {
            "(" | "[" => paren_depth += 1,
            ")" | "]" => paren_depth = paren_depth.saturating_sub(1),
            _ if paren_depth > 0 => continue,
            "<" => angle_depth += 1,
            ">" => angle_depth = angle_depth.saturating_sub(1),
            _ if angle_depth == 0 && token != "final" && !token.starts_with('#') => words.push(token),
            _ => {}
        }
        if token == ")" && paren_depth == 0 && angle_depth == 0 {
            words.push(token);
        }
    }
    let scopes = |names: &[&'t str]| {
        // The name is the last word, after any attributes, and its qualifiers.
        let qualifiers = names.rchunks_exact(2).take_while(|pair| pair[0] == "::").count();
        let names = names[names.len().saturating_sub(2 * qualifiers + 1)..].iter().filter(|&&name| name != "::");
        names.enumerate().map(|(index, name)| Opening::Scope { name, is_joined: index > 0 }).collect()
    };
    let keyword = words.iter().rposition(|word| ["namespace", "struct", "class", "union"].contains(word));
    let Some(keyword) = keyword.filter(|_| !words.contains(&"enum") && !words.contains(&"=")) else {
        return vec![if words.ends_with(&["extern", "\""]) { Opening::Linkage } else { Opening::Block }];
    };
    match words[keyword + 1..].split(|&word| word == ":").next().unwrap_or_default() {
        [] if words[keyword] == "namespace" => scopes(&[ANONYMOUS]),
        [] => vec![Opening::Linkage],
        [.., ")"] => vec![Opening::Block],
        names => scopes(names),
    }
}

/// Splits C++ into words and punctuation, each with its line. A literal becomes its opening quote, and a conditional
/// directive becomes `#if`, `#el` or `#endif`.
fn tokens(text: &str) -> Vec<(u32, &str)> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    let mut line = 1;
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let through = |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let (length, token) = match first {
            '/' if rest.starts_with("//") => (logical_line(rest), None),
            '/' if rest.starts_with("/*") => (through("*/", 2), None),
            '#' => {
                let directive = rest[1..].trim_start_matches([' ', '\t']);
                (
                    logical_line(rest),
                    ["#if", "#el", "#endif"].into_iter().find(|name| directive.starts_with(&name[1..])),
                )
            }
            'R' if rest.starts_with("R\"") => {
                let start = through("(", 2);
                (through(&format!("){}\"", rest[2..start].trim_end_matches('(')), start), Some("\""))
            }
            '"' | '\'' => (quoted(rest, first), Some(&rest[..1])),
            _ => {
                let length = match first {
                    '0'..='9' => rest.find(|c| !is_in_word(c) && c != '\'').unwrap_or(rest.len()),
                    ':' if rest.starts_with("::") => 2,
                    _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
                    _ => first.len_utf8(),
                };
                (length, Some(&rest[..length]).filter(|_| !first.is_whitespace() && first != '\u{feff}'))
            }
        };
        tokens.extend(token.map(|token| (line, token)));
        line += rest[..length].matches('\n').count() as u32;
        rest = &rest[length..];
    }
    tokens
}

/// The length of the first line, with its backslash continuations.
fn logical_line(text: &str) -> usize {
    let mut ends = text.match_indices('\n').map(|(at, _)| at);
    ends.find(|&at| !text[..at].trim_end_matches('\r').ends_with('\\')).unwrap_or(text.len())
}

/// The length of a literal, which ends with its line at the latest.
fn quoted(text: &str, quote: char) -> usize {
    let mut is_escaped = true;
    let end = text.find(|c| {
        let ends = !is_escaped && (c == quote || c == '\n');
        is_escaped = !is_escaped && c == '\\';
        ends
    });
    end.map_or(text.len(), |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The macros and scopes around the last line's `X`.
    fn around(text: &str) -> String {
        let key = (text.lines().count() as u32, "X");
        let EnclosingScopes { macros, scopes } = enclosing_scopes(text, &HashSet::from([key])).remove(&key).unwrap();
        [macros, scopes].concat().join(" ")
    }

    #[test]
    fn scopes_are_told_from_other_braces() {
        for (text, expected) in [
            ("namespace a { namespace b::c {} namespace d::e { struct X", "a d e"),
            ("namespace { extern \"C\" { struct X", ANONYMOUS),
            ("template <class T, int N = (1 > 2)> struct alignas(8) A final : b::B<T> { struct X", "A"),
            ("namespace a { template <class T> void f() { struct X", ""),
            ("namespace a { enum class E : int {}; struct B { int f() { return '}'; } }; struct X", "a"),
            (
                "\u{feff}namespace é { // }\r\n/* } */ auto s = \"\\\"}\", r = R\"x()\"})x\"; int n = 1'0;\r\nstruct X",
                "é",
            ),
            ("#define C \\\r\n }\n#if A\nnamespace a {\n#else\nnamespace a {\n#endif\nstruct X", "a"),
            ("A_NAMESPACE_BEGIN A_NAMESPACE_END BEGIN_NAMESPACE(b) namespace c { struct X", "BEGIN_NAMESPACE b c"),
        ] {
            assert_eq!(around(text), expected, "{text}");
        }
    }

    #[test]
    fn any_text_can_be_scanned() {
        let pieces =
            ["{", "}", "struct ", "namespace ", "X", "::", "(", "R\"", "\"", "'", "\\", "\n", "/*", "#el", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let found = enclosing_scopes(&text, &HashSet::from([(1, "X")]));
            assert!(found.is_empty() || text.contains('X'));
        }
    }
}
