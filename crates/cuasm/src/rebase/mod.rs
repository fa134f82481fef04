//! Makes all that holds an offset in the code follow an edit, and notes what cannot be shown to.

mod code;
mod debug;
mod lists;
mod moves;
mod pointers;

use foldhash::{HashMap, HashSet};
use lanescope_cubin::elf::{Cubin, Relocation, Symbol};
use lanescope_sass::SIZE;
pub use lists::jump_tables;
pub use moves::Moves;

use crate::diagnostic::{Problem, Report};
use crate::names::ADDRESS;
use crate::{number_at, set_number};

pub struct Rebase<'t> {
    /// For each section of code in which something has moved.
    pub moves: Vec<Option<Moves>>,
    /// The sections and offsets of the data that expressions gave, which needs no rebasing.
    pub settled: HashSet<(usize, usize)>,
    pub unproven: Vec<Problem<'t>>,
    headings: Vec<&'t str>,
    /// As they were.
    symbols: Vec<Symbol>,
    /// For each section, the offsets at which functions started.
    functions: HashMap<usize, HashSet<u64>>,
    /// For each edited section, the instructions that attributes must list.
    lists: HashMap<usize, Vec<(u8, u64)>>,
    /// The indirect jumps of each moved section, with their origins.
    jumps: HashMap<usize, Vec<(Option<u64>, &'t str)>>,
    /// The sections that call through a pointer relative to themselves.
    indirect_callers: Vec<usize>,
}

impl<'t> Rebase<'t> {
    pub fn new(cubin: &Cubin, headings: Vec<&'t str>) -> Self {
        let symbols = cubin.symbols();
        let mut functions = HashMap::<usize, HashSet<u64>>::default();
        symbols
            .iter()
            .filter(|it| it.is_function())
            .for_each(|it| _ = functions.entry(it.section.into()).or_default().insert(it.value));
        let (moves, settled, unproven, lists, jumps, indirect_callers) = Default::default();
        Rebase { moves, settled, unproven, headings, symbols, functions, lists, jumps, indirect_callers }
    }

    fn moves(&self, section: usize) -> Option<&Moves> {
        self.moves.get(section)?.as_ref()
    }

    /// For all but the code, which is done as it is encoded.
    pub fn apply(&mut self, cubin: &mut Cubin, report: &mut Report) {
        if self.moves.iter().any(Option::is_some) {
            self.pointers(cubin, report);
            self.debug_information(cubin);
            self.relocations(cubin);
            let symbols: Vec<_> = self.symbols.iter().map(|symbol| self.symbol(symbol)).collect();
            cubin.set_symbols(&symbols);
        }
        self.attributes(cubin);
    }

    fn symbol(&self, symbol: &Symbol) -> Symbol {
        let Some(moves) = self.moves(symbol.section.into()) else { return *symbol };
        let [value, end] = [0, symbol.size]
            .map(|size| symbol.value.wrapping_add(size))
            .map(|old| moves.target(old).unwrap_or(moves.boundary(old)));
        Symbol { value, size: end.saturating_sub(value), ..*symbol }
    }

    fn relocations(&mut self, cubin: &mut Cubin) {
        for table in 0..cubin.sections.len() {
            let Some(mut relocations) = cubin.sections[table].relocations() else { continue };
            let index = cubin.sections[table].info as usize;
            let has_addends = cubin.sections[table].has_addends();
            let Some(section) = cubin.sections.get_mut(index) else { continue };
            let is_loaded = section.is_loaded();
            for relocation in &mut relocations {
                let Some(symbol) = self.symbols.get(relocation.symbol as usize) else { continue };
                let Some(moves) = self.moves(symbol.section.into()) else { continue };
                let at = relocation.offset as usize;
                let in_place =
                    (!has_addends && relocation.kind == ADDRESS).then(|| number_at(&section.data, at, 8)).flatten();
                let old = symbol.value.wrapping_add(in_place.unwrap_or(relocation.addend as u64));
                if old == symbol.value {
                    continue;
                }
                // Without a label, an address that code uses is a return address, just after its call.
                let after_call = moves.instruction(old.wrapping_sub(SIZE)).map(|call| call + SIZE);
                let new = moves.target(old).or(after_call).filter(|_| is_loaded);
                let addend = new.unwrap_or(moves.boundary(old)).wrapping_sub(self.symbol(symbol).value);
                match in_place {
                    Some(_) => set_number(&mut section.data, at, 8, addend),
                    None => relocation.addend = addend as i64,
                }
            }
            if let Some(moves) = self.moves(index) {
                let follow = |it: Relocation| {
                    moves
                        .instructions(it.offset / SIZE * SIZE)
                        .map(move |offset| Relocation { offset: offset + it.offset % SIZE, ..it })
                };
                relocations = relocations.into_iter().flat_map(follow).collect();
            }
            cubin.sections[table].set_relocations(relocations);
        }
    }
}
