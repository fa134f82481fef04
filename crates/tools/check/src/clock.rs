//! A vector clock with any number of entries.
//!
//! The clock is a persistent trie, so a copy is free, and joining two clocks costs only as much as they differ. That
//! is what lets a million threads pass one lock.

use std::cmp::Ordering;
use std::sync::Arc;

/// A time for each key, which is 0 unless it has been raised.
#[derive(Clone, Default)]
pub struct VectorClock(Option<Arc<Node>>);

enum Node {
    Leaf { hash: u64, time: u64 },
    Fork([VectorClock; 2]),
}

/// A bijection that spreads neighbouring keys over the top bits.
fn hash(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn child_index(hash: u64, depth: u32) -> usize {
    (hash >> (63 - depth) & 1) as usize
}

impl VectorClock {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether both clocks point to the same trie. Equal clocks need not.
    pub fn ptr_eq(&self, other: &VectorClock) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn get(&self, key: u64) -> u64 {
        let wanted = hash(key);
        let mut clock = self;
        let mut depth = 0;
        loop {
            match clock.0.as_deref() {
                Some(Node::Fork(children)) => {
                    clock = &children[child_index(wanted, depth)];
                    depth += 1;
                }
                Some(&Node::Leaf { hash, time }) if hash == wanted => return time,
                _ => return 0,
            }
        }
    }

    /// Sets the time of `key` to at least `time`.
    pub fn raise(&mut self, key: u64, time: u64) {
        if time > self.get(key) {
            self.join(&VectorClock(Some(Arc::new(Node::Leaf { hash: hash(key), time }))));
        }
    }

    /// Takes the maximum of the two clocks for each key.
    #[inline]
    pub fn join(&mut self, other: &VectorClock) {
        if !other.is_empty() && !self.ptr_eq(other) {
            *self = self.joined(other, 0);
        }
    }

    /// Whether no time of `other` is later than this clock's.
    pub fn includes(&self, other: &VectorClock) -> bool {
        self.includes_from(other, 0)
    }

    fn includes_from(&self, other: &VectorClock, depth: u32) -> bool {
        match (self.0.as_deref(), other.0.as_deref()) {
            _ if other.is_empty() || self.ptr_eq(other) => true,
            (None, _) => false,
            (Some(Node::Leaf { hash: a, time: ours }), Some(Node::Leaf { hash: b, time: theirs })) => {
                a == b && ours >= theirs
            }
            _ => (0..2).all(|index| self.children(depth)[index].includes_from(other.children(depth)[index], depth + 1)),
        }
    }

    fn joined(&self, other: &VectorClock, depth: u32) -> VectorClock {
        match (self.0.as_deref(), other.0.as_deref()) {
            (None, _) => return other.clone(),
            _ if other.is_empty() || self.ptr_eq(other) => return self.clone(),
            (Some(Node::Leaf { hash: a, time: ours }), Some(Node::Leaf { hash: b, time: theirs })) if a == b => {
                return match ours.cmp(theirs) {
                    Ordering::Less => other,
                    Ordering::Equal => self.or_equal(other),
                    Ordering::Greater => self,
                }
                .clone();
            }
            _ => {}
        }
        let ours = self.children(depth);
        let theirs = other.children(depth);
        let children = [0, 1].map(|index| ours[index].joined(theirs[index], depth + 1));
        let equals = |others: [&VectorClock; 2]| children[0].ptr_eq(others[0]) && children[1].ptr_eq(others[1]);
        match (equals(ours), equals(theirs)) {
            (true, true) => self.or_equal(other).clone(),
            (true, false) => self.clone(),
            (false, true) => other.clone(),
            (false, false) => VectorClock(Some(Arc::new(Node::Fork(children)))),
        }
    }

    /// Chooses between two equal clocks, the same way in either order. So clocks that are joined come to share nodes.
    fn or_equal<'a>(&'a self, other: &'a VectorClock) -> &'a VectorClock {
        std::cmp::min_by_key(self, other, |clock| clock.0.as_ref().map(Arc::as_ptr))
    }

    /// The two subtries at `depth`. A leaf acts as a fork with one empty child.
    fn children(&self, depth: u32) -> [&VectorClock; 2] {
        static EMPTY: VectorClock = VectorClock(None);
        match self.0.as_deref() {
            Some(Node::Fork(children)) => children.each_ref(),
            Some(&Node::Leaf { hash, .. }) if child_index(hash, depth) == 0 => [self, &EMPTY],
            _ => [&EMPTY, self],
        }
    }
}

/// Remembers the latest joins. A polling loop repeats the same few, and so do the lanes of a warp.
#[derive(Default)]
pub struct JoinCache {
    /// The two operands and the result of each.
    joins: [[VectorClock; 3]; 8],
    oldest: usize,
}

impl JoinCache {
    pub fn join(&mut self, clock: &mut VectorClock, other: &VectorClock) {
        if clock.is_empty() || other.is_empty() || clock.ptr_eq(other) {
            return clock.join(other);
        }
        if let Some([.., result]) = self.joins.iter().find(|[a, b, _]| a.ptr_eq(clock) && b.ptr_eq(other)) {
            return clock.clone_from(result);
        }
        let before = clock.clone();
        clock.join(other);
        self.joins[self.oldest] = [before, other.clone(), clock.clone()];
        self.oldest = (self.oldest + 1) % self.joins.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_an_array() {
        const KEYS: usize = 50;
        let mut random = fastrand::Rng::with_seed(1);
        let mut clocks = vec![(VectorClock::default(), [0; KEYS]); 6];
        for step in 0..5000 {
            let (other, others) = clocks[random.usize(..6)].clone();
            let (clock, times) = &mut clocks[random.usize(..6)];
            let key = random.usize(..KEYS);
            let time = random.u64(..=step);
            assert_eq!(clock.includes(&other), (0..KEYS).all(|key| times[key] >= others[key]));
            if random.u8(..4) == 0 {
                clock.join(&other);
                *times = std::array::from_fn(|key| times[key].max(others[key]));
            } else {
                clock.raise((key as u64) << 11, time);
                times[key] = times[key].max(time);
            }
            assert_eq!(std::array::from_fn(|key| clock.get((key as u64) << 11)), *times);
        }
    }
}
