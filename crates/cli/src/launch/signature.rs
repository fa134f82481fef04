//! What a kernel's C++ signature says about its parameters. Device code itself tells little but their sizes.

use std::fmt::{self, Display, Formatter};

use npyz::TypeChar;

/// A type of number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Float {
        bytes: usize,
    },
    /// Signed or unsigned: an array of either serves for both.
    Integer {
        bytes: usize,
    },
    /// NumPy has no bfloat16, so an array holds the bits as integers.
    Bfloat16,
}

/// A parameter's type, as far as it decides what may be passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeclaredType {
    Number(Number),
    /// A pointer, with the type of the numbers that it points to, or `None` for `void`, a struct and the like.
    Pointer(Option<Number>),
    Unknown,
}

/// The types of number by their names in C++, including the stems of vector types such as `float4`.
const NUMBERS: [(&[&str], Number); 8] = [
    (&["__half", "_Float16", "half"], Number::Float { bytes: 2 }),
    (&["float"], Number::Float { bytes: 4 }),
    (&["double"], Number::Float { bytes: 8 }),
    (&["__nv_bfloat16", "__hip_bfloat16", "hip_bfloat16"], Number::Bfloat16),
    (&["bool", "char", "signed char", "unsigned char", "uchar"], Number::Integer { bytes: 1 }),
    (&["short", "unsigned short", "ushort"], Number::Integer { bytes: 2 }),
    (&["int", "unsigned int", "uint"], Number::Integer { bytes: 4 }),
    (
        &["long", "unsigned long", "long long", "unsigned long long", "ulong", "longlong", "ulonglong"],
        Number::Integer { bytes: 8 },
    ),
];

impl Number {
    fn named(name: &str) -> Option<Number> {
        NUMBERS.iter().find(|(names, _)| names.contains(&name)).map(|&(_, number)| number)
    }

    /// The type of the components of `float4` and its like.
    fn of_vector(name: &str) -> Option<Number> {
        let from_hip_vector = || name.strip_prefix("HIP_vector_type<")?.split(',').next();
        let from_cuda_vector =
            || name.trim_end_matches("_16a").trim_end_matches("_32a").strip_suffix(['1', '2', '3', '4']);
        Number::named(from_hip_vector().or_else(from_cuda_vector)?)
    }

    /// Whether an array with NumPy's `kind` of element, of `size` bytes each, holds such numbers.
    pub fn is_held_by(self, kind: TypeChar, size: usize) -> bool {
        match (self, kind) {
            // A void array is how a user asks for bytes to be passed as they are.
            (_, TypeChar::RawData) => true,
            (Number::Float { bytes }, TypeChar::Float) => size == bytes,
            (Number::Float { bytes }, TypeChar::Complex) => size == 2 * bytes,
            (Number::Integer { bytes }, TypeChar::Int | TypeChar::Uint | TypeChar::Bool) => size == bytes,
            (Number::Integer { bytes: 1 }, TypeChar::ByteStr) => true,
            (Number::Bfloat16 | Number::Float { bytes: 2 }, TypeChar::Int | TypeChar::Uint) => size == 2,
            _ => false,
        }
    }
}

/// Writes the type's name in NumPy.
impl Display for Number {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Number::Float { bytes } => write!(f, "float{}", 8 * bytes),
            Number::Integer { bytes } => write!(f, "int{0} or uint{0}", 8 * bytes),
            Number::Bfloat16 => write!(f, "bfloat16, as its bits in uint16"),
        }
    }
}

impl DeclaredType {
    fn of(spelling: &str) -> DeclaredType {
        let spaced = spelling.replace(['*', '&'], " * ");
        let words = spaced.split_whitespace().filter(|word| !["const", "volatile", "restrict"].contains(word));
        let plain = words.collect::<Vec<_>>().join(" ");
        // A pointer to rows is spelt `float (*) [64]`.
        let pointee = plain.strip_suffix(" *").or_else(|| Some(plain.split_once(" ( * ) [")?.0));
        match pointee {
            Some(pointee) => DeclaredType::Pointer(Number::named(pointee).or_else(|| Number::of_vector(pointee))),
            None => Number::named(&plain).map_or(DeclaredType::Unknown, DeclaredType::Number),
        }
    }
}

/// The parameters of a demangled signature. The name of an `extern "C"` kernel has none.
pub fn parameters(signature: &str) -> Vec<DeclaredType> {
    let Some(signature) = signature.strip_suffix(')') else { return Vec::new() };
    let mut parameters = Vec::new();
    let mut end = signature.len();
    let mut depth = 0;
    // Backwards, since the name before the list can have parentheses of its own.
    for (at, character) in signature.char_indices().rev() {
        match character {
            ',' | '(' if depth == 0 => {
                parameters.push(DeclaredType::of(&signature[at + 1..end]));
                end = at;
                if character == '(' {
                    break;
                }
            }
            ')' | '>' => depth += 1,
            '(' | '<' => depth -= 1,
            _ => {}
        }
    }
    parameters.reverse();
    parameters
}

#[cfg(test)]
mod tests {
    use lanescope_debuginfo::demangle;

    use super::DeclaredType::{Pointer, Unknown};
    use super::*;

    const FLOAT: Number = Number::Float { bytes: 4 };
    const LONG: Number = Number::Integer { bytes: 8 };

    #[test]
    fn types_are_read_from_symbols() {
        for (symbol, expected) in [
            ("_Z1kfPKfPVm", &[DeclaredType::Number(FLOAT), Pointer(Some(FLOAT)), Pointer(Some(LONG))][..]),
            ("_Z1kIfEvPKT_PS0_", &[Pointer(Some(FLOAT)); 2]),
            ("_ZN12_GLOBAL__N_11kEP6float4PA64_f", &[Pointer(Some(FLOAT)); 2]),
            ("_Z1kP15HIP_vector_typeIfLj4EEPv", &[Pointer(Some(FLOAT)), Pointer(None)]),
            ("_Z1k4PairIifEPPfPFviiE", &[Unknown, Pointer(None), Unknown]),
            ("_Z1kP14__nv_bfloat162", &[Pointer(Some(Number::Bfloat16))]),
            ("plain", &[]),
        ] {
            assert_eq!(parameters(&demangle(symbol)), expected, "{}", demangle(symbol));
        }
    }

    #[test]
    fn any_text_gives_at_most_one_parameter_for_each_comma_and_one_more() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = ["(", ")", "<", ">", ",", "*", " ", "float", "é", "[", "4"];
        for _ in 0..2000 {
            let text: String = (0..random.usize(..12)).map(|_| random.choice(words).unwrap()).chain([")"]).collect();
            assert!(parameters(&text).len() <= text.matches(',').count() + 1, "{text}");
        }
    }
}
