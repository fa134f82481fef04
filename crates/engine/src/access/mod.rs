//! Loads, stores and atomics. Each checks all its lanes before it changes anything.

mod ahead;
mod atomic;
mod bulk;
mod deferred;
mod spaces;
mod stack;
mod texture;
mod transfer;

pub(crate) use ahead::{Role, roles};
pub(crate) use atomic::atomic_handler;
pub(crate) use bulk::{Carrier, Copies};
pub use bulk::{Copy, Piece};
pub(crate) use deferred::{Deferred, complete, defer};
pub(crate) use spaces::{Global, Neighbours, Spaces};
pub(crate) use stack::Stack;
pub(crate) use texture::look_up;
pub(crate) use transfer::{load_handler, run_handler, store_handler};

use lanescope_ir::{Access, InstKind};

use crate::lanes::Value;
use crate::program::Inst;

#[inline(always)]
fn access_of(step: &Inst) -> &Access {
    match &step.kind {
        InstKind::Load(access)
        | InstKind::AsyncLoad(access)
        | InstKind::Store(access)
        | InstKind::AsyncStore(access)
        | InstKind::Atomic(access, _) => access,
        _ => unreachable!("only an access gets these handlers"),
    }
}

#[inline(always)]
fn address_of(access: &Access, operand: &Value, lane: usize) -> u64 {
    access.address(operand.at(lane, access.space.class()))
}
