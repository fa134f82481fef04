//! Carries ptxas's `--fmad=false` into the text, where it survives linking and caches.
//!
//! ptxas may fuse a `mul` into the `add` that uses it only if the `mul` names no rounding mode.

use crate::{Lexer, Qualifier, TokenKind, Type, TypeKind};

const ROUNDING_MODES: [Qualifier; 4] = [Qualifier::Rn, Qualifier::Rz, Qualifier::Rm, Qualifier::Rp];

/// Whether these options of ptxas, NVRTC or nvJitLink keep ptxas from fusing multiplications and additions.
///
/// ```
/// use lanescope_ptx::options_forbid_contraction;
///
/// assert!(["--fmad false", "-lineinfo -fmad=false", "-Xptxas=-O0", "-O 0", "-fma=0"].into_iter().all(options_forbid_contraction));
/// assert!(!["", "--fmad=true -O3", "-O0 --opt-level=2"].into_iter().any(options_forbid_contraction));
/// ```
pub fn options_forbid_contraction(options: &str) -> bool {
    let mut words = options.split([' ', '=', ',', '\0']).filter(|word| !word.is_empty());
    let mut fuses = true;
    let mut optimizes = true;
    while let Some(word) = words.next() {
        match word {
            "-fmad" | "--fmad" | "-fma" => fuses = !matches!(words.next(), Some("false" | "0")),
            "-O" | "--opt-level" => optimizes = words.next() != Some("0"),
            "-O0" => optimizes = false,
            "-O1" | "-O2" | "-O3" => optimizes = true,
            _ => {}
        }
    }
    !(fuses && optimizes)
}

/// `text` with `.rn` on each floating-point `mul` that has no rounding mode.
///
/// ```
/// let text = "mul.ftz.f32 a, b, c; mul.rz.f64 d, e, f; mul.lo.s32 g, h, i; // mul.f16";
/// assert_eq!(lanescope_ptx::without_contraction(text), text.replace("mul.ftz", "mul.rn.ftz"));
/// ```
pub fn without_contraction(text: &str) -> String {
    let mut rewritten = String::with_capacity(text.len());
    let mut copied = 0;
    let mut tokens = Lexer::new(text).filter(|token| token.kind != TokenKind::Comment);
    while let Some(token) = tokens.next() {
        if &text[token.span] != "mul" {
            continue;
        }
        let dotted = tokens.clone().take_while(|token| token.kind == TokenKind::Dotted);
        let words = dotted.map(|token| &text[token.span][1..]);
        let is_float = words.clone().filter_map(Type::from_name).any(|ty| ty.kind() == TypeKind::Float);
        let is_rounded = words.filter_map(Qualifier::from_name).any(|word| ROUNDING_MODES.contains(&word));
        if is_float && !is_rounded {
            let end = token.span.range().end;
            rewritten.extend([&text[copied..end], ".rn"]);
            copied = end;
        }
    }
    rewritten + &text[copied..]
}
