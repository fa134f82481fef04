//! Rebasing: after an edit has moved instructions, updates everything else that holds a code offset.
//!
//! [`Moves`] maps old offsets to new ones, by the origins of instructions and labels. Each submodule applies that map
//! to one kind of reference. A reference that cannot be shown to be right is recorded as *unproven*, which is an error
//! unless the user allows it.

mod code;
mod debug;
mod lists;
mod moves;
mod pointers;

use foldhash::{HashMap, HashSet};
use lanescope_cubin::elf::{Cubin, Relocation, Symbol};
use lanescope_sass::SIZE;
pub use lists::{JumpTable, jump_tables};
pub use moves::Moves;

use crate::diagnostic::{Problem, Report};
use crate::names::R_CUDA_64;
use crate::{number_at, set_number};

pub struct Rebase<'t> {
    /// The moves of each section. `None` for a section that is not code, or in which nothing has moved.
    pub moves: Vec<Option<Moves>>,
    /// The section and offset of each value that was given as an expression, and so needs no rebasing.
    pub settled: HashSet<(usize, usize)>,
    pub unproven: Vec<Problem<'t>>,
    headings: Vec<&'t str>,
    /// The symbols as they were before the edit.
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
            .filter(|symbol| symbol.is_function())
            .for_each(|symbol| _ = functions.entry(symbol.section.into()).or_default().insert(symbol.value));
        Rebase {
            moves: Vec::new(),
            settled: HashSet::default(),
            unproven: Vec::new(),
            headings,
            symbols,
            functions,
            lists: HashMap::default(),
            jumps: HashMap::default(),
            indirect_callers: Vec::new(),
        }
    }

    fn moves(&self, section: usize) -> Option<&Moves> {
        self.moves.get(section)?.as_ref()
    }

    /// Rebases everything but the instructions, which are rebased as they are encoded.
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
                    (!has_addends && relocation.kind == R_CUDA_64).then(|| number_at(&section.data, at, 8)).flatten();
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
                let follow = |relocation: Relocation| {
                    moves
                        .instructions(relocation.offset / SIZE * SIZE)
                        .map(move |offset| Relocation { offset: offset + relocation.offset % SIZE, ..relocation })
                };
                relocations = relocations.into_iter().flat_map(follow).collect();
            }
            cubin.sections[table].set_relocations(relocations);
        }
    }
}
