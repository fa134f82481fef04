//! What the probes in one kernel stand for.

mod flow;
mod instrument;
pub mod rules;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use flow::Flow;
use foldhash::HashMap;
use lanescope_engine::Place;
use lanescope_ir::{
    self as ir, Access, AsyncQueue, AtomicOp, Collective, Mma, Op, Order, Position, Rendezvous, Scope, SharedVariable,
    Sources,
};
use parking_lot::Mutex;

use crate::Need;
use crate::memory::history::Stamp;

/// The text of a kernel's module.
pub type Assembly = Arc<dyn AsRef<str> + Send + Sync>;

/// The two checks that take time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    pub races: bool,
    /// Without it, all that is read from memory counts as defined.
    pub definedness: bool,
}

/// A probe with the calls that led to it. 0 is no place, and the context of the kernel's own code.
pub type Site = u32;

/// What a probe reports, with its operands. Each but `Rule`, `Spoil` and `Product` also takes its caller's site, last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The shadows of an operation's operands, then their values.
    Rule(Op),
    /// Shadows. The result is the first, or wholly undefined if any other is at all.
    Spoil,
    /// A shadow.
    Use(Need),
    /// The address, the shadows of what is stored, and its values.
    Access(Access, Motive),
    Commit(AsyncQueue),
    Await(AsyncQueue, u32),
    /// The engine itself tells of what a bulk copy touches.
    Copy,
    /// The shadows of its operands.
    Product(Mma),
    /// Whether the next step uses a product too early.
    Premature,
    Reach(Rendezvous),
    Leave(Rendezvous),
    Fence(Order, Scope),
    /// The local address at which a new frame starts.
    Enter,
    /// Gives the site, for the function that is called.
    Call,
    /// The addresses of the format and of the arguments.
    Print,
    /// The members, the shadow of the value, and the lane to read.
    JoinWarp(Collective),
    LeaveWarp(Collective),
    /// The barrier and its count of threads.
    ReachBarrier {
        wait: bool,
        aligned: bool,
    },
    LeaveBarrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motive {
    Load {
        /// What it reads does nothing but decide branches.
        is_test: bool,
    },
    Store,
    DeferredLoad,
    DeferredStore,
    Atomic(AtomicOp),
}

pub struct Spot {
    pub event: Event,
    function: usize,
    position: Position,
}

/// The sites that threads have come to.
#[derive(Default)]
struct Sites {
    /// The caller's site and the spot of each, from site 1 on.
    parts: Vec<(Site, u32)>,
    numbers: HashMap<(Site, u32), Site>,
}

impl Sites {
    /// The spot of `site`, and then that of each call.
    fn chain(&self, site: Site) -> impl Iterator<Item = (Site, u32)> {
        let link = |site: Site| Some((site, self.parts.get((site as usize).checked_sub(1)?)?));
        std::iter::successors(link(site), move |(_, (caller, _))| link(*caller)).map(|(site, &(_, spot))| (site, spot))
    }
}

pub struct Plan {
    pub(crate) id: u64,
    /// `None` for a kernel that is only watched for the memory that it defines.
    pub(crate) checks: Option<Checks>,
    /// Whether it reads memory that something else may be changing meanwhile.
    pub(crate) polls: bool,
    pub(crate) has_lockstep_warps: bool,
    pub(crate) flow: Flow,
    pub(crate) shared_variables: Vec<SharedVariable>,
    pub(crate) dynamic_shared_base: u32,
    spots: Vec<Spot>,
    sites: Mutex<Sites>,
    functions: Vec<String>,
    sources: Sources,
    assembly: Assembly,
}

impl Plan {
    /// Set in the id of each probe, which leaves the other ids to a debugger.
    pub const PROBE: u32 = 1 << 31;

    /// Adds probes and shadow registers to `kernel`.
    pub fn instrument(kernel: &mut ir::Kernel, checks: Option<Checks>, assembly: Assembly) -> Arc<Plan> {
        static PLANS: AtomicU64 = AtomicU64::new(1);
        kernel.functions.iter_mut().for_each(ir::Function::optimize);
        let polls = kernel.polls();
        let (spots, flow) = instrument::instrument(kernel, checks.is_some());
        Arc::new(Plan {
            id: PLANS.fetch_add(1, Relaxed),
            checks,
            polls,
            has_lockstep_warps: kernel.has_lockstep_warps,
            flow,
            shared_variables: kernel.shared_variables.clone(),
            dynamic_shared_base: kernel.dynamic_shared_base,
            spots,
            sites: Mutex::default(),
            functions: kernel.functions.iter().map(|function| function.name.clone()).collect(),
            sources: kernel.sources.clone(),
            assembly,
        })
    }

    /// The kernel's symbol.
    pub fn kernel(&self) -> &str {
        &self.functions[0]
    }

    pub fn assembly(&self) -> &str {
        (*self.assembly).as_ref()
    }

    #[inline]
    pub(crate) fn event(&self, spot: u32) -> Event {
        self.spots[spot as usize].event
    }

    pub(crate) fn event_at(&self, site: Site) -> Option<Event> {
        self.sites.lock().chain(site).next().map(|(_, spot)| self.event(spot))
    }

    pub(crate) fn site(&self, caller: Site, spot: u32) -> Site {
        let sites = &mut *self.sites.lock();
        if let Some(&site) = sites.numbers.get(&(caller, spot)) {
            return site;
        }
        // A recursion comes back to its first round. Near the limit, new sites go without their callers.
        let earlier = sites.chain(caller).find(|&(_, other)| other == spot).map(|(site, _)| site);
        let context = if sites.parts.len() < Stamp::SITES / 2 { caller } else { 0 };
        let site = earlier.or_else(|| sites.numbers.get(&(context, spot)).copied()).unwrap_or_else(|| {
            if sites.parts.len() + 1 == Stamp::SITES {
                return 0;
            }
            sites.parts.push((context, spot));
            sites.parts.len() as Site
        });
        sites.numbers.extend([((caller, spot), site), ((context, spot), site)]);
        site
    }

    pub(crate) fn calls(&self, site: Site) -> Vec<Place> {
        let place = |(_, spot): (Site, u32)| {
            let Spot { function, position, .. } = self.spots[spot as usize];
            Place::new(&self.functions[function], &self.sources, position)
        };
        self.sites.lock().chain(site).map(place).collect()
    }
}
