//! What a step works on.

use crate::access::{Copies, Deferred, Spaces};
use crate::lanes::Registers;
use crate::observer::Watch;
use crate::program::{Inst, Signature};

pub(crate) struct Context<'a> {
    pub registers: Registers<'a>,
    pub spaces: Spaces<'a>,
    pub pace: &'a mut Pace,
    pub deferred: &'a mut Deferred,
    pub copies: &'a mut Copies,
    pub signatures: &'a [Signature],
    /// The rank in the block of lane 0.
    pub first_thread: u32,
    pub watch: Option<Watch<'a>>,
}

impl<'a> Context<'a> {
    /// The registers of a step that can have any number.
    #[inline(always)]
    pub fn signature(&self, step: &Inst) -> &'a Signature {
        &self.signatures[step.operands[0].0 as usize]
    }
}

/// How a group is getting on.
#[derive(Clone, Default)]
pub(crate) struct Pace {
    /// The steps run since the block started.
    pub steps: u64,
    /// Since the last back edge of a polling loop, a step has looked at something that another thread can change.
    pub polled: bool,
}
