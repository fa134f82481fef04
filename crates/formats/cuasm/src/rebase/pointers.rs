//! The offsets of code that data holds with no relocation: jump tables, and pointers to functions inside a kernel.

use foldhash::HashMap;
use lanescope_cubin::elf::Cubin;
use memchr::memmem;

use super::{Rebase, jump_tables};
use crate::diagnostic::{Problem, Report, Severity};
use crate::{attributes, number_at, set_number};

/// The constant bank in which the compiler keeps what one function needs. The function's name follows.
const OWN_BANK: &[u8] = b".nv.constant2.";
/// The sections of variables, which all kernels share.
const SHARED_DATA: [&[u8]; 3] = [b".nv.global.init", b".nv.constant3", b".nv.constant4"];

impl Rebase<'_> {
    pub(super) fn pointers(&mut self, cubin: &mut Cubin, report: &mut Report) {
        let names: HashMap<_, _> = cubin
            .sections
            .iter()
            .enumerate()
            .map(|(index, section)| (cubin.section_name(section).to_vec(), index))
            .collect();
        let bank_of = |cubin: &Cubin, index: usize| {
            let function = cubin.section_name(&cubin.sections[index]).strip_prefix(b".text.")?;
            names.get(&[OWN_BANK, function].concat()).copied()
        };
        for (index, info) in attributes::info_sections(cubin).into_iter().enumerate() {
            self.jump_tables(cubin, index, info, bank_of(cubin, index));
        }
        for index in self.indirect_callers.clone() {
            bank_of(cubin, index).into_iter().for_each(|bank| self.function_pointers(cubin, bank, &[index], report));
        }
        for &section in SHARED_DATA.iter().filter_map(|name| names.get(*name)) {
            self.function_pointers(cubin, section, &self.indirect_callers.clone(), report);
        }
    }

    /// Rebases the jump tables of section `index`. An attribute lists each jump's targets in the order of its table, so
    /// the table is found by searching the constant bank for that list.
    fn jump_tables(&mut self, cubin: &mut Cubin, index: usize, info: Option<usize>, bank: Option<usize>) {
        let (Some(Some(moves)), Some(jumps)) = (self.moves.get(index), self.jumps.get(&index)) else { return };
        let own = info.and_then(|info| attributes::read(&cubin.sections[info])).unwrap_or_default();
        let tables: HashMap<_, _> = jump_tables(&own)
            .unwrap_or_default()
            .into_iter()
            .map(|table| (u64::from(table.jump), table.targets))
            .collect();
        let before = bank.map(|bank| cubin.sections[bank].data.clone()).unwrap_or_default();
        // A table that the text gives with labels, or that has relocations, needs no rebasing.
        let is_symbolic = |bank| {
            (0..before.len()).any(|at| self.settled.contains(&(bank, at)))
                || cubin.sections.iter().any(|table| table.info == bank as u64 && table.relocations().is_some())
        };
        let is_symbolic = bank.is_some_and(is_symbolic);
        for &(origin, text) in jumps {
            let targets = origin.and_then(|origin| tables.get(&origin)).copied().unwrap_or_default();
            let old: Vec<_> = targets.iter().flat_map(|target| target.to_le_bytes()).collect();
            let places = memmem::find_iter(&before, &old).filter(|&at| !old.is_empty() && at % 4 == 0);
            let places: Vec<_> =
                places.filter(|&at| bank.is_some_and(|bank| !self.settled.contains(&(bank, at)))).collect();
            let new: Option<Vec<_>> = targets.iter().map(|&target| moves.target(target.into())).collect();
            match (bank, new) {
                (Some(bank), Some(new)) if !places.is_empty() => {
                    let words = places.iter().flat_map(|&start| (start..).step_by(4).zip(&new));
                    words.for_each(|(at, &target)| set_number(&mut cubin.sections[bank].data, at, 4, target));
                }
                (_, None) => self
                    .unproven
                    .push(Problem::new(text, "code has moved, and a target of this jump has lost its label")),
                _ if is_symbolic => {}
                _ => self.unproven.push(
                    Problem::new(text, "code has moved, and this jump's table was not found")
                        .help("write it as `.word label@srel`"),
                ),
            }
        }
    }

    /// Rebases the function pointers in `section`. Nothing marks them, so a 64-bit word counts as a pointer if a
    /// function starts at that offset in one of the sections `callers`.
    fn function_pointers(&mut self, cubin: &mut Cubin, section: usize, callers: &[usize], report: &mut Report) {
        let mut meanings = HashMap::<u64, Vec<Option<u64>>>::default();
        for &caller in callers {
            for &old in self.functions.get(&caller).into_iter().flatten().filter(|&&old| old > 0) {
                meanings.entry(old).or_default().push(self.moves(caller).map_or(Some(old), |moves| moves.target(old)));
            }
        }
        let data = &mut cubin.sections[section].data;
        let heading = self.headings[section];
        let mut moved = Vec::new();
        for at in (0..data.len()).step_by(8).filter(|&at| !self.settled.contains(&(section, at))) {
            let Some((old, all)) = number_at(data, at, 8).and_then(|old| meanings.get_key_value(&old)) else {
                continue;
            };
            match all[0].filter(|_| all.iter().all(|new| *new == all[0])) {
                Some(new) if new == *old => {}
                Some(new) => {
                    set_number(data, at, 8, new);
                    moved.push(format!("{at:#x}"));
                }
                None => {
                    let message = format!(
                        "code has moved, and the {old:#x} at {at:#x} here may point to a function in several kernels, or to one that has lost its label"
                    );
                    self.unproven.push(Problem::new(heading, message).help("write it as `.dword function@srel`"));
                }
            }
        }
        if !moved.is_empty() {
            let message =
                format!("the words at {} were taken for pointers to functions, and moved with them", moved.join(", "));
            report.add(
                Severity::Note,
                Problem::new(heading, message)
                    .help("to keep one as data, write it as an expression, such as `.dword (0x100)`"),
            );
        }
    }
}
