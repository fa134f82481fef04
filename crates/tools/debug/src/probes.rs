//! Observes each memory access before it happens, for the journal and for watchpoints.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanescope_check::{LaunchChecker, Plan};
use lanescope_debug_protocol::{Thread, WatchKind, Watchpoint};
use lanescope_engine::{Copy, LANES, Observer, Probe, Texel};
use lanescope_ir::{self as ir, AsyncQueue, Inst, InstKind, Space, address};
use parking_lot::Mutex;

use crate::journal::Journal;

/// A probe's id describes its access: byte 0 is the size in bytes, byte 1 indexes `SPACES`, and byte 2 indexes
/// `ACCESS_KINDS`.
const SPACES: [Space; 4] = [Space::Generic, Space::Global, Space::Shared, Space::Local];
const ACCESS_KINDS: [AccessKind; 5] =
    [AccessKind::Load, AccessKind::Store, AccessKind::Atomic, AccessKind::AsyncStore, AccessKind::WaitGroup];

#[derive(Clone, Copy, PartialEq, Eq)]
enum AccessKind {
    Load,
    Store,
    Atomic,
    AsyncStore,
    WaitGroup,
}

/// Puts a probe before each memory access. The probe's operands are the base address and the constant offset.
pub fn instrument(kernel: &mut ir::Kernel) {
    for function in &mut kernel.functions {
        let mut offsets = std::collections::HashMap::new();
        let mut blocks = std::mem::take(&mut function.blocks);
        for block in &mut blocks {
            for inst in std::mem::take(&mut block.body) {
                let (kind, access, value_count) = match inst.kind {
                    InstKind::Load(access) | InstKind::AsyncLoad(access) => {
                        (AccessKind::Load, Some(access), inst.results.len())
                    }
                    InstKind::Store(access) => (AccessKind::Store, Some(access), inst.operands.len() - 1),
                    InstKind::Atomic(access, _) => (AccessKind::Atomic, Some(access), 1),
                    InstKind::AsyncStore(access) => (AccessKind::AsyncStore, Some(access), inst.operands.len() - 1),
                    InstKind::WaitGroup(AsyncQueue::Stores, _) => (AccessKind::WaitGroup, None, 0),
                    _ => {
                        block.body.push(inst);
                        continue;
                    }
                };
                let mut id = (kind as u32) << 16;
                let mut operands = Vec::new();
                if let Some(access) = access {
                    let space = SPACES.iter().position(|&space| space == access.space).unwrap_or_default() as u32;
                    id |= space << 8 | (access.unit.size() * value_count as u32);
                    let constant = || function.add_input(ir::Input::Constant(access.offset as u64), ir::Class::B64);
                    let offset = *offsets.entry(access.offset).or_insert_with(constant);
                    operands = vec![inst.operands[0], offset];
                }
                block.body.push(Inst::new(InstKind::Probe { id, guards: 0 }, &[], &operands, inst.position));
                block.body.push(inst);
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
    /// The watched bytes that the access covers, as they were before it.
    pub before: Vec<u8>,
}

#[derive(Default)]
struct WatchState {
    /// Each watchpoint, with the latest thread to start an asynchronous copy into it.
    watchpoints: Vec<(Watchpoint, Option<Thread>)>,
    hits: Vec<WatchHit>,
}

pub struct Probes {
    pub journal: Arc<Journal>,
    pub checker: Option<Arc<LaunchChecker>>,
    watch_state: Mutex<WatchState>,
    is_watching: AtomicBool,
    has_hits: AtomicBool,
}

impl Probes {
    pub fn new(journal: Arc<Journal>, checker: Option<Arc<LaunchChecker>>) -> Self {
        Probes {
            journal,
            checker,
            watch_state: Mutex::default(),
            is_watching: AtomicBool::new(false),
            has_hits: AtomicBool::new(false),
        }
    }

    pub fn watch(&self, watchpoints: &[Watchpoint]) {
        let mut watch_state = self.watch_state.lock();
        let copier = |new| watch_state.watchpoints.iter().find(|(old, _)| *old == new).and_then(|(_, copier)| *copier);
        let watchpoints: Vec<_> = watchpoints.iter().map(|&watchpoint| (watchpoint, copier(watchpoint))).collect();
        self.is_watching.store(!watchpoints.is_empty(), Relaxed);
        *watch_state = WatchState { watchpoints, hits: Vec::new() };
    }

    /// The checker, except during a replay: it must see each instruction only the first time that it runs.
    fn live_checker(&self) -> Option<&LaunchChecker> {
        self.checker.as_deref().filter(|_| !self.journal.is_replaying.load(Relaxed))
    }

    pub fn has_findings(&self) -> bool {
        self.live_checker().is_some_and(LaunchChecker::has_found_any)
    }

    pub fn has_hits(&self) -> bool {
        self.has_hits.load(Relaxed)
    }

    pub fn take_hits(&self) -> Vec<WatchHit> {
        if self.has_hits.swap(false, Relaxed) { std::mem::take(&mut self.watch_state.lock().hits) } else { Vec::new() }
    }

    /// Records each active lane's access that overlaps a watchpoint. An asynchronous store counts when its thread waits
    /// for it, not when it is issued.
    fn record_hits(&self, probe: &mut Probe, kind: AccessKind, range_of: impl Fn(usize) -> Range<u64>) {
        let WatchState { watchpoints, hits } = &mut *self.watch_state.lock();
        for (watchpoint, copier) in watchpoints {
            let is_watched = match watchpoint.kind {
                WatchKind::Change => kind != AccessKind::Load,
                WatchKind::Read => matches!(kind, AccessKind::Load | AccessKind::Atomic),
                WatchKind::Access => true,
            };
            let (space, _) = address::specific(Space::Generic, watchpoint.address);
            for lane in probe.active.lanes().filter(|_| is_watched) {
                let thread = Thread { block: probe.block, rank: probe.first_thread + lane as u32 };
                let is_same_memory = match space {
                    Space::Local => watchpoint.owner == thread,
                    Space::Shared => watchpoint.owner.block == thread.block,
                    _ => true,
                };
                let range =
                    if kind == AccessKind::WaitGroup && *copier == Some(thread) { 0..u64::MAX } else { range_of(lane) };
                let end = range.end.min(watchpoint.address.saturating_add(watchpoint.size));
                let address = range.start.max(watchpoint.address);
                if !is_same_memory || address >= end {
                    continue;
                }
                if kind == AccessKind::AsyncStore {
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
        self.live_checker().inspect(|checker| checker.cluster_started(blocks));
    }

    fn cluster_ended(&self, blocks: &[u64]) {
        self.live_checker().inspect(|checker| checker.cluster_ended(blocks));
    }

    fn copy_started(&self, copy: &Copy, cluster: &[u64]) {
        self.live_checker().inspect(|checker| checker.copy_started(copy, cluster));
    }

    fn copy_landing(&self, copy: &Copy, cluster: &[u64], parity: u64) {
        self.journal.save(copy.pieces.iter().map(|piece| piece.to..piece.to + u64::from(piece.size)));
        self.live_checker().inspect(|checker| checker.copy_landing(copy, cluster, parity));
    }

    fn texels_read(&self, block: u64, texels: &[Texel]) {
        self.live_checker().inspect(|checker| checker.texels_read(block, texels));
    }

    fn probe(&self, probe: &mut Probe) {
        if let Some(checker) = self.checker.as_ref().filter(|_| probe.id & Plan::PROBE != 0) {
            return if self.live_checker().is_some() { checker.probe(probe) } else { checker.replay(probe) };
        }
        let [size, space, kind, _] = probe.id.to_le_bytes().map(usize::from);
        let space = SPACES[space];
        let kind = ACCESS_KINDS[kind];
        let is_watching = self.is_watching.load(Relaxed);
        if kind == AccessKind::WaitGroup {
            return self.record_hits(probe, kind, |_| 0..0);
        }
        let offset = probe.at(1, probe.active.first());
        let generic = |base: u64| address::generic(space, base.wrapping_add(offset) & space.class().ones());
        let is_global = |base| address::specific(Space::Generic, generic(base)).0 == Space::Global;
        let may_write_global = matches!(kind, AccessKind::Store | AccessKind::Atomic)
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
            self.record_hits(probe, kind, range_of);
        }
    }
}
