//! Copies and fills in three dimensions, and those that reach arrays.

use lanescope_device::{Code, Result};

use super::array::ARRAYS;
use super::copy::{DEVICE_TO_DEVICE, When, copies, copy, fill, sides_of};
use crate::entry::Call;
use crate::handles::Handle;
use crate::pointers::{Address, In};
use crate::transfer::{Memcpy, Memset, PitchedPtr, Volume};

/// `cudaExtent`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sides(pub [usize; 3]);

/// `cudaPitchedPtr`
#[derive(Clone, Copy)]
#[repr(C)]
struct Pitched {
    address: Address,
    pitch: usize,
    width: usize,
    rows: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct RuntimeEnd {
    array: Handle,
    place: [usize; 3],
    memory: Pitched,
}

/// `cudaMemcpy3DParms`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RuntimeCopy {
    from: RuntimeEnd,
    to: RuntimeEnd,
    sides: [usize; 3],
    kind: u32,
}

/// `cudaMemcpy3DPeerParms`
#[derive(Clone, Copy)]
#[repr(C)]
struct PeerCopy {
    from: RuntimeEnd,
    from_device: i32,
    to: RuntimeEnd,
    to_device: i32,
    sides: [usize; 3],
}

impl Pitched {
    fn end(self, on_device: bool) -> PitchedPtr {
        PitchedPtr { rows: self.rows, ..PitchedPtr::new(self.address, self.pitch, on_device) }
    }
}

impl RuntimeCopy {
    /// Where an array takes part, widths count its texels.
    pub fn transfer(self) -> Result<Memcpy> {
        let array = |end: RuntimeEnd| (end.array != Handle::NULL).then(|| ARRAYS.get(end.array)).transpose();
        let arrays = [array(self.to)?, array(self.from)?];
        let on_device = sides_of(self.kind)?;
        let unit = arrays.iter().flatten().next().map_or(1, |array| array.image.texel.size() as usize);
        let in_bytes = |[x, y, z]: [usize; 3]| [x.saturating_mul(unit), y, z];
        let volume = Volume::new(in_bytes(self.sides));
        let end = |end: RuntimeEnd, side: usize| match (&arrays[side], end.memory.address.get()) {
            (Some(array), 0) => PitchedPtr::in_array(array, in_bytes(end.place), volume),
            (None, 1..) => end.memory.end(on_device[side]).in_pitched(end.place, volume),
            _ => Err(Code::InvalidValue.because("each side of a copy needs either an array or a pointer")),
        };
        Ok(Memcpy { to: end(self.to, 0)?, from: end(self.from, 1)?, volume })
    }
}

/// The middle of each half of `CUDA_MEMCPY2D` and `CUDA_MEMCPY3D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Target {
    memory_type: u32,
    host: Address,
    device: Address,
    array: Handle,
}

impl Target {
    fn end(self, place: [usize; 3], pitch: usize, rows: usize, volume: Volume) -> Result<PitchedPtr> {
        let (base, on_device) = match self.memory_type {
            1 => (self.host, false),
            2 => (self.device, true),
            3 => return PitchedPtr::in_array(&*ARRAYS.get(self.array)?, place, volume),
            4 => (self.device, false),
            _ => return Err(Code::InvalidValue.into()),
        };
        let pitch = if pitch == 0 { place[0].saturating_add(volume.slice.width) } else { pitch };
        PitchedPtr { rows, ..PitchedPtr::new(base, pitch, on_device) }.in_pitched(place, volume)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct FlatEnd([usize; 2], Target, usize);

/// `CUDA_MEMCPY2D`
#[derive(Clone, Copy)]
#[repr(C)]
struct FlatCopy {
    from: FlatEnd,
    to: FlatEnd,
    width: usize,
    height: usize,
}

impl FlatCopy {
    fn transfer(self) -> Result<Memcpy> {
        let volume = Volume::new([self.width, self.height, 1]);
        let end = |FlatEnd([x, y], target, pitch)| target.end([x, y, 0], pitch, 0, volume);
        Ok(Memcpy { to: end(self.to)?, from: end(self.from)?, volume })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverEnd {
    place: [usize; 3],
    level: usize,
    target: Target,
    context: Handle,
    pitch: usize,
    rows: usize,
}

/// `CUDA_MEMCPY3D`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DriverCopy {
    from: DriverEnd,
    to: DriverEnd,
    sides: [usize; 3],
}

impl DriverCopy {
    pub fn transfer(self) -> Result<Memcpy> {
        let volume = Volume::new(self.sides);
        let end = |end: DriverEnd| end.target.end(end.place, end.pitch, end.rows, volume);
        Ok(Memcpy { to: end(self.to)?, from: end(self.from)?, volume })
    }
}

/// A copy into an array, at a byte of a row.
fn into_array(
    array: Handle,
    [x, y]: [usize; 2],
    (other, pitch): (Address, usize),
    [width, height]: [usize; 2],
) -> Result<Memcpy> {
    let volume = Volume::new([width, height, 1]);
    Ok(Memcpy {
        to: PitchedPtr::in_array(&*ARRAYS.get(array)?, [x, y, 0], volume)?,
        from: PitchedPtr::new(other, pitch, false).in_pitched([0; 3], volume)?,
        volume,
    })
}

/// As [`into_array`], for bytes that go on in the next rows.
fn along_array(array: Handle, [x, y]: [usize; 2], other: Address, size: usize) -> Result<Memcpy> {
    let start = PitchedPtr::in_array(&*ARRAYS.get(array)?, [x, y, 0], Volume::new([0; 3]))?;
    Ok(Memcpy {
        to: PitchedPtr { pitch: size, ..start },
        from: PitchedPtr::new(other, size, false),
        volume: Volume::new([size, 1, 1]),
    })
}

fn reversed(Memcpy { to, from, volume }: Memcpy) -> Memcpy {
    Memcpy { to: from, from: to, volume }
}

fn fill_volume(call: Call, to: Pitched, value: u32, Sides(sides): Sides, when: When) -> Result<()> {
    fill(call, Memset::new(to.end(true), value, 1, Volume::new(sides))?, when)
}

copies! {
    cudaMemcpy3D, cudaMemcpy3DAsync(_, description: In<RuntimeCopy>) {
        description.get()?.transfer()
    }

    cudaMemcpy3DPeer, cudaMemcpy3DPeerAsync(call, description: In<PeerCopy>) {
        let PeerCopy { from, from_device, to, to_device, sides } = description.get()?;
        call.primary_of(to_device).and(call.primary_of(from_device))?;
        RuntimeCopy { from, to, sides, kind: DEVICE_TO_DEVICE }.transfer()
    }

    cuMemcpy3D_v2 | cuMemcpy3DPeer, cuMemcpy3DAsync_v2 | cuMemcpy3DPeerAsync(_, description: In<DriverCopy>) {
        description.get()?.transfer()
    }

    cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2, cuMemcpy2DAsync_v2(_, description: In<FlatCopy>) {
        description.get()?.transfer()
    }

    cudaMemcpy2DToArray, cudaMemcpy2DToArrayAsync(
        _, to: Handle, x: usize, y: usize, from: Address, pitch: usize, width: usize, height: usize, kind: u32,
    ) {
        sides_of(kind).and_then(|_| into_array(to, [x, y], (from, pitch), [width, height]))
    }

    cudaMemcpy2DFromArray, cudaMemcpy2DFromArrayAsync(
        _, to: Address, pitch: usize, from: Handle, x: usize, y: usize, width: usize, height: usize, kind: u32,
    ) {
        sides_of(kind).and_then(|_| into_array(from, [x, y], (to, pitch), [width, height])).map(reversed)
    }

    cudaMemcpyToArray, cudaMemcpyToArrayAsync(
        _, to: Handle, x: usize, y: usize, from: Address, size: usize, kind: u32,
    ) {
        sides_of(kind).and_then(|_| along_array(to, [x, y], from, size))
    }

    cudaMemcpyFromArray, cudaMemcpyFromArrayAsync(
        _, to: Address, from: Handle, x: usize, y: usize, size: usize, kind: u32,
    ) {
        sides_of(kind).and_then(|_| along_array(from, [x, y], to, size)).map(reversed)
    }

    cuMemcpyHtoA_v2 | cuMemcpyDtoA_v2, cuMemcpyHtoAAsync_v2(_, to: Handle, x: usize, from: Address, size: usize) {
        along_array(to, [x, 0], from, size)
    }

    cuMemcpyAtoH_v2 | cuMemcpyAtoD_v2, cuMemcpyAtoHAsync_v2(_, to: Address, from: Handle, x: usize, size: usize) {
        along_array(from, [x, 0], to, size).map(reversed)
    }
}

entry_points! {
    fn cudaMemcpy2DArrayToArray(
        call, to: Handle, to_x: usize, to_y: usize, from: Handle, x: usize, y: usize, width: usize, height: usize,
        kind: u32,
    ) {
        sides_of(kind)?;
        let volume = Volume::new([width, height, 1]);
        let end = |array, x, y| PitchedPtr::in_array(&*ARRAYS.get(array)?, [x, y, 0], volume);
        copy(call, Memcpy { to: end(to, to_x, to_y)?, from: end(from, x, y)?, volume }, None)
    }

    fn cudaMemset3D(call, to: Pitched, value: u32, sides: Sides) {
        fill_volume(call, to, value, sides, None)
    }

    fn cudaMemset3DAsync(call, to: Pitched, value: u32, sides: Sides, stream: Handle) {
        fill_volume(call, to, value, sides, Some(stream))
    }
}
