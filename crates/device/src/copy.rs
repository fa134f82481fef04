//! Copies and fills, and when they make the host wait.

use std::sync::Arc;

use lanescope_check::Piece;
use lanescope_engine::{Allocation, Bytes, Kind, Protection};
use lanescope_report::Misuse;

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

#[derive(Clone, Copy)]
pub enum Side<B> {
    /// Memory that CUDA knows, which includes pinned and managed memory.
    Device(u64),
    /// The host's other memory, which can be used only during the call. It holds the whole [`Extent::span`].
    Pageable(B),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// The host waits, unless it could not tell because it can see neither side.
    Blocking,
    /// The host waits for pageable memory, and for a copy from the host to the host.
    Asynchronous,
    /// In a graph, the host waits for pageable memory only. An earlier node may write that, so it is never staged.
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

    fn copy(self, to: Span, from: Span) {
        for (target, source, size) in self.pieces(to.pitch, from.pitch) {
            let source = from.offset + source as u64;
            to.bytes.copy_from(to.offset + target as u64, from.bytes, source, size as u64).expect(LOCATED);
        }
    }
}

/// Rows that begin at `offset` in `bytes`.
#[derive(Clone, Copy)]
struct Span<'a> {
    bytes: Bytes<'a>,
    offset: u64,
    pitch: usize,
}

impl<'a> Span<'a> {
    fn new(bytes: impl Into<Bytes<'a>>, pitch: usize) -> Self {
        Span { bytes: bytes.into(), offset: 0, pitch }
    }
}

/// Rows that are known to lie inside one allocation, which they keep alive.
struct Located {
    allocation: Arc<Allocation>,
    offset: u64,
    pitch: usize,
}

impl Located {
    fn span(&self) -> Span<'_> {
        Span { bytes: self.allocation.bytes(), offset: self.offset, pitch: self.pitch }
    }

    /// Managed memory counts as the device's.
    fn is_host_memory(&self) -> bool {
        matches!(self.allocation.kind(), Kind::Pinned | Kind::Registered)
    }

    fn host_would_wait(&self, timing: Timing) -> bool {
        timing == Timing::Blocking && self.allocation.kind().is_on_host()
    }
}

impl Stream {
    fn locate(&self, address: u64, pitch: usize, extent: Extent, needed: Protection) -> Result<Located> {
        let device = self.context().device();
        let size = extent.span(pitch)? as u64;
        let (allocation, offset) = device.locate(address, size)?;
        if allocation.protection_for_copies(offset..offset + size) < needed {
            return Err(device.refuse(Misuse::Protected { is_write: needed == Protection::ReadWrite }, address));
        }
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

    pub fn copy<'a, B: Into<Bytes<'a>>>(
        &self,
        to: Rows<Side<B>>,
        from: Rows<Side<B>>,
        extent: Extent,
        timing: Timing,
    ) -> Result<()> {
        self.context().check()?;
        if extent.is_empty() {
            return Ok(());
        }
        let target = |address| self.locate(address, to.pitch, extent, Protection::ReadWrite);
        let source = |address| self.locate(address, from.pitch, extent, Protection::Read);
        match (to.start, from.start) {
            (Side::Device(to), Side::Device(from)) => {
                let to = target(to)?;
                let from = source(from)?;
                let notice = self.notice(Some(&to), Some(&from), extent);
                let is_host_to_host = to.is_host_memory() && from.is_host_memory() && timing != Timing::Replayed;
                self.run(is_host_to_host || to.host_would_wait(timing) || from.host_would_wait(timing), move || {
                    notice();
                    extent.copy(to.span(), from.span());
                })
            }
            (Side::Device(to), Side::Pageable(bytes)) => {
                let to = target(to)?;
                let from = Span::new(bytes, from.pitch);
                let size = extent.width * extent.height;
                let is_staged = timing == Timing::Asynchronous && size <= STAGING_LIMIT && !to.is_host_memory();
                let notice = self.notice(Some(&to), None, extent);
                let write = move |from: Span| {
                    notice();
                    extent.copy(to.span(), from);
                };
                if !is_staged {
                    return self.run_here(|| write(from));
                }
                let mut staged = vec![0; size];
                extent.copy(Span::new(&mut staged[..], extent.width), from);
                self.run(false, move || write(Span::new(&mut staged[..], extent.width)))
            }
            (Side::Pageable(bytes), Side::Device(from)) => {
                let from = source(from)?;
                let notice = self.notice(None, Some(&from), extent);
                self.run_here(|| {
                    notice();
                    extent.copy(Span::new(bytes, to.pitch), from.span());
                })
            }
            (Side::Pageable(targets), Side::Pageable(sources)) => {
                self.run_here(|| extent.copy(Span::new(targets, to.pitch), Span::new(sources, from.pitch)))
            }
        }
    }

    /// Repeats `value`, whose size divides the width, over rows of device memory.
    pub fn fill(&self, to: Rows<u64>, value: &[u8], extent: Extent, timing: Timing) -> Result<()> {
        self.context().check()?;
        if extent.is_empty() {
            return Ok(());
        }
        Code::InvalidValue.unless((to.start | to.pitch as u64).is_multiple_of(value.len() as u64))?;
        let to = self.locate(to.start, to.pitch, extent, Protection::ReadWrite)?;
        let value = value.to_vec();
        let notice = self.notice(Some(&to), None, extent);
        self.run(to.host_would_wait(timing), move || {
            notice();
            for (target, _, size) in extent.pieces(to.pitch, to.pitch) {
                to.allocation.fill(to.offset + target as u64, &value, (size / value.len()) as u64).expect(LOCATED);
            }
        })
    }
}
