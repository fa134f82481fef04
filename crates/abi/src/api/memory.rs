//! Allocating and freeing, and questions about pointers.

use std::ops::Range;

use lanescope_device::{Code, Kind, Permissions, Protection, Region, Result, card};

use super::context::handle_of;
use super::mapping::Location;
use super::volume::Sides;
use crate::entry::Call;
use crate::graph::capture;
use crate::handles::Handle;
use crate::pointers::{Address, In, Out};

/// Portable, mapped and write-combined: all host memory is the first two here, and the third is a hint.
pub const HOST_FLAGS: u32 = 7;
/// `CU_MEMHOSTREGISTER_READ_ONLY`. The flags below it are portable, mapped and I/O memory.
pub const REGISTER_READ_ONLY: u32 = 8;
/// `CUmemAttach_flags`
const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
const ATTACH_SINGLE: u32 = 4;
/// `CU_DEVICE_CPU`
const CPU: i32 = -1;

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

fn region(call: Call, address: u64) -> Result<Region> {
    Ok(call.device()?.region(address).ok_or(Code::InvalidValue)?)
}

/// What the process itself may do with all of `range`. Without `/proc`, the program is believed.
fn host_protection(range: Range<u64>) -> Protection {
    let Ok(maps) = std::fs::read("/proc/self/maps") else { return Protection::ReadWrite };
    let mut least = Protection::ReadWrite;
    let mut next = range.start;
    for line in String::from_utf8_lossy(&maps).lines() {
        let mut fields = line.split(['-', ' ']);
        let mut address = || fields.next().and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0);
        let mapping = address()..address();
        if mapping.contains(&next) && next < range.end {
            next = mapping.end;
            // A flag that is off is a dash, which ends the field.
            least = least.min(match fields.next().unwrap_or_default().as_bytes() {
                [b'r', b'w', ..] => Protection::ReadWrite,
                [b'r', ..] => Protection::Read,
                _ => Protection::None,
            });
        }
    }
    if next >= range.end { least } else { Protection::None }
}

pub fn register(call: Call, address: Address, size: usize, flags: u32) -> Result<()> {
    let context = call.context()?;
    let start = address.get();
    Code::InvalidValue.unless(flags < 2 * REGISTER_READ_ONLY)?;
    Code::InvalidValue.unless(size > 0 && !lanescope_device::address::is_on_device(start))?;
    let protection = if flags & REGISTER_READ_ONLY == 0 { Protection::ReadWrite } else { Protection::Read };
    if host_protection(start..start.saturating_add(size as u64)) < protection {
        let verb = if protection == Protection::Read { "read" } else { "write" };
        return Err(Code::InvalidValue.because(format!("the host cannot {verb} all of the {size} bytes at {start:#x}")));
    }
    let range = address.register(size, context.device().memory())?;
    range.restrict(Permissions::new(context.ordinal() as u8, protection).into());
    context.adopt(&range);
    Ok(())
}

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

    fn cuMemAllocManaged | cudaMallocManaged | hipMallocManaged(call, pointer: Out<u64>, size: u64, attachment: u32) {
        Code::InvalidValue.unless(size == 0 || matches!(attachment, ATTACH_GLOBAL | ATTACH_HOST))?;
        allocate(call, pointer, size, Kind::Managed)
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

    fn cuMemHostRegister | cuMemHostRegister_v2 | cudaHostRegister(call, address: Address, size: usize, flags: u32) {
        register(call, address, size, flags)
    }

    fn cuMemHostUnregister | cudaHostUnregister | hipHostUnregister(call, address: u64) {
        let context = call.context()?;
        Code::NotRegistered.unless(region(call, address).is_ok_and(|region| region.kind == Kind::Registered))?;
        context.free(address, &[Kind::Registered])
    }

    fn cuMemHostGetDevicePointer_v2 | cudaHostGetDevicePointer | hipHostGetDevicePointer(call, pointer: Out<u64>, address: u64, flags: u32) {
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

    fn cuMemAdvise | cudaMemAdvise_12(call, address: u64, size: u64, advice: u32, device: i32) {
        advise(call, address, size, advice, check_processor(call, device))
    }

    fn cuMemAdvise_v2 | cudaMemAdvise_v2 | cudaMemAdvise_13(call, address: u64, size: u64, advice: u32, location: Location) {
        advise(call, address, size, advice, location.check(call))
    }

    fn cuMemPrefetchAsync | cudaMemPrefetchAsync_12 | hipMemPrefetchAsync(call, address: u64, size: u64, device: i32, stream: Handle) {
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
        Code::InvalidValue.unless(matches!((flags, stream.is_legacy()), (ATTACH_GLOBAL | ATTACH_HOST, _) | (ATTACH_SINGLE, false)))
    }
}
