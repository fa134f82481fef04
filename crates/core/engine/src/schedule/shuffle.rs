//! Orders that look random, and depend on a seed alone.

/// Scrambles the bits of `x`, as SplitMix64 does.
pub(super) fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// Where `index` goes when `0..count` is shuffled. It takes no memory, since a grid can have billions of blocks.
pub(super) fn permute(mut index: u64, count: u64, seed: u64) -> u64 {
    let half = count.next_power_of_two().ilog2().div_ceil(2);
    let ones = (1 << half) - 1;
    // A Feistel network permutes the next power of four, and following it leads back into the range.
    loop {
        for round in 0..4 {
            let high = index >> half;
            let low = index & ones;
            index = low << half | (high ^ mix(mix(seed).wrapping_add(low << 2 | round))) & ones;
        }
        if index < count {
            return index;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_loses_nothing_and_follows_its_seed() {
        let order = |count, seed| (0..count).map(|index| permute(index, count, seed)).collect::<Vec<_>>();
        for count in [1, 2, 3, 17, 64, 1000] {
            let mut sorted = order(count, 7);
            sorted.sort_unstable();
            assert!(sorted.into_iter().eq(0..count));
        }
        assert_ne!(order(64, 1), order(64, 2));
    }
}
