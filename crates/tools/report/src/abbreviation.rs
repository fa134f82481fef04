//! Shortens the names of templates, which can run to thousands of characters.

/// A name of up to this many bytes is shown whole.
const MAX_LENGTH: usize = 100;
/// Brackets that nest deeper than this are always elided from a long name.
const MAX_DEPTH: usize = 8;

/// Replaces the deepest template arguments and parameters of a long name with `...`, as many as it takes.
pub fn abbreviate(name: &str) -> String {
    if name.len() <= MAX_LENGTH {
        return name.into();
    }
    let mut candidates = (1..=MAX_DEPTH).rev().filter_map(|depth| elide_below(name, depth));
    candidates.find(|short| short.len() <= MAX_LENGTH).or_else(|| elide_below(name, 0)).unwrap_or_else(|| name.into())
}

/// Abbreviates each name that `text` has between backquotes.
pub fn abbreviate_quoted(text: &str) -> String {
    let piece = |(index, piece): (usize, &str)| if index % 2 == 1 { abbreviate(piece) } else { piece.to_owned() };
    text.split('`').enumerate().map(piece).collect::<Vec<_>>().join("`")
}

/// Keeps what lies inside at most `kept_depth` pairs of brackets. Gives `None` if the brackets do not balance.
fn elide_below(name: &str, kept_depth: usize) -> Option<String> {
    const ATOMS: [&str; 12] = [
        "(anonymous namespace)",
        "()",
        "operator<=>",
        "operator<<=",
        "operator>>=",
        "operator<<",
        "operator>>",
        "operator<",
        "operator>",
        "->",
        "'<'",
        "'>'",
    ];
    let mut short = String::new();
    let mut depth = 0_usize;
    let mut rest = name;
    while let Some(first) = rest.chars().next() {
        let length = ATOMS.iter().find(|&&atom| rest.starts_with(atom)).map_or(first.len_utf8(), |atom| atom.len());
        let token = &rest[..length];
        rest = &rest[length..];
        if matches!(token, ">" | ")") {
            depth = depth.checked_sub(1)?;
        }
        if depth <= kept_depth {
            short += token;
        }
        if matches!(token, "<" | "(") {
            short += if depth == kept_depth { "..." } else { "" };
            depth += 1;
        }
    }
    (depth == 0).then_some(short)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_loses_its_deepest_arguments_first() {
        let long = "policy, ".repeat(20);
        for (name, short) in [
            ("void tile<float, 16>(float*)".to_owned(), "void tile<float, 16>(float*)"),
            (format!("void scan<hub<{long}>, int>(int*, op<{long}>)"), "void scan<hub<...>, int>(int*, op<...>)"),
            (format!("(anonymous namespace)::é<{long}>::operator<"), "(anonymous namespace)::é<...>::operator<"),
            (format!("f<{long}>::operator()(int)"), "f<...>::operator()(...)"),
        ] {
            assert_eq!(abbreviate(&name), short);
        }
        let unbalanced = format!("f<{long}");
        assert_eq!(abbreviate(&unbalanced), unbalanced);
        assert_eq!(abbreviate_quoted(&format!("in `f<{long}>` ({long})")), format!("in `f<...>` ({long})"));
    }
}
