//! What a step works on.

use crate::access::{Deferred, Spaces};
use crate::lanes::Registers;
use crate::observer::Watch;

pub(crate) struct Context<'a> {
    pub registers: Registers<'a>,
    pub spaces: Spaces<'a>,
    pub pace: &'a mut Pace,
    pub deferred: &'a mut Deferred,
    pub watch: Option<Watch<'a>>,
}

/// How a group is getting on.
#[derive(Clone, Default)]
pub(crate) struct Pace {
    /// The steps run since the block started.
    pub steps: u64,
    /// Since the last back edge, a step has looked at something that another thread can change.
    pub polled: bool,
}
