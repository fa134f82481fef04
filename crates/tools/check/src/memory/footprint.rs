//! The bytes of global memory that each instruction of one operation has touched.

use foldhash::HashMap;

use super::bytes::{ByteSet, PAGE, pages, runs, word_masks};
use crate::class::AccessClass;
use crate::plan::StackId;

/// The accesses that share one bitmap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub stack_id: StackId,
    pub class: AccessClass,
    /// Which of the operation's stream clocks the threads had. It is 0 until they acquire from another stream.
    pub clock: u32,
    /// A bit stands for `1 << shift` bytes. The accesses must be aligned to that, and a multiple of it.
    pub shift: u32,
}

/// What one site has touched in one page.
pub struct SiteBytes {
    pub site: Site,
    pub bytes: ByteSet,
}

/// The number of a [`Site`] in one footprint.
#[derive(Clone, Copy)]
pub struct SiteIndex {
    index: u64,
    shift: u32,
}

/// The low bits of a bitmap's key, which hold the index of the site. The rest is the page.
const SITE_BITS: u32 = 24;

#[derive(Default)]
pub struct Footprint {
    sites: Vec<Site>,
    site_indices: HashMap<Site, u64>,
    /// Where each bitmap starts in `words`, by its key.
    bitmaps: HashMap<u64, usize>,
    /// The entry of `bitmaps` that was used last.
    latest: Option<(u64, usize)>,
    words: Vec<u64>,
}

fn words_per_bitmap(shift: u32) -> usize {
    (PAGE >> shift) / 64
}

impl Footprint {
    /// How many bitmaps there are.
    pub fn len(&self) -> usize {
        self.bitmaps.len()
    }

    #[inline(always)]
    pub fn site(&mut self, site: Site) -> SiteIndex {
        let index = *self.site_indices.entry(site).or_insert_with(|| {
            self.sites.push(site);
            self.sites.len() as u64 - 1
        });
        SiteIndex { index, shift: site.shift }
    }

    #[inline(always)]
    fn bitmap(&mut self, site: SiteIndex, page: u64) -> usize {
        let key = page << SITE_BITS | site.index;
        if let Some((_, start)) = self.latest.filter(|&(latest, _)| latest == key) {
            return start;
        }
        let start = self.bitmaps.get(&key).copied().unwrap_or_else(|| self.add_bitmap(key, site.shift));
        self.latest = Some((key, start));
        start
    }

    #[inline(never)]
    fn add_bitmap(&mut self, key: u64, shift: u32) -> usize {
        let start = self.words.len();
        self.words.resize(start + words_per_bitmap(shift), 0);
        self.bitmaps.insert(key, start);
        start
    }

    #[inline(always)]
    pub fn insert(&mut self, site: SiteIndex, address: u64, size: usize) {
        if size == 1 << site.shift {
            let start = self.bitmap(site, address / PAGE as u64);
            let bit = (address as usize % PAGE) >> site.shift;
            self.words[start + bit / 64] |= 1 << (bit % 64);
            return;
        }
        for (page, bytes) in pages(address..address.saturating_add(size as u64)) {
            let start = self.bitmap(site, page);
            let bits = bytes.start >> site.shift..bytes.end.div_ceil(1 << site.shift);
            word_masks(bits).for_each(|(word, mask)| self.words[start + word] |= mask);
        }
    }

    fn add_bytes(&self, start: usize, shift: u32, bytes: &mut ByteSet) {
        let bitmap = &self.words[start..][..words_per_bitmap(shift)];
        if bitmap.iter().all(|&word| word == u64::MAX) {
            *bytes = ByteSet::FULL;
        } else {
            runs(bitmap).for_each(|bits| bytes.insert(bits.start << shift..bits.end << shift));
        }
    }
}

/// Visits the pages of the union of `parts` in order, each with its sites in the order of their stack ids.
pub fn try_for_each_page<E>(
    parts: &[&Footprint],
    mut visit: impl FnMut(u64, &mut Vec<SiteBytes>) -> Result<(), E>,
) -> Result<(), E> {
    let mut bitmaps: Vec<(u64, &Site, &Footprint, usize)> = Vec::new();
    for &part in parts {
        let site = |key: u64| &part.sites[(key % (1 << SITE_BITS)) as usize];
        bitmaps.extend(part.bitmaps.iter().map(|(&key, &start)| (key >> SITE_BITS, site(key), part, start)));
    }
    bitmaps
        .sort_unstable_by_key(|&(page, site, ..)| (page, site.stack_id, site.class.writes(), site.clock, site.shift));
    let mut sites: Vec<SiteBytes> = Vec::new();
    for in_page in bitmaps.chunk_by(|a, b| a.0 == b.0) {
        sites.clear();
        for &(_, &site, part, start) in in_page {
            if sites.last().is_none_or(|last| last.site != site) {
                sites.push(SiteBytes { site, bytes: ByteSet::EMPTY });
            }
            let last = sites.len() - 1;
            part.add_bytes(start, site.shift, &mut sites[last].bytes);
        }
        visit(in_page[0].0, &mut sites)?;
    }
    Ok(())
}

pub fn for_each_page(parts: &[&Footprint], mut visit: impl FnMut(u64, &mut Vec<SiteBytes>)) {
    let Ok(()) = try_for_each_page::<std::convert::Infallible>(parts, |page, sites| {
        visit(page, sites);
        Ok(())
    });
}
