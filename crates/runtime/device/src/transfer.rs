//! A memcpy or a memset as the program has described it, which a graph can keep and repeat.

use crate::{Array, Bytes, Code, Device, Extent, Misuse, Result, Rows, Side, Stream, Timing, address};

/// The program's own memory. Only whoever was given its pointers can vouch for them, so this crate follows none itself.
pub trait ProgramMemory: Sync {
    /// The `size` bytes at `address`, for a copy that is about to run. Only the rows that it names are touched.
    fn bytes(&self, address: u64, size: usize) -> Result<Bytes<'_>>;
}

/// Where the source or the target of a copy starts.
#[derive(Clone, Copy)]
pub enum Start {
    /// An address that the program says is on the device, and that is never taken for the host's memory.
    Device(u64),
    /// An address in the program's `memory`, unless it turns out to be CUDA's when the copy runs.
    Anywhere { address: u64, memory: &'static dyn ProgramMemory },
}

/// The source or the target of a copy, as in `cudaPitchedPtr`.
#[derive(Clone, Copy)]
pub struct PitchedPtr {
    pub start: Start,
    pub pitch: usize,
    /// The rows in each slice, or 0 if the program has not said.
    pub rows: usize,
}

#[derive(Clone, Copy)]
pub struct Volume {
    pub slice: Extent,
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub struct Memcpy {
    pub to: PitchedPtr,
    pub from: PitchedPtr,
    pub volume: Volume,
}

/// Repeats the low `size` bytes of `value`.
#[derive(Clone, Copy)]
pub struct Memset {
    to: PitchedPtr,
    value: u32,
    size: usize,
    volume: Volume,
}

impl Volume {
    pub fn new([width, height, depth]: [usize; 3]) -> Volume {
        Volume { slice: Extent { width, height }, depth }
    }

    pub fn is_empty(self) -> bool {
        self.slice.is_empty() || self.depth == 0
    }

    fn is_one_row(self) -> bool {
        self.slice.height == 1 && self.depth == 1
    }

    fn slices(self) -> std::ops::Range<usize> {
        0..if self.is_empty() { 0 } else { self.depth }
    }
}

impl PitchedPtr {
    /// A pointer to a single slice.
    pub fn new(start: Start, pitch: usize) -> PitchedPtr {
        PitchedPtr { start, pitch, rows: 0 }
    }

    pub fn on_device(address: u64, pitch: usize) -> PitchedPtr {
        PitchedPtr::new(Start::Device(address), pitch)
    }

    /// The start of a `volume` at a place in an array, whose x counts bytes.
    pub fn in_array(Array { image, .. }: &Array, place: [usize; 3], volume: Volume) -> Result<PitchedPtr> {
        let limits = [image.pitch as usize, image.size[1] as usize, image.size[2] as usize];
        let dimensions = [volume.slice.width, volume.slice.height, volume.depth];
        if (0..3).any(|axis| place[axis].saturating_add(dimensions[axis]) > limits[axis]) {
            let reason =
                format!("{dimensions:?} bytes, rows and slices at {place:?} do not fit in an array of {limits:?}");
            return Err(Code::InvalidValue.because(reason));
        }
        PitchedPtr { rows: limits[1], ..PitchedPtr::on_device(image.address, limits[0]) }.at(place)
    }

    /// The start of a `volume` at a place in pitched memory. It must lie within the pitch and the rows.
    pub fn in_pitched(mut self, place: [usize; 3], volume: Volume) -> Result<PitchedPtr> {
        if volume.is_empty() {
            return Ok(self);
        }
        let Extent { width, height } = volume.slice;
        let right = place[0].saturating_add(width);
        let bottom = place[1].saturating_add(height);
        if volume.is_one_row() && self.pitch == 0 {
            self.pitch = right;
        }
        let PitchedPtr { pitch, rows, .. } = self;
        let too_wide = |code: Code| Err(code.because(format!("a row ends at byte {right}, and the pitch is {pitch}")));
        let too_high =
            |code: Code| Err(code.because(format!("a slice ends at row {bottom}, and its height is {rows}")));
        if width > pitch && !volume.is_one_row() {
            too_wide(Code::InvalidPitch)
        } else if height > rows && volume.depth > 1 {
            too_high(Code::InvalidPitch)
        } else if right > pitch {
            too_wide(Code::InvalidValue)
        } else if bottom > rows && rows > 0 {
            too_high(Code::InvalidValue)
        } else {
            self.at(place)
        }
    }

    fn at(self, [x, y, z]: [usize; 3]) -> Result<PitchedPtr> {
        let row = z.checked_mul(self.rows).and_then(|row| row.checked_add(y));
        let offset = row.and_then(|row| row.checked_mul(self.pitch)?.checked_add(x)).ok_or(Code::InvalidValue)?;
        let start = match self.start {
            Start::Device(address) => Start::Device(address.wrapping_add(offset as u64)),
            // Null stays null, so that the copy is refused.
            null @ Start::Anywhere { address: 0, .. } => null,
            Start::Anywhere { address, memory } => {
                Start::Anywhere { address: address.wrapping_add(offset as u64), memory }
            }
        };
        Ok(PitchedPtr { start, ..self })
    }

    /// The address of each row of a `volume` that starts here, in rising order.
    fn row_addresses(self, volume: Volume) -> impl Iterator<Item = u64> {
        let (Start::Device(address) | Start::Anywhere { address, .. }) = self.start;
        let rows = volume.slices().flat_map(move |slice| (0..volume.slice.height).map(move |y| slice * self.rows + y));
        rows.map(move |row| address + (row * self.pitch) as u64)
    }

    fn slice(self, index: usize, stream: &Stream) -> Result<Start> {
        Ok(match self.at([0, 0, index])?.start {
            Start::Anywhere { address, .. } if stream.context().device().owns(address) => Start::Device(address),
            start => start,
        })
    }
}

impl Start {
    fn rows(&self, pitch: usize, extent: Extent) -> Result<Rows<Side<Bytes<'_>>>> {
        let start = match self {
            Start::Device(address) => Side::Device(*address),
            Start::Anywhere { address, memory } => Side::Pageable(memory.bytes(*address, extent.span(pitch)?)?),
        };
        Ok(Rows { start, pitch })
    }
}

impl Memcpy {
    /// The devices of its target and its source, if it goes from the memory of one device to that of another.
    pub fn peers(self, device: &Device) -> Option<[i32; 2]> {
        let home = |end: PitchedPtr| {
            let (Start::Device(address) | Start::Anywhere { address, .. }) = end.start;
            address::is_on_device(address).then(|| device.ordinal_of(address))?
        };
        Some([home(self.to)?, home(self.from)?]).filter(|[to, from]| to != from)
    }

    pub fn run(self, stream: &Stream, timing: Timing) -> Result<()> {
        let Memcpy { to, from, volume } = self;
        stream.context().check()?;
        let device = stream.context().device();
        volume.slices().try_for_each(|index| {
            let target = to.slice(index, stream)?;
            let source = from.slice(index, stream)?;
            stream.copy(
                target.rows(to.pitch, volume.slice)?,
                source.rows(from.pitch, volume.slice)?,
                volume.slice,
                timing,
            )
        })?;
        if let Some(address) = device.checker().and_then(|_| self.first_overlap()) {
            device.publish_misuse(Misuse::Overlap, address, &device.caller());
        }
        Ok(())
    }

    /// The first byte that is in both the target and the source. A copy onto itself changes nothing, and has none.
    fn first_overlap(self) -> Option<u64> {
        let Memcpy { to, from, volume } = self;
        if volume.is_empty() || to.row_addresses(volume).eq(from.row_addresses(volume)) {
            return None;
        }
        let mut sources = from.row_addresses(volume).peekable();
        let width = volume.slice.width as u64;
        to.row_addresses(volume).find_map(|target| {
            while sources.next_if(|source| source + width <= target).is_some() {}
            sources.peek().filter(|&&source| source < target + width).map(|&source| source.max(target))
        })
    }
}

impl Memset {
    /// A single row is filled whatever the pitch.
    pub fn new(to: PitchedPtr, value: u32, size: usize, volume: Volume) -> Result<Memset> {
        let pitch = if volume.is_one_row() { 0 } else { to.pitch };
        let rows = if volume.depth == 1 { 0 } else { to.rows };
        let to = PitchedPtr { pitch, rows, ..to }.in_pitched([0; 3], volume);
        let to = to.map_err(|error| Code::InvalidValue.because(error.explanation.unwrap_or_default()))?;
        Ok(Memset { to, value, size, volume })
    }

    pub fn run(self, stream: &Stream, timing: Timing) -> Result<()> {
        let Memset { to, value, size, volume } = self;
        stream.context().check()?;
        volume.slices().try_for_each(|index| {
            let Start::Device(start) = to.slice(index, stream)? else { return Err(Code::InvalidValue.into()) };
            stream.fill(Rows { start, pitch: to.pitch }, &value.to_le_bytes()[..size], volume.slice, timing)
        })
    }
}
