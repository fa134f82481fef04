//! Copies and fills, flat and pitched.

use lanescope_device::{Code, Extent, Misuse, Result, Rows, Side, Stream, Timing};

use super::registration::symbol;
use crate::entry::Call;
use crate::handles::Handle;
use crate::pointers::{Address, In};

/// `cudaMemcpyKind`
const HOST_TO_HOST: u32 = 0;
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const DEVICE_TO_DEVICE: u32 = 3;
const INFERRED: u32 = 4;

/// When a copy or fill happens: the forms without `Async` use the default stream.
#[derive(Clone, Copy)]
struct When(Handle, Timing);

const NOW: When = When(Handle::NULL, Timing::Blocking);

fn on(stream: Handle) -> When {
    When(stream, Timing::Asynchronous)
}

/// One end of a copy, as the program gave it.
#[derive(Clone, Copy)]
struct End {
    address: Address,
    pitch: usize,
    /// The program said that this is device memory, so it is not taken for the host's even if it is unknown.
    on_device: bool,
}

impl End {
    fn is_pageable(self, stream: &Stream) -> bool {
        !self.on_device && !stream.context().device().owns(self.address.get())
    }

    fn source(&self, stream: &Stream, extent: Extent) -> Result<Rows<Side<&[u8]>>> {
        let side = match self.is_pageable(stream) {
            true => Side::Pageable(self.address.bytes(extent.span(self.pitch)?)?),
            false => Side::Device(self.address.get()),
        };
        Ok(Rows { start: side, pitch: self.pitch })
    }

    fn target(&mut self, stream: &Stream, extent: Extent) -> Result<Rows<Side<&mut [u8]>>> {
        let side = match self.is_pageable(stream) {
            true => Side::Pageable(self.address.bytes_mut(extent.span(self.pitch)?)?),
            false => Side::Device(self.address.get()),
        };
        Ok(Rows { start: side, pitch: self.pitch })
    }
}

fn copy_ends(call: Call, mut to: End, from: End, extent: Extent, When(stream, timing): When) -> Result<()> {
    let stream = call.stream(stream)?;
    if extent.is_empty() {
        return stream.context().check();
    }
    stream.copy(to.target(&stream, extent)?, from.source(&stream, extent)?, extent, timing)
}

fn copy_2d(
    call: Call,
    to: (Address, usize),
    from: (Address, usize),
    extent: Extent,
    kind: u32,
    when: When,
) -> Result<()> {
    Code::InvalidDirection.unless((HOST_TO_HOST..=INFERRED).contains(&kind))?;
    let to = End { address: to.0, pitch: to.1, on_device: matches!(kind, HOST_TO_DEVICE | DEVICE_TO_DEVICE) };
    let from = End { address: from.0, pitch: from.1, on_device: matches!(kind, DEVICE_TO_HOST | DEVICE_TO_DEVICE) };
    copy_ends(call, to, from, extent, when)
}

fn copy(call: Call, to: Address, from: Address, size: usize, kind: u32, when: When) -> Result<()> {
    copy_2d(call, (to, size), (from, size), Extent::flat(size), kind, when)
}

/// The program's end of a copy, and the device address of `size` bytes at `offset` in a variable.
fn symbol_ends(
    call: Call,
    other: Address,
    variable: Handle,
    size: usize,
    offset: usize,
    kind: u32,
) -> Result<(End, u64)> {
    let variable = symbol(call, variable)?;
    if offset.checked_add(size).is_none_or(|end| end as u64 > variable.size) {
        return Err(call.device()?.refuse(Misuse::Copy(size as u64), variable.address.wrapping_add(offset as u64)));
    }
    Ok((End { address: other, pitch: size, on_device: kind == DEVICE_TO_DEVICE }, variable.address + offset as u64))
}

fn to_symbol(call: Call, to: Handle, from: Address, size: usize, offset: usize, kind: u32, when: When) -> Result<()> {
    Code::InvalidDirection.unless(matches!(kind, HOST_TO_DEVICE | DEVICE_TO_DEVICE | INFERRED))?;
    let ((from, to), stream) = (symbol_ends(call, from, to, size, offset, kind)?, call.stream(when.0)?);
    let extent = Extent::flat(size);
    stream.copy(Rows { start: Side::Device(to), pitch: size }, from.source(&stream, extent)?, extent, when.1)
}

fn from_symbol(call: Call, to: Address, from: Handle, size: usize, offset: usize, kind: u32, when: When) -> Result<()> {
    Code::InvalidDirection.unless(matches!(kind, DEVICE_TO_HOST | DEVICE_TO_DEVICE | INFERRED))?;
    let ((mut to, from), stream) = (symbol_ends(call, to, from, size, offset, kind)?, call.stream(when.0)?);
    let extent = Extent::flat(size);
    stream.copy(to.target(&stream, extent)?, Rows { start: Side::Device(from), pitch: size }, extent, when.1)
}

/// Half of `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct DriverEnd {
    x: usize,
    y: usize,
    memory_type: u32,
    host: Address,
    device: Address,
    array: Handle,
    pitch: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverCopy {
    from: DriverEnd,
    to: DriverEnd,
    width: usize,
    height: usize,
}

impl DriverEnd {
    fn end(self, width: usize) -> Result<End> {
        let (base, on_device) = match self.memory_type {
            1 => (self.host, false),
            2 => (self.device, true),
            3 => return Err(Code::NotSupported.because("CUDA arrays are not supported")),
            4 => (self.device, false),
            _ => return Err(Code::InvalidValue.into()),
        };
        let pitch = if self.pitch == 0 { width } else { self.pitch };
        let offset = self.y.checked_mul(pitch).and_then(|row| row.checked_add(self.x)).ok_or(Code::InvalidValue)?;
        Ok(End { address: base.offset(offset), pitch, on_device })
    }
}

fn driver_copy(call: Call, description: In<DriverCopy>, when: When) -> Result<()> {
    let DriverCopy { from, to, width, height } = description.get()?;
    copy_ends(call, to.end(width)?, from.end(width)?, Extent { width, height }, when)
}

/// Fills rows of `count` values each.
fn fill_2d(call: Call, to: u64, pitch: usize, value: &[u8], count: usize, height: usize, when: When) -> Result<()> {
    let width = count.checked_mul(value.len()).ok_or(Code::InvalidValue)?;
    call.stream(when.0)?.fill(Rows { start: to, pitch }, value, Extent { width, height }, when.1)
}

fn fill(call: Call, to: u64, value: &[u8], count: usize, when: When) -> Result<()> {
    fill_2d(call, to, count.saturating_mul(value.len()), value, count, 1, when)
}

/// The driver has four copies that differ in their direction alone.
macro_rules! driver_copies {
    ($($blocking:ident $asynchronous:ident $kind:ident,)*) => {$(entry_points! {
        fn $blocking(call, to: Address, from: Address, size: usize) {
            copy(call, to, from, size, $kind, NOW)
        }

        fn $asynchronous(call, to: Address, from: Address, size: usize, stream: Handle) {
            copy(call, to, from, size, $kind, on(stream))
        }
    })*};
}

driver_copies! {
    cuMemcpy cuMemcpyAsync INFERRED,
    cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2 HOST_TO_DEVICE,
    cuMemcpyDtoH_v2 cuMemcpyDtoHAsync_v2 DEVICE_TO_HOST,
    cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2 DEVICE_TO_DEVICE,
}

/// Fills differ in the size of their value, which arrives in the low bytes of a register.
macro_rules! fills {
    ($($size:literal: $flat:ident $flat_async:ident $pitched:ident $pitched_async:ident,)*) => {$(entry_points! {
        fn $flat(call, to: u64, value: u32, count: usize) {
            fill(call, to, &value.to_le_bytes()[..$size], count, NOW)
        }

        fn $flat_async(call, to: u64, value: u32, count: usize, stream: Handle) {
            fill(call, to, &value.to_le_bytes()[..$size], count, on(stream))
        }

        fn $pitched(call, to: u64, pitch: usize, value: u32, count: usize, height: usize) {
            fill_2d(call, to, pitch, &value.to_le_bytes()[..$size], count, height, NOW)
        }

        fn $pitched_async(call, to: u64, pitch: usize, value: u32, count: usize, height: usize, stream: Handle) {
            fill_2d(call, to, pitch, &value.to_le_bytes()[..$size], count, height, on(stream))
        }
    })*};
}

fills! {
    1: cudaMemset cudaMemsetAsync cudaMemset2D cudaMemset2DAsync,
    1: cuMemsetD8_v2 cuMemsetD8Async cuMemsetD2D8_v2 cuMemsetD2D8Async,
    2: cuMemsetD16_v2 cuMemsetD16Async cuMemsetD2D16_v2 cuMemsetD2D16Async,
    4: cuMemsetD32_v2 cuMemsetD32Async cuMemsetD2D32_v2 cuMemsetD2D32Async,
}

entry_points! {
    fn cudaMemcpy(call, to: Address, from: Address, size: usize, kind: u32) {
        copy(call, to, from, size, kind, NOW)
    }

    fn cudaMemcpyAsync(call, to: Address, from: Address, size: usize, kind: u32, stream: Handle) {
        copy(call, to, from, size, kind, on(stream))
    }

    fn cudaMemcpyPeer(call, to: Address, to_device: i32, from: Address, from_device: i32, size: usize) {
        call.primary_of(to_device).and(call.primary_of(from_device))?;
        copy(call, to, from, size, DEVICE_TO_DEVICE, NOW)
    }

    fn cudaMemcpyPeerAsync(
        call, to: Address, to_device: i32, from: Address, from_device: i32, size: usize, stream: Handle,
    ) {
        call.primary_of(to_device).and(call.primary_of(from_device))?;
        copy(call, to, from, size, DEVICE_TO_DEVICE, on(stream))
    }

    fn cudaMemcpy2D(
        call, to: Address, to_pitch: usize, from: Address, from_pitch: usize, width: usize, height: usize, kind: u32,
    ) {
        copy_2d(call, (to, to_pitch), (from, from_pitch), Extent { width, height }, kind, NOW)
    }

    fn cudaMemcpy2DAsync(
        call, to: Address, to_pitch: usize, from: Address, from_pitch: usize, width: usize, height: usize, kind: u32,
        stream: Handle,
    ) {
        copy_2d(call, (to, to_pitch), (from, from_pitch), Extent { width, height }, kind, on(stream))
    }

    fn cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2(call, description: In<DriverCopy>) {
        driver_copy(call, description, NOW)
    }

    fn cuMemcpy2DAsync_v2(call, description: In<DriverCopy>, stream: Handle) {
        driver_copy(call, description, on(stream))
    }

    fn cudaMemcpyToSymbol(call, to: Handle, from: Address, size: usize, offset: usize, kind: u32) {
        to_symbol(call, to, from, size, offset, kind, NOW)
    }

    fn cudaMemcpyToSymbolAsync(call, to: Handle, from: Address, size: usize, offset: usize, kind: u32, stream: Handle) {
        to_symbol(call, to, from, size, offset, kind, on(stream))
    }

    fn cudaMemcpyFromSymbol(call, to: Address, from: Handle, size: usize, offset: usize, kind: u32) {
        from_symbol(call, to, from, size, offset, kind, NOW)
    }

    fn cudaMemcpyFromSymbolAsync(
        call, to: Address, from: Handle, size: usize, offset: usize, kind: u32, stream: Handle,
    ) {
        from_symbol(call, to, from, size, offset, kind, on(stream))
    }
}
