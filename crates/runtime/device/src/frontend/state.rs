//! The state of front ends that belongs to no module.

use std::sync::OnceLock;

use super::hostcall::HostcallBuffer;
use crate::Result;

/// What front ends keep for a whole device, across modules and contexts.
#[derive(Default)]
pub struct FrontEndState {
    pub(super) hostcall_buffer: OnceLock<Result<HostcallBuffer>>,
}
