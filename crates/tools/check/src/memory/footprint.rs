//! The bytes of global memory that each instruction of one operation has touched.

use foldhash::HashMap;

use super::bytes::{ByteSet, PAGE, word_masks};
use crate::class::AccessClass;
use crate::plan::StackId;

/// A bit of a bitmap stands for at most `1 << MAX_SHIFT` bytes.
const MAX_SHIFT: u32 = 3;
/// Bitmaps are allocated for this many pages at a time, so that most gathers stay within a few.
const CHUNK_PAGES: usize = u64::BITS as usize;
const CHUNK: usize = CHUNK_PAGES * PAGE;
/// The low bits of a chunk's key, which hold the index of the site. The rest is the chunk's address over its size.
const SITE_BITS: u32 = 24;
const CACHE_BITS: u32 = 8;

/// The accesses that share one bitmap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub stack_id: StackId,
    pub class: AccessClass,
    /// Which of the operation's stream clocks the threads had. It is 0 until they acquire from another stream.
    pub clock: u32,
    /// The accesses are aligned to `1 << shift` bytes, and their sizes are multiples of that.
    pub shift: u32,
}

/// What one site has touched in one page.
#[derive(Clone)]
pub struct SiteBytes {
    pub site: Site,
    pub bytes: ByteSet,
}

/// The number of a [`Site`] in one footprint.
#[derive(Clone, Copy)]
pub struct SiteIndex {
    index: u64,
    /// A bit stands for `1 << shift` bytes.
    shift: u32,
    writes: bool,
}

pub struct Footprint {
    sites: Vec<Site>,
    site_indices: HashMap<Site, u64>,
    /// Where each chunk starts in `words`, by its key. The word before has a bit for each page that has been written.
    chunks: HashMap<u64, usize>,
    /// A direct-mapped cache of `chunks`, which makes a gather several times faster.
    cache: Box<[(u64, usize); 1 << CACHE_BITS]>,
    words: Vec<u64>,
    /// The pages that each site has written for the first time, for the caller to take.
    pub written_pages: Vec<u64>,
}

impl Default for Footprint {
    fn default() -> Self {
        Footprint {
            sites: Vec::new(),
            site_indices: HashMap::default(),
            chunks: HashMap::default(),
            cache: Box::new([(u64::MAX, 0); _]),
            words: Vec::new(),
            written_pages: Vec::new(),
        }
    }
}

fn words_per_bitmap(shift: u32) -> usize {
    (PAGE >> shift) / 64
}

/// For each shift from 1 on, each byte with every bit repeated `1 << shift` times.
static SPREAD: [[u64; 256]; MAX_SHIFT as usize] = {
    let mut tables = [[0; 256]; MAX_SHIFT as usize];
    let mut index = 0;
    while index < MAX_SHIFT as usize * 256 * 8 {
        let [table, byte, bit] = [index / 2048, index / 8 % 256, index % 8];
        let width = 2 << table;
        tables[table][byte] |= ((byte as u64 >> bit & 1) * ((1 << width) - 1)) << (bit * width);
        index += 1;
    }
    tables
};

impl Footprint {
    /// How many bytes the bitmaps take.
    pub fn size(&self) -> usize {
        size_of_val(&self.words[..])
    }

    #[inline(always)]
    pub fn site(&mut self, site: Site) -> SiteIndex {
        let index = self.site_indices.get(&site).copied().unwrap_or_else(|| self.add_site(site));
        SiteIndex { index, shift: site.shift.min(MAX_SHIFT), writes: site.class.writes() }
    }

    #[inline(never)]
    fn add_site(&mut self, site: Site) -> u64 {
        self.site_indices.insert(site, self.sites.len() as u64);
        self.sites.push(site);
        self.sites.len() as u64 - 1
    }

    /// Where the site's chunk for `address` starts in `words`.
    #[inline(always)]
    fn chunk(&mut self, site: SiteIndex, address: u64) -> usize {
        let number = address / CHUNK as u64;
        let key = number << SITE_BITS | site.index;
        // Neighbouring chunks get neighbouring slots, and each site starts elsewhere.
        let slot = (number + (number >> CACHE_BITS) + 37 * site.index) as usize % self.cache.len();
        if self.cache[slot].0 != key {
            self.cache[slot] = (key, self.look_up(key, site.shift));
        }
        self.cache[slot].1
    }

    #[cold]
    fn look_up(&mut self, key: u64, shift: u32) -> usize {
        *self.chunks.entry(key).or_insert_with(|| {
            let start = self.words.len() + 1;
            self.words.resize(start + CHUNK_PAGES * words_per_bitmap(shift), 0);
            start
        })
    }

    /// Adds reads of the size that the site's accesses are aligned to.
    #[inline(always)]
    pub fn insert_reads(&mut self, site: SiteIndex, mut addresses: impl Iterator<Item = u64>, size: usize) {
        let bits: u64 = (1 << (size >> site.shift)) - 1;
        let mut next = addresses.next();
        while let Some(first) = next {
            let start = self.chunk(site, first);
            let words = &mut self.words[start..];
            while let Some(address) = next.filter(|address| address ^ first < CHUNK as u64) {
                let bit = (address as usize % CHUNK) >> site.shift;
                words[bit / 64] |= bits << (bit % 64);
                next = addresses.next();
            }
        }
    }

    /// Adds `size` bytes, and says whether the site had touched any of them before.
    #[inline(always)]
    pub fn insert(&mut self, site: SiteIndex, mut address: u64, mut size: usize) -> bool {
        let mut repeated = 0;
        while size > 0 {
            let start = self.chunk(site, address);
            let offset = address as usize % CHUNK;
            let length = size.min(PAGE - offset % PAGE);
            let first = offset >> site.shift;
            let count = length.div_ceil(1 << site.shift);
            let mut add = |word: usize, mask: u64| {
                repeated |= self.words[start + word] & mask;
                self.words[start + word] |= mask;
            };
            if first % 64 + count <= 64 {
                add(first / 64, u64::MAX >> (64 - count) << (first % 64));
            } else {
                for (word, mask) in word_masks(first..(first + count).min(CHUNK >> site.shift)) {
                    add(word, mask);
                }
            }
            if site.writes && self.words[start - 1] >> (offset / PAGE) & 1 == 0 {
                self.words[start - 1] |= 1 << (offset / PAGE);
                self.written_pages.push(address / PAGE as u64);
            }
            address = address.wrapping_add(length as u64);
            size -= length;
        }
        repeated != 0
    }
}

/// One worker's bitmap for one site and page.
pub struct Bitmap<'a> {
    page: u64,
    pub site: &'a Site,
    words: &'a [u64],
}

impl Bitmap<'_> {
    pub fn bytes(&self) -> ByteSet {
        if self.words.iter().fold(u64::MAX, |all, word| all & word) == u64::MAX {
            return ByteSet::FULL;
        }
        let shift = self.site.shift.min(MAX_SHIFT);
        let mut bytes = ByteSet::EMPTY;
        for (spread, &word) in bytes.0.chunks_mut(1 << shift).zip(self.words).filter(|(_, word)| **word != 0) {
            let [a, b, c, d, e, f, g, h] =
                word.to_le_bytes().map(|byte| SPREAD[shift.max(1) as usize - 1][byte as usize]);
            match shift {
                0 => spread[0] = word,
                1 => spread.copy_from_slice(&[a | b << 16 | c << 32 | d << 48, e | f << 16 | g << 32 | h << 48]),
                2 => spread.copy_from_slice(&[a | b << 32, c | d << 32, e | f << 32, g | h << 32]),
                _ => spread.copy_from_slice(&[a, b, c, d, e, f, g, h]),
            }
        }
        bytes
    }
}

/// The bitmaps of several workers, by page and then in the order of their stack ids.
pub struct Union<'a>(Vec<Bitmap<'a>>);

impl<'a> Union<'a> {
    pub fn of(parts: impl IntoIterator<Item = &'a Footprint>) -> Self {
        let mut bitmaps = Vec::new();
        for part in parts {
            for (&key, &start) in &part.chunks {
                let site = &part.sites[(key % (1 << SITE_BITS)) as usize];
                let pages = part.words[start..].chunks(words_per_bitmap(site.shift.min(MAX_SHIFT))).take(CHUNK_PAGES);
                let all = ((key >> SITE_BITS) * CHUNK_PAGES as u64..).zip(pages).map(|(page, words)| Bitmap {
                    page,
                    site,
                    words,
                });
                bitmaps.extend(all.filter(|bitmap| bitmap.words.iter().fold(0, |any, word| any | word) != 0));
            }
        }
        bitmaps.sort_by_key(|bitmap| bitmap.page);
        for in_page in bitmaps.chunk_by_mut(|a, b| a.page == b.page) {
            in_page.sort_unstable_by_key(|Bitmap { site, .. }| {
                (site.stack_id, site.class.writes(), site.clock, site.shift)
            });
        }
        Union(bitmaps)
    }

    /// Each page, with its bitmaps.
    pub fn pages(&self) -> impl Iterator<Item = (u64, &[Bitmap<'a>])> {
        self.0.chunk_by(|a, b| a.page == b.page).map(|bitmaps| (bitmaps[0].page, bitmaps))
    }
}

/// The bytes that any of `bitmaps` writes.
pub fn written_bytes(bitmaps: &[Bitmap]) -> Option<ByteSet> {
    let mut writers = bitmaps.iter().filter(|bitmap| bitmap.site.class.writes());
    let mut written = writers.next()?.bytes();
    writers.for_each(|bitmap| written.add(&bitmap.bytes()));
    Some(written)
}

/// Gives each byte of a page to the first of the sites that touch it alike, since one is enough to name a race.
pub fn first_sites(bitmaps: &[Bitmap], sites: &mut Vec<SiteBytes>) {
    sites.clear();
    let is_alike = |a: &Site, b: &Site| (a.class, a.clock) == (b.class, b.clock);
    for (index, leader) in bitmaps.iter().enumerate() {
        if bitmaps[..index].iter().any(|earlier| is_alike(earlier.site, leader.site)) {
            continue;
        }
        sites.push(SiteBytes { site: *leader.site, bytes: leader.bytes() });
        let mut taken = None;
        for bitmap in bitmaps[index + 1..].iter().filter(|bitmap| is_alike(bitmap.site, leader.site)) {
            let last = sites.len() - 1;
            let taken = taken.get_or_insert_with(|| sites[last].bytes.clone());
            if *taken == ByteSet::FULL {
                break;
            }
            let mut bytes = bitmap.bytes();
            bytes.subtract(taken);
            taken.add(&bytes);
            if sites[last].site == *bitmap.site {
                sites[last].bytes.add(&bytes);
            } else if !bytes.is_empty() {
                sites.push(SiteBytes { site: *bitmap.site, bytes });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::bytes::pages;

    #[test]
    fn a_bitmap_gives_back_the_bytes_at_any_granule() {
        let mut random = fastrand::Rng::with_seed(1);
        for shift in (0..=4).cycle().take(200) {
            let mut footprint = Footprint::default();
            let site = footprint.site(Site { stack_id: 1, class: AccessClass::READ, clock: 0, shift });
            let mut expected = [ByteSet::EMPTY; 2];
            for _ in 0..10 {
                let start = random.u64(..PAGE as u64 >> shift) << shift;
                let size = random.usize(1..100) << shift;
                let parts = || pages(start..start + size as u64);
                let is_repeated = parts().any(|(page, range)| expected[page as usize].intersects(&ByteSet::of(range)));
                assert_eq!(footprint.insert(site, start, size), is_repeated);
                parts().for_each(|(page, range)| expected[page as usize].insert(range));
            }
            assert!(
                Union::of([&footprint]).pages().all(|(page, bitmaps)| bitmaps[0].bytes() == expected[page as usize])
            );
        }
    }
}
