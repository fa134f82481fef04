//! Peer access. All devices share one memory, so it is only kept track of.

use lanescope_device::{Code, Result};

use crate::entry::Call;
use crate::handles::Handle;
use crate::pointers::Out;

fn set_access(call: Call, peer: i32, is_enabled: bool) -> Result<()> {
    call.primary_of(peer).and(call.context())?.set_peer_access(peer, is_enabled)
}

fn ordinal(call: Call, context: Handle) -> Result<i32> {
    Code::InvalidContext.unless(context != Handle::NULL).and_then(|()| Ok(call.context_named(context)?.ordinal()))
}

entry_points! {
    /// A device is not its own peer.
    fn cuDeviceCanAccessPeer | cudaDeviceCanAccessPeer(call, can: Out<i32>, device: i32, peer: i32) {
        call.primary_of(device).and(call.primary_of(peer)).and_then(|_| can.set((device != peer).into()))
    }

    /// All links have the best rank, and support access, atomics and arrays.
    fn cuDeviceGetP2PAttribute | cudaDeviceGetP2PAttribute(call, value: Out<i32>, attribute: u32, device: i32, peer: i32) {
        call.primary_of(device).and(call.primary_of(peer)).and(Code::InvalidDevice.unless(device != peer))?;
        value.set(*[0, 1, 1, 1, 0].get((attribute as usize).wrapping_sub(1)).ok_or(Code::InvalidValue)?)
    }

    fn cudaDeviceEnablePeerAccess(call, peer: i32, flags: u32) {
        Code::InvalidValue.unless(flags == 0).and_then(|()| set_access(call, peer, true))
    }

    fn cudaDeviceDisablePeerAccess(call, peer: i32) {
        set_access(call, peer, false)
    }

    fn cuCtxEnablePeerAccess(call, peer: Handle, flags: u32) {
        Code::InvalidValue.unless(flags == 0).and_then(|()| set_access(call, ordinal(call, peer)?, true))
    }

    fn cuCtxDisablePeerAccess(call, peer: Handle) {
        set_access(call, ordinal(call, peer)?, false)
    }
}
