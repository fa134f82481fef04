//! Synchronisation through memory: what strong accesses release and acquire, within a launch and beyond it.

use lanescope_ir::address::{self, specific};
use lanescope_ir::{AtomicOp, Mbarrier, Scope, Space, Strength};

use super::access::Request;
use super::cells::WORD;
use super::cluster::{SHADOW_BASE, phase_word};
use super::lanes::LaneAccess;
use super::{GridState, ProbeContext};
use crate::clock::VectorClock;
use crate::plan::AccessKind;

/// The addresses whose release clocks an access uses. They differ only for an mbarrier.
#[derive(Clone, Copy)]
struct Flag {
    acquired: u64,
    released: u64,
}

impl GridState {
    /// The index of a stream clock that includes `clock`, unless the launch has been ordered after it from its start.
    fn stream_clock_with(&mut self, clock: &VectorClock) -> Option<usize> {
        let index = self.stream_clocks.partition_point(|known| !known.includes(clock));
        if index == self.stream_clocks.len() {
            let mut joined = self.stream_clocks[index - 1].clone();
            joined.join(clock);
            self.stream_clocks.push(joined);
        }
        (index > 0).then_some(index)
    }
}

impl ProbeContext<'_, '_, '_> {
    /// Handles `griddepcontrol.wait`.
    pub(super) fn wait_for_previous_kernel(&mut self) {
        if let Some(index) = self.view.grid.stream_clock_with(self.view.launch.work.position.clock()) {
            self.threads().for_each(|thread| self.view.block.order.observe_stream_clock(thread, index, true));
        }
    }

    /// Handles strong `accesses`, which lie in one region.
    pub(super) fn synchronize(&mut self, request: Request, scope: Scope, accesses: &[LaneAccess]) {
        let first = accesses[0].address;
        // Only blocks of a cluster have shared memory that is not in the shared window.
        let reaches_other_blocks = scope == Scope::Device && specific(Space::Generic, first).0 == Space::Global;
        let is_global = reaches_other_blocks && first < SHADOW_BASE;
        let is_store = matches!(request.kind, AccessKind::Store { .. });
        let releases_reads = is_store && is_global && self.view.launch.plan.may_wait;
        // Legacy atomics and volatile loads acquire with no fence, as NVIDIA's own samples count on it.
        let acquires = !matches!(request.access.strength, Strength::Relaxed(_));
        if is_global && request.kind.has_result() {
            self.view.block.steering.note_read(request.kind, first);
            self.acquire_from_streams(accesses, acquires);
        }
        if !self.view.block.order.can_synchronize() && self.view.grid.release_clocks.is_empty() && !releases_reads {
            return;
        }
        for access in accesses {
            let mut has_released = false;
            for Flag { acquired, released } in self.flags(request, access) {
                let order = &mut self.view.block.order;
                let mut device = reaches_other_blocks.then_some(&mut self.view.grid.release_clocks);
                if is_store && request.size >= WORD {
                    order.overwrite(released, device.as_deref_mut());
                }
                for thread in access.threads() {
                    if request.kind.has_result() {
                        order.observe(thread, acquired, device.as_deref(), acquires);
                    }
                    if request.kind.writes() {
                        has_released |= order.release(thread, released, device.as_deref_mut());
                    }
                    if let Some(device) = device.as_deref_mut().filter(|_| releases_reads) {
                        order.release_reads(thread, released, device);
                    }
                }
            }
            if has_released && is_global {
                self.view.block.order.last_escape = self.view.block.order.now;
                self.release_to_streams(access.address);
            }
        }
    }

    fn flags(&mut self, request: Request, access: &LaneAccess) -> impl Iterator<Item = Flag> + use<> {
        let word = access.address & !(WORD as u64 - 1);
        let mut first = Flag { acquired: word, released: word };
        let mut count = request.size.div_ceil(WORD);
        if matches!(request.kind, AccessKind::Atomic(AtomicOp::MbarrierUpdate, _)) {
            let lane = self.lane(access.threads().next().unwrap_or(0));
            let at = address::generic(request.access.space, request.access.address(self.probe.at(0, lane)));
            let mut state = [0; size_of::<Mbarrier>()];
            self.probe.read_memory(lane, at, &mut state);
            let parity = Mbarrier(u64::from_le_bytes(state)).parity();
            first = Flag { acquired: phase_word(word, parity ^ 1), released: phase_word(word, parity) };
            count = 1;
        }
        (0..(count * WORD) as u64)
            .step_by(WORD)
            .map(move |by| Flag { acquired: first.acquired + by, released: first.released + by })
    }

    /// Takes in what kernels of other streams have released through these words, or the host if it can write them.
    fn acquire_from_streams(&mut self, accesses: &[LaneAccess], acquires: bool) {
        let view = &mut self.view;
        let Some(region) = view.shadows.find(accesses[0].address, 1) else { return };
        let is_from_host = region.is_on_host() && view.launch.plan.may_wait;
        if region.releases.is_empty() && !is_from_host {
            return;
        }
        let host = is_from_host.then(|| view.launch.checker.streams().host_clock());
        for access in accesses {
            for clock in region.releases.get(&(access.address & !(WORD as u64 - 1))).into_iter().chain(&host) {
                if let Some(index) = view.grid.stream_clock_with(clock) {
                    access.threads().for_each(|thread| view.block.order.observe_stream_clock(thread, index, acquires));
                }
            }
        }
    }

    fn release_to_streams(&mut self, address: u64) {
        let view = &mut self.view;
        let position = &view.launch.work.position;
        let Some(region) = view.shadows.find(address, 1) else { return };
        let released = region.releases.entry(address & !(WORD as u64 - 1)).or_default();
        released.join(position.clock());
        view.grid.stream_clocks.last().into_iter().for_each(|acquired| released.join(acquired));
        if region.is_on_host() {
            view.launch.checker.streams().host_waited(position);
        }
    }
}
