//! The configuration of a launch, and whether a kernel can be launched with it.

use lanescope_ir::volume;
use lanescope_report::Triple;

use crate::{Code, Resources, gpu};

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u64,
    /// All the blocks are resident at once, and can wait for each other.
    pub is_cooperative: bool,
}

/// `CU_LAUNCH_KERNEL_REQUIRED_BLOCK_DIM`: asks for the block size that the kernel requires, if it has one.
const REQUIRED_BLOCK: [u32; 3] = [1; 3];

/// Grows the outermost dimension of `block` to fill its last warp. `None` if the block would then have too many threads.
pub fn pad_to_whole_warps(mut block: [u32; 3]) -> Option<[u32; 3]> {
    let threads = block.iter().product::<u32>();
    let axis = block.iter().rposition(|&size| size > 1).unwrap_or(0);
    block[axis] = threads.next_multiple_of(gpu::WARP_SIZE).div_ceil(threads / block[axis]);
    (block.iter().product::<u32>() <= gpu::THREADS_PER_BLOCK).then_some(block)
}

impl Shape {
    pub fn new(grid: [u32; 3], block: [u32; 3], dynamic_shared: u64) -> Shape {
        Shape { grid, block, cluster: None, dynamic_shared, is_cooperative: false }
    }

    /// Fills in what the launch leaves to the kernel.
    pub fn resolve(mut self, resources: &Resources) -> Shape {
        self.cluster = self.cluster.or(resources.clusters.required);
        self.block = resources.required_block.filter(|_| self.block == REQUIRED_BLOCK).unwrap_or(self.block);
        if let Some(cluster) = self.cluster.filter(|_| resources.clusters.blocks_are_clusters) {
            self.grid = [0, 1, 2].map(|axis| self.grid[axis].saturating_mul(cluster[axis]));
        }
        self
    }

    pub(crate) fn check(&self, resources: &Resources) -> Result<(), (Code, String)> {
        let Shape { grid, block, dynamic_shared, .. } = *self;
        for (name, size, limit) in [("grid", grid, gpu::GRID_SIZE), ("block", block, gpu::BLOCK_SIZE)] {
            if size.iter().zip(limit).any(|(size, limit)| !(1..=limit).contains(size)) {
                let size = Triple(size);
                let limit = Triple(limit);
                return Err((Code::InvalidConfiguration, format!("{name} {size} is not within (1,1,1) to {limit}")));
            }
        }
        let threads: u32 = block.iter().product();
        let blocks: u64 = grid.into_iter().map(u64::from).product();
        let resident = || resources.resident_blocks(threads, dynamic_shared) * gpu::MULTIPROCESSORS;
        let too_many = |limit| format!("block {} has {threads} threads, and {limit}", Triple(block));
        if threads > gpu::THREADS_PER_BLOCK {
            Err((Code::InvalidConfiguration, too_many(format!("the limit is {}", gpu::THREADS_PER_BLOCK))))
        } else if let Some(required) = resources.required_block.filter(|&required| required != block) {
            Err((Code::InvalidValue, format!("it needs block {}, not {}", Triple(required), Triple(block))))
        } else if threads > resources.launch_bound {
            Err((Code::InvalidValue, too_many(format!("its launch bounds allow {}", resources.launch_bound))))
        } else if threads > resources.threads_by_registers() {
            let limit = format!(
                "at {} registers each there is room for {}\n  = help: launch smaller blocks, or give the kernel \
                 __launch_bounds__({threads})",
                resources.registers,
                resources.threads_by_registers()
            );
            Err((Code::LaunchOutOfResources, too_many(limit)))
        } else if dynamic_shared > resources.max_dynamic_shared.into() {
            let reason = format!(
                "it asks for {dynamic_shared} bytes of dynamic shared memory, and may have {}\n  = help: \
                 cudaFuncAttributeMaxDynamicSharedMemorySize allows a block up to {} in all, on each device where \
                 it is set",
                resources.max_dynamic_shared,
                resources.gpu.shared_per_block_opt_in()
            );
            Err((Code::InvalidValue, reason))
        } else if resources.local > gpu::LOCAL_PER_THREAD || resources.shared > resources.gpu.shared_per_block_opt_in()
        {
            let Resources { local, shared, .. } = resources;
            Err((
                Code::LaunchOutOfResources,
                format!("it declares {local} bytes of local and {shared} of shared memory"),
            ))
        } else if self.is_cooperative && blocks > resident().into() {
            let reason = format!("it is cooperative and has {blocks} blocks, and only {} fit at once", resident());
            Err((Code::CooperativeLaunchTooLarge, reason))
        } else {
            self.check_cluster(resources).map_err(|reason| (Code::InvalidClusterSize, reason))
        }
    }

    fn check_cluster(&self, Resources { clusters, gpu, .. }: &Resources) -> Result<(), String> {
        let Some(dimensions) = self.cluster else {
            return if clusters.are_explicit { Err("it needs the size of its clusters".into()) } else { Ok(()) };
        };
        let cluster = Triple(dimensions);
        let blocks = volume(dimensions);
        if blocks > 1 && !gpu.is_hopper_or_later() {
            Err(format!("{gpu} has no clusters\n  = help: choose one that has, as with `--device sm_90`"))
        } else if let Some(required) = clusters.required.filter(|&required| required != dimensions) {
            Err(format!("it needs cluster {}, not {cluster}", Triple(required)))
        } else if (0..3).any(|axis| !self.grid[axis].is_multiple_of(dimensions[axis])) {
            Err(format!("cluster {cluster} does not divide grid {}", Triple(self.grid)))
        } else if blocks > clusters.max_blocks() {
            Err(format!("cluster {cluster} has {blocks} blocks, and the limit is {}", clusters.max_blocks()))
        } else {
            Ok(())
        }
    }
}
