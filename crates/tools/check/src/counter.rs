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
/// The size of a word of shared memory, in bytes. Consecutive words lie in consecutive banks.
const WORD: usize = 4;
/// Stands for one source instruction while a function is optimised, which keeps every probe. It never runs.
const SOURCE_INSTRUCTION: InstKind = unconditional_probe(u32::MAX);

/// A probe that the engine never skips.
const fn unconditional_probe(id: u32) -> InstKind {
    InstKind::Probe { id, guards: 0 }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Instructions executed, counted once for each warp that has an active lane.
    pub instructions: u64,
    /// Instructions executed, counted once for each active lane.
    pub lanes: u64,
    /// A request is a warp's access to global memory.
    pub requests: u64,
    pub sectors: u64,
    /// The sectors that the requests would not have needed if their accesses had been perfectly coalesced.
    pub excess_sectors: u64,
    /// Bank conflicts: the wavefronts beyond those that the access's width needs. As in Nsight Compute, a wavefront is
    /// one cycle of shared memory, in which each bank serves one word.
    pub conflicts: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.instructions += other.instructions;
        self.lanes += other.lanes;
        self.requests += other.requests;
        self.sectors += other.sectors;
        self.excess_sectors += other.excess_sectors;
        self.conflicts += other.conflicts;
    }
}

/// What one probe counts.
enum CountedSite {
    /// A basic block, with the place of each source instruction in it. They all run equally often.
    Block {
        instructions: Vec<Place>,
    },
    Access {
        access: Access,
        place: Place,
    },
}

impl CountedSite {
    /// The places that each get the site's counts in full.
    fn places(&self) -> &[Place] {
        match self {
            CountedSite::Block { instructions } => instructions,
            CountedSite::Access { place, .. } => std::slice::from_ref(place),
        }
    }
}

/// The first word that a lane accesses in shared memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SharedWord {
    /// The wavefront that serves the lane if there is no conflict. For accesses of 8 or 16 bytes, each half or quarter
    /// of the warp has its own.
    wavefront: usize,
    /// The address, in words.
    index: u64,
}

/// Observes all the launches of one kernel.
pub struct Counter {
    sites: Vec<CountedSite>,
    counts: Mutex<Vec<Counts>>,
}

impl Counter {
    /// Adds probes to `kernel`, which must have a [`Terminator::DebugStop`] before each source instruction.
    pub fn instrument(kernel: &mut Kernel) -> Counter {
        let mut sites: Vec<CountedSite> = Vec::new();
        for function in &mut kernel.functions {
            for block in function.blocks.iter_mut().filter(|block| block.terminator.kind == Terminator::DebugStop) {
                block.body.push(Inst::new(SOURCE_INSTRUCTION, &[], &[], block.terminator.position));
                block.terminator.kind = Terminator::Jump;
            }
            function.optimize();
            let place = |position: Position| Place::new(&function.name, &kernel.sources, position);
            for block in &mut function.blocks {
                let probe =
                    |id: usize, operands, position| Inst::new(unconditional_probe(id as u32), &[], operands, position);
                let insts = std::mem::take(&mut block.body);
                let placeholders = insts.iter().filter(|inst| inst.kind == SOURCE_INSTRUCTION);
                let instructions: Vec<Place> = placeholders.map(|inst| place(inst.position)).collect();
                if !instructions.is_empty() {
                    block.body.push(probe(sites.len(), &[], block.terminator.position));
                    sites.push(CountedSite::Block { instructions });
                }
                for inst in insts.iter().filter(|inst| inst.kind != SOURCE_INSTRUCTION) {
                    if let InstKind::Load(access)
                    | InstKind::Store(access)
                    | InstKind::AsyncStore(access)
                    | InstKind::Atomic(access, _) = inst.kind
                    {
                        block.body.push(probe(sites.len(), &inst.operands[..1], inst.position));
                        sites.push(CountedSite::Access { access, place: place(inst.position) });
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
            site.places().iter().for_each(|place| *sums.entry(label(place)).or_default() += counts);
        }
        sums
    }
}

impl Observer for Counter {
    fn probe(&self, probe: &mut Probe) {
        let counts = &mut self.counts.lock()[probe.id as usize];
        let active = probe.active;
        let CountedSite::Access { access, .. } = self.sites[probe.id as usize] else {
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
                    let wavefront = lane * WORD.max(size as usize) / (WORD * BANKS);
                    shared.push(SharedWord { wavefront, index: address / WORD as u64 });
                }
            }
            *counts += count_sectors(global, size);
            counts.conflicts += count_bank_conflicts(shared);
        }
    }
}

/// The counts of one warp's access to global memory, in which each lane touches `size` bytes at one of `addresses`.
fn count_sectors(mut addresses: Vec<u64>, size: u64) -> Counts {
    addresses.sort_unstable();
    addresses.dedup();
    let ideal_sectors = (addresses.len() as u64 * size).div_ceil(SECTOR);
    addresses.dedup_by_key(|address| *address / SECTOR);
    let sectors = addresses.len() as u64;
    let excess_sectors = sectors.saturating_sub(ideal_sectors);
    Counts { requests: u64::from(sectors > 0), sectors, excess_sectors, ..Counts::default() }
}

/// The bank conflicts of one warp's access to shared memory.
fn count_bank_conflicts(mut words: Vec<SharedWord>) -> u64 {
    // Lanes that want the same word get it by a broadcast.
    words.sort_unstable();
    words.dedup();
    let wavefronts_needed = |words: &[SharedWord]| {
        let mut words_per_bank = [0; BANKS];
        words.iter().for_each(|word| words_per_bank[word.index as usize % BANKS] += 1);
        words_per_bank.into_iter().max().unwrap_or(1)
    };
    words.chunk_by(|a, b| a.wavefront == b.wavefront).map(|words| wavefronts_needed(words) - 1).sum()
}
