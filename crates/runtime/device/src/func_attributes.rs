//! What the program has set for a kernel with `cuFuncSetAttribute`.

use crate::gpu;

/// One kernel's attributes, indexed by the ordinal of the device that they apply on.
pub type AttributesByDevice = [FuncAttributes; gpu::MAX_DEVICES as usize];

#[derive(Clone, Copy, Default)]
pub struct FuncAttributes {
    pub max_dynamic_shared: Option<u32>,
    pub carveout: Option<u32>,
    /// The required dimensions of a cluster. They apply once none is 0.
    pub cluster: [u32; 3],
    pub allows_large_clusters: bool,
}
