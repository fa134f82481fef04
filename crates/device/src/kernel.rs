//! A kernel as the program knows it: a name in a library, the attributes that it sets, and what a block of it needs.

use std::ffi::{CStr, CString};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Card, Code, Library, Result, card};

/// Making one reads nothing; its library is parsed when something is asked of it.
pub struct Kernel {
    library: Arc<Library>,
    name: CString,
    wishes: Arc<Mutex<Wishes>>,
}

#[derive(Default)]
pub(crate) struct Wishes {
    max_dynamic_shared: Option<u32>,
    carveout: Option<i32>,
    cluster: [u32; 3],
    allows_large_clusters: bool,
}

/// What a kernel takes, in bytes unless it says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub max_threads: u32,
    /// The one block size that it was compiled for.
    pub required_block: Option<[u32; 3]>,
    pub shared: u32,
    pub max_dynamic_shared: u32,
    pub constant: u32,
    pub local: u32,
    /// The number in its PTX's `.target`.
    pub target: u32,
    /// Whose limits hold for it.
    pub card: Card,
    pub clusters: Clusters,
}

/// What a kernel asks of the clusters that it is launched with.
#[derive(Clone, Copy, Debug)]
pub struct Clusters {
    pub required: Option<[u32; 3]>,
    pub are_needed: bool,
    pub limit: u32,
    /// They may have more blocks than is portable.
    pub may_be_large: bool,
}

impl Clusters {
    pub fn most_blocks(&self) -> u32 {
        self.limit.min(if self.may_be_large { lanescope_engine::MAX_CLUSTER } else { card::PORTABLE_CLUSTER })
    }
}

impl Kernel {
    pub fn new(library: &Arc<Library>, name: &str) -> Self {
        let wishes = Arc::clone(library.wishes.lock().entry(name.into()).or_default());
        Self { library: Arc::clone(library), name: CString::new(name).unwrap_or_default(), wishes }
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

    /// `resources` with this kernel's attributes applied.
    pub(crate) fn adjust(&self, resources: Resources) -> Resources {
        let wishes = self.wishes.lock();
        let required = resources.clusters.required.or(Some(wishes.cluster).filter(|sides| !sides.contains(&0)));
        Resources {
            max_dynamic_shared: wishes.max_dynamic_shared.unwrap_or(resources.max_dynamic_shared),
            clusters: Clusters { required, may_be_large: wishes.allows_large_clusters, ..resources.clusters },
            ..resources
        }
    }

    pub fn set_cluster_side(&self, axis: usize, blocks: u32) {
        self.wishes.lock().cluster[axis] = blocks;
    }

    pub fn allow_large_clusters(&self, are_allowed: bool) {
        self.wishes.lock().allows_large_clusters = are_allowed;
    }

    pub fn set_max_dynamic_shared(&self, resources: &Resources, bytes: i32) -> Result<()> {
        let most = resources.card.shared_per_block_opt_in().saturating_sub(resources.shared);
        let allowed = u32::try_from(bytes).ok().filter(|&bytes| bytes <= most).ok_or_else(|| {
            Code::InvalidValue.because(format!("`{self}` can have {most} bytes of dynamic shared memory, not {bytes}"))
        })?;
        self.wishes.lock().max_dynamic_shared = Some(allowed);
        Ok(())
    }

    /// The share of the cache that it would like as shared memory, or -1. This is a hint, and changes nothing.
    pub fn carveout(&self) -> i32 {
        self.wishes.lock().carveout.unwrap_or(-1)
    }

    pub fn set_carveout(&self, percent: i32) -> Result<()> {
        Code::InvalidValue.unless((-1..=100).contains(&percent)).map(|()| self.wishes.lock().carveout = Some(percent))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&lanescope_debuginfo::demangle(self.name()))
    }
}

impl Resources {
    /// How many blocks of this size fit on one multiprocessor.
    pub fn resident_blocks(&self, threads: u32, dynamic_shared: u64) -> u32 {
        let launchable = threads <= self.max_threads && dynamic_shared <= self.max_dynamic_shared.into();
        if launchable { self.card.resident_blocks(threads, u64::from(self.shared) + dynamic_shared) } else { 0 }
    }

    /// The largest block, up to `limit` threads, that keeps the most threads resident, and how many of it fit.
    pub fn best_block(&self, limit: u32, dynamic_shared: impl Fn(u32) -> u64) -> (u32, u32) {
        let limit = limit.min(self.max_threads);
        let sizes = (1..=limit.div_ceil(card::WARP_SIZE)).map(|warps| limit.min(warps * card::WARP_SIZE));
        let choices = sizes.map(|threads| (threads, self.resident_blocks(threads, dynamic_shared(threads))));
        choices.filter(|&(_, blocks)| blocks > 0).max_by_key(|(threads, blocks)| threads * blocks).unwrap_or_default()
    }

    /// The most dynamic shared memory with which this many blocks still fit on one multiprocessor.
    pub fn spare_shared(&self, blocks: u32, threads: u32) -> Result<u32> {
        Code::InvalidValue.unless(threads > 0 && (1..=self.resident_blocks(threads, 0)).contains(&blocks))?;
        let share = self.card.shared / blocks - self.card.shared_reserved_per_block() - self.shared;
        Ok(share.min(self.max_dynamic_shared))
    }
}
