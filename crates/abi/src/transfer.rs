//! A copy or a fill as the program has described it, which a graph can keep and repeat.

use lanescope_device::{Array, Code, Extent, Result, Rows, Side, Stream, Timing};

use crate::pointers::Address;

#[derive(Clone, Copy)]
pub enum Start {
    /// Not taken for the host's memory even if it is unknown.
    Device(u64),
    Anywhere(Address),
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub struct End {
    pub start: Start,
    pub pitch: usize,
    /// In each slice.
    pub rows: usize,
}

#[derive(Clone, Copy)]
pub struct Volume {
    pub slice: Extent,
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub to: End,
    pub from: End,
    pub volume: Volume,
}

/// Repeats the low `size` bytes of `value`.
#[derive(Clone, Copy)]
pub struct Fill {
    pub to: End,
    pub value: u32,
    pub size: usize,
    pub volume: Volume,
}

impl Volume {
    pub fn new([width, height, depth]: [usize; 3]) -> Volume {
        Volume { slice: Extent { width, height }, depth }
    }

    fn slices(self) -> std::ops::Range<usize> {
        0..if self.slice.is_empty() { 0 } else { self.depth }
    }
}

impl End {
    /// One with a single slice.
    pub fn new(address: Address, pitch: usize, on_device: bool) -> End {
        End { start: if on_device { Start::Device(address.get()) } else { Start::Anywhere(address) }, pitch, rows: 0 }
    }

    pub fn on_device(address: u64, pitch: usize) -> End {
        End { start: Start::Device(address), pitch, rows: 0 }
    }

    /// The start of a `volume` at a place in an array, whose x counts bytes.
    pub fn in_array(Array { image, .. }: &Array, place: [usize; 3], volume: Volume) -> Result<End> {
        let limits = [image.pitch as usize, image.size[1] as usize, image.size[2] as usize];
        let sides = [volume.slice.width, volume.slice.height, volume.depth];
        if (0..3).any(|axis| place[axis].saturating_add(sides[axis]) > limits[axis]) {
            let reason = format!("{sides:?} bytes, rows and slices at {place:?} do not fit in an array of {limits:?}");
            return Err(Code::InvalidValue.because(reason));
        }
        End { rows: limits[1], ..End::on_device(image.address, limits[0]) }.at(place)
    }

    pub fn at(self, [x, y, z]: [usize; 3]) -> Result<End> {
        let row = z.checked_mul(self.rows).and_then(|row| row.checked_add(y));
        let offset = row.and_then(|row| row.checked_mul(self.pitch)?.checked_add(x)).ok_or(Code::InvalidValue)?;
        let start = match self.start {
            Start::Device(address) => Start::Device(address.wrapping_add(offset as u64)),
            Start::Anywhere(address) => Start::Anywhere(address.offset(offset)),
        };
        Ok(End { start, ..self })
    }

    fn slice(self, index: usize, volume: Volume, stream: &Stream) -> Result<Start> {
        Code::InvalidValue.unless(volume.depth == 1 || volume.slice.height <= self.rows)?;
        Ok(match self.at([0, 0, index])?.start {
            Start::Anywhere(address) if stream.context().device().owns(address.get()) => Start::Device(address.get()),
            start => start,
        })
    }
}

impl Transfer {
    pub fn run(self, stream: &Stream, timing: Timing) -> Result<()> {
        let Transfer { to, from, volume } = self;
        stream.context().check()?;
        volume.slices().try_for_each(|index| {
            let (mut target, source) = (to.slice(index, volume, stream)?, from.slice(index, volume, stream)?);
            let target = match &mut target {
                Start::Device(address) => Side::Device(*address),
                Start::Anywhere(address) => Side::Pageable(address.bytes_mut(volume.slice.span(to.pitch)?)?),
            };
            let source = match &source {
                Start::Device(address) => Side::Device(*address),
                Start::Anywhere(address) => Side::Pageable(address.bytes(volume.slice.span(from.pitch)?)?),
            };
            let (to, from) = (Rows { start: target, pitch: to.pitch }, Rows { start: source, pitch: from.pitch });
            stream.copy(to, from, volume.slice, timing)
        })
    }
}

impl Fill {
    pub fn run(self, stream: &Stream, timing: Timing) -> Result<()> {
        let Fill { to, value, size, volume } = self;
        stream.context().check()?;
        volume.slices().try_for_each(|index| {
            let Start::Device(start) = to.slice(index, volume, stream)? else { return Err(Code::InvalidValue.into()) };
            stream.fill(Rows { start, pitch: to.pitch }, &value.to_le_bytes()[..size], volume.slice, timing)
        })
    }
}
