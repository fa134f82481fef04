//! Demangles C++ symbols into names as the source spells them.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// Back-references let a short symbol stand for an exponentially long name. Past this many bytes it stays mangled.
const MAX_NAME: usize = 1 << 16;

/// A C++ symbol's full signature, without the scopes and tags that tools add. Any other name is returned as it is.
pub fn demangle(symbol: &str) -> String {
    readable(symbol, DemangleOptions::new())
}

/// Like [`demangle`], without a function's parameters, qualifiers and return type.
pub fn short_name(symbol: &str) -> String {
    let name = readable(symbol, DemangleOptions::new().no_params().no_return_type());
    [" &&", " &", " volatile", " const"]
        .iter()
        .fold(&*name, |name, word| name.strip_suffix(word).unwrap_or(name))
        .into()
}

fn readable(symbol: &str, options: DemangleOptions) -> String {
    let mut name = BoundedString(String::new());
    // Without the prefix test, a kernel called `f` would be taken for the type `float`.
    let demangled = symbol.starts_with("_Z")
        && Symbol::new(symbol).is_ok_and(|parsed| parsed.structured_demangle(&mut name, &options).is_ok());
    if !demangled {
        return symbol.to_owned();
    }
    with_plain_literals(&without_generated_scopes(&without_abi_tags(&name.0)))
}

/// Writes `(unsigned long)16` as `16` and `(char)97` as `'a'`. An enumeration keeps its cast, as in a host compiler.
fn with_plain_literals(name: &str) -> String {
    let mut pieces = name.split('(');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (ty, rest) = piece.split_once(')').unwrap_or_default();
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '-');
        let is_integer =
            ty.split(' ').all(|word| ["unsigned", "signed", "char", "short", "int", "long"].contains(&word));
        match rest[..rest.len() - after.len()].parse::<i128>() {
            Ok(code @ 32..127) if ty == "char" => plain += &format!("{:?}{after}", char::from(code as u8)),
            Ok(_) if is_integer => plain += rest,
            _ => plain.extend(["(", piece]),
        }
    }
    plain
}

/// A string that gives an error once it is longer than `MAX_NAME`, which aborts the demangler.
struct BoundedString(String);

impl fmt::Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

fn without_abi_tags(name: &str) -> String {
    let mut pieces = name.split("[abi:");
    let first = pieces.next();
    first.into_iter().chain(pieces.map(|piece| piece.split_once(']').map_or(piece, |(_, rest)| rest))).collect()
}

pub(crate) fn without_generated_scopes(name: &str) -> String {
    let strip = |piece| {
        let Some(path) = str::strip_suffix(piece, "::") else { return piece };
        let before = path.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        if is_generated(&path[before.len()..]) { before } else { piece }
    };
    name.split_inclusive("::").map(strip).collect()
}

/// Whether `scope` is nvcc's scope for a file's internal names, or an inline namespace that holds a library's version.
fn is_generated(scope: &str) -> bool {
    let versioned =
        |prefix| scope.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    scope.starts_with("_INTERNAL_") || ["__", "_V_", "THRUST_", "CUB_"].into_iter().any(versioned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_like_source() {
        for (symbol, full, short) in [
            ("_Z5saxpyifPKfPf", "saxpy(int, float, float const*, float*)", "saxpy"),
            ("_Z4tileIfLm16EEvPT_", "void tile<float, 16>(float*)", "tile<float, 16>"),
            ("_ZN36_INTERNAL_7aacf64e_7_wmma_cu_93923724stepEv", "step()", "step"),
            ("_ZN3cub16_V_300200_SM_8004scanEN4cuda3std3__44pairE", "cub::scan(cuda::std::pair)", "cub::scan"),
            ("_ZN6thrust23THRUST_200802_SM_800_NS4sortEv", "thrust::sort()", "thrust::sort"),
            ("_ZN8__main__7stencilB2v1B4cw51Ei", "__main__::stencil(int)", "__main__::stencil"),
            ("_Z1fILc97ELN1n1EE1ELln2EEvv", "void f<'a', (n::E)1, -2>()", "f<'a', (n::E)1, -2>"),
            ("_ZNK1a1bEv", "a::b() const", "a::b"),
            ("_ZN12_GLOBAL__N_14fillEv", "(anonymous namespace)::fill()", "(anonymous namespace)::fill"),
        ] {
            assert_eq!((demangle(symbol).as_str(), short_name(symbol).as_str()), (full, short));
        }
    }

    #[test]
    fn other_names_are_unchanged() {
        for name in ["", "f", "add_kernel", "_Z", "_Z9short", "é"] {
            assert_eq!(demangle(name), name);
        }
    }

    #[test]
    fn names_too_deep_or_too_long_stay_mangled() {
        let deep = format!("_Z1f{}i", "P".repeat(100_000));
        let doubling: String =
            "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|n| format!("S_IS{n}_S{n}_E")).collect();
        for symbol in [deep, format!("_Z1f1pIiiES_IS0_S0_E{doubling}")] {
            assert_eq!(demangle(&symbol), symbol);
        }
    }
}
