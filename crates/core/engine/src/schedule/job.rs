//! One launch, as all its workers share it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use lanescope_ir::Input;
use parking_lot::Mutex;

use super::sequencer::Sequencer;
use super::shuffle;
use crate::access::{ClusterMemory, Global, Spaces, Stack};
use crate::memory::backing::Backing;
use crate::specialization::Specialization;
use crate::{Fault, FaultKind, Launch, MAX_BLOCK_THREADS, MAX_CLUSTER, MAX_STACK, RESIDENT_BLOCKS, RESIDENT_THREADS};

/// The least stack for recursion. GPUs give 1 KiB by default, but their frames are smaller than those of unoptimised
/// IR.
pub const MIN_STACK: u32 = 16 * 1024;
/// After an assertion fails, this many more blocks run, like those that a GPU would have started by then.
const BLOCKS_AFTER_ASSERTION: u64 = 32;

pub(super) struct Job {
    pub launch: Launch,
    pub parameters: Backing,
    /// How many clusters the grid has. They are the unit of work, and have `cluster_size` blocks each.
    pub clusters: u64,
    pub cluster_size: usize,
    /// How many threads each block has.
    pub threads: u32,
    pub stack_limit: u32,
    pub is_stepped: bool,
    pub sequencer: Sequencer,
    /// How many workers from the pool are running this job.
    pub helpers: AtomicU32,
    /// How many workers, the launching thread among them, have not stalled.
    pub moving_workers: AtomicU32,
    /// Whether the host has been told that the launch has stalled.
    pub has_stalled: AtomicBool,
    /// The launch's machine code. A more specialised version may replace it once.
    pub specialization: Mutex<Option<Specialization>>,
    /// Counts the changes to `specialization`, so that workers can notice one without locking.
    pub upgrades: AtomicU32,
    /// How many instructions have been credited towards compiling, or `u64::MAX` if nothing more will be compiled.
    pub credited: AtomicU64,
    serial: u64,
    workers: u64,
    next_block: Padded<AtomicU64>,
    /// No block from this one on needs to run.
    end: AtomicU64,
    /// How many more blocks may start while others wait.
    spare_residents: AtomicU32,
    /// The fault of the lowest block so far, with that block's number.
    fault: Mutex<Option<(u64, Box<Fault>)>>,
}

/// Keeps a value that changes often off the cache lines that are only read, to avoid false sharing.
#[repr(align(128))]
struct Padded<T>(T);

/// The coordinates of element number `index`, with x running fastest.
pub fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let x = u64::from(x);
    let y = u64::from(y);
    if index < x { [index as u32, 0, 0] } else { [(index % x) as u32, (index / x % y) as u32, (index / x / y) as u32] }
}

/// How many clusters of `size` blocks of `threads` threads may be resident at once.
pub(super) fn residency(threads: u32, size: usize) -> u32 {
    RESIDENT_BLOCKS.min(RESIDENT_THREADS / threads) / size as u32
}

impl Job {
    pub fn new(launch: Launch, workers: usize) -> Result<Job, FaultKind> {
        static LAUNCHES: AtomicU64 = AtomicU64::new(1);
        let malformed = |what: &str| FaultKind::Internal(format!("the launch has {what}"));
        let volume = |[x, y, z]: [u32; 3]| {
            (u64::from(x) * u64::from(y)).checked_mul(z.into()).filter(|&n| (1..1 << 63).contains(&n))
        };
        let blocks = volume(launch.grid).ok_or_else(|| malformed("no blocks or too many"))?;
        let threads = volume(launch.block).filter(|&threads| threads <= MAX_BLOCK_THREADS.into());
        let threads = threads.ok_or_else(|| malformed("no threads or too many"))? as u32;
        let cluster = launch.cluster.unwrap_or([1; 3]);
        let fits = |&size: &u64| {
            size <= MAX_CLUSTER.into() && (0..3).all(|axis| launch.grid[axis].is_multiple_of(cluster[axis]))
        };
        let cluster_size = volume(cluster).filter(fits).ok_or_else(|| malformed("clusters that do not fit"))? as usize;
        let program = &launch.program;
        let clusters = blocks / cluster_size as u64;
        let bytes = launch
            .parameters
            .get(..program.parameter_size() as usize)
            .ok_or_else(|| malformed("too few parameters"))?;
        let parameters = Backing::zeroed(bytes.len()).filter(|backing| backing.window(0).write(0, bytes).is_ok());
        let frames =
            program.functions.iter().map(|function| function.frame_size.saturating_add(function.frame_alignment));
        let mut job = Job {
            parameters: parameters.ok_or_else(|| malformed("no memory for its parameters"))?,
            clusters,
            cluster_size,
            threads,
            stack_limit: frames.fold(launch.stack_limit.max(MIN_STACK), u32::saturating_add).min(MAX_STACK),
            is_stepped: false,
            sequencer: Sequencer::new(launch.host.clone(), program.polls),
            helpers: AtomicU32::new(0),
            moving_workers: AtomicU32::new(0),
            has_stalled: AtomicBool::new(false),
            specialization: Mutex::new(None),
            upgrades: AtomicU32::new(0),
            credited: AtomicU64::new(0),
            serial: LAUNCHES.fetch_add(1, Relaxed),
            workers: workers as u64,
            next_block: Padded(AtomicU64::new(0)),
            end: AtomicU64::new(clusters),
            spare_residents: AtomicU32::new(residency(threads, cluster_size)),
            fault: Mutex::new(None),
            launch,
        };
        let (specialization, is_final) = job
            .specializations()
            .map_or((None, true), |specializations| specializations.find(&job.key(specializations)));
        job.upgrades = u32::from(specialization.is_some()).into();
        job.specialization = specialization.into();
        job.credited = AtomicU64::new(if is_final { u64::MAX } else { 0 });
        Ok(job)
    }

    /// The value of an input that is the same throughout the launch.
    pub fn constant(&self, input: Input) -> Option<u64> {
        Some(match input {
            Input::Constant(value) => value,
            Input::Parameter { offset, size } => {
                let bytes = self.launch.parameters.iter().skip(offset as usize).take(size.into());
                bytes.rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
            }
            Input::BlockSize(axis) => self.launch.block[axis as usize].into(),
            Input::GridSize(axis) => self.launch.grid[axis as usize].into(),
            Input::ClusterSize(axis) => self.launch.cluster.map_or(1, |dimensions| dimensions[axis as usize].into()),
            Input::HasClusters => self.launch.cluster.is_some().into(),
            Input::LaunchSerial => self.serial,
            Input::Workspace => self.launch.workspace,
            Input::DynamicSharedBase => self.launch.program.dynamic_shared_base.into(),
            Input::DynamicSharedSize => self.launch.dynamic_shared.into(),
            Input::StaticSharedSize => self.launch.program.shared_size().into(),
            Input::ThreadIndex(_) | Input::ThreadRank | Input::BlockIndex(_) | Input::FrameBase => return None,
        })
    }

    /// The state spaces as a frame at call depth `depth` sees them.
    #[inline(always)]
    pub fn spaces<'a>(
        &'a self,
        global: &'a mut Global,
        cluster_memory: &'a ClusterMemory,
        rank: usize,
        stack: &'a mut Stack,
        frame_top: &'a mut u32,
        depth: u32,
    ) -> Spaces<'a> {
        let parameters = &self.parameters;
        let program = &*self.launch.program;
        Spaces {
            global,
            parameters,
            shared: &cluster_memory.shared[rank],
            cluster_memory,
            rank,
            program,
            stack,
            frame_top,
            depth,
        }
    }

    /// The number of the block that has this `rank` in a cluster.
    #[inline]
    pub fn member(&self, cluster: u64, rank: usize) -> u64 {
        let (Some(dimensions), grid) = (self.launch.cluster, self.launch.grid) else { return cluster };
        let outer = coordinates(cluster, [0, 1, 2].map(|axis| grid[axis] / dimensions[axis]));
        let inner = coordinates(rank as u64, dimensions);
        (0..3).rev().fold(0, |number, axis| {
            number * u64::from(grid[axis]) + u64::from(outer[axis] * dimensions[axis] + inner[axis])
        })
    }

    /// The number of the cluster at index `sequence` in the order of running.
    #[inline]
    pub fn cluster_in_sequence(&self, sequence: u64) -> u64 {
        let Some(seed) = self.launch.seed else { return sequence };
        // A block may wait for any earlier block, so blocks are shuffled only among as many as can be resident.
        let reach = if self.launch.program.polls {
            u64::from(residency(self.threads, self.cluster_size) / 2)
        } else {
            self.clusters
        };
        let first = sequence / reach * reach;
        first + shuffle::permute(sequence - first, reach.min(self.clusters - first), seed ^ first)
    }

    pub fn unclaimed(&self) -> u64 {
        self.end.load(Relaxed).saturating_sub(self.next_block.0.load(Relaxed))
    }

    /// Claims the next blocks, up to `wanted` of them: fewer near the end, so that the workers finish together.
    pub fn claim(&self, wanted: u64) -> Option<Range<u64>> {
        let unclaimed = Some(self.unclaimed()).filter(|&blocks| blocks > 0)?;
        // A block that waits for the block just before it would otherwise wait for another worker's whole range.
        let count = if self.launch.program.polls { 1 } else { wanted.min(unclaimed / (2 * self.workers)).max(1) };
        let start = self.next_block.0.fetch_add(count, Relaxed);
        Some(start..self.end.load(Relaxed).min(start + count)).filter(|blocks| !blocks.is_empty())
    }

    pub fn needs(&self, block: u64) -> bool {
        block < self.end.load(Relaxed)
    }

    pub fn take_residency(&self) -> bool {
        self.spare_residents.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).is_ok()
    }

    pub fn return_residency(&self) {
        self.spare_residents.fetch_add(1, Relaxed);
    }

    /// Records a fault. Earlier blocks still finish, so the fault reported does not depend on the number of workers.
    pub fn fail(&self, block: u64, fault: Box<Fault>) {
        let end = if fault.kind == FaultKind::Assertion { block + 1 + BLOCKS_AFTER_ASSERTION } else { block };
        self.end.fetch_min(end, Relaxed);
        let mut first = self.fault.lock();
        if first.as_ref().is_none_or(|(other, _)| block < *other) {
            *first = Some((block, fault));
        }
    }

    pub fn has_failed(&self) -> bool {
        self.fault.lock().is_some()
    }

    pub fn finish(&self) -> Result<(), Box<Fault>> {
        self.sequencer.flush();
        self.fault.lock().take().map_or(Ok(()), |(_, fault)| Err(fault))
    }
}
