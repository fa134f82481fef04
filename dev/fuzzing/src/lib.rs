//! The seeded rounds of a fuzzing test. `SEED` numbers the first, and `MINUTES` replaces the test's own count.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// A run goes on after a failure, since the next may be of another kind.
const MAX_FAILURES: usize = 10;

/// Gives each round its own source of chance, so that `SEED` can repeat one alone.
pub fn fuzz(rounds: u64, mut round: impl FnMut(&mut Rng)) {
    let setting = |name| env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let first = setting("SEED").unwrap_or(0);
    let limit = setting("MINUTES").map(|it| Duration::from_secs(60 * it));
    let start = Instant::now();
    let mut seed = first;
    let mut slowest = (Duration::ZERO, first);
    let mut failures = Vec::new();
    loop {
        let before = start.elapsed();
        if catch_unwind(AssertUnwindSafe(|| round(&mut Rng::with_seed(seed)))).is_err() {
            failures.push(seed);
        }
        slowest = slowest.max((start.elapsed() - before, seed));
        seed += 1;
        if limit.map_or(seed - first >= rounds, |limit| start.elapsed() > limit) || failures.len() == MAX_FAILURES {
            break;
        }
    }
    println!("{} rounds; the slowest took {:.1?} (SEED={})", seed - first, slowest.0, slowest.1);
    assert!(failures.is_empty(), "each of these fails as SEED: {failures:?}");
}
