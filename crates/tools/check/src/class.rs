//! Which pairs of accesses to one byte are a race if nothing orders them.

use lanescope_engine::Verb;
use lanescope_ir::Scope;

/// All that matters about an access, apart from its address, thread and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AccessClass {
    pub verb: Verb,
    /// The scope at which the access is strong, or `None` for a plain access.
    pub scope: Option<Scope>,
    pub idiom: Idiom,
}

/// A kind of access with a rule of its own. `launch/race.rs` gives the reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Idiom {
    None,
    CompareAndSwap,
    /// A plain store of a value that depends on neither the thread nor memory. Equal numbers mean equal values.
    Constant(u32),
    /// A plain store of the value that the memory has already.
    Unchanged,
    /// A `volatile` load of something that is no flag.
    VolatileData,
    VolatileStore,
    /// A `volatile` store of a computed value, in a kernel that waits for nothing and so has no flag to pass it.
    VolatileDataStore,
}

impl Idiom {
    #[inline(always)]
    pub fn is_volatile(self) -> bool {
        matches!(self, Idiom::VolatileData | Idiom::VolatileStore | Idiom::VolatileDataStore)
    }
}

impl AccessClass {
    pub const READ: AccessClass = AccessClass { verb: Verb::Read, scope: None, idiom: Idiom::None };
    pub const WRITE: AccessClass = AccessClass { verb: Verb::Write, scope: None, idiom: Idiom::None };
    pub const ATOMIC: AccessClass = AccessClass { verb: Verb::Atomic, scope: Some(Scope::Device), idiom: Idiom::None };

    #[inline(always)]
    pub fn writes(self) -> bool {
        self.verb != Verb::Read
    }

    #[inline(always)]
    pub fn is_plain_store(self) -> bool {
        self.verb == Verb::Write && self.scope.is_none()
    }

    /// Whether the two accesses race unless one happens before the other.
    #[inline(always)]
    pub fn conflicts(self, other: AccessClass, is_same_block: bool) -> bool {
        if !self.writes() && !other.writes() {
            return false;
        }
        match (self.idiom, other.idiom) {
            (Idiom::Constant(ours), Idiom::Constant(theirs)) => ours != theirs,
            (Idiom::Unchanged, _) | (_, Idiom::Unchanged) => false,
            (Idiom::VolatileStore, Idiom::VolatileStore) => false,
            (ours, theirs) if ours.is_volatile() && theirs.is_volatile() => true,
            (Idiom::CompareAndSwap, _) if other == Self::READ => false,
            (_, Idiom::CompareAndSwap) if self == Self::READ => false,
            _ => match (self.scope, other.scope) {
                (Some(Scope::Device), Some(Scope::Device)) => false,
                (Some(_), Some(_)) => !is_same_block,
                _ => true,
            },
        }
    }

    /// Whether this access conflicts with all that `earlier` does. If it also happens after `earlier`, then whatever
    /// races with `earlier` races with it too, and `earlier` can be forgotten.
    #[inline(always)]
    pub fn covers(self, earlier: AccessClass, is_same_block: bool) -> bool {
        self == Self::WRITE || self == earlier && (is_same_block || self.scope != Some(Scope::Block))
    }
}
