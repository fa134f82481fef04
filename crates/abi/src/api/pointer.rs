//! Questions about pointers.

use std::ops::Range;

use lanescope_device::{Code, Device, Kind, Protection, Region, Result};

use super::context::handle_of;
use super::mapping::access_flags;
use super::memory::region;
use crate::entry::Call;
use crate::pointers::{In, Out};

/// `CUpointer_attribute`
const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const IS_LEGACY_CUDA_IPC_CAPABLE: u32 = 10;
const RANGE_START_ADDR: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
const ACCESS_FLAGS: u32 = 16;

/// `cudaPointerAttributes`, without the reserved fields that CUDA 13 added.
#[derive(Clone, Copy)]
#[repr(C)]
struct PointerAttributes {
    memory_type: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
}

const HOST_MEMORY: u32 = 1;
const DEVICE_MEMORY: u32 = 2;
const MANAGED_MEMORY: u32 = 3;
const NO_DEVICE: i32 = -2;

fn memory_type(kind: Kind) -> u32 {
    if matches!(kind, Kind::Pinned | Kind::Registered) { HOST_MEMORY } else { DEVICE_MEMORY }
}

/// The allocation that holds `address`, or in virtual memory the mapping.
fn address_range(device: &Device, address: u64) -> Option<Range<u64>> {
    let mapping = device.mapping_at(address).map(|mapping| mapping.address..mapping.address + mapping.size);
    mapping.or_else(|| device.region(address).map(|region| region.address..region.address + region.size))
}

/// What the kernels of the current device may do at `address`.
fn protection(call: Call, address: u64) -> Result<Protection> {
    Ok(call.device()?.protection(address, call.ordinal()?))
}

/// Null if the kernels of the current device cannot use `address`.
fn device_pointer(call: Call, address: u64) -> Result<u64> {
    Ok(if protection(call, address)? == Protection::None { 0 } else { address })
}

/// Memory that CUDA does not know gets each attribute's default.
fn pointer_attribute(call: Call, out: Out<u64>, attribute: u32, address: u64) -> Result<()> {
    let device = call.device()?;
    let region = device.region(address);
    let wide = |value: &dyn Fn(&Region) -> u64| out.set(region.as_ref().map_or(0, value));
    let narrow = |value: &dyn Fn(&Region) -> u32| out.cast().set(region.as_ref().map_or(0, value));
    let range = || device.reservation_at(address).or_else(|| address_range(device, address)).unwrap_or_default();
    match attribute {
        CONTEXT => wide(&|region| device.owner_of(region.address).map_or(0, |owner| handle_of(&owner).0)),
        MEMORY_TYPE => narrow(&|region| memory_type(region.kind)),
        DEVICE_POINTER => out.set(device_pointer(call, address)?),
        HOST_POINTER => wide(&|region| if region.kind.is_on_host() { address } else { 0 }),
        BUFFER_ID => out.set(address_range(device, address).unwrap_or_default().start),
        IS_MANAGED => narrow(&|region| (region.kind == Kind::Managed).into()),
        DEVICE_ORDINAL => {
            out.cast().set(region.as_ref().map_or(NO_DEVICE, |_| device.ordinal_of(address).unwrap_or(0)))
        }
        IS_LEGACY_CUDA_IPC_CAPABLE => narrow(&|_| device.is_exportable(address).into()),
        RANGE_START_ADDR => out.set(range().start),
        RANGE_SIZE => out.set(range().end - range().start),
        MAPPED => narrow(&|_| 1),
        ACCESS_FLAGS => out.cast().set(access_flags(protection(call, address)?)),
        _ => Err(Code::NotSupported.because(format!("pointer attribute {attribute} is not supported"))),
    }
}

entry_points! {
    fn cuMemGetAddressRange_v2 | hipMemGetAddressRange(call, start: Out<u64>, size: Out<u64>, address: u64) {
        let range = address_range(call.device()?, address).ok_or(Code::NotFound)?;
        start.offer(range.start);
        size.offer(range.end - range.start);
        Ok(())
    }

    fn cudaPointerGetAttributes(call, attributes: Out<PointerAttributes>, address: u64) {
        attributes.set(match call.device()?.region(address) {
            None => PointerAttributes { memory_type: 0, device: NO_DEVICE, device_pointer: 0, host_pointer: address },
            Some(Region { kind, .. }) => PointerAttributes {
                memory_type: if kind == Kind::Managed { MANAGED_MEMORY } else { memory_type(kind) },
                device: call.device()?.ordinal_of(address).unwrap_or(0),
                device_pointer: device_pointer(call, address)?,
                host_pointer: if kind.is_on_host() { address } else { 0 },
            },
        })
    }

    fn cuPointerGetAttribute(call, value: Out<u64>, attribute: u32, address: u64) {
        region(call, address)?;
        Code::InvalidValue.unless(attribute != DEVICE_POINTER || device_pointer(call, address)? != 0)?;
        pointer_attribute(call, value, attribute, address)
    }

    fn cuPointerGetAttributes(call, count: u32, attributes: In<u32>, values: In<Out<u64>>, address: u64) {
        (0..count as usize).try_for_each(|at| pointer_attribute(call, values.at(at)?, attributes.at(at)?, address))
    }
}
