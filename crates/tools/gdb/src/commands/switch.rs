//! `cuda thread`, `cuda block` and the like, which move the focus.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lanescope_debug_protocol::{CodeLocation, Report, Request, Thread, linear_index};
use lanescope_engine::WARP_SIZE;
use lanescope_report::Triple;

use super::NO_KERNEL;
use crate::target::Target;

/// How long the launch may run in search of a thread.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);

/// Splits coordinates such as `block (1,2) thread 3` into keywords, each with the numbers after it.
fn parse(text: &str) -> Result<Vec<(&str, Vec<u32>)>> {
    let mut clauses = Vec::<(&str, Vec<u32>)>::new();
    for word in text.split(|c: char| c.is_whitespace() || "(),".contains(c)).filter(|word| !word.is_empty()) {
        match (word.parse(), clauses.last_mut()) {
            (Ok(number), Some((_, numbers))) => numbers.push(number),
            _ if ["kernel", "block", "thread", "warp", "lane"].contains(&word) => clauses.push((word, Vec::new())),
            _ => bail!("`{word}` is neither a number nor one of kernel, block, thread, warp and lane."),
        }
    }
    Ok(clauses)
}

/// The linear index of the coordinates `numbers` within the dimensions `size`. `what` names them in the error.
fn checked_index(what: &str, numbers: &[u32], size: [u32; 3]) -> Result<u64> {
    let index = [0, 1, 2].map(|axis| numbers.get(axis).copied().unwrap_or(0));
    let is_inside = numbers.len() <= 3 && index.iter().zip(size).all(|(&at, size)| at < size);
    ensure!(is_inside, "There is no {what} {}: the size is {}.", Triple(index), Triple(size));
    Ok(linear_index(index, size))
}

impl Target {
    /// Moves the focus to `coordinates`, and returns the message that says where it is.
    pub(super) fn switch(&mut self, coordinates: &str) -> Result<String> {
        let from = self.run.focus.thread();
        let (launch, _) = self.launch().context(NO_KERNEL)?;
        let mut to = from;
        let threads = launch.config.threads_per_block();
        for (what, numbers) in parse(coordinates)?.into_iter().filter(|(_, numbers)| !numbers.is_empty()) {
            let index_below = |count| checked_index(what, &numbers, [count, 1, 1]).map(|number| number as u32);
            match what {
                "block" => to.block = checked_index(what, &numbers, launch.config.grid)?,
                "thread" => to.rank = checked_index(what, &numbers, launch.config.block)? as u32,
                "warp" => to.rank = index_below(threads.div_ceil(WARP_SIZE))? * WARP_SIZE + to.rank % WARP_SIZE,
                "lane" => to.rank = to.rank - to.rank % WARP_SIZE + index_below(WARP_SIZE)?,
                // The keyword that is left is `kernel`.
                _ => ensure!(u64::from(numbers[0]) == launch.ordinal, "Only kernel {} is running.", launch.ordinal),
            }
        }
        let warp = to.rank / WARP_SIZE;
        let lane = to.rank % WARP_SIZE;
        ensure!(to.rank < threads, "Warp {warp} has no lane {lane}.");
        let place = format!("kernel {}, {}, warp {warp}, lane {lane}", launch.ordinal, launch.thread_label(to));
        if to == from {
            return Ok(place);
        }
        let how_reached = self.reach(to)?;
        self.focus_on(to);
        Ok(format!("[Switching focus to {place}{how_reached}]"))
    }

    /// If `thread` has not begun or has exited, runs the launch forward or backward until that thread is at the focus's
    /// location. Returns the words that tell the user so.
    fn reach(&mut self, thread: Thread) -> Result<&'static str> {
        let focus = self.run.focus.thread();
        let launch = self.run.launch.as_mut().context(NO_KERNEL)?;
        let focus_location = launch.thread_state(focus).and_then(|state| state.locations.last().copied());
        let focus_location = focus_location.unwrap_or(self.modules.get(launch.module).location(0));
        let thread_location =
            launch.threads(thread.block, thread.rank..thread.rank + 1).pop().map(|state| state.locations[0]);
        // A thread at the first instruction of a function counts as not begun, unless the focus is there too.
        let has_begun = |location: CodeLocation| {
            location == focus_location
                || self
                    .modules
                    .function_at(location)
                    .is_none_or(|function| function.scope.code.start != location.offset)
        };
        if thread_location.is_some_and(has_begun) {
            return Ok("");
        }
        let is_ahead = thread_location.is_some() || thread.block >= launch.progress().started_blocks;
        let has_arrived = matches!(
            launch.link.ask_with_timeout(&Request::Visit(thread, focus_location), SEARCH_TIMEOUT)?,
            Report::Done(true)
        );
        ensure!(
            has_arrived,
            "Cannot reach {}: {}.",
            launch.thread_label(thread),
            if is_ahead { "the kernel faults first, or takes too long" } else { "it exited too long ago" }
        );
        Ok(if is_ahead { ", by running forward" } else { ", by running backward" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coordinates_come_with_or_without_brackets() {
        let expected = [("block", vec![1, 2]), ("thread", vec![3, 0, 0]), ("lane", vec![])];
        for text in ["block (1,2) thread (3, 0, 0) lane", "block 1,2\tthread(3,0,0) lane"] {
            assert_eq!(parse(text).unwrap(), expected);
        }
        assert!(parse("thread -1").is_err() && parse("7").is_err() && checked_index("", &[0; 4], [1; 3]).is_err());
    }
}
