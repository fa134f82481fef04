//! The card that programs see. Its limits do not depend on the host, so that a program chooses the same launch shapes
//! on every machine.

use std::fmt;
use std::str::FromStr;

pub const NAME: &str = "lanescope CPU";
/// Names the card, as in `sm_90`.
pub const VARIABLE: &str = "LANESCOPE_DEVICE";
/// The most cards that a program can be shown.
pub const MOST: u8 = 16;
pub const MULTIPROCESSORS: u32 = 16;
pub const WARP_SIZE: u32 = 32;

pub const THREADS_PER_BLOCK: u32 = 1024;
pub const BLOCK_SIZE: [u32; 3] = [1024, 1024, 64];
pub const GRID_SIZE: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// A larger cluster must be asked for with an attribute.
pub const PORTABLE_CLUSTER: u32 = 8;

pub const SHARED_PER_BLOCK: u32 = 48 << 10;
pub const AMD_SHARED_PER_BLOCK: u32 = 64 << 10;
pub const CONSTANT_MEMORY: u32 = 64 << 10;
pub const LOCAL_PER_THREAD: u32 = 512 << 10;

pub const REGISTERS_PER_MULTIPROCESSOR: u32 = 64 << 10;
/// The count for a kernel that comes without a cubin. It is the most that never limits a launch or occupancy.
pub const ASSUMED_REGISTERS: u32 = 32;

/// The longest side of an array, and the most texels of a texture over flat memory.
pub const IMAGE_SIDE: u32 = 1 << 17;
pub const FLAT_TEXTURE: u32 = 1 << 28;
pub const TEXTURE_ALIGNMENT: u32 = 512;
pub const TEXTURE_PITCH_ALIGNMENT: u32 = 32;

pub const PITCH_ALIGNMENT: u64 = 512;
/// Stream priorities, from the least urgent to the most. They are kept and reported, and change no order.
pub const PRIORITY_RANGE: [i32; 2] = [0, -5];

/// What differs between generations.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    /// The number in `sm_80`.
    pub architecture: u32,
    /// Of one multiprocessor.
    pub threads: u32,
    pub blocks: u32,
    pub shared: u32,
    /// The shared memory that the system takes for each block.
    pub reserved_shared: u32,
}

const fn card(architecture: u32, threads: u32, blocks: u32, shared_kib: u32) -> Card {
    let reserved_shared = if architecture >= 80 { 1 << 10 } else { 0 };
    Card { architecture, threads, blocks, shared: shared_kib << 10, reserved_shared }
}

pub(crate) const DEFAULT: Card = card(80, 2048, 32, 164);
const CARDS: [Card; 11] = [
    card(75, 1024, 16, 64),
    DEFAULT,
    card(86, 1536, 16, 100),
    card(87, 1536, 16, 164),
    card(89, 1536, 24, 100),
    card(90, 2048, 32, 228),
    card(100, 2048, 32, 228),
    card(103, 2048, 32, 228),
    card(110, 1536, 24, 228),
    card(120, 1536, 24, 100),
    card(121, 1536, 24, 100),
];

impl Card {
    /// The limits for HIP's kernels.
    pub const AMD: Card = Card { shared: AMD_SHARED_PER_BLOCK, reserved_shared: 0, ..DEFAULT };

    /// The GPU that code for `architecture` runs on: the one that the user has `chosen`, or else the default, or a newer
    /// GPU if the code needs that.
    pub fn for_code(architecture: u32, chosen: Option<Card>) -> Card {
        let newer = CARDS.into_iter().rfind(|card| (DEFAULT.architecture..=architecture).contains(&card.architecture));
        // It keeps what programs have been promised.
        let own = newer.map(|card| {
            if card.shared < DEFAULT.shared { Card { architecture: card.architecture, ..DEFAULT } } else { card }
        });
        chosen.or(own).unwrap_or(DEFAULT)
    }

    pub fn is_hopper_or_later(self) -> bool {
        self.architecture >= 90
    }

    /// What a block may have once its kernel has asked for more.
    pub fn shared_per_block_opt_in(self) -> u32 {
        self.shared - self.reserved_shared
    }

    /// The named barriers of a multiprocessor, on the cards where they can limit occupancy.
    pub fn barriers(self) -> Option<u32> {
        self.is_hopper_or_later().then_some(if self.architecture <= 100 { 2 * self.blocks } else { self.blocks })
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sm_{}", self.architecture)
    }
}

impl FromStr for Card {
    type Err = String;

    fn from_str(name: &str) -> Result<Card, String> {
        let known = CARDS.into_iter().find(|card| card.to_string() == name);
        known.ok_or_else(|| format!("the devices are {}", CARDS.map(|card| card.to_string()).join(", ")))
    }
}
