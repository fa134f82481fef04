//! The text of a section of code.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use foldhash::HashMap;
use lanescope_cubin::elf::Relocation;
use lanescope_sass::{CONTROL_BITS, Control, Decoded, Kind, SIZE, Value};

use super::{Printer, demangled, label};
use crate::operand::{self, Part};
use crate::{attributes, fingerprint, rebase};

/// An instruction that the assembler can encode again from its text.
struct Line {
    decoded: Decoded<'static>,
    /// The register of a descriptor that the text does not show.
    descriptor: Option<Value<'static>>,
    /// The other bits that the text does not show, where they differ from the assembler's defaults.
    hidden: u128,
}

impl Printer<'_> {
    fn line(&self, word: u128, address: u64) -> Option<Line> {
        let table = self.table?;
        let decoded = table.decode(word, address)?;
        let encoded = table.encode(&decoded.syntax, address).ok()?.word;
        let field = table.hidden_descriptor(encoded, &decoded.syntax);
        let hidden = (encoded ^ word) & !CONTROL_BITS & !field.map_or(0, |field| field.mask());
        Some(Line { decoded, descriptor: field.map(|field| field.read(word, address)), hidden })
    }

    pub(super) fn code(&mut self, index: usize) -> fmt::Result {
        let section = &self.cubin.sections[index];
        let (words, tail) = section.data.as_chunks();
        let end = words.len() as u64 * SIZE;
        let words = words.iter().map(|&bytes| u128::from_le_bytes(bytes)).zip((0..).step_by(SIZE as usize));
        let is_inside = |offset: u64| offset.is_multiple_of(SIZE) && offset <= end;

        let mut labels = BTreeMap::<u64, Vec<String>>::new();
        for &symbol in self.section_symbols[index].iter().filter(|&&symbol| is_inside(self.symbols[symbol].value)) {
            labels.entry(self.symbols[symbol].value).or_default().extend(self.labels[symbol].map(str::to_owned));
        }
        let mut name_of = |offset: u64| {
            let names = labels.entry(offset).or_default();
            names.extend(names.is_empty().then(|| label(index, offset)));
            names[0].clone()
        };
        let own = self.attribute_sections[index].and_then(|info| attributes::read(&self.cubin.sections[info]));
        let jumps = rebase::jump_tables(own.as_deref().unwrap_or_default()).unwrap_or_default();
        let mut remarks = HashMap::<u64, String>::default();
        for rebase::JumpTable { jump, targets, .. } in jumps {
            let names: Vec<_> = targets
                .iter()
                .map(|&target| u64::from(target))
                .filter(|&target| is_inside(target))
                .map(&mut name_of)
                .collect();
            remarks.insert(jump.into(), format!("to {}", names.join(", ")));
        }
        // Maps an instruction's address to the index of its atom that is written as an expression, and that expression.
        let mut expressions =
            self.operand_relocations(index, &mut remarks, &mut |offset| is_inside(offset).then(|| name_of(offset)));
        // Only branches are decoded twice, and no line is kept, so memory stays in proportion to the text.
        for (word, address) in
            words.clone().filter(|(word, _)| self.table.is_some_and(|table| table.may_be_relative(*word)))
        {
            let Some(Line { decoded: Decoded { syntax, form }, .. }) = self.line(word, address) else { continue };
            if let Some(atom) = form.fields.iter().position(|field| field.kind == Kind::Relative)
                && let Value::Hex(target @ 0..) = syntax.atoms[atom].value
                && is_inside(target as u64)
            {
                expressions.entry(address).or_insert_with(|| (atom, format!("`({})", name_of(target as u64))));
            }
        }

        writeln!(self.out, "\t.fingerprint {:#018x}", fingerprint(&section.data))?;
        let count = self.register_counts.get(&attributes::function_of(section));
        if let Some(count) = count.filter(|&&count| count < 256 && [0, count.into()].contains(&(section.info >> 24))) {
            writeln!(self.out, "\t.sectioninfo @\"SHI_REGISTERS={count}\"")?;
        }
        let mut labels = labels.into_iter().peekable();
        let mut last_source = None;
        let mut write_labels = |out: &mut String, address| {
            let names = labels.next_if(|(offset, _)| *offset == address).into_iter().flat_map(|(_, names)| names);
            names.into_iter().try_for_each(|name| {
                writeln!(out, "{name}: /*{address:04x}*/{}", demangled(name.as_bytes()).unwrap_or_default())
            })
        };
        for (word, address) in words {
            write_labels(&mut self.out, address)?;
            if let Some(source @ (file, number, text)) = self.source.at(index, address)
                && last_source.replace(source) != Some(source)
            {
                writeln!(self.out, "\t// {file}:{number}{}{text}", if text.is_empty() { "" } else { "  " })?;
            }
            write!(self.out, "\t{} /*{address:04x}*/ ", Control::of(word))?;
            match self.line(word, address) {
                Some(line) => line.write(&mut self.out, expressions.get(&address))?,
                None => write!(self.out, ".inst {:#034x} ;", word & !CONTROL_BITS)?,
            }
            remarks.get(&address).into_iter().try_for_each(|remark| write!(self.out, "  // {remark}"))?;
            self.out.push('\n');
        }
        write_labels(&mut self.out, end)?;
        self.bytes(tail)
    }

    /// Removes from their sections the relocations that the assembler would regenerate from an operand. Returns the
    /// expressions that stand for them, by instruction address.
    fn operand_relocations(
        &mut self,
        index: usize,
        remarks: &mut HashMap<u64, String>,
        label_at: &mut dyn FnMut(u64) -> Option<String>,
    ) -> HashMap<u64, (usize, String)> {
        let tables = self.relocation_tables[index].clone();
        let mut expressions = HashMap::default();
        let mut counts = HashMap::<u64, usize>::default();
        tables
            .iter()
            .flat_map(|&table| self.relocations[table].iter().flatten())
            .for_each(|relocation| *counts.entry(relocation.offset).or_default() += 1);
        let has_addends = |table: usize| self.cubin.sections[table].has_addends();
        for &table in &tables {
            let mut relocations = self.relocations[table].take().unwrap_or_default();
            let is_first = tables.iter().find(|&&other| has_addends(other) == has_addends(table)) == Some(&table);
            let is_ordinary = is_first && relocations.is_sorted_by(|a, b| a.offset > b.offset);
            relocations.retain(|relocation| {
                let is_in_place =
                    operand::wants_addends(self.cubin.header.target(), relocation.addend) == has_addends(table);
                let bytes = self.cubin.sections[index].data.as_chunks().0.get((relocation.offset / SIZE) as usize);
                let bytes = bytes.filter(|_| {
                    is_ordinary && is_in_place && counts[&relocation.offset] == 1 && relocation.offset % SIZE == 0
                });
                let line = bytes.and_then(|&bytes| self.line(u128::from_le_bytes(bytes), relocation.offset));
                let expression = line.and_then(|line| self.expression(index, &line, relocation, label_at));
                let remains = expression.is_none();
                if remains {
                    remarks.insert(relocation.offset, format!("relocated: {}", self.relocation_target(relocation)));
                }
                expressions.extend(expression.map(|expression| (relocation.offset, expression)));
                remains
            });
            self.relocations[table] = Some(relocations);
        }
        expressions
    }

    fn expression(
        &self,
        index: usize,
        Line { decoded: Decoded { syntax, form }, .. }: &Line,
        relocation: &Relocation,
        label_at: &mut dyn FnMut(u64) -> Option<String>,
    ) -> Option<(usize, String)> {
        let (part, is_descriptor) = operand::spelling(relocation.kind)?;
        let symbol = self.symbols.get(relocation.symbol as usize)?;
        let name = self.labels[relocation.symbol as usize]?;
        let fits = |&atom: &usize| {
            syntax.atoms[atom].value == Value::Hex(0)
                && operand::kind(part, is_descriptor, &form.fields[atom]) == Some(relocation.kind)
        };
        let atom = (0..syntax.atoms.len()).find(fits)?;
        let is_here = usize::from(symbol.section) == index;
        let is_code = self.cubin.sections.get(usize::from(symbol.section)).is_some_and(|section| section.is_code());
        // The assembler would treat a name in this section as a label, and emit no relocation.
        if part == Part::Whole && is_here && !syntax.has(".ABS") {
            return None;
        }
        let address = match relocation.addend {
            0 if is_descriptor => format!("fun@fdesc({name})"),
            0 => name.to_owned(),
            addend @ 1.. if !is_descriptor && !is_code => format!("({name} + {addend:#x})"),
            addend @ 1.. if !is_descriptor && is_here && symbol.value == 0 => {
                format!("({name} + {}@srel)", label_at(addend as u64)?)
            }
            _ => return None,
        };
        Some((atom, format!("{}({address})", Part::ALL.iter().find(|(known, _)| *known == part)?.1)))
    }
}

impl Line {
    fn write(self, out: &mut String, expression: Option<&(usize, String)>) -> fmt::Result {
        let mut syntax = self.decoded.syntax;
        if let Some((atom, text)) = expression {
            syntax.atoms[*atom].value = Value::Expression(text);
        }
        syntax.write(out)?;
        out.push_str(" ;");
        match self.descriptor {
            Some(Value::Register(number)) => write!(out, " .desc UR{number}")?,
            Some(_) => out.push_str(" .desc URZ"),
            None => {}
        }
        if self.hidden != 0 { write!(out, " .xor {:#x}", self.hidden) } else { Ok(()) }
    }
}
