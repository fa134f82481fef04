//! A vector clock with any number of entries.
//!
//! It is a persistent trie, so a copy is free, and joining two clocks costs only as much as they differ. That is what
//! lets a million threads pass one lock.

use std::sync::Arc;

/// A time for each key, which is 0 unless it has been raised.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<Node>>);

enum Node {
    Leaf { hash: u64, time: u64 },
    Fork([Clock; 2]),
}

/// One to one, and spreads neighbouring keys over the top bits.
fn hash(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn side(hash: u64, depth: u32) -> usize {
    (hash >> (63 - depth) & 1) as usize
}

impl Clock {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether they are one and the same, which equal clocks need not be.
    pub fn is(&self, other: &Clock) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn get(&self, key: u64) -> u64 {
        let wanted = hash(key);
        let mut clock = self;
        let mut depth = 0;
        loop {
            match clock.0.as_deref() {
                Some(Node::Fork(sides)) => (clock, depth) = (&sides[side(wanted, depth)], depth + 1),
                Some(&Node::Leaf { hash, time }) if hash == wanted => return time,
                _ => return 0,
            }
        }
    }

    pub fn raise(&mut self, key: u64, time: u64) {
        if time > self.get(key) {
            self.join(&Clock(Some(Arc::new(Node::Leaf { hash: hash(key), time }))));
        }
    }

    #[inline]
    pub fn join(&mut self, other: &Clock) {
        if !other.is_empty() && !self.is(other) {
            *self = self.joined(other, 0);
        }
    }

    fn joined(&self, other: &Clock, depth: u32) -> Clock {
        match (self.0.as_deref(), other.0.as_deref()) {
            (None, _) => return other.clone(),
            _ if other.is_empty() || self.is(other) => return self.clone(),
            (Some(Node::Leaf { hash: a, time: ours }), Some(Node::Leaf { hash: b, time: theirs })) if a == b => {
                return if ours > theirs { self } else { other }.clone();
            }
            _ => {}
        }
        let ours = self.sides(depth);
        let theirs = other.sides(depth);
        let sides = [0, 1].map(|side| ours[side].joined(theirs[side], depth + 1));
        let equals = |others: [&Clock; 2]| sides[0].is(others[0]) && sides[1].is(others[1]);
        match () {
            () if equals(theirs) => other.clone(),
            () if equals(ours) => self.clone(),
            () => Clock(Some(Arc::new(Node::Fork(sides)))),
        }
    }

    fn sides(&self, depth: u32) -> [&Clock; 2] {
        static EMPTY: Clock = Clock(None);
        match self.0.as_deref() {
            Some(Node::Fork(sides)) => sides.each_ref(),
            Some(&Node::Leaf { hash, .. }) if side(hash, depth) == 0 => [self, &EMPTY],
            _ => [&EMPTY, self],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_an_array() {
        const KEYS: usize = 50;
        let mut random = fastrand::Rng::with_seed(1);
        let mut clocks = vec![(Clock::default(), [0; KEYS]); 6];
        for step in 0..5000 {
            let (other, others) = clocks[random.usize(..6)].clone();
            let (clock, times) = &mut clocks[random.usize(..6)];
            let key = random.usize(..KEYS);
            let time = random.u64(..=step);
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
