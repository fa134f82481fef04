//! Copies and fills, and when they make the host wait.

use std::sync::Arc;

use lanescope_check::Piece;
use lanescope_engine::Allocation;

use crate::{Code, Result, Stream};

/// An asynchronous copy from pageable memory sets aside up to this many bytes. A larger one waits its turn.
const STAGING_LIMIT: usize = 1 << 20;
const LOCATED: &str = "the range was checked when it was located";

/// `height` rows of `width` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub width: usize,
    pub height: usize,
}

/// Rows that begin `pitch` bytes apart.
#[derive(Clone, Copy, Debug)]
pub struct Rows<T> {
    pub start: T,
    pub pitch: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Side<Bytes> {
    /// Memory that CUDA knows, which includes pinned and managed memory.
    Device(u64),
    /// The host's other memory, which can be used only during the call. It holds the whole [`Extent::span`].
    Pageable(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// The host waits, unless it could not tell because it can see neither side.
    Blocking,
    /// The host waits only where it must, for pageable memory.
    Asynchronous,
    /// The same in a graph, whose earlier nodes may write a pageable source. That cannot be set aside.
    Replayed,
}

impl Extent {
    pub fn flat(size: usize) -> Self {
        Self { width: size, height: 1 }
    }

    pub fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0
    }

    /// The bytes from the start of the first row to the end of the last.
    pub fn span(self, pitch: usize) -> Result<usize> {
        Code::InvalidPitch.unless(self.width <= pitch)?;
        let last_row = self.height.saturating_sub(1).checked_mul(pitch);
        Ok(last_row.and_then(|start| start.checked_add(self.width)).ok_or(Code::InvalidValue)?)
    }

    /// The two offsets and the size of each stretch that is contiguous on both sides.
    fn pieces(self, to_pitch: usize, from_pitch: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let is_flat = to_pitch == self.width && from_pitch == self.width;
        let (rows, size) = if is_flat { (1, self.width * self.height) } else { (self.height, self.width) };
        (0..rows).map(move |row| (row * to_pitch, row * from_pitch, size))
    }

    fn for_each(self, to_pitch: usize, from_pitch: usize, mut piece: impl FnMut(usize, usize, usize)) {
        self.pieces(to_pitch, from_pitch).for_each(|(to, from, size)| piece(to, from, size));
    }
}

/// Rows that are known to lie inside one allocation, which they keep alive.
struct Located {
    allocation: Arc<Allocation>,
    offset: u64,
    pitch: usize,
}

impl Located {
    fn at(&self, offset: usize) -> u64 {
        self.offset + offset as u64
    }

    fn host_would_wait(&self, timing: Timing) -> bool {
        timing == Timing::Blocking && self.allocation.kind().is_on_host()
    }

    fn write(&self, bytes: &[u8], pitch: usize, extent: Extent) {
        extent.for_each(self.pitch, pitch, |to, from, size| {
            self.allocation.write(self.at(to), &bytes[from..][..size]).expect(LOCATED);
        });
    }
}

impl Stream {
    fn locate(&self, address: u64, pitch: usize, extent: Extent) -> Result<Located> {
        let (allocation, offset) = self.context().device.locate(address, extent.span(pitch)? as u64)?;
        Ok(Located { allocation, offset, pitch })
    }

    /// Gives what tells the checker of a copy or a fill, when its turn has come.
    fn notice(&self, to: Option<&Located>, from: Option<&Located>, extent: Extent) -> impl FnOnce() + use<> {
        let turn = self.next_turn().map(|turn| (turn, Arc::clone(&self.context().device)));
        let [to, from] = [to, from].map(|side| side.map(|it| (it.allocation.address() + it.offset, it.pitch)));
        move || {
            let Some((turn, device)) = turn else { return };
            let [to_pitch, from_pitch] = [to, from].map(|side| side.map_or(extent.width, |(_, pitch)| pitch));
            let at = |side: Option<(u64, usize)>, offset| side.map(|(start, _)| start + offset as u64);
            let piece = |(target, source, size)| Piece { to: at(to, target), from: at(from, source), size };
            let pieces = extent.pieces(to_pitch, from_pitch).map(piece);
            device.publish(device.checker().map(|checker| checker.transfer(turn, pieces)).unwrap_or_default());
        }
    }

    fn run(&self, host_waits: bool, work: impl FnOnce() + Send + 'static) -> Result<()> {
        if host_waits { self.run_here(work) } else { self.enqueue(|_| work()).map(drop) }
    }

    pub fn copy(
        &self,
        to: Rows<Side<&mut [u8]>>,
        from: Rows<Side<&[u8]>>,
        extent: Extent,
        timing: Timing,
    ) -> Result<()> {
        self.context().check()?;
        if extent.is_empty() {
            return Ok(());
        }
        match (to.start, from.start) {
            (Side::Device(target), Side::Device(source)) => {
                let (to, from) = (self.locate(target, to.pitch, extent)?, self.locate(source, from.pitch, extent)?);
                let notice = self.notice(Some(&to), Some(&from), extent);
                self.run(to.host_would_wait(timing) || from.host_would_wait(timing), move || {
                    notice();
                    extent.for_each(to.pitch, from.pitch, |target, source, size| {
                        let copied =
                            to.allocation.copy_from(to.at(target), &from.allocation, from.at(source), size as u64);
                        copied.expect(LOCATED);
                    });
                })
            }
            (Side::Device(target), Side::Pageable(bytes)) => {
                let to = self.locate(target, to.pitch, extent)?;
                let notice = self.notice(Some(&to), None, extent);
                let write = move |bytes: &[u8]| {
                    notice();
                    to.write(bytes, from.pitch, extent);
                };
                if timing == Timing::Asynchronous && bytes.len() <= STAGING_LIMIT {
                    let staged = bytes.to_vec();
                    self.run(false, move || write(&staged))
                } else {
                    self.run_here(|| write(bytes))
                }
            }
            (Side::Pageable(bytes), Side::Device(source)) => {
                let from = self.locate(source, from.pitch, extent)?;
                let notice = self.notice(None, Some(&from), extent);
                self.run_here(|| {
                    notice();
                    extent.for_each(to.pitch, from.pitch, |target, source, size| {
                        from.allocation.read(from.at(source), &mut bytes[target..][..size]).expect(LOCATED);
                    });
                })
            }
            (Side::Pageable(targets), Side::Pageable(sources)) => self.run_here(|| {
                extent.for_each(to.pitch, from.pitch, |target, source, size| {
                    targets[target..][..size].copy_from_slice(&sources[source..][..size]);
                });
            }),
        }
    }

    /// Repeats `value`, whose size divides the width, over rows of device memory.
    pub fn fill(&self, to: Rows<u64>, value: &[u8], extent: Extent, timing: Timing) -> Result<()> {
        self.context().check()?;
        if extent.is_empty() {
            return Ok(());
        }
        Code::InvalidValue.unless((to.start | to.pitch as u64).is_multiple_of(value.len() as u64))?;
        let (to, value) = (self.locate(to.start, to.pitch, extent)?, value.to_vec());
        let notice = self.notice(Some(&to), None, extent);
        self.run(to.host_would_wait(timing), move || {
            notice();
            extent.for_each(to.pitch, to.pitch, |target, _, size| {
                to.allocation.fill(to.at(target), &value, (size / value.len()) as u64).expect(LOCATED);
            });
        })
    }
}
