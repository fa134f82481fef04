//! Random copies in random streams, against the transitive closure of their order.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use lanescope_check::{Checker, Origin, Piece, Queue, Role, StreamPosition, Transfer};
use lanescope_engine::{Kind, Memory, Simd};

const STREAMS: usize = 5;
const SIZE: usize = 3 * 4096;

struct Access {
    bytes: Range<usize>,
    writes: bool,
    position: StreamPosition,
    /// The accesses that happen before this one, and itself.
    past: BTreeSet<usize>,
}

/// Runs until the first race, which the checker must report at once. Returns whether there was one.
fn ends_in_a_race(seed: u64) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let memory = Arc::new(Memory::new(1 << 20));
    let buffer = memory.allocate(SIZE as u64, Kind::Device, None).unwrap();
    let checker = Checker::new(Simd::best(), memory);
    checker.allocated(buffer.extent(), Origin::System);
    let mut accesses: Vec<Access> = Vec::new();
    let mut pasts = vec![BTreeSet::new(); STREAMS];
    for _ in 0..30 {
        let stream = random.usize(..STREAMS);
        let queue = Queue { stream: stream as u64 + 2, context: 1, role: Role::NonBlocking };
        let writes = random.u8(..6) == 0;
        // A writer waits for most of what has come before it.
        for earlier in accesses.iter().filter(|_| random.u8(..16) < if writes { 15 } else { 12 }) {
            if writes || earlier.writes {
                checker.streams().wait_for(queue, &earlier.position);
                pasts[stream].extend(&earlier.past);
            }
        }
        let start = random.usize(..SIZE);
        let bytes = start..random.usize(start..SIZE) + 1;
        let is_racing = accesses.iter().enumerate().any(|(index, old)| {
            let overlaps = old.bytes.start < bytes.end && bytes.start < old.bytes.end;
            overlaps && (writes || old.writes) && !pasts[stream].contains(&index)
        });
        let position = checker.streams().mark(queue);
        let address = Some(buffer.address() + start as u64);
        let piece = Piece { to: address.filter(|_| writes), from: address.filter(|_| !writes), size: bytes.len() };
        let found = checker.transfer(position.clone(), Transfer::Compute, [piece]);
        assert_eq!(!found.is_empty(), is_racing, "seed {seed}");
        if is_racing {
            return true;
        }
        pasts[stream].insert(accesses.len());
        accesses.push(Access { bytes, writes, position, past: pasts[stream].clone() });
    }
    false
}

#[test]
fn races_between_streams_are_those_of_the_closure() {
    let racing = crate::seeds().filter(|&seed| ends_in_a_race(seed)).count();
    let total = crate::seeds().count();
    assert!((total / 10..total * 9 / 10).contains(&racing), "{racing} of {total} race");
}
