//! nvdisasm prints an IMAD as `.MOV`, `.IADD` or `.SHL` when its operands make it one. No bit encodes these aliases.

use crate::{Syntax, Value};

const ALIASES: [&str; 3] = [".MOV", ".IADD", ".SHL"];

pub fn strip(syntax: &mut Syntax) {
    if syntax.mnemonic == "IMAD" {
        syntax.words.retain(|word| !ALIASES.contains(&word.text));
    }
}

pub fn of(syntax: &Syntax) -> &'static str {
    let is_plain = || !syntax.shape.contains(&b'U') && ![".WIDE", ".HI", ".X"].iter().any(|word| syntax.has(word));
    if syntax.mnemonic != "IMAD" || !is_plain() {
        return "";
    }
    // The atoms of a constant, its bank and offset, are not factors.
    let value = |index: usize| syntax.atoms.get(index).map(|atom| atom.value);
    let a = value(1);
    let last = syntax.atoms.last().map(|atom| atom.value);
    let b = value(2).filter(|_| syntax.shape.get(4) != Some(&b'['));
    let adds_nothing = last == Some(Value::Last);
    match b {
        _ if a == Some(Value::Last) => ".MOV",
        Some(Value::Last | Value::Hex(0)) => ".MOV",
        Some(Value::Hex(1)) if adds_nothing => ".MOV",
        Some(Value::Hex(1)) => ".IADD",
        Some(Value::Hex(factor)) if adds_nothing && (factor as u32).is_power_of_two() && factor != 0x10000 => ".SHL",
        _ => "",
    }
}
