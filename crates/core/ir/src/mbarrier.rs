//! The mbarrier: a barrier in shared memory that counts both arrivals and the bytes of async transactions.

/// The 64-bit state of an mbarrier. A phase completes when no arrival and no byte is pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mbarrier(pub u64);

impl Mbarrier {
    const COUNT_BITS: u32 = 20;
    /// The low bits hold the pending arrivals. Above them is the expected count of each phase, and then the bytes.
    pub const COUNT: u64 = (1 << Self::COUNT_BITS) - 1;
    const BYTES_SHIFT: u32 = 2 * Self::COUNT_BITS;
    const BYTES: u64 = 2 * Self::COUNT + 1;
    /// A new barrier is its count times `EACH`, plus `VALID`.
    pub const EACH: u64 = 1 << Self::COUNT_BITS | 1;
    pub const VALID: u64 = 1 << 62;
    /// `VALID` and a bit that is clear in every barrier, so that neither zeroes nor poison pass for one.
    const TAG: u64 = Self::VALID | 1 << 61;
    pub const PARITY_SHIFT: u32 = 63;
    /// A flag in a change, for `arrive_drop`: later phases expect that many arrivals fewer.
    pub const LEAVING: u64 = 1 << 31;

    pub fn is_valid(self) -> bool {
        self.0 & Self::TAG == Self::VALID
    }

    /// The parity of the current phase.
    pub fn parity(self) -> u64 {
        self.0 >> Self::PARITY_SHIFT
    }

    pub fn expected(self) -> u64 {
        self.0 >> Self::COUNT_BITS & Self::COUNT
    }

    /// The arrivals so far in the current phase.
    pub fn arrivals(self) -> u64 {
        self.expected().wrapping_sub(self.0) & Self::COUNT
    }

    /// The transaction count, which is negative if more bytes have completed than were expected.
    pub fn outstanding_bytes(self) -> i64 {
        (self.0 << (63 - Self::BYTES_SHIFT - Self::COUNT_BITS)) as i64 >> (63 - Self::COUNT_BITS)
    }

    /// The change that `complete_tx` makes for these bytes.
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
        let kept = self.0 & (Self::TAG | 1 << Self::PARITY_SHIFT) | expected << Self::COUNT_BITS;
        let is_over = pending == 0 && bytes == 0 && change != 0 && self.is_valid();
        Mbarrier(if is_over {
            kept ^ 1 << Self::PARITY_SHIFT | expected
        } else {
            kept | bytes << Self::BYTES_SHIFT | pending
        })
    }
}
