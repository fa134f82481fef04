//! Loads, stores and atomics. Each checks all its lanes before it changes anything.

mod async_store;
mod atomic;
mod bulk;
mod load_store;
mod read_ahead;
mod spaces;
mod stack;
mod texture;

pub(crate) use async_store::{AsyncStores, complete, start_async_store};
pub(crate) use atomic::atomic_handler;
pub(crate) use bulk::{BulkCopyContext, Copies};
pub use bulk::{Copy, Piece};
pub(crate) use load_store::{load_handler, read_ahead_handler, store_handler};
pub(crate) use read_ahead::{Role, roles};
pub(crate) use spaces::{ClusterMemory, Global, Spaces};
pub(crate) use stack::Stack;
pub(crate) use texture::look_up;

use lanescope_ir::{Access, InstKind};

use crate::inst::Inst;
use crate::lanes::Value;

#[inline(always)]
fn access_of(inst: &Inst) -> &Access {
    match &inst.kind {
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
