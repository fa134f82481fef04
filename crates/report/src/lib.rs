//! Faults, and where a running kernel's threads stand, as compiler-style text.

mod access;
mod excerpt;
mod printing;

use std::fmt::{self, Display, Formatter};

pub use access::describe_address;
use excerpt::Backtrace;
use lanescope_debuginfo::demangle;
use lanescope_engine::{Activity, Fault, FaultKind, Memory, Place, Standing};
pub use printing::{PrintHazard, PrintWarning};

/// The most places that one survey shows.
const MAX_PLACES: usize = 8;

/// The launch that a report is about.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    /// The kernel's symbol.
    pub kernel: &'a str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The text of its module, quoted where there is no source line.
    pub ptx: &'a str,
    pub memory: &'a Memory,
}

pub struct FaultReport<'a>(pub Scene<'a>, pub &'a Fault);

/// Where the threads of a kernel that is still running stand.
pub struct SurveyReport<'a>(pub Scene<'a>, pub &'a [Standing]);

impl Display for FaultReport<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let &Self(scene, Fault { kind, block, thread, backtrace }) = self;
        writeln!(f, "lanescope: error: {}", headline(kind, scene.memory))?;
        if let FaultKind::Deadlock(standings) = kind {
            write_standings(f, scene, standings)?;
        } else {
            let label = format!("block {}, thread {}", Triple(*block), Triple(*thread));
            Backtrace { places: backtrace, ptx: scene.ptx, label: &label }.fmt(f)?;
        }
        write_launch(f, scene)?;
        match kind {
            FaultKind::Access(access) => writeln!(f, "   = note: {}", access::whereabouts(access, scene.memory))?,
            FaultKind::StackOverflow { .. } => writeln!(
                f,
                "   = help: if the recursion is meant to go this deep, raise cudaLimitStackSize with cudaDeviceSetLimit"
            )?,
            _ => {}
        }
        write_lineinfo_hint(f, backtrace)
    }
}

impl Display for SurveyReport<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let &Self(scene, standings) = self;
        writeln!(f, "lanescope: interrupted while a kernel was running")?;
        write_standings(f, scene, standings)?;
        write_launch(f, scene)?;
        write_lineinfo_hint(f, standings.first().map_or(&[], |standing| &standing.backtrace))
    }
}

fn headline(kind: &FaultKind, memory: &Memory) -> String {
    match kind {
        FaultKind::Access(access) => access::headline(access, memory),
        FaultKind::Assertion => "an assertion failed".into(),
        FaultKind::Trap => "the kernel executed a trap".into(),
        FaultKind::Unsupported(what) => format!("`{what}` is not supported"),
        FaultKind::StackOverflow { depth, bytes } => format!("stack overflow, {depth} calls and {bytes} bytes deep"),
        FaultKind::BadCall { address } => format!("call to {address:#x}, which is not a function of this type"),
        FaultKind::BadJump { index } => format!("jump through entry {index} of a table that is shorter"),
        FaultKind::BadBarrier { barrier, threads } => {
            format!("barrier {barrier} for {threads} threads: barriers go up to 15, and count whole warps")
        }
        FaultKind::Deadlock(_) => "deadlock: every thread of a block waits for another".into(),
        FaultKind::Cancelled => "the kernel was stopped".into(),
        FaultKind::Host(message) => message.clone(),
        FaultKind::Internal(message) => format!("this is a bug in lanescope: {message}"),
    }
}

fn write_launch(f: &mut Formatter, scene: Scene) -> fmt::Result {
    let Scene { kernel, grid, block, .. } = scene;
    writeln!(f, "   = kernel: {}, grid {}, block {}", demangle(kernel), Triple(grid), Triple(block))
}

fn write_lineinfo_hint(f: &mut Formatter, backtrace: &[Place]) -> fmt::Result {
    if !backtrace.is_empty() && backtrace.iter().all(|place| place.source.is_empty()) {
        writeln!(f, "   = help: compile with -lineinfo to see source lines")?;
    }
    Ok(())
}

/// One excerpt for each place, with the number of threads there and the first of them.
fn write_standings(f: &mut Formatter, scene: Scene, standings: &[Standing]) -> fmt::Result {
    let mut groups: Vec<(&Standing, u64)> = Vec::new();
    let mut elsewhere = 0;
    for standing in standings {
        let same = |(first, _): &(&Standing, u64)| {
            first.activity == standing.activity && excerpt::same_lines(&first.backtrace, &standing.backtrace)
        };
        match groups.iter().position(same) {
            Some(index) => groups[index].1 += u64::from(standing.threads),
            None if groups.len() < MAX_PLACES => groups.push((standing, standing.threads.into())),
            None => elsewhere += u64::from(standing.threads),
        }
    }
    for (first, threads) in groups {
        let activity = match first.activity {
            Activity::Running => "running".into(),
            Activity::AtBarrier(barrier) => format!("waiting at barrier {barrier}"),
            Activity::AtWarpOperation => "waiting for the rest of a warp".into(),
        };
        let (threads, block, thread) = (Count(threads, "thread"), Triple(first.block), Triple(first.thread));
        let label = format!("{threads} {activity}, from block {block}, thread {thread}");
        Backtrace { places: &first.backtrace, ptx: scene.ptx, label: &label }.fmt(f)?;
    }
    if elsewhere > 0 {
        writeln!(f, "   = note: and {} elsewhere", Count(elsewhere, "thread"))?;
    }
    Ok(())
}

/// A size or index in three dimensions.
pub struct Triple(pub [u32; 3]);

impl Display for Triple {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "({},{},{})", self.0[0], self.0[1], self.0[2])
    }
}

struct Count(u64, &'static str);

impl Display for Count {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}
