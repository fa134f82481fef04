//! What a front end tells the device about a kernel before translating it, and what the device asks for.

/// A kernel's signature and launch bounds.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The symbol, as mangled.
    pub name: String,
    /// The parameters that a launch passes. Hidden ones, which the runtime supplies, are left out.
    pub parameters: Vec<Parameter>,
    /// Where the last parameter ends.
    pub parameter_size: u32,
    /// The most threads in a block, as in PTX's `.maxntid`.
    pub max_threads: Option<u32>,
    /// The only dimensions that a block may have, as in `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// The only dimensions that a cluster may have, as in `.reqnctapercluster`.
    pub required_cluster: Option<[u32; 3]>,
    /// A launch must have clusters, as with `.explicitcluster`.
    pub needs_clusters: bool,
    /// The most blocks in a cluster, as in `.maxclusterrank`.
    pub max_cluster: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub offset: u32,
    pub size: u32,
}

/// What a kernel is translated for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Run,
    /// As `Run`, with a `DebugStop` before each instruction, so that instructions can be counted.
    Count,
    /// Shared variables have gaps between them, so that an access beyond one does not land in another. Accesses to
    /// local objects are checked against their bounds.
    Check,
    /// As `Check`. A debugger can also stop before each instruction, registers keep their names, and the wall
    /// clock reads the same counter as the cycle clock, so that a launch can be replayed.
    Debug,
}
