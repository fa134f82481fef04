//! Loads, stores and atomics. Each checks all its lanes before it changes anything.

mod atomic;
mod spaces;
mod stack;
mod transfer;

pub(crate) use atomic::atomic_handler;
pub(crate) use spaces::{Global, Spaces};
pub(crate) use stack::Stack;
pub(crate) use transfer::{load_handler, store_handler};

use lanescope_ir::{Access, Action};

use crate::lanes::Value;
use crate::program::Step;

#[inline(always)]
fn access_of(step: &Step) -> &Access {
    match &step.action {
        Action::Load(access) | Action::Store(access) | Action::Atomic(access, _) => access,
        _ => unreachable!("only an access gets these handlers"),
    }
}

/// The address that an access uses, given the value of its first operand.
#[inline(always)]
fn displace(access: &Access, operand: u64) -> u64 {
    operand.wrapping_add_signed(access.offset) & access.space.class().ones()
}

#[inline(always)]
fn address_of(access: &Access, operand: &Value, lane: usize) -> u64 {
    displace(access, operand.at(lane, access.space.class()))
}
