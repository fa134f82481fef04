//! The seeded rounds of a fuzzing test. `SEED` numbers the first, and `MINUTES` replaces the test's own count.

use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;

/// Gives each round its own source of chance, so that `SEED` can repeat one alone.
pub struct Rounds {
    first: u64,
    done: u64,
    count: u64,
    limit: Option<Duration>,
    start: Instant,
    round_start: Instant,
    slowest: (Duration, u64),
}

pub fn rounds(count: u64) -> Rounds {
    let setting = |name| env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let (first, start) = (setting("SEED").unwrap_or(0), Instant::now());
    let limit = setting("MINUTES").map(|minutes| Duration::from_secs(60 * minutes));
    Rounds { first, done: 0, count, limit, start, round_start: start, slowest: (Duration::ZERO, first) }
}

impl Rounds {
    fn seed(&self) -> u64 {
        (self.first + self.done).saturating_sub(1)
    }
}

impl Iterator for Rounds {
    type Item = Rng;

    fn next(&mut self) -> Option<Rng> {
        let now = Instant::now();
        self.slowest = self.slowest.max((now - std::mem::replace(&mut self.round_start, now), self.seed()));
        self.limit.map_or(self.done < self.count, |limit| now - self.start < limit).then(|| {
            self.done += 1;
            Rng::with_seed(self.seed())
        })
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("SEED={} repeats this failure", self.seed());
        } else {
            println!("{} rounds; the slowest took {:.1?} (SEED={})", self.done, self.slowest.0, self.slowest.1);
        }
    }
}
