//! The registers and predicates that an instruction reads and writes. NVIDIA documents none of this: it is inferred
//! from how ptxas uses each instruction.

mod register;
mod table;
mod width;

use lanescope_sass::{Syntax, Value};
pub use register::{File, Register, RegisterSet};
pub use table::Unit;
use table::{Results, Row, Widths};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Result,
    Source,
    /// The C of `A * B + C`, in a matrix or 64-bit multiplication. It is read later than the factors.
    Addend,
    Address,
    Guard,
}

/// A run of consecutive registers.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub role: Role,
    pub first: Register,
    pub count: u16,
    /// The index of the atom that names it, if one does.
    pub atom: Option<usize>,
}

/// An operand `c[bank][offset]` with no register in it.
#[derive(Clone, Copy, Debug)]
pub struct Constant {
    pub bank: i128,
    pub offset: i128,
    pub size: u16,
    /// The index of the offset's atom.
    pub atom: usize,
}

#[derive(Default)]
pub struct Operands {
    /// `None` for an instruction that the table lacks. Its registers are then all listed as single sources.
    pub unit: Option<Unit>,
    pub registers: Vec<Operand>,
    pub constant: Option<Constant>,
}

impl Operand {
    pub fn registers(&self) -> impl Iterator<Item = Register> + use<> {
        let Register { file, number } = self.first;
        (number..number + self.count).map(move |number| Register { file, number })
    }
}

fn modifiers<'a>(syntax: &Syntax<'a>) -> impl Iterator<Item = &'a str> {
    syntax.words.iter().take_while(|word| word.gap == 0).map(|word| word.text).filter(|text| text.starts_with('.'))
}

/// Whether `suffix` follows the atom at `position` in the shape.
fn has_suffix(syntax: &Syntax, position: usize, suffix: &str) -> bool {
    syntax.words.iter().any(|word| usize::from(word.gap) == position + 1 && word.text == suffix)
}

/// The word before the bracket at `position` in the shape, such as `c` or `desc`. It is empty for a plain address.
fn space_at<'a>(syntax: &Syntax<'a>, position: usize) -> &'a str {
    syntax
        .words
        .iter()
        .rfind(|word| usize::from(word.gap) == position && !word.is_suffix())
        .map_or("", |word| word.text)
}

fn result_count(results: Results, shape: &[u8]) -> usize {
    let operands = shape.split(|&mark| mark == b',');
    match results {
        Results::First(count) => count,
        Results::AllButLast => operands.count() - 1,
        Results::Registers(mut left) => {
            let is_result = |operand: &&[u8]| match operand {
                [b'P' | b'Q'] => true,
                [b'R' | b'U'] if left > 0 => {
                    left -= 1;
                    true
                }
                _ => false,
            };
            operands.take_while(is_result).count()
        }
    }
}

impl Operands {
    pub fn of(syntax: &Syntax) -> Self {
        let known = table::row(syntax.mnemonic);
        let row = known.unwrap_or(Row { unit: Unit::Other, results: Results::First(0), widths: Widths::Fixed(&[]) });
        let mut operands = Operands { unit: known.map(|row| unit(row, syntax)), ..Operands::default() };
        if let Some(guard) = syntax.guard.filter(|guard| guard.predicate < 7) {
            let file = if guard.is_uniform { File::UniformPredicate } else { File::Predicate };
            operands.add_hidden(Role::Guard, Register { file, number: guard.predicate.into() }, 1);
        }
        operands.add_named(row, syntax);
        operands.add_masked_predicates(syntax);
        operands
    }

    /// Adds registers that no atom names.
    pub fn add_hidden(&mut self, role: Role, first: Register, count: u16) {
        self.registers.push(Operand { role, first, count, atom: None });
    }

    fn add_named(&mut self, row: Row, syntax: &Syntax) {
        let results = result_count(row.results, &syntax.shape);
        let has_addend = matches!(row.widths, Widths::Mma) || self.unit == Some(Unit::Wide);
        let mut letters = syntax.letters().zip(&syntax.atoms).enumerate().peekable();
        let mut start = 0;
        let mut data_index = 0;
        for (index, shape) in syntax.shape.split(|&mark| mark == b',').enumerate() {
            let end = start + shape.len();
            let is_constant = shape.starts_with(b"[") && space_at(syntax, start) == "c";
            let data_width = |position| width::of_data(row.widths, syntax, data_index, position);
            while let Some((atom, ((letter, position), named))) = letters.next_if(|(_, ((_, at), _))| *at < end) {
                let (Some(file), Value::Register(number)) = (File::of(letter), named.value) else {
                    if is_constant && [&b"[#][#]"[..], b"[#][R]", b"[#][U]"].contains(&shape) && position == end - 2 {
                        self.constant = constant(syntax, atom, data_width(position));
                    }
                    continue;
                };
                let bracket = (start..position).rfind(|&at| syntax.shape[at] == b'[');
                let role = match bracket {
                    Some(_) => Role::Address,
                    None if index < results => Role::Result,
                    None if has_addend && data_index == 3 && !file.is_predicate() => Role::Addend,
                    None => Role::Source,
                };
                let count = match bracket {
                    Some(bracket) => width::of_address(syntax, space_at(syntax, bracket), position),
                    None if file.is_predicate() => 1,
                    None => data_width(position),
                };
                let first = Register { file, number: number as u16 };
                self.registers.push(Operand { role, first, count, atom: Some(atom) });
            }
            data_index += usize::from(is_constant || matches!(shape, [b'R' | b'U' | b'#']));
            start = end + 1;
        }
    }

    /// `PR` and `UPR` stand for the predicates that the last operand selects.
    fn add_masked_predicates(&mut self, syntax: &Syntax) {
        let (role, file) = match syntax.mnemonic {
            "P2R" => (Role::Source, File::Predicate),
            "R2P" => (Role::Result, File::Predicate),
            "UP2UR" => (Role::Source, File::UniformPredicate),
            "UR2UP" => (Role::Result, File::UniformPredicate),
            _ => return,
        };
        let mask = match syntax.atoms.last().map(|atom| atom.value) {
            Some(Value::Hex(mask)) if syntax.shape.ends_with(b"#") => mask,
            _ if role == Role::Result => 0x7f,
            _ => 0,
        };
        for number in (0..7).filter(|number| mask >> number & 1 == 1) {
            self.add_hidden(role, Register { file, number }, 1);
        }
    }
}

/// The constant whose offset is `atom`, and that fills `width` registers.
fn constant(syntax: &Syntax, atom: usize, width: u16) -> Option<Constant> {
    let (Value::Hex(bank), Value::Hex(offset)) = (syntax.atoms[atom - 1].value, syntax.atoms[atom].value) else {
        return None;
    };
    // A narrow load or conversion reads less than a register. One byte is a lower bound for all of them.
    let is_narrow = modifiers(syntax).any(|name| name.ends_with("16") || [".U8", ".S8"].contains(&name));
    Some(Constant { bank, offset, size: if is_narrow { 1 } else { 4 * width }, atom })
}

/// The unit of the row, unless a modifier sends the instruction to another.
fn unit(row: Row, syntax: &Syntax) -> Unit {
    let has = |wanted: &[&str]| modifiers(syntax).any(|modifier| wanted.contains(&modifier));
    match row.unit {
        Unit::Fma if has(&[".WIDE", ".HI"]) && matches!(row.widths, Widths::Multiply) => Unit::Wide,
        Unit::Sfu if has(&[".F64", ".S64", ".U64"]) => Unit::WideConversion,
        Unit::Half if has(&[".MMA"]) => Unit::HalfMma,
        Unit::State if has(&[".32"]) => Unit::Alu,
        unit => unit,
    }
}
