//! Barriers that live in shared memory, and count both arrivals and bytes.

/// The state of one. A phase ends when no arrival and no byte is outstanding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mbarrier(pub u64);

impl Mbarrier {
    const COUNT_BITS: u32 = 20;
    /// The outstanding arrivals are the low bits. Above them come those of each phase, and then the bytes.
    pub const COUNT: u64 = (1 << Self::COUNT_BITS) - 1;
    const BYTES_SHIFT: u32 = 2 * Self::COUNT_BITS;
    const BYTES: u64 = 2 * Self::COUNT + 1;
    /// A new barrier is its count times `EACH`, plus `VALID`.
    pub const EACH: u64 = 1 << Self::COUNT_BITS | 1;
    pub const VALID: u64 = 1 << 62;
    pub const PARITY_SHIFT: u32 = 63;
    /// In a change: later phases expect that many arrivals fewer.
    pub const LEAVING: u64 = 1 << 31;

    pub fn is_valid(self) -> bool {
        self.0 & Self::VALID != 0
    }

    /// Of the phase that is under way.
    pub fn parity(self) -> u64 {
        self.0 >> Self::PARITY_SHIFT
    }

    pub fn expected(self) -> u64 {
        self.0 >> Self::COUNT_BITS & Self::COUNT
    }

    /// In this phase, so far.
    pub fn arrivals(self) -> u64 {
        self.expected().wrapping_sub(self.0) & Self::COUNT
    }

    /// Negative if more have come than were announced.
    pub fn outstanding_bytes(self) -> i64 {
        (self.0 << (63 - Self::BYTES_SHIFT - Self::COUNT_BITS)) as i64 >> (63 - Self::COUNT_BITS)
    }

    /// The change that says that these bytes have come.
    pub fn delivery(bytes: u32) -> u64 {
        u64::from(bytes.wrapping_neg()) << 32
    }

    /// The state after a `change`, whose high word adds to the outstanding bytes and whose low word counts arrivals.
    pub fn after(self, change: u64) -> Mbarrier {
        let arrivals = change & Self::COUNT;
        let expected =
            self.expected().wrapping_sub(if change & Self::LEAVING != 0 { arrivals } else { 0 }) & Self::COUNT;
        let pending = self.0.wrapping_sub(arrivals) & Self::COUNT;
        let bytes = ((self.0 >> Self::BYTES_SHIFT) + (change >> 32)) & Self::BYTES;
        let kept = self.0 & (Self::VALID | 1 << Self::PARITY_SHIFT) | expected << Self::COUNT_BITS;
        let is_over = pending == 0 && bytes == 0 && change != 0 && self.is_valid();
        Mbarrier(if is_over {
            kept ^ 1 << Self::PARITY_SHIFT | expected
        } else {
            kept | bytes << Self::BYTES_SHIFT | pending
        })
    }
}
