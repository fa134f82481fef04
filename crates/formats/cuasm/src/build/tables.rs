//! Fills the tables of names, symbols and relocations.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use lanescope_cubin::elf::{Cubin, Relocation, Section};

use super::expression::Scope;
use crate::diagnostic::{Outcome, Problem, Report};
use crate::names::{R_CUDA_32, RELOCATIONS, Strings};
use crate::parse::text::number;
use crate::parse::{Body, Site, Source};
use crate::{operand, set_number};

/// The name prefix, section type and entry size of a relocation section, without addends and then with them.
const RELOCATION_TABLES: [(&[u8], u64, u64); 2] = [(b".rel", 9, 16), (b".rela", 4, 24)];
const SHF_INFO_LINK: u64 = 0x40;

/// A string table that is being added to.
pub struct StringTable(Option<(usize, Strings)>);

impl StringTable {
    pub fn of(cubin: &Cubin, index: u64) -> Self {
        StringTable(cubin.sections.get(index as usize).map(|table| (index as usize, Strings::of(&table.data))))
    }

    fn add<'t>(&mut self, cubin: &mut Cubin, name: &[u8], at: &'t str) -> Outcome<'t, u64> {
        let (index, strings) =
            self.0.as_mut().ok_or_else(|| Problem::new(at, "there is no string table for this name"))?;
        Ok(strings.add(name, &mut cubin.sections[*index].data))
    }
}

/// Gives sections and symbols the offsets of their names.
pub fn add_names<'t>(Source { cubin, bodies, labels, .. }: &mut Source<'t>) -> Outcome<'t> {
    let mut section_names = StringTable::of(cubin, cubin.header.names_section);
    for (index, body) in bodies.iter().enumerate().filter(|(_, body)| !body.has_name_offset) {
        cubin.sections[index].name = section_names.add(cubin, &body.name, body.heading)?;
    }
    for (index, body) in bodies.iter().enumerate().filter(|(_, body)| !body.symbols.is_empty()) {
        let mut names = StringTable::of(cubin, cubin.sections[index].link);
        for declaration in &body.symbols {
            let mut symbol = declaration.symbol;
            if !declaration.has_name_offset {
                symbol.name = names.add(cubin, &declaration.name, declaration.at)? as u32;
            }
            if let Some(label) =
                str::from_utf8(&declaration.name).ok().and_then(|name| labels.get(name)).filter(|_| declaration.is_new)
            {
                symbol.section = label.section as u16;
                symbol.value = label.offset;
            }
            symbol.write(&mut cubin.sections[index].data);
        }
    }
    Ok(())
}

/// Adds the relocations that the text lists.
pub fn add_listed_relocations<'t>(
    section: &mut Section,
    index: usize,
    body: &Body<'t>,
    scope: &Scope<'t>,
    report: &mut Report,
) {
    let value = |text| scope.number(Site { text, section: index, offset: 0 });
    for items in &body.relocations {
        let relocation = || match (&items[..], section.has_addends()) {
            (&[offset, kind, symbol, ref addend @ ..], has_addends) if addend.len() == usize::from(has_addends) => {
                Ok(Relocation {
                    offset: value(offset)?,
                    kind: number(kind, 32, &RELOCATIONS)? as u32,
                    symbol: value(symbol)? as u32,
                    addend: addend.first().map_or(Ok(0), |addend| value(addend))? as i64,
                })
            }
            _ => Err(Problem::new(
                items[0],
                "this takes an offset, a type and a symbol's index, and in SHT_RELA an addend",
            )),
        };
        if let Some(relocation) = report.check(relocation()) {
            section.push_relocation(relocation);
        }
    }
}

/// Gives symbols the places of their labels, and the sizes of `.size`.
pub fn resolve_symbols<'t>(cubin: &mut Cubin, scope: &Scope<'t>, sizes: &[(&'t str, Site<'t>)], report: &mut Report) {
    let mut symbols = cubin.symbols();
    for (name, &number) in &scope.symbol_numbers {
        let symbol = &mut symbols[number as usize];
        let label = scope.labels.get(name.as_str());
        let label =
            label.filter(|label| label.section == symbol.section.into() && cubin.sections[label.section].has_bytes());
        symbol.value = label.map_or(symbol.value, |label| label.offset);
    }
    for &(name, site) in sizes {
        if let Some((number, size)) =
            report.check(scope.symbol(name).and_then(|number| Ok((number, scope.number(site)?))))
        {
            symbols[number as usize].size = size;
        }
    }
    cubin.set_symbols(&symbols);
}

/// The relocations that the expressions of one section ask for.
pub type Wanted<'t> = Vec<(Relocation, &'t str)>;

/// Adds the `wanted` relocations to those that the text lists. Each table that changes is sorted by descending offset.
pub fn add_wanted_relocations<'t>(cubin: &mut Cubin, wanted: Vec<Wanted<'t>>) -> Outcome<'t> {
    let sections = cubin.sections.iter().enumerate().rev();
    let mut tables: HashMap<_, _> = sections.map(|(index, table)| ((table.info as usize, table.kind), index)).collect();
    for (index, wanted) in wanted.into_iter().enumerate() {
        let mut changed = [None; 2];
        for (relocation, at) in wanted {
            let target = cubin.header.target();
            let section = &mut cubin.sections[index];
            // In data, an addend can be stored in place.
            let has_addends = operand::wants_addends(target, if section.is_code() { relocation.addend } else { 0 });
            if !has_addends && relocation.addend != 0 {
                let size = if relocation.kind == R_CUDA_32 { 4 } else { 8 };
                set_number(&mut section.data, relocation.offset as usize, size, relocation.addend as u64);
            }
            let table = match tables.entry((index, RELOCATION_TABLES[usize::from(has_addends)].1)) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => *entry.insert(add_table(cubin, index, has_addends, at)?),
            };
            cubin.sections[table].push_relocation(relocation);
            changed[usize::from(has_addends)] = Some(table);
        }
        for table in changed.into_iter().flatten() {
            if let Some(mut relocations) = cubin.sections[table].relocations() {
                relocations.sort_by_key(|relocation| std::cmp::Reverse(relocation.offset));
                cubin.sections[table].set_relocations(relocations);
            }
        }
    }
    Ok(())
}

fn add_table<'t>(cubin: &mut Cubin, index: usize, has_addends: bool, at: &'t str) -> Outcome<'t, usize> {
    let (prefix, kind, entry_size) = RELOCATION_TABLES[usize::from(has_addends)];
    let name = [prefix, cubin.section_name(&cubin.sections[index])].concat();
    let name = StringTable::of(cubin, cubin.header.names_section).add(cubin, &name, at)?;
    let link = cubin.symbol_table().unwrap_or(0) as u64;
    let info = index as u64;
    cubin.sections.push(Section {
        name,
        kind,
        flags: SHF_INFO_LINK,
        link,
        info,
        alignment: 8,
        entry_size,
        ..Section::default()
    });
    Ok(cubin.sections.len() - 1)
}
