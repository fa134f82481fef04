//! Happens-before between work in streams. The order follows from the program's API calls alone, whatever the timing.

use std::collections::VecDeque;

use foldhash::HashMap;
use lanescope_debuginfo::HostTrace;

use crate::clock::VectorClock;

/// How a stream is ordered against the others of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The legacy default stream. It and the blocking streams wait for each other's earlier work.
    Legacy,
    Blocking,
    NonBlocking,
}

/// Identifies a stream, and says how it is ordered.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    /// The legacy stream has its context's number.
    pub stream: u64,
    pub context: u64,
    pub role: Role,
}

/// A position in a stream, with everything that is ordered before it.
#[derive(Clone)]
pub struct StreamPosition {
    /// The stream's key in vector clocks.
    pub(crate) stream: u64,
    /// Unique on the device, and rising in the order of the API calls. 0 for the end of a context.
    pub(crate) number: u64,
    /// For each stream, the `number` of the latest position that is ordered before or at this one.
    clock: VectorClock,
    /// Where the host asked for the work. Empty while the program has only one stream.
    pub trace: HostTrace,
}

impl StreamPosition {
    pub(crate) fn precedes(&self, other: &StreamPosition) -> bool {
        other.clock.get(self.stream) >= self.number
    }
}

#[derive(Default)]
pub struct Streams {
    /// The `number` of the latest position.
    last_number: u64,
    /// For each stream, its key in vector clocks, and what its next work waits for.
    tails: HashMap<u64, (u64, VectorClock)>,
    /// The key and the last position of each destroyed stream. A new stream can reuse the key once the host has waited
    /// for that position.
    closed: VecDeque<(u64, u64)>,
    /// For each context, the clock of the work in its blocking streams, and the clock of all its work.
    contexts: HashMap<u64, [VectorClock; 2]>,
    /// What any host thread has waited for. Synchronisation between host threads cannot be seen, so they count as one.
    host: VectorClock,
    has_several: bool,
}

impl Streams {
    /// Whether all work so far is in order because there is only one stream.
    pub fn is_serial(&self) -> bool {
        !self.has_several
    }

    /// Records that the program has created a stream.
    pub fn open(&mut self) {
        self.has_several = true;
    }

    /// Records that the program has destroyed a stream.
    pub fn close(&mut self, stream: u64) {
        self.closed.extend(self.tails.remove(&stream).map(|(key, clock)| (key, clock.get(key))));
    }

    fn tail(&mut self, stream: u64) -> &mut (u64, VectorClock) {
        let Streams { tails, closed, host, .. } = self;
        tails.entry(stream).or_insert_with(|| {
            let mut oldest = closed.pop_front();
            closed.extend(oldest.take_if(|&mut (key, last)| host.get(key) < last));
            (oldest.map_or(stream, |(key, _)| key), VectorClock::default())
        })
    }

    /// Gives new work its position, with the host's backtrace.
    pub fn enqueue(&mut self, queue: Queue) -> StreamPosition {
        let position = self.mark(queue);
        StreamPosition {
            trace: if self.has_several { HostTrace::capture() } else { HostTrace::of_script() },
            ..position
        }
    }

    /// Appends a position to a stream, after all of its work so far.
    pub fn mark(&mut self, Queue { stream, context, role }: Queue) -> StreamPosition {
        let (key, mut clock) = self.tail(stream).clone();
        let [blocking, all] = self.contexts.entry(context).or_default();
        clock.join(&self.host);
        match role {
            Role::Legacy => clock.join(blocking),
            Role::Blocking => self.tails.get(&context).into_iter().for_each(|(_, legacy)| clock.join(legacy)),
            Role::NonBlocking => {}
        }
        self.last_number += 1;
        clock.raise(key, self.last_number);
        if role == Role::Blocking {
            blocking.join(&clock);
        }
        all.join(&clock);
        self.tails.insert(stream, (key, clock.clone()));
        self.has_several |= self.tails.len() > 1;
        StreamPosition { stream: key, number: self.last_number, clock, trace: HostTrace::default() }
    }

    /// Makes later work in `queue` wait for `position`, as `cudaStreamWaitEvent` does.
    pub fn wait_for(&mut self, queue: Queue, position: &StreamPosition) {
        self.tail(queue.stream).1.join(&position.clock);
        self.mark(queue);
    }

    /// The position after all the work of a context.
    pub fn end_of(&self, context: u64) -> StreamPosition {
        let clock = self.contexts.get(&context).map(|[_, all]| all.clone()).unwrap_or_default();
        StreamPosition { stream: context, number: 0, clock, trace: HostTrace::default() }
    }

    /// Records that the host has waited for `position`.
    pub fn host_waited(&mut self, position: &StreamPosition) {
        self.host.join(&position.clock);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_stream_gives_up_its_key_once_the_host_has_waited_for_it() {
        let mut streams = Streams::default();
        let mut use_once = |stream, is_awaited| {
            let position = streams.mark(Queue { stream, context: 1, role: Role::NonBlocking });
            if is_awaited {
                streams.host_waited(&position);
            }
            streams.close(stream);
            position
        };
        let [first, second, third] =
            [(2, true), (3, false), (4, false)].map(|(stream, awaited)| use_once(stream, awaited));
        assert!(first.stream == second.stream && first.precedes(&second));
        assert!(third.stream != second.stream && !second.precedes(&third));
    }
}
