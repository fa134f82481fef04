//! Allocating and freeing, and questions about pointers.

use lanescope_device::{Code, Kind, Region, Result, card};

use super::context::handle_of;
use super::volume::Sides;
use crate::entry::Call;
use crate::graph::capture;
use crate::pointers::{In, Out};

/// Portable, mapped and write-combined: all host memory is the first two here, and the third is a hint.
pub const HOST_FLAGS: u32 = 7;

pub fn allocate(call: Call, pointer: Out<u64>, size: u64, kind: Kind) -> Result<()> {
    let context = call.context()?;
    capture::refuse_side_effect()?;
    Code::InvalidValue.unless(size > 0 || call.is_runtime || kind == Kind::Pinned)?;
    pointer.set(0)?;
    pointer.set(context.allocate(size, kind)?)
}

fn allocate_rows(call: Call, pointer: Out<u64>, pitch: Out<u64>, width: u64, rows: u64) -> Result<()> {
    let rounded = width.checked_next_multiple_of(card::PITCH_ALIGNMENT).ok_or(Code::OutOfMemory)?;
    pitch.set(rounded)?;
    allocate(call, pointer, rounded.saturating_mul(rows), Kind::Device)
}

pub fn region(call: Call, address: u64) -> Result<Region> {
    Ok(call.device()?.region(address).ok_or(Code::InvalidValue)?)
}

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

/// Answers one `CUpointer_attribute`. Memory that CUDA does not know gets each attribute's default.
fn pointer_attribute(call: Call, out: Out<u64>, attribute: u32, address: u64) -> Result<()> {
    let device = call.device()?;
    let region = device.region(address);
    let wide = |value: &dyn Fn(&Region) -> u64| out.set(region.as_ref().map_or(0, value));
    let narrow = |value: &dyn Fn(&Region) -> u32| out.cast().set(region.as_ref().map_or(0, value));
    match attribute {
        1 => wide(&|region| device.owner_of(region.address).map_or(0, |owner| handle_of(&owner).0)), // context
        2 => narrow(&|region| memory_type(region.kind)),
        3 => wide(&|_| address), // device pointer
        4 => wide(&|region| if region.kind.is_on_host() { address } else { 0 }),
        7 | 11 => wide(&|region| region.address), // buffer id, start
        8 => narrow(&|region| (region.kind == Kind::Managed).into()),
        9 => out.cast().set(region.as_ref().map_or(NO_DEVICE, |_| device.ordinal_of(address).unwrap_or(0))),
        12 => wide(&|region| region.size),
        13 => narrow(&|_| 1), // mapped
        _ => Err(Code::NotSupported.because(format!("pointer attribute {attribute} is not supported"))),
    }
}

entry_points! {
    fn cuMemAlloc_v2 | cudaMalloc | hipMalloc(call, pointer: Out<u64>, size: u64) {
        allocate(call, pointer, size, Kind::Device)
    }

    fn cuMemAllocPitch_v2(call, pointer: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element_size: u32) {
        Code::InvalidValue.unless(matches!(element_size, 4 | 8 | 16))?;
        allocate_rows(call, pointer, pitch, width, height)
    }

    fn cudaMallocPitch | hipMallocPitch(call, pointer: Out<u64>, pitch: Out<u64>, width: u64, height: u64) {
        allocate_rows(call, pointer, pitch, width, height)
    }

    /// The result is a `cudaPitchedPtr`: an address, a pitch, a width and a height.
    fn cudaMalloc3D(call, result: Out<u64>, sides: Sides) {
        let [width, height, depth] = sides.0.map(|side| side as u64);
        result.at(2).set_all(&[width, height])?;
        allocate_rows(call, result, result.at(1), width, height.saturating_mul(depth))
    }

    fn cuMemAllocHost_v2 | cudaMallocHost | hipMallocHost(call, pointer: Out<u64>, size: u64) {
        allocate(call, pointer, size, Kind::Pinned)
    }

    fn cuMemHostAlloc | cudaHostAlloc(call, pointer: Out<u64>, size: u64, flags: u32) {
        Code::InvalidValue.unless(size == 0 || flags <= HOST_FLAGS)?;
        allocate(call, pointer, size, Kind::Pinned)
    }

    fn cuMemFree_v2 | cudaFree | hipFree(call, address: u64) {
        let context = call.context()?;
        capture::refuse_side_effect()?;
        context.free(address, &[Kind::Device, Kind::Managed])
    }

    fn cuMemFreeHost | cudaFreeHost | hipFreeHost | hipHostFree(call, address: u64) {
        call.context()?.free(address, &[Kind::Pinned])
    }

    fn cuMemHostGetDevicePointer_v2 | cudaHostGetDevicePointer | hipHostGetDevicePointer(
        call, pointer: Out<u64>, address: u64, flags: u32,
    ) {
        Code::InvalidValue.unless(flags == 0 && region(call, address)?.kind.is_on_host())?;
        pointer.set(address)
    }

    fn cuMemGetInfo_v2 | cudaMemGetInfo | hipMemGetInfo(call, free: Out<u64>, total: Out<u64>) {
        let context = call.context()?;
        let memory = context.device().memory();
        free.offer(memory.available());
        total.offer(memory.capacity());
        Ok(())
    }

    fn cuMemGetAddressRange_v2(call, start: Out<u64>, size: Out<u64>, address: u64) {
        let region = call.device()?.region(address).ok_or(Code::NotFound)?;
        start.offer(region.address);
        size.offer(region.size);
        Ok(())
    }

    fn cudaPointerGetAttributes(call, attributes: Out<PointerAttributes>, address: u64) {
        attributes.set(match call.device()?.region(address) {
            None => PointerAttributes { memory_type: 0, device: NO_DEVICE, device_pointer: 0, host_pointer: address },
            Some(Region { kind, .. }) => PointerAttributes {
                memory_type: if kind == Kind::Managed { MANAGED_MEMORY } else { memory_type(kind) },
                device: call.device()?.ordinal_of(address).unwrap_or(0),
                device_pointer: address,
                host_pointer: if kind.is_on_host() { address } else { 0 },
            },
        })
    }

    fn cuPointerGetAttribute(call, value: Out<u64>, attribute: u32, address: u64) {
        region(call, address).and_then(|_| pointer_attribute(call, value, attribute, address))
    }

    fn cuPointerGetAttributes(call, count: u32, attributes: In<u32>, values: In<Out<u64>>, address: u64) {
        (0..count as usize).try_for_each(|at| pointer_attribute(call, values.at(at)?, attributes.at(at)?, address))
    }
}
