//! Encodes the instructions of a section.

use lanescope_cubin::elf::Relocation;
use lanescope_sass::{CONTROL_BITS, Field, Form, Kind, Syntax, Table, Value};

use super::expression::Scope;
use crate::diagnostic::{Outcome, Problem, Report, Severity};
use crate::names::ATTRIBUTES;
use crate::operand::{self, Part};
use crate::parse::text::{literal, number};
use crate::parse::{Instruction, Site};

/// An instruction with its encoding.
pub struct Assembled<'t> {
    pub line: Instruction<'t>,
    pub word: u128,
    /// `None` for an instruction that is given as a number, with `.inst`.
    pub form: Option<&'static Form>,
    /// The parsed instruction, with each expression replaced by a number.
    pub syntax: Syntax<'t>,
    pub has_expression: bool,
}

pub struct Encoder<'a, 't> {
    pub table: Option<&'static Table>,
    pub scope: &'a Scope<'t>,
    pub section: usize,
    /// The relocations that operands need, each with the text of its expression.
    pub relocations: Vec<(Relocation, &'t str)>,
    pub listed: Vec<(u8, u64)>,
}

impl Assembled<'_> {
    pub fn store(&self, section: &mut [u8]) {
        section[self.line.offset as usize..][..size_of::<u128>()].copy_from_slice(&self.word.to_le_bytes());
    }

    /// The value and the field of the instruction's last hexadecimal operand.
    pub fn last_number(&self) -> Option<(i128, &'static Field)> {
        let mut atoms = self.syntax.atoms.iter().zip(&self.form?.fields).rev();
        atoms.find_map(|(atom, field)| if let Value::Hex(number) = atom.value { Some((number, field)) } else { None })
    }
}

impl<'t> Encoder<'_, 't> {
    pub fn encode(&mut self, line: Instruction<'t>, report: &mut Report) -> Outcome<'t, Assembled<'t>> {
        let text = line.text;
        let address = line.offset;
        if let Some(digits) = text.strip_prefix(".inst").map(str::trim_ascii) {
            let word =
                literal(digits).ok_or_else(|| Problem::new(digits, "this is not a number of at most 128 bits"))?;
            let word = self.extras(&line, word & !CONTROL_BITS, None)? | line.control.bits();
            return Ok(Assembled { line, word, form: None, syntax: Syntax::default(), has_expression: false });
        }
        let table = self.table.ok_or_else(|| {
            Problem::new(text, "there is no table for this architecture, so only `.inst` can be used")
        })?;
        let mut syntax = Syntax::parse(text).map_err(|mistake| Problem::in_instruction(text, mistake))?;
        let is_absolute = syntax.has(".ABS");
        let mut wanted = Vec::new();
        let mut labelled = Vec::new();
        for (index, atom) in syntax.atoms.iter_mut().enumerate() {
            let Value::Expression(expression) = atom.value else { continue };
            let known = Part::ALL.iter().find_map(|&(part, prefix)| Some((part, expression.strip_prefix(prefix)?)));
            let (part, inside) =
                known.ok_or_else(|| Problem::new(expression, "an expression is `(...), 32@lo(...) or 32@hi(...)"))?;
            let sum =
                self.scope.sum(Site { text: inside, section: self.section, offset: address }, &|label| label.offset)?;
            let is_elsewhere = |name| self.scope.labels.get(name).is_none_or(|label| label.section != self.section);
            let is_address =
                part != Part::Whole || sum.only_name().is_some_and(|name| is_absolute || is_elsewhere(name));
            atom.value =
                Value::Hex(if is_address { 0 } else { (self.scope.total(&sum, &|label| label.offset)? as i64).into() });
            if is_address {
                wanted.push((index, part, sum.is_descriptor, self.scope.address(&sum, expression)?, expression));
            }
            labelled.push(index);
        }
        let encoded = table.encode(&syntax, address).map_err(|mistake| Problem::in_instruction(text, mistake))?;
        for (index, part, is_descriptor, (symbol, addend), at) in wanted {
            if encoded.form.fields[index].kind == Kind::Relative {
                return Err(Problem::new(at, "a relative target must be a label in this section"));
            }
            let kind = operand::kind(part, is_descriptor, &encoded.form.fields[index]);
            let unknown =
                || Problem::new(at, "no type of relocation is known for this operand").help("list one with `.reloc`");
            let kind = kind.ok_or_else(unknown)?;
            self.relocations.push((Relocation { offset: address, kind, symbol, addend }, at));
        }
        let descriptor = table.hidden_descriptor(encoded.word, &syntax);
        if descriptor.is_some() && !line.extras.contains(".desc") {
            let help = "after the semicolon, write `.desc URn` as the other accesses to memory do";
            let register = descriptor.map_or(0, |field| field.gather(encoded.word));
            report.add(
                Severity::Warning,
                Problem::new(text, format!("this names no memory descriptor, so it uses UR{register}")).help(help),
            );
        }
        let word = self.extras(&line, encoded.word, descriptor)? & !CONTROL_BITS | line.control.bits();
        Ok(Assembled { line, word, form: Some(encoded.form), syntax, has_expression: !labelled.is_empty() })
    }

    /// Applies to `word` the `.xor`, `.list` and `.desc` directives after the instruction's semicolon.
    fn extras(&mut self, line: &Instruction<'t>, mut word: u128, descriptor: Option<&Field>) -> Outcome<'t, u128> {
        let mut words = line.extras.split_ascii_whitespace();
        while let Some(name) = words.next() {
            let value = words.next().unwrap_or(name);
            match name {
                ".xor" => {
                    word ^=
                        literal(value).ok_or_else(|| Problem::new(value, "this is not a number of at most 128 bits"))?
                }
                ".list" => self.listed.push((number(value, 8, &ATTRIBUTES)? as u8, line.offset)),
                ".desc" => {
                    let field =
                        descriptor.ok_or_else(|| Problem::new(name, "this instruction has no hidden descriptor"))?;
                    let register = value.strip_prefix("UR").and_then(|suffix| {
                        if suffix == "Z" { Some(Value::Last) } else { suffix.parse().ok().map(Value::Register) }
                    });
                    let bits = register.and_then(|register| field.write(register, 0));
                    word = word & !field.mask()
                        | bits.ok_or_else(|| Problem::new(value, "this is not a uniform register"))?;
                }
                _ => {
                    return Err(Problem::new(
                        name,
                        "after the semicolon there can be `.desc URn`, `.xor BITS`, `.list ATTRIBUTE` and a comment",
                    ));
                }
            }
        }
        Ok(word)
    }
}
