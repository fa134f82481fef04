//! Messages for the faults that stop a kernel, and for where the threads of a running kernel are.

use lanescope_engine::{Activity, Fault, FaultKind, ThreadSnapshot};
use lanescope_ir::Mbarrier;

use crate::advice::Advice;
use crate::text::Body;
use crate::{Count, Finding, Kind, LaunchContext, Misuse, Triple, access, location};

/// The most backtraces that one message shows.
const MAX_PLACES: usize = 8;

impl Finding {
    pub fn of_fault(launch: LaunchContext, Fault { kind, block, thread, backtrace }: &Fault) -> Finding {
        let mut finding = headline(kind, launch);
        finding.add_launch(launch.kernel, launch.grid, launch.block, launch.language());
        if let FaultKind::Deadlock(snapshots) = kind {
            finding.add_snapshots(launch, snapshots);
        } else {
            let label = format!("block {}, thread {}", Triple(*block), Triple(*thread));
            finding.locations = location::of_kernel(backtrace, launch.ptx, &label);
        }
        finding.add_launch_line(launch.launcher);
        match kind {
            FaultKind::Access(access) => {
                finding.notes.push(access::whereabouts(access, launch.memory, finding.language()))
            }
            FaultKind::StackOverflow { .. } => finding.advise(Advice::RaiseStackLimit),
            _ => {}
        }
        finding
    }

    /// Adds one backtrace for each place, labelled with the number of threads there and the first of them.
    fn add_snapshots(&mut self, launch: LaunchContext, snapshots: &[ThreadSnapshot]) {
        let mut groups: Vec<(&ThreadSnapshot, u64)> = Vec::new();
        let mut elsewhere = 0;
        for snapshot in snapshots {
            let same = |(first, _): &(&ThreadSnapshot, u64)| {
                first.activity == snapshot.activity && location::same_lines(&first.backtrace, &snapshot.backtrace)
            };
            match groups.iter().position(same) {
                Some(index) => groups[index].1 += u64::from(snapshot.threads),
                None if groups.len() < MAX_PLACES => groups.push((snapshot, snapshot.threads.into())),
                None => elsewhere += u64::from(snapshot.threads),
            }
        }
        for (first, threads) in groups {
            let activity = match first.activity {
                Activity::Running => "running".into(),
                Activity::AtBarrier(barrier) => format!("waiting at barrier {barrier}"),
                Activity::AtWarpOperation => "waiting for the rest of a warp".into(),
                Activity::AtWarpGroup => "waiting for the rest of a warpgroup".into(),
                Activity::AtCluster => "waiting for the rest of a cluster".into(),
                Activity::AtMbarrier { address, state } => {
                    let note = format!("the mbarrier at shared address {address:#x} {}", describe_phase(state));
                    if !self.notes.contains(&note) {
                        self.notes.push(note);
                    }
                    self.help =
                        vec!["testing a barrier 10,000 times in a row without a change counts as waiting".into()];
                    format!("waiting for parity {} at mbarrier {address:#x}", state.parity())
                }
            };
            let threads = Count(threads, "thread");
            let block = Triple(first.block);
            let thread = Triple(first.thread);
            let label = format!("{threads} {activity}, from block {block}, thread {thread}");
            self.locations.extend(location::of_kernel(&first.backtrace, launch.ptx, &label));
        }
        self.notes.extend((elsewhere > 0).then(|| format!("and {} elsewhere", Count(elsewhere, "thread"))));
    }
}

fn describe_phase(state: Mbarrier) -> String {
    let arrivals = Count(state.expected(), "arrival");
    let bytes = state.outstanding_bytes();
    let bytes = match (bytes.signum(), Count(bytes.unsigned_abs(), "byte")) {
        _ if !state.is_valid() => return "is not initialised".into(),
        (0, _) => String::new(),
        (1, bytes) => format!(", and expects {bytes} more"),
        (_, bytes) => format!(", and {bytes} more than it expects"),
    };
    format!("has had {} of {arrivals} in this phase{bytes}", state.arrivals())
}

/// The message for an interrupted kernel, which shows where its threads are.
pub fn interrupt_message(launch: LaunchContext, snapshots: &[ThreadSnapshot]) -> String {
    format!("lanescope: interrupted while a kernel was running\n{}", Body(&of_snapshots(launch, snapshots)))
}

/// The warning for a kernel that makes no progress. The kernel keeps running, since the host may yet release it.
pub fn stall_warning(launch: LaunchContext, snapshots: &[ThreadSnapshot]) -> String {
    let mut finding = of_snapshots(launch, snapshots);
    finding.notes.push("it waits for the host or another kernel, or it will never end".into());
    finding.advise(Advice::WaitWithinWarp);
    finding.add_launch_line(launch.launcher);
    format!("lanescope: warning: every thread of a kernel has been spinning for seconds\n{}", Body(&finding))
}

fn of_snapshots(launch: LaunchContext, snapshots: &[ThreadSnapshot]) -> Finding {
    let mut finding = Finding::new(Kind::Unchecked, "");
    finding.add_launch(launch.kernel, launch.grid, launch.block, launch.language());
    finding.add_snapshots(launch, snapshots);
    finding
}

fn headline(fault: &FaultKind, launch: LaunchContext) -> Finding {
    let (kind, message) = match fault {
        FaultKind::Access(access) => access::headline(access, launch.memory),
        &FaultKind::LocalOverrun { overrun, offset } => return access::local_overrun(overrun, offset),
        FaultKind::Assertion => (Kind::Assert, "an assertion failed".into()),
        FaultKind::Trap => (Kind::Assert, "the kernel executed a trap".into()),
        FaultKind::Unsupported(what) => (Kind::Unchecked, format!("`{what}` is not supported")),
        FaultKind::StackOverflow { depth, bytes } => {
            (Kind::OutOfBounds, format!("stack overflow, {depth} calls and {bytes} bytes deep"))
        }
        FaultKind::BadCall { address } => {
            (Kind::InvalidAddress, format!("call to {address:#x}, which is not a function of this type"))
        }
        FaultKind::BadJump { index } => {
            (Kind::InvalidAddress, format!("jump through entry {index} of a table that is shorter"))
        }
        FaultKind::BadBarrier { barrier, threads } => (
            Kind::Barrier,
            format!("barrier {barrier} for {threads} threads: barriers go up to 15, and count whole warps"),
        ),
        FaultKind::PartialWarp { lanes } => {
            (Kind::WarpSync, format!("an MMA needs a whole warp, and has only lanes {lanes}"))
        }
        FaultKind::BadTexture { handle } => {
            (Kind::InvalidAddress, format!("{handle:#x} is not a texture object, or that has been destroyed"))
        }
        FaultKind::BadCondition { handle } => {
            (Kind::InvalidAddress, format!("{handle:#x} is not a conditional handle, or its graph has been destroyed"))
        }
        FaultKind::BadCopy(reason) => (Kind::InvalidAddress, format!("this bulk copy cannot be made: {reason}")),
        FaultKind::Deadlock(snapshots) if snapshots.iter().any(|snapshot| snapshot.activity == Activity::Running) => {
            let message = "deadlock: every resident block spins, and the rest of the grid cannot start until one ends";
            let help = Advice::LaunchFewerBlocks.text(launch.language());
            return Finding { help: vec![help.into()], ..Finding::new(Kind::Barrier, message) };
        }
        FaultKind::Deadlock(snapshots) => {
            let is_in_warp = snapshots.iter().any(|snapshot| snapshot.activity == Activity::AtWarpOperation);
            let kind = if is_in_warp { Kind::WarpSync } else { Kind::Barrier };
            (kind, "deadlock: every thread of a block waits for another".into())
        }
        FaultKind::Cancelled => (Kind::Unchecked, "the kernel was stopped".into()),
        &FaultKind::BadFree { address } => Misuse::Free.describe(address, launch.memory),
        FaultKind::Internal(message) => (Kind::Unchecked, format!("this is a bug in lanescope: {message}")),
    };
    Finding::new(kind, message)
}
