//! Where the lanes of a group stand.

use std::hash::Hasher;

use lanescope_ir::Class;

use super::Job;
use super::frame::{Frame, Reason, Waiting};
use super::group::{Group, Held, Surroundings};
use super::job::coordinates;
use crate::fault::LaneFault;
use crate::lanes::Mask;
use crate::{Activity, Fault, Place, ThreadSnapshot};

/// A frame, a block of its function, and a step of that. Past the last step comes the transfer.
pub(super) type Spot = (usize, usize, usize);

impl Group {
    /// A spot, and then that of each call that led to it.
    pub(super) fn chain(&self, spot: Spot) -> impl Iterator<Item = Spot> {
        let caller = |&(frame, ..): &Spot| self.frames[frame].caller.map(|(caller, site)| (caller, site, usize::MAX));
        std::iter::successors(Some(spot), caller)
    }

    fn backtrace(&self, job: &Job, spot: Spot) -> Vec<Place> {
        let place = |(frame, block, step): Spot| job.launch.program.place(self.frames[frame].function, block, step);
        self.chain(spot).map(place).collect()
    }

    pub(super) fn thread(&self, job: &Job, lane: usize) -> [u32; 3] {
        coordinates(u64::from(self.first_thread) + lane as u64, job.launch.block)
    }

    #[cold]
    pub(super) fn fault(&self, around: &Surroundings, spot: Spot, LaneFault { lane, kind }: LaneFault) -> Box<Fault> {
        let thread = self.thread(around.job, lane);
        let backtrace = self.backtrace(around.job, spot);
        Box::new(Fault { kind, block: around.index, thread, backtrace })
    }

    /// Every set of lanes that has not exited.
    pub(super) fn stances(&self) -> impl Iterator<Item = (Activity, Spot, Mask)> {
        let held = self.held.map(|Held { frame, block, step, lanes }| (Activity::Running, (frame, block, step), lanes));
        let parked = self.frames.iter().enumerate().flat_map(|(index, Frame { paths, .. })| {
            let ready = paths.ready.iter().map(move |&(next, lanes)| (Activity::Running, (index, next, 0), lanes));
            ready.chain(paths.waiting.iter().filter_map(move |&Waiting { reason, site, next, lanes }| {
                let activity = match reason {
                    Reason::Call => return None,
                    Reason::GaveWay => return Some((Activity::Running, (index, next, 0), lanes)),
                    Reason::Barrier(barrier) => Activity::AtBarrier(barrier),
                    Reason::Collective => Activity::AtWarpOperation,
                    Reason::WarpGroup => Activity::AtWarpGroup,
                    Reason::Cluster => Activity::AtCluster,
                    Reason::Phase { address, state } => Activity::AtMbarrier { address, state },
                };
                Some((activity, (index, site, usize::MAX), lanes))
            }))
        });
        held.into_iter().chain(parked)
    }

    /// Hashes every register of every lane that has not exited.
    pub fn hash_registers(&self, hasher: &mut impl Hasher) {
        for value in self.frames.iter().flat_map(|frame| &frame.values) {
            match value.uniform() {
                Some(uniform) => hasher.write_u64(uniform),
                None => self.alive.lanes().for_each(|lane| hasher.write_u64(value.at(lane, Class::B64))),
            }
        }
    }

    pub fn standings(&self, job: &Job, block: [u32; 3]) -> impl Iterator<Item = ThreadSnapshot> {
        self.stances().map(move |(activity, spot, lanes)| ThreadSnapshot {
            block,
            thread: self.thread(job, lanes.first()),
            threads: lanes.count(),
            activity,
            backtrace: self.backtrace(job, spot),
        })
    }
}
