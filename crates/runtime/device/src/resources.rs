//! What a thread block of a kernel needs, and the limits that follow for its launches.

use crate::{Gpu, gpu};

/// The resources that a kernel needs, and the limits of its launches. Sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    /// The most threads in a block that the kernel's directives allow.
    pub launch_bound: u32,
    /// Registers per thread.
    pub registers: u32,
    /// How many named barriers a block has.
    pub barriers: u32,
    /// The only block size that the kernel can be launched with.
    pub required_block: Option<[u32; 3]>,
    pub shared: u32,
    pub max_dynamic_shared: u32,
    /// The preferred size of a multiprocessor's shared memory, as a percentage of the largest.
    pub carveout: Option<u32>,
    pub constant: u32,
    pub local: u32,
    /// The compute capability that the kernel was compiled for, times ten.
    pub target: u32,
    /// The GPU whose limits apply to the kernel.
    pub gpu: Gpu,
    pub clusters: Clusters,
}

/// What a kernel asks of the clusters that it is launched with.
#[derive(Clone, Copy, Debug)]
pub struct Clusters {
    /// The only dimensions that a cluster can have.
    pub required: Option<[u32; 3]>,
    /// A launch must have clusters, as with `.explicitcluster`.
    pub are_explicit: bool,
    /// The grid of a launch counts clusters, and not blocks.
    pub blocks_are_clusters: bool,
    /// The most blocks in a cluster that the kernel's directives allow.
    pub limit: u32,
    /// A cluster may have more than [`gpu::PORTABLE_CLUSTER`] blocks.
    pub allows_non_portable_size: bool,
}

impl Clusters {
    pub fn max_blocks(&self) -> u32 {
        self.limit.min(if self.allows_non_portable_size {
            lanescope_engine::MAX_CLUSTER
        } else {
            gpu::PORTABLE_CLUSTER
        })
    }
}
