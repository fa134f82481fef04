//! Backtraces and snapshots of a group's lanes, for faults, surveys and the debugger.

use std::hash::Hasher;

use lanescope_ir::Class;

use super::Job;
use super::frame::{Frame, FrameId, ProgramPoint, Reason, Waiting};
use super::group::{BlockContext, Group, StoppedLanes};
use super::job::coordinates;
use crate::fault::LaneFault;
use crate::lanes::Mask;
use crate::{Activity, Fault, Place, ThreadSnapshot};

impl Group {
    /// `point`, and then each call that led to it, innermost first.
    pub(super) fn chain(&self, point: ProgramPoint) -> impl Iterator<Item = ProgramPoint> {
        std::iter::successors(Some(point), |point| self.frames[point.frame].caller)
    }

    fn backtrace(&self, job: &Job, point: ProgramPoint) -> Vec<Place> {
        let place =
            |ProgramPoint { frame, block, inst }| job.launch.program.place(self.frames[frame].function, block, inst);
        self.chain(point).map(place).collect()
    }

    pub(super) fn thread(&self, job: &Job, lane: usize) -> [u32; 3] {
        coordinates(u64::from(self.first_thread) + lane as u64, job.launch.block)
    }

    #[cold]
    pub(super) fn fault(
        &self,
        block_context: &BlockContext,
        point: ProgramPoint,
        LaneFault { lane, kind }: LaneFault,
    ) -> Box<Fault> {
        let thread = self.thread(block_context.job, lane);
        let backtrace = self.backtrace(block_context.job, point);
        Box::new(Fault { kind, block: block_context.index, thread, backtrace })
    }

    /// Every set of lanes that has not exited.
    pub(super) fn lane_sets(&self) -> impl Iterator<Item = (Activity, ProgramPoint, Mask)> {
        let held = self.held.map(|StoppedLanes { point, lanes }| (Activity::Running, point, lanes));
        let parked = (0..).map(FrameId).zip(&self.frames).flat_map(|(frame, Frame { paths, .. })| {
            let running = move |next, lanes| (Activity::Running, ProgramPoint::start_of(frame, next), lanes);
            let ready = paths.ready.iter().map(move |&(next, lanes)| running(next, lanes));
            ready.chain(paths.waiting.iter().filter_map(move |&Waiting { reason, site, next, lanes }| {
                let activity = match reason {
                    Reason::Call => return None,
                    Reason::Yielded => return Some(running(next, lanes)),
                    Reason::Barrier(barrier) => Activity::AtBarrier(barrier),
                    Reason::Collective => Activity::AtWarpOperation,
                    Reason::WarpGroup => Activity::AtWarpGroup,
                    Reason::Cluster => Activity::AtCluster,
                    Reason::Mbarrier { address, state } => Activity::AtMbarrier { address, state },
                };
                Some((activity, ProgramPoint::terminator_of(frame, site), lanes))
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

    pub fn snapshots(&self, job: &Job, block: [u32; 3]) -> impl Iterator<Item = ThreadSnapshot> {
        self.lane_sets().map(move |(activity, point, lanes)| ThreadSnapshot {
            block,
            thread: self.thread(job, lanes.first()),
            threads: lanes.count(),
            activity,
            backtrace: self.backtrace(job, point),
        })
    }
}
