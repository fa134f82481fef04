//! Puts the output of blocks that run at once into block order.
//!
//! The unit is a run: a range of blocks that one worker takes in order. The lowest unfinished run writes straight
//! through, and the other runs' output is held. Past a limit those runs wait, so memory stays bounded.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Host;
use crate::host::Output;

const MAX_HELD: usize = 8 << 20;
/// If the lowest run is silent for this long while other runs wait for it, it may be waiting for them.
const MAX_SILENCE: Duration = Duration::from_secs(1);

pub(super) struct Sequencer {
    host: Arc<dyn Host>,
    blocks_can_wait: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The first block of the lowest unfinished run.
    head: u64,
    /// The output of the other runs, by each one's first block.
    held: BTreeMap<u64, Output>,
    held_bytes: usize,
    /// From the first block of each finished run to the block after its last.
    finished: BTreeMap<u64, u64>,
    /// Since when runs have waited without output from the lowest run.
    silent_since: Option<Instant>,
}

impl Sequencer {
    pub fn new(host: Arc<dyn Host>, blocks_can_wait: bool) -> Self {
        Sequencer { host, blocks_can_wait, state: Mutex::default() }
    }

    /// Takes output from the run that starts at block `run`, and says whether too much is held.
    pub fn submit(&self, run: u64, output: Output) -> bool {
        let mut state = self.state.lock();
        if run == state.head {
            state.silent_since = None;
            output.write_to(&*self.host);
        } else {
            state.held_bytes += output.len();
            state.held.entry(run).or_default().append(output);
        }
        state.held_bytes > MAX_HELD
    }

    pub fn finish(&self, run: Range<u64>) {
        let state = &mut *self.state.lock();
        state.finished.insert(run.start, run.end);
        while let Some(next) = state.finished.remove(&state.head) {
            state.head = next;
            state.silent_since = None;
            if let Some(output) = state.held.remove(&next) {
                state.held_bytes -= output.len();
                output.write_to(&*self.host);
            }
        }
    }

    /// Whether the run that starts at block `run` has to wait before it continues.
    pub fn must_wait(&self, run: u64) -> bool {
        let mut state = self.state.lock();
        if run == state.head || state.held_bytes <= MAX_HELD {
            return false;
        }
        if self.blocks_can_wait && state.silent_since.get_or_insert_with(Instant::now).elapsed() > MAX_SILENCE {
            drop(state);
            self.flush();
        }
        true
    }

    /// Writes all the output that is held, though earlier blocks may print more.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        state.held_bytes = 0;
        std::mem::take(&mut state.held).into_values().for_each(|output| output.write_to(&*self.host));
    }
}
