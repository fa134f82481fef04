//! Warp collectives: their member masks, the order that they make, and the undefined bits that they pass on.
//!
//! Members may arrive by different paths. All have arrived by the time that the first one leaves, so that is when the
//! collective is evaluated.

use lanescope_engine::{MAX_BLOCK_THREADS, WARP, bits};
use lanescope_ir::Collective;

use super::ProbeContext;
use super::order::{BLOCK_WARPS, WarpSubset};
use super::values::AbsentRead;
use crate::defect::DefectKind;
use crate::{Defect, Key};

/// The lanes of a thread block that wait in a collective, or have yet to take its result.
#[derive(Default)]
pub struct PendingCollectives {
    waiting: [u32; BLOCK_WARPS],
    /// The lanes whose result has undefined bits.
    undefined_lanes: [u32; BLOCK_WARPS],
    /// The operands of each thread. Empty until a collective first needs the slow path.
    operands: Vec<LaneOperands>,
}

#[derive(Clone, Copy, Default)]
struct LaneOperands {
    members: u32,
    source: u32,
    /// The undefined bits of the lane's value.
    value_shadow: u32,
    /// The undefined bits of the lane's result.
    result_shadow: u32,
}

impl ProbeContext<'_, '_, '_> {
    pub(super) fn join_warp(&mut self, op: Collective) {
        let is_full_and_defined = self.probe.uniform(0) == Some(u32::MAX.into()) && self.probe.nonzero(2).is_empty();
        for subset in self.active_subsets() {
            if is_full_and_defined && op == Collective::Sync && subset.is_whole {
                self.view.block.order.synchronize_lanes(subset);
            } else if !is_full_and_defined || subset.lanes != u32::MAX {
                self.view.block.collectives.operands.resize(MAX_BLOCK_THREADS as usize, LaneOperands::default());
                self.view.block.collectives.waiting[subset.warp] |= subset.lanes;
                subset.threads().for_each(|thread| self.save_operands(thread));
            } else {
                self.view.block.order.shuffle_or_vote(subset);
            }
        }
    }

    fn save_operands(&mut self, thread: usize) {
        let lane = self.lane(thread);
        let [members, source, value_shadow] = [0, 1, 2].map(|operand| self.probe.at(operand, lane) as u32);
        self.view.block.collectives.operands[thread] =
            LaneOperands { members, source: source % WARP as u32, value_shadow, result_shadow: 0 };
        if members >> (thread % WARP) & 1 == 0 {
            let user = self.accessor(lane);
            let defect = || Defect::NotAMember { actor: user.actor(), members };
            self.view.grid.tally.add(Key(DefectKind::NotAMember, [user.place(), 0]), 1, defect);
        }
    }

    pub(super) fn leave_warp(&mut self, op: Collective) {
        let mut undefined = Vec::new();
        for WarpSubset { warp, lanes, .. } in self.active_subsets() {
            while let Some(lane) = bits(self.view.block.collectives.waiting[warp] & lanes).next() {
                self.evaluate_collective(op, warp, lane);
            }
            let PendingCollectives { undefined_lanes, operands, .. } = &mut self.view.block.collectives;
            let threads = bits(undefined_lanes[warp] & lanes).map(|lane| warp * WARP + lane);
            let first = self.probe.first_thread as usize;
            undefined.extend(threads.map(|thread| (thread - first, operands[thread].result_shadow.into())));
            undefined_lanes[warp] &= !lanes;
        }
        if self.probe.result_count() > 0 {
            self.set_shadow(0, undefined.into_iter());
        }
    }

    /// Evaluates the collective of `leader` and of the lanes that wait with the same member mask.
    fn evaluate_collective(&mut self, op: Collective, warp: usize, leader: usize) {
        let alive = self.probe.alive.0[self.lane(warp * WARP) / WARP];
        let PendingCollectives { waiting, undefined_lanes, operands } = &mut self.view.block.collectives;
        let operands = &mut operands[warp * WARP..][..WARP];
        let members = operands[leader].members;
        let select = |lanes, test: &dyn Fn(&LaneOperands) -> bool| {
            bits(lanes).filter(|&lane| test(&operands[lane])).fold(0u32, |set, lane| set | 1 << lane)
        };
        let lanes = select(waiting[warp], &|theirs| theirs.members == members);
        let present = lanes & members;
        let undefined = select(lanes & members, &|theirs| theirs.value_shadow != 0);
        let reads_absent =
            if op == Collective::Shuffle { select(present, &|theirs| present >> theirs.source & 1 == 0) } else { 0 };
        waiting[warp] &= !lanes;
        if matches!(op, Collective::Reduce(_)) && undefined != 0 {
            self.view.grid.origins.note_arithmetic(self.probe_id);
        }
        for lane in bits(present) {
            operands[lane].result_shadow = match op {
                Collective::Sync => 0,
                Collective::Ballot => undefined,
                Collective::Shuffle if reads_absent >> lane & 1 != 0 => u32::MAX,
                Collective::Shuffle => operands[operands[lane].source as usize].value_shadow,
                Collective::Match | Collective::Reduce(_) => u32::from(undefined != 0) * u32::MAX,
            };
            undefined_lanes[warp] |= u32::from(operands[lane].result_shadow != 0) << lane;
        }
        if let Some(lane) = bits(reads_absent).next() {
            let source = operands[lane].source;
            let read = AbsentRead { reader: self.accessor(self.lane(warp * WARP + lane)), lane: source, members };
            self.view.grid.origins.note_absent_read(self.probe_id, read);
        }
        let subset = WarpSubset { warp, lanes, is_whole: alive & !lanes == 0 };
        if op == Collective::Sync && self.view.checks.races {
            self.view.block.order.synchronize_lanes(subset);
        } else {
            self.view.block.order.shuffle_or_vote(subset);
        }
    }
}
