//! Warp operations: their masks, the order that they make, and the undefined bits that they pass on.
//!
//! Members may arrive by different paths. All have arrived by the time that the first one leaves, so that is when the
//! operation is worked out.

use lanescope_engine::{MAX_BLOCK_THREADS, WARP, bits};
use lanescope_ir::Collective;

use super::Visit;
use super::order::{BLOCK_WARPS, Team};
use super::values::Absence;
use crate::defect::Sort;
use crate::{Defect, Key};

#[derive(Default)]
pub struct Meeting {
    waiting: [u32; BLOCK_WARPS],
    /// The lanes whose result has undefined bits.
    spoilt: [u32; BLOCK_WARPS],
    /// For each thread, once any has needed a seat.
    seats: Vec<Seat>,
}

#[derive(Clone, Copy, Default)]
struct Seat {
    members: u32,
    source: u32,
    /// The undefined bits of its value, and of its result.
    offered: u32,
    received: u32,
}

impl Visit<'_, '_, '_> {
    pub(super) fn join_warp(&mut self, op: Collective) {
        let is_plain = self.probe.uniform(0) == Some(u32::MAX.into()) && self.probe.nonzero(1).is_empty();
        let now = self.world.time.tick();
        for team in self.teams() {
            if is_plain && op == Collective::Sync && team.is_whole {
                self.block.order.synchronize_team(team, now);
            } else if !is_plain || team.lanes != u32::MAX {
                self.block.meeting.seats.resize(MAX_BLOCK_THREADS as usize, Seat::default());
                self.block.meeting.waiting[team.warp] |= team.lanes;
                team.threads().for_each(|thread| self.take_seat(thread));
            } else {
                self.block.order.exchange(team, now);
            }
        }
    }

    fn take_seat(&mut self, thread: usize) {
        let lane = self.lane(thread);
        let [members, offered, source] = [0, 1, 2].map(|operand| self.probe.at(operand, lane) as u32);
        self.block.meeting.seats[thread] = Seat { members, source: source % WARP as u32, offered, received: 0 };
        if members >> (thread % WARP) & 1 == 0 {
            let user = self.user(lane);
            let defect = || Defect::NotAMember { actor: user.actor(), members };
            self.common.tally.add(Key(Sort::NotAMember, [user.place(), 0]), 1, defect);
        }
    }

    pub(super) fn leave_warp(&mut self, op: Collective) {
        let mut undefined = Vec::new();
        for Team { warp, lanes, .. } in self.teams() {
            while let Some(lane) = bits(self.block.meeting.waiting[warp] & lanes).next() {
                self.adjourn(op, warp, lane);
            }
            let Meeting { spoilt, seats, .. } = &mut self.block.meeting;
            let threads = bits(spoilt[warp] & lanes).map(|lane| warp * WARP + lane);
            let first = self.probe.first_thread as usize;
            undefined.extend(threads.map(|thread| (thread - first, seats[thread].received.into())));
            spoilt[warp] &= !lanes;
        }
        if self.probe.result_count() > 0 {
            self.give(0, undefined.into_iter());
        }
    }

    /// Works out the operation of `leader` and those that wait with the same mask.
    fn adjourn(&mut self, op: Collective, warp: usize, leader: usize) {
        let alive = self.probe.alive.0[self.lane(warp * WARP) / WARP];
        let Meeting { waiting, spoilt, seats } = &mut self.block.meeting;
        let seats = &mut seats[warp * WARP..][..WARP];
        let members = seats[leader].members;
        let those = |lanes, test: &dyn Fn(&Seat) -> bool| {
            bits(lanes).filter(|&lane| test(&seats[lane])).fold(0u32, |set, lane| set | 1 << lane)
        };
        let lanes = those(waiting[warp], &|seat| seat.members == members);
        let present = lanes & members;
        let undefined = those(lanes & members, &|seat| seat.offered != 0);
        let lost = if op == Collective::Shuffle { those(present, &|seat| present >> seat.source & 1 == 0) } else { 0 };
        waiting[warp] &= !lanes;
        for lane in bits(present) {
            seats[lane].received = match op {
                Collective::Sync => 0,
                Collective::Ballot => undefined,
                Collective::Shuffle if lost >> lane & 1 != 0 => u32::MAX,
                Collective::Shuffle => seats[seats[lane].source as usize].offered,
                Collective::Match | Collective::Reduce(_) => u32::from(undefined != 0) * u32::MAX,
            };
            spoilt[warp] |= u32::from(seats[lane].received != 0) << lane;
        }
        if let Some(lane) = bits(lost).next() {
            let source = seats[lane].source;
            let absence = Absence { reader: self.user(self.lane(warp * WARP + lane)), lane: source, members };
            self.common.trail.note_absence(self.spot, absence);
        }
        let team = Team { warp, lanes, is_whole: alive & !lanes == 0 };
        if op == Collective::Sync && self.checks.races {
            self.block.order.synchronize_team(team, self.world.time.tick());
        } else {
            self.block.order.exchange(team, self.world.time.tick());
        }
    }
}
