//! Kernels that write into the padding after the rows of a pitched allocation.
//!
//! The padding is allocated, and programs clear or copy it along with the rows. So only a launch that writes into a row's
//! padding and stops short of its end is reported. Reads are allowed, and so is a wide store that starts inside the row.

use std::sync::Arc;

use super::bytes::{ByteSet, PAGE};
use super::footprint::{Bitmap, SiteBytes, Union};
use super::{Region, Regions};
use crate::defect::{DefectKind, Tally};
use crate::operation::Accessor;
use crate::{Checker, Defect, Key, Operation};

/// The layout of a pitched allocation, in bytes. No row's padding may cross a page.
#[derive(Clone, Copy, Debug)]
pub struct Pitch {
    pub width: u64,
    pub pitch: u64,
}

impl Region {
    fn check_padding(&self, page: u64, work: &Arc<Operation>, bitmaps: &[Bitmap], tally: &mut Tally) {
        let Some(layout @ Pitch { width, pitch }) = self.pitch else { return };
        let page_start = page * PAGE as u64;
        let writers = bitmaps.iter().filter(|bitmap| bitmap.site.class.writes());
        let writers: Vec<_> = writers.map(|bitmap| SiteBytes { site: *bitmap.site, bytes: bitmap.bytes() }).collect();
        let first_row = self.range.start + page_start.saturating_sub(self.range.start) / pitch * pitch;
        let rows = (first_row..self.range.end).step_by(pitch as usize);
        for row in rows.take_while(|row| row + pitch <= page_start + PAGE as u64) {
            let start = (row + width).saturating_sub(page_start) as usize;
            let end = (row + pitch - page_start) as usize;
            if writers.iter().any(|new| new.bytes.contains(end - 1)) {
                continue;
            }
            for SiteBytes { site, bytes } in &writers {
                let padding = start.next_multiple_of(1 << site.shift)..end;
                let stray = (!padding.is_empty()).then(|| bytes.intersection(&ByteSet::of(padding)));
                let Some(first) = stray.and_then(|stray| stray.first()) else { continue };
                let user = Accessor::in_any_thread(work, site.stack_id);
                let bytes = self.bytes(page_start + first as u64);
                let key = Key(DefectKind::PaddingWrite, [user.place(), 0]);
                tally.add(key, 1, || Defect::PaddingWrite { user: user.actor(), bytes, layout });
            }
        }
    }
}

impl Regions {
    /// Checks the whole footprint of a launch.
    pub fn check_padding(&mut self, work: &Arc<Operation>, footprint: &Union, tally: &mut Tally) {
        if self.has_pitched {
            for (page, bitmaps) in footprint.pages() {
                self.in_page(page).for_each(|region| region.check_padding(page, work, bitmaps, tally));
            }
        }
    }
}

impl Checker {
    /// Gives its layout to the allocation that starts at `address`.
    pub fn set_pitch(&self, address: u64, layout: Pitch) {
        let regions = &mut *self.regions.lock();
        if let Some(region) = regions.live.get_mut(&address).filter(|_| layout.width < layout.pitch) {
            region.pitch = Some(layout);
            regions.has_pitched = true;
        }
    }
}
