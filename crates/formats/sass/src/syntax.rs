//! An instruction's text, taken apart in a way that needs no knowledge of the instruction.
//!
//! `IADD3.X R0, ~R1.reuse, 0x4` has the *shape* `R,R,#`, with one *atom* for each letter. All else is a *word* in one
//! of the gaps of the shape: `.X` in gap 0, `~` in gap 2, and `.reuse` in gap 3.

use std::fmt::{self, Write};

use crate::{alias, real};

/// Each kind of register: its letter in a shape, its prefix, and the name of its last one.
pub const REGISTERS: [(u8, &str, &str); 6] =
    [(b'R', "R", "RZ"), (b'U', "UR", "URZ"), (b'P', "P", "PT"), (b'Q', "UP", "UPT"), (b'B', "B", ""), (b'S', "SB", "")];
pub const NUMBER: u8 = b'#';
/// The words for the two bars of an absolute value.
pub const BARS: [&str; 2] = ["<", ">"];

#[derive(Clone, Debug, Default)]
pub struct Syntax<'a> {
    pub guard: Option<Guard>,
    pub mnemonic: &'a str,
    pub shape: Vec<u8>,
    pub atoms: Vec<Atom<'a>>,
    /// The modifiers and other words, in the order of the text.
    pub words: Vec<Word<'a>>,
    /// The byte of the text at which the mnemonic starts.
    pub at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    /// The predicate register's number. 7 is `PT`, which is always true.
    pub predicate: u8,
    pub is_negated: bool,
    pub is_uniform: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Atom<'a> {
    pub value: Value<'a>,
    pub at: usize,
    /// Whether the atom was written with a decimal point, as in `1.0`, so that it can only be a float.
    pub has_point: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Register(u64),
    /// The last register of a class, which has a name: `RZ`, `PT` and the like.
    Last,
    Hex(i128),
    Decimal(f64),
    /// An expression that names a symbol, as in `` `(loop) `` or `32@lo(table)`. The assembler must replace it.
    Expression(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub struct Word<'a> {
    pub gap: u8,
    pub text: &'a str,
    pub at: usize,
}

impl Word<'_> {
    /// Whether the word attaches to what precedes it rather than to what follows.
    pub fn is_suffix(&self) -> bool {
        self.text.starts_with('.') || self.text == BARS[1]
    }
}

impl<'a> Syntax<'a> {
    pub fn has(&self, word: &str) -> bool {
        self.words.iter().any(|own| own.text == word)
    }

    /// Each atom's letter and its position in the shape.
    pub fn letters(&self) -> impl Iterator<Item = (u8, usize)> {
        self.shape.iter().copied().zip(0..).filter(|(letter, _)| !b",[]+".contains(letter))
    }

    /// The numbers of the ordinary registers, each with its position in the shape.
    pub fn registers(&self) -> impl Iterator<Item = (u64, usize)> {
        self.letters().zip(&self.atoms).filter_map(|((letter, position), atom)| match (letter, atom.value) {
            (b'R', Value::Register(number)) => Some((number, position)),
            _ => None,
        })
    }

    pub fn write(&self, out: &mut String) -> fmt::Result {
        if let Some(Guard { predicate, is_negated, is_uniform }) = self.guard {
            out.push_str(if is_negated { "@!" } else { "@" });
            let value = if predicate == 7 { Value::Last } else { Value::Register(predicate.into()) };
            write_atom(out, if is_uniform { b'Q' } else { b'P' }, value)?;
            out.push(' ');
        }
        out.push_str(self.mnemonic);
        out.push_str(alias::of(self));
        let mut words = self.words.iter().peekable();
        let mut atoms = self.atoms.iter();
        // Whether what comes next starts an operand.
        let mut is_apart = true;
        for gap in 0..=self.shape.len() {
            while let Some(word) = words.next_if(|word| usize::from(word.gap) == gap) {
                if !word.is_suffix() && std::mem::take(&mut is_apart) {
                    out.push(' ');
                }
                out.push_str(if BARS.contains(&word.text) { "|" } else { word.text });
                is_apart |= !word.is_suffix() && word.text.ends_with(|c: char| c.is_ascii_alphanumeric());
            }
            match self.shape.get(gap) {
                None => {}
                Some(b'[') if is_apart && !out.ends_with(|c: char| c.is_ascii_lowercase()) && gap == 0 => {
                    out.push_str(" [")
                }
                Some(b'[') if out.ends_with(',') => out.push_str(" ["),
                Some(&mark @ (b',' | b'[' | b']' | b'+')) => out.push(mark.into()),
                Some(&letter) => {
                    out.push_str(if is_apart { " " } else { "" });
                    write_atom(out, letter, atoms.next().ok_or(fmt::Error)?.value)?;
                }
            }
            is_apart = !matches!(self.shape.get(gap), Some(b'[' | b'+'));
        }
        Ok(())
    }
}

fn write_atom(out: &mut String, letter: u8, value: Value) -> fmt::Result {
    let names = || REGISTERS.iter().find(|(known, ..)| *known == letter).ok_or(fmt::Error);
    match value {
        Value::Register(number) => out.write_str(names()?.1).and_then(|()| write!(out, "{number}")),
        Value::Last => out.write_str(names()?.2),
        Value::Hex(number @ 0..) => write!(out, "{:#x}", number as u64),
        Value::Hex(number) => write!(out, "-{:#x}", number.unsigned_abs() as u64),
        Value::Decimal(number) => real::write(out, number),
        Value::Expression(text) => out.write_str(text),
    }
}

impl fmt::Display for Syntax<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text)?;
        f.write_str(&text)
    }
}
