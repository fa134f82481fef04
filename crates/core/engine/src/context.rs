//! The registers, memory and state that an instruction's handler works on.

use crate::access::{AsyncStores, Copies, Spaces};
use crate::inst::{Inst, Signature};
use crate::lanes::Registers;
use crate::observer::Watch;

pub(crate) struct Context<'a> {
    pub registers: Registers<'a>,
    pub spaces: Spaces<'a>,
    pub progress: &'a mut GroupProgress,
    pub async_stores: &'a mut AsyncStores,
    pub copies: &'a mut Copies,
    pub signatures: &'a [Signature],
    /// The rank of lane 0's thread in its block.
    pub first_thread: u32,
    pub watch: Watch<'a>,
}

impl<'a> Context<'a> {
    /// The registers of an instruction that can have any number.
    #[inline(always)]
    pub fn signature(&self, inst: &Inst) -> &'a Signature {
        &self.signatures[inst.operands[0].0 as usize]
    }
}

/// What a group has done, as far as the scheduler needs to know.
#[derive(Clone, Default)]
pub(crate) struct GroupProgress {
    /// The instructions run since the block started.
    pub insts: u64,
    /// Whether, since the last back edge of a polling loop, an instruction has read what another thread can change.
    pub polled: bool,
    /// Whether a lane has slept since the last iteration of a polling loop.
    pub slept: bool,
}
