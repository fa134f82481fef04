//! Counts what a kernel's warps do: instructions, sectors of global memory, and conflicts between banks of shared
//! memory.

use std::ops::AddAssign;

use foldhash::HashMap;
use lanescope_engine::{LANES, Observer, Place, Probe, WARP, bits};
use lanescope_ir::address::{CONSTANT, PARAMETER_WINDOW, WINDOW_SIZE, specific};
use lanescope_ir::{Access, Inst, InstKind, Kernel, Position, Space, Terminator};
use parking_lot::Mutex;

/// The size of a sector of global memory, in bytes.
const SECTOR: u64 = 32;
const BANKS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Instructions executed, counted once for each warp that has an active lane.
    pub instructions: u64,
    /// Instructions executed, counted once for each active lane.
    pub lanes: u64,
    /// A request is a warp's access to global memory.
    pub requests: u64,
    pub sectors: u64,
    /// The sectors beyond those that the requests' bytes would fill.
    pub excess: u64,
    /// Bank conflicts: the passes through shared memory beyond those that the access's width needs.
    pub conflicts: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.instructions += other.instructions;
        self.lanes += other.lanes;
        self.requests += other.requests;
        self.sectors += other.sectors;
        self.excess += other.excess;
        self.conflicts += other.conflicts;
    }
}

/// What one probe counts: a memory access, or the instructions of a basic block.
struct CountedSite {
    access: Option<Access>,
    places: Vec<Place>,
}

/// Observes all the launches of one kernel.
pub struct Counter {
    sites: Vec<CountedSite>,
    counts: Mutex<Vec<Counts>>,
}

impl Counter {
    /// Adds probes to `kernel`, which must have a [`Terminator::DebugStop`] before each source instruction.
    pub fn instrument(kernel: &mut Kernel) -> Counter {
        const MARK: InstKind = InstKind::Probe { id: u32::MAX, guards: 0 };
        let mut sites: Vec<CountedSite> = Vec::new();
        for function in &mut kernel.functions {
            for block in function.blocks.iter_mut().filter(|block| block.terminator.kind == Terminator::DebugStop) {
                block.body.push(Inst::new(MARK, &[], &[], block.terminator.position));
                block.terminator.kind = Terminator::Jump;
            }
            function.optimize();
            let place = |position: Position| Place::new(&function.name, &kernel.sources, position);
            for block in &mut function.blocks {
                let probe = |id: usize, operands, position| {
                    Inst::new(InstKind::Probe { id: id as u32, guards: 0 }, &[], operands, position)
                };
                let insts = std::mem::take(&mut block.body);
                let block_site = sites.len();
                let marks = insts.iter().filter(|inst| inst.kind == MARK);
                sites.push(CountedSite { access: None, places: marks.map(|mark| place(mark.position)).collect() });
                if !sites[block_site].places.is_empty() {
                    block.body.push(probe(block_site, &[], block.terminator.position));
                }
                for inst in insts.iter().filter(|inst| inst.kind != MARK) {
                    if let InstKind::Load(access)
                    | InstKind::Store(access)
                    | InstKind::AsyncStore(access)
                    | InstKind::Atomic(access, _) = inst.kind
                    {
                        block.body.push(probe(sites.len(), &inst.operands[..1], inst.position));
                        sites.push(CountedSite { access: Some(access), places: vec![place(inst.position)] });
                    }
                    block.body.push(inst.clone());
                }
            }
        }
        Counter { counts: Mutex::new(vec![Counts::default(); sites.len()]), sites }
    }

    /// The counts so far, summed over the places that have the same `label`.
    pub fn by_label(&self, label: impl Fn(&Place) -> String) -> HashMap<String, Counts> {
        let mut sums = HashMap::<String, Counts>::default();
        for (site, &counts) in self.sites.iter().zip(&*self.counts.lock()) {
            site.places.iter().for_each(|place| *sums.entry(label(place)).or_default() += counts);
        }
        sums
    }
}

impl Observer for Counter {
    fn probe(&self, probe: &mut Probe) {
        let counts = &mut self.counts.lock()[probe.id as usize];
        let active = probe.active;
        let Some(access) = self.sites[probe.id as usize].access else {
            counts.instructions += active.warps().count() as u64;
            counts.lanes += u64::from(active.count());
            return;
        };
        let mut addresses = [0; LANES];
        let size = u64::from(access.unit.size());
        probe.read(0, &mut addresses);
        for warp in active.warps() {
            let lanes = bits(active.0[warp])
                .map(|lane| (lane, specific(access.space, access.address(addresses[warp * WARP + lane]))));
            let mut global = Vec::new();
            let mut shared = Vec::new();
            for (lane, (space, address)) in lanes {
                let is_constant = CONSTANT.contains(&address) || address.wrapping_sub(PARAMETER_WINDOW) < WINDOW_SIZE;
                if space == Space::Global && !is_constant {
                    global.push(address);
                }
                if space == Space::Shared {
                    // A pass moves one word from each bank, so wider accesses take the warp in parts.
                    let part = lane * size.max(4) as usize / (4 * BANKS);
                    shared.push((part, address / 4));
                }
            }
            *counts += request(global, size);
            counts.conflicts += conflicts(shared);
        }
    }
}

/// The counts of one warp's access to global memory.
fn request(mut addresses: Vec<u64>, size: u64) -> Counts {
    addresses.sort_unstable();
    addresses.dedup();
    let needed = (addresses.len() as u64 * size).div_ceil(SECTOR);
    addresses.dedup_by_key(|address| *address / SECTOR);
    let sectors = addresses.len() as u64;
    Counts { requests: sectors.min(1), sectors, excess: sectors.saturating_sub(needed), ..Counts::default() }
}

/// Counts bank conflicts, given each lane's part of the warp and first word. Lanes that want the same word share it.
fn conflicts(mut words: Vec<(usize, u64)>) -> u64 {
    words.sort_unstable();
    words.dedup();
    let passes = |part: &[(usize, u64)]| {
        let mut banks = [0; BANKS];
        part.iter().for_each(|&(_, word)| banks[word as usize % BANKS] += 1);
        banks.into_iter().max().unwrap_or(1)
    };
    words.chunk_by(|a, b| a.0 == b.0).map(|part| passes(part) - 1).sum()
}
