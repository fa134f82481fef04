//! Sees each access to memory before it happens, for the journal and for watchpoints.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanescope_check::{LaunchChecker, Plan};
use lanescope_debug_protocol::{Sensitivity, Thread, Watchpoint};
use lanescope_engine::{Copy, LANES, Observer, Probe};
use lanescope_ir::{self as ir, AsyncQueue, Inst, InstKind, Space, address};
use parking_lot::Mutex;

use crate::journal::Journal;

/// A probe's id holds all there is to know about its access: the size in bytes, the space, and the verb.
const SPACES: [Space; 4] = [Space::Generic, Space::Global, Space::Shared, Space::Local];
const VERBS: [Verb; 5] = [Verb::Load, Verb::Store, Verb::Atomic, Verb::DeferStore, Verb::AwaitStores];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Load,
    Store,
    Atomic,
    DeferStore,
    AwaitStores,
}

/// Puts a probe before each access. Its operands are the address and the offset from it.
pub fn instrument(kernel: &mut ir::Kernel) {
    for function in &mut kernel.functions {
        let mut offsets = std::collections::HashMap::new();
        let mut blocks = std::mem::take(&mut function.blocks);
        for block in &mut blocks {
            for step in std::mem::take(&mut block.body) {
                let (verb, access, values) = match step.kind {
                    InstKind::Load(access) | InstKind::AsyncLoad(access) => {
                        (Verb::Load, Some(access), step.results.len())
                    }
                    InstKind::Store(access) => (Verb::Store, Some(access), step.operands.len() - 1),
                    InstKind::Atomic(access, _) => (Verb::Atomic, Some(access), 1),
                    InstKind::AsyncStore(access) => (Verb::DeferStore, Some(access), step.operands.len() - 1),
                    InstKind::WaitGroup(AsyncQueue::Stores, _) => (Verb::AwaitStores, None, 0),
                    _ => {
                        block.body.push(step);
                        continue;
                    }
                };
                let mut id = (verb as u32) << 16;
                let mut operands = Vec::new();
                if let Some(access) = access {
                    let space = SPACES.iter().position(|&space| space == access.space).unwrap_or_default() as u32;
                    id |= space << 8 | (access.unit.size() * values as u32);
                    let constant = || function.add_input(ir::Input::Constant(access.offset as u64), ir::Class::B64);
                    let offset = *offsets.entry(access.offset).or_insert_with(constant);
                    operands = vec![step.operands[0], offset];
                }
                block.body.push(Inst::new(InstKind::Probe { id, guards: 0 }, &[], &operands, step.position));
                block.body.push(step);
            }
        }
        function.blocks = blocks;
    }
}

/// One thread's access to watched memory.
pub struct WatchHit {
    pub watchpoint: Watchpoint,
    pub thread: Thread,
    pub address: u64,
    /// The watched bytes that it covers, as they were.
    pub before: Vec<u8>,
}

#[derive(Default)]
struct Watching {
    /// Each with the latest thread to start an asynchronous copy into it.
    watchpoints: Vec<(Watchpoint, Option<Thread>)>,
    hits: Vec<WatchHit>,
}

pub struct Probes {
    pub journal: Arc<Journal>,
    pub checker: Option<Arc<LaunchChecker>>,
    watching: Mutex<Watching>,
    is_watching: AtomicBool,
    has_hits: AtomicBool,
}

impl Probes {
    pub fn new(journal: Arc<Journal>, checker: Option<Arc<LaunchChecker>>) -> Self {
        let (watching, is_watching, has_hits) = Default::default();
        Probes { journal, checker, watching, is_watching, has_hits }
    }

    pub fn watch(&self, watchpoints: &[Watchpoint]) {
        let mut watching = self.watching.lock();
        let copier = |new| watching.watchpoints.iter().find(|(old, _)| *old == new).and_then(|(_, copier)| *copier);
        let watchpoints: Vec<_> = watchpoints.iter().map(|&watchpoint| (watchpoint, copier(watchpoint))).collect();
        self.is_watching.store(!watchpoints.is_empty(), Relaxed);
        *watching = Watching { watchpoints, hits: Vec::new() };
    }

    /// The checker sees each instruction only the first time that it runs.
    fn live_watcher(&self) -> Option<&LaunchChecker> {
        self.checker.as_deref().filter(|_| !self.journal.is_replaying.load(Relaxed))
    }

    pub fn has_findings(&self) -> bool {
        self.live_watcher().is_some_and(LaunchChecker::has_found_any)
    }

    pub fn has_hits(&self) -> bool {
        self.has_hits.load(Relaxed)
    }

    pub fn take_hits(&self) -> Vec<WatchHit> {
        if self.has_hits.swap(false, Relaxed) { std::mem::take(&mut self.watching.lock().hits) } else { Vec::new() }
    }

    fn note_touches(&self, probe: &mut Probe, verb: Verb, range_of: impl Fn(usize) -> Range<u64>) {
        let Watching { watchpoints, hits } = &mut *self.watching.lock();
        for (watchpoint, copier) in watchpoints {
            let is_sensitive = match watchpoint.sensitivity {
                Sensitivity::Change => verb != Verb::Load,
                Sensitivity::Read => matches!(verb, Verb::Load | Verb::Atomic),
                Sensitivity::Access => true,
            };
            let (space, _) = address::specific(Space::Generic, watchpoint.address);
            for lane in probe.active.lanes().filter(|_| is_sensitive) {
                let thread = Thread { block: probe.block, rank: probe.first_thread + lane as u32 };
                let is_same_memory = match space {
                    Space::Local => watchpoint.owner == thread,
                    Space::Shared => watchpoint.owner.block == thread.block,
                    _ => true,
                };
                let range =
                    if verb == Verb::AwaitStores && *copier == Some(thread) { 0..u64::MAX } else { range_of(lane) };
                let end = range.end.min(watchpoint.address.saturating_add(watchpoint.size));
                let address = range.start.max(watchpoint.address);
                if !is_same_memory || address >= end {
                    continue;
                }
                if verb == Verb::DeferStore {
                    *copier = Some(thread);
                    continue;
                }
                let mut before = vec![0; (end - address).min(address::WINDOW_SIZE) as usize];
                probe.read_memory(lane, address, &mut before);
                hits.push(WatchHit { watchpoint: *watchpoint, thread, address, before });
                self.has_hits.store(true, Relaxed);
            }
        }
    }
}

impl Observer for Probes {
    fn cluster_started(&self, blocks: &[u64]) {
        self.live_watcher().inspect(|checker| checker.cluster_started(blocks));
    }

    fn cluster_ended(&self, blocks: &[u64]) {
        self.live_watcher().inspect(|checker| checker.cluster_ended(blocks));
    }

    fn copy_started(&self, copy: &Copy, cluster: &[u64]) {
        self.live_watcher().inspect(|checker| checker.copy_started(copy, cluster));
    }

    fn copy_landing(&self, copy: &Copy, cluster: &[u64], parity: u64) {
        self.journal.save(copy.pieces.iter().map(|piece| piece.to..piece.to + u64::from(piece.size)));
        self.live_watcher().inspect(|checker| checker.copy_landing(copy, cluster, parity));
    }

    fn probe(&self, probe: &mut Probe) {
        if let Some(checker) = self.checker.as_ref().filter(|_| probe.id & Plan::PROBE != 0) {
            return if self.live_watcher().is_some() { checker.probe(probe) } else { checker.replay(probe) };
        }
        let [size, space, verb, _] = probe.id.to_le_bytes().map(usize::from);
        let space = SPACES[space];
        let verb = VERBS[verb];
        let is_watching = self.is_watching.load(Relaxed);
        if verb == Verb::AwaitStores {
            return self.note_touches(probe, verb, |_| 0..0);
        }
        let offset = probe.at(1, probe.active.first());
        let generic = |base: u64| address::generic(space, base.wrapping_add(offset) & space.class().ones());
        let is_global = |base| address::specific(Space::Generic, generic(base)).0 == Space::Global;
        let may_write_global = matches!(verb, Verb::Store | Verb::Atomic)
            && matches!(space, Space::Generic | Space::Global)
            && probe.uniform(0).is_none_or(is_global);
        if !may_write_global && !is_watching {
            return;
        }
        let mut bases = [0; LANES];
        probe.read(0, &mut bases);
        let range_of = |lane: usize| generic(bases[lane])..generic(bases[lane]).saturating_add(size as u64);
        if may_write_global {
            self.journal.save(probe.active.lanes().filter(|&lane| is_global(bases[lane])).map(range_of));
        }
        if is_watching {
            self.note_touches(probe, verb, range_of);
        }
    }
}
