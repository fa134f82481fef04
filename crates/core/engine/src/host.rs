//! What a kernel can ask of the program that launched it.

use lanescope_ir::{BlockId, FunctionId, InstId};

use crate::access::Spaces;
use crate::{FaultKind, Place, Program, ThreadSnapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Output,
    Error,
}

/// Provides the functions that a kernel calls but does not define, and takes its output.
pub trait Host: Send + Sync {
    /// Runs `function` for one thread. Arguments are zero-extended.
    fn call(&self, function: &str, arguments: &[u64], thread: &mut Thread) -> Result<u64, FaultKind>;

    /// Takes what threads [emitted](Thread::emit), in block order. No emitted piece is split.
    fn write(&self, channel: Channel, bytes: &[u8]);

    /// Whether the program or another launch may still write what this launch's threads spin on.
    fn can_end_stall(&self) -> bool {
        false
    }

    /// Called once if every thread of the launch has been spinning for seconds, with a snapshot of one block's threads.
    fn stalled(&self, _snapshots: &[ThreadSnapshot]) {}
}

/// The thread that calls a host function.
pub struct Thread<'a, 'b> {
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub(crate) lane: usize,
    pub(crate) program: &'a Program,
    /// The caller, and its basic block that ends with the call.
    pub(crate) function: FunctionId,
    pub(crate) site: BlockId,
    pub(crate) spaces: &'a mut Spaces<'b>,
    pub(crate) output: &'a mut Output,
}

impl Thread<'_, '_> {
    /// Reads into `bytes` from a generic address, and returns how many bytes were readable. It fails only if the first
    /// byte is not.
    pub fn read_prefix(&mut self, address: u64, bytes: &mut [u8]) -> Result<usize, FaultKind> {
        self.spaces.read_prefix(self.lane, address, bytes)
    }

    /// Where the call is.
    pub fn place(&self) -> Place {
        self.program.place(self.function, self.site, InstId::TERMINATOR)
    }

    /// The call's assembly line. Unlike [`place`](Self::place), this is cheap enough to ask for at every call.
    pub fn assembly_line(&self) -> u32 {
        self.program.functions[self.function].blocks[self.site].position(InstId::TERMINATOR).assembly_line
    }

    pub fn emit(&mut self, channel: Channel, bytes: &[u8]) {
        self.output.push(channel, bytes);
    }
}

/// Emitted bytes, in order.
#[derive(Clone, Default)]
pub(crate) struct Output {
    runs: Vec<(Channel, Vec<u8>)>,
    len: usize,
}

impl Output {
    fn push(&mut self, channel: Channel, bytes: &[u8]) {
        self.len += bytes.len();
        match self.runs.last_mut() {
            Some((last, run)) if *last == channel => run.extend_from_slice(bytes),
            _ => self.runs.push((channel, bytes.to_vec())),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn append(&mut self, other: Output) {
        self.len += other.len;
        self.runs.extend(other.runs);
    }

    pub fn write_to(self, host: &dyn Host) {
        self.runs.iter().for_each(|(channel, bytes)| host.write(*channel, bytes));
    }
}
