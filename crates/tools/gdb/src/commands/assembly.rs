//! `cuda ptx`: the instructions around a thread's location, and the registers that they name.

use std::fmt::Write;

use anyhow::{Context, Result};
use lanescope_debug_protocol::Request;
use lanescope_ptx::{Function, Lexer, Space, Type, TypeKind, Variable};

use super::NO_KERNEL;
use crate::code::Code;
use crate::target::Target;

impl Target {
    /// Lists the PTX of the focus's frame at `depth`, with `count` instructions on either side of the current one.
    pub(super) fn assembly(&mut self, depth: usize, count: usize) -> Result<String> {
        let thread = self.run.focus.thread();
        let launch = self.run.launch.as_mut().context(NO_KERNEL)?;
        let location = launch.thread_state(thread).and_then(|state| state.locations.get(depth));
        let location = *location.context(NO_KERNEL)?;
        let module = self.modules.holding(location);
        let Code::Ptx(ptx) = &module.code;
        let symbol = self.modules.function_at(location).map(|function| &function.subroutine.symbol);
        let function = symbol.and_then(|symbol| ptx.function(symbol)).context("This place has no PTX.")?;
        let current =
            function.instructions().take_while(|instruction| instruction.span().start < location.offset).count();

        let mut text = String::new();
        let mut names = Vec::new();
        let mut source = String::new();
        for instruction in function.instructions().take(current + count + 1).skip(current.saturating_sub(count)) {
            let at = instruction.span().start;
            let code = instruction.text();
            if std::mem::replace(&mut source, module.source(at)) != source {
                writeln!(text, "   // {source}")?;
            }
            let words: Vec<_> = code.split_whitespace().collect();
            writeln!(text, "{} {}", if at == location.offset { "=>" } else { "  " }, words.join(" "))?;
            for name in Lexer::new(code).map(|token| &code[token.span.range()]) {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        text.push('\n');
        for (name, ty) in names.into_iter().filter_map(|name| Some((name, register_type(function, name)?))) {
            let bytes = launch.ask_for_bytes(&Request::Register { thread, depth: depth as u32, name: name.to_owned() });
            writeln!(text, "{name:<8} {}", format_register(&bytes, ty))?;
        }
        Ok(text)
    }
}

fn register_type(function: Function, name: &str) -> Option<Type> {
    let declares = |variable: &Variable| match (variable.range(), name.strip_prefix(variable.name())) {
        (Some(count), Some(digits)) => digits.parse().is_ok_and(|number: u32| number < count),
        (_, rest) => rest == Some(""),
    };
    let variables = function.body().filter_map(|statement| statement.variables()).flatten();
    variables.filter(|variable| variable.space() == Space::Reg).find(declares).map(Variable::ty)
}

/// Formats a register's value. Compilers keep floats in untyped registers too, so untyped bits that make a float of
/// ordinary magnitude are also shown as a float.
fn format_register(bytes: &[u8], ty: Type) -> String {
    let Some(bytes) = bytes.get(..ty.bytes().max(1) as usize) else { return "<unavailable>".into() };
    let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte));
    let unused = 128 - 8 * bytes.len();
    let (real, float) = match bytes.len() {
        4 => (f32::from_bits(bits as u32).into(), format!("{:?}", f32::from_bits(bits as u32))),
        8 => (f64::from_bits(bits as u64), format!("{:?}", f64::from_bits(bits as u64))),
        _ => (0.0, String::new()),
    };
    let hex = format!("{bits:#0width$x}", width = 2 + 2 * bytes.len());
    let integer = (bits << unused) as i128 >> unused;
    match ty.kind() {
        TypeKind::Pred => (bits != 0).to_string(),
        TypeKind::Float => format!("{hex}  {float}"),
        TypeKind::Bits if (1e-9..1e12).contains(&f64::abs(real)) => format!("{hex}  {integer}  {float}"),
        TypeKind::Unsigned => format!("{hex}  {bits}"),
        _ => format!("{hex}  {integer}"),
    }
}
