//! Managed memory, and the hints about where it should live.

use lanescope_device::{Code, Kind, Result};

use super::mapping::Location;
use super::memory::{allocate, region};
use crate::entry::Call;
use crate::handles::Handle;
use crate::pointers::Out;

/// `CUmemAttach_flags`
const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
const ATTACH_SINGLE: u32 = 4;
/// `CU_DEVICE_CPU`
const CPU: i32 = -1;

/// Advice and prefetches are about where managed memory lives, and it lives in one place. They only have to be valid.
pub fn check_managed(call: Call, address: u64, size: u64) -> Result<()> {
    let region = region(call, address)?;
    Code::InvalidValue.unless(region.kind == Kind::Managed && size <= region.address + region.size - address)
}

/// Fails unless `device` is one, or the host.
pub fn check_processor(call: Call, device: i32) -> Result<()> {
    if device == CPU { Ok(()) } else { call.primary_of(device).map(drop) }
}

/// `processor` says whether the one that the program has named is valid. Not every `CUmem_advise` looks at it.
pub fn advise(call: Call, address: u64, size: u64, advice: u32, processor: Result<()>) -> Result<()> {
    const SET_PREFERRED_LOCATION: u32 = 3;
    const SET_ACCESSED_BY: u32 = 5;
    const UNSET_ACCESSED_BY: u32 = 6;
    Code::InvalidValue.unless((1..=UNSET_ACCESSED_BY).contains(&advice)).and(check_managed(call, address, size))?;
    if matches!(advice, SET_PREFERRED_LOCATION | SET_ACCESSED_BY | UNSET_ACCESSED_BY) { processor } else { Ok(()) }
}

entry_points! {
    fn cuMemAllocManaged | cudaMallocManaged | hipMallocManaged(call, pointer: Out<u64>, size: u64, attachment: u32) {
        Code::InvalidValue.unless(size == 0 || matches!(attachment, ATTACH_GLOBAL | ATTACH_HOST))?;
        allocate(call, pointer, size, Kind::Managed)
    }

    fn cuMemAdvise | cudaMemAdvise_12(call, address: u64, size: u64, advice: u32, device: i32) {
        advise(call, address, size, advice, check_processor(call, device))
    }

    fn cuMemAdvise_v2 | cudaMemAdvise_v2 | cudaMemAdvise_13(
        call, address: u64, size: u64, advice: u32, location: Location,
    ) {
        advise(call, address, size, advice, location.check(call))
    }

    fn cuMemPrefetchAsync | cudaMemPrefetchAsync_12 | hipMemPrefetchAsync(
        call, address: u64, size: u64, device: i32, stream: Handle,
    ) {
        call.stream_as_is(stream).and(check_managed(call, address, size)).and(check_processor(call, device))
    }

    fn cuMemPrefetchAsync_v2 | cudaMemPrefetchAsync_v2 | cudaMemPrefetchAsync_13(
        call, address: u64, size: u64, location: Location, flags: u32, stream: Handle,
    ) {
        Code::InvalidValue.unless(flags == 0)?;
        call.stream_as_is(stream).and(check_managed(call, address, size)).and(location.check(call))
    }

    /// The size is 0 or that of the whole allocation. Host and device can use managed memory at once, so this is a hint.
    fn cuStreamAttachMemAsync | cudaStreamAttachMemAsync(call, stream: Handle, address: u64, size: u64, flags: u32) {
        let stream = call.stream_as_is(stream)?;
        check_managed(call, address, size)?;
        Code::InvalidValue.unless(size == 0 || size == region(call, address)?.size)?;
        Code::InvalidValue.unless(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST | ATTACH_SINGLE))?;
        Code::InvalidValue.unless(flags != ATTACH_SINGLE || !stream.is_legacy())
    }
}
