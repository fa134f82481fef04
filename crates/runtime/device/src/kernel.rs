//! A kernel as the program knows it: a name in a library, and the attributes that the program sets.

use std::ffi::{CStr, CString};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::func_attributes::{AttributesByDevice, FuncAttributes};
use crate::{Clusters, Code, Library, Resources, Result, gpu};

/// Creating a kernel does not parse its library. That happens when the kernel is first queried or launched.
#[derive(Clone)]
pub struct Kernel {
    library: Arc<Library>,
    name: CString,
    attributes: Arc<Mutex<AttributesByDevice>>,
    portability: Portability,
}

/// Whether a launch may go past the limits that all GPUs share. `None` leaves that to the kernel's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Portability {
    pub allows_large_clusters: Option<bool>,
    pub allows_large_shared: Option<bool>,
}

impl Portability {
    fn apply(self, mut resources: Resources) -> Resources {
        if let Some(is_allowed) = self.allows_large_clusters {
            resources.clusters.allows_non_portable_size = is_allowed;
        }
        if let Some(is_allowed) = self.allows_large_shared {
            let limit = if is_allowed { resources.gpu.shared_per_block_opt_in() } else { gpu::SHARED_PER_BLOCK };
            resources.max_dynamic_shared = limit.saturating_sub(resources.shared);
        }
        resources
    }
}

impl Kernel {
    pub fn new(library: &Arc<Library>, name: &str) -> Self {
        let attributes = Arc::clone(library.attributes.lock().entry(name.into()).or_default());
        Self {
            library: Arc::clone(library),
            name: CString::new(name).unwrap_or_default(),
            attributes,
            portability: Portability::default(),
        }
    }

    /// The same kernel, for a launch that overrides its attributes.
    pub fn with_portability(&self, portability: Portability) -> Self {
        Self { portability, ..self.clone() }
    }

    pub fn portability(&self) -> Portability {
        self.portability
    }

    pub fn library(&self) -> &Arc<Library> {
        &self.library
    }

    pub fn c_name(&self) -> &CStr {
        &self.name
    }

    pub fn name(&self) -> &str {
        self.name.to_str().unwrap_or_default()
    }

    /// Where each parameter lies in the block of arguments.
    pub fn parameters(&self) -> Result<impl ExactSizeIterator<Item = Range<usize>>> {
        let parameters = self.library.kernel(self.name())?.parameters.iter();
        Ok(parameters.map(|parameter| parameter.offset as usize..(parameter.offset + parameter.size) as usize))
    }

    /// Applies the attributes that this kernel has on device `ordinal` to `resources`.
    pub(crate) fn adjust(&self, ordinal: i32, resources: Resources) -> Resources {
        let attributes = *self.attributes(ordinal);
        let required = resources.clusters.required.or(Some(attributes.cluster).filter(|size| !size.contains(&0)));
        self.portability.apply(Resources {
            max_dynamic_shared: attributes.max_dynamic_shared.unwrap_or(resources.max_dynamic_shared),
            carveout: attributes.carveout,
            clusters: Clusters {
                required,
                allows_non_portable_size: attributes.allows_large_clusters,
                ..resources.clusters
            },
            ..resources
        })
    }

    fn attributes(&self, ordinal: i32) -> MappedMutexGuard<'_, FuncAttributes> {
        MutexGuard::map(self.attributes.lock(), |attributes| &mut attributes[ordinal as usize])
    }

    pub fn set_cluster_dimension(&self, ordinal: i32, axis: usize, blocks: u32) {
        self.attributes(ordinal).cluster[axis] = blocks;
    }

    pub fn allow_large_clusters(&self, ordinal: i32, are_allowed: bool) {
        self.attributes(ordinal).allows_large_clusters = are_allowed;
    }

    pub fn set_max_dynamic_shared(&self, ordinal: i32, resources: &Resources, bytes: i32) -> Result<()> {
        let limit = resources.gpu.shared_per_block_opt_in().saturating_sub(resources.shared);
        let allowed = u32::try_from(bytes).ok().filter(|&bytes| bytes <= limit).ok_or_else(|| {
            Code::InvalidValue.because(format!("`{self}` can have {limit} bytes of dynamic shared memory, not {bytes}"))
        })?;
        self.attributes(ordinal).max_dynamic_shared = Some(allowed);
        Ok(())
    }

    /// A `percent` of -1 asks for the default.
    pub fn set_carveout(&self, ordinal: i32, percent: i32) -> Result<()> {
        Code::InvalidValue.unless((-1..=100).contains(&percent))?;
        self.attributes(ordinal).carveout = percent.try_into().ok();
        Ok(())
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&lanescope_debuginfo::demangle(self.name()))
    }
}
