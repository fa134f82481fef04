//! Which work in streams is sure to come before which, as the program's calls say and whatever the timing.

use std::collections::VecDeque;

use foldhash::HashMap;
use lanescope_debuginfo::HostTrace;

use crate::clock::Clock;

/// How a stream is ordered against the others of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It and the blocking streams wait for each other's earlier work.
    Legacy,
    Blocking,
    NonBlocking,
}

#[derive(Clone, Copy, Debug)]
pub struct Queue {
    /// The legacy stream has its context's number.
    pub stream: u64,
    pub context: u64,
    pub role: Role,
}

/// A place in a stream.
#[derive(Clone)]
pub struct StreamPosition {
    /// Its stream's key in clocks.
    pub(crate) stream: u64,
    pub(crate) number: u64,
    /// For each stream, the latest turn that comes before this one.
    clock: Clock,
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
    turns: u64,
    /// For each stream, its key in clocks, and what its next work waits for.
    tails: HashMap<u64, (u64, Clock)>,
    /// The key and the last turn of each closed stream. Once the host has seen that pass, a new one can take the key.
    closed: VecDeque<(u64, u64)>,
    /// For each context, the work in its blocking streams, and all of its work.
    contexts: HashMap<u64, [Clock; 2]>,
    /// What any host thread has waited for. Their own synchronisation cannot be seen, so they count as one.
    host: Clock,
    has_several: bool,
}

impl Streams {
    /// Whether all work so far is in order because there is only one stream.
    pub fn is_serial(&self) -> bool {
        !self.has_several
    }

    /// Takes note that the program has made a stream.
    pub fn open(&mut self) {
        self.has_several = true;
    }

    pub fn close(&mut self, stream: u64) {
        self.closed.extend(self.tails.remove(&stream).map(|(key, clock)| (key, clock.get(key))));
    }

    fn tail(&mut self, stream: u64) -> &mut (u64, Clock) {
        let Streams { tails, closed, host, .. } = self;
        tails.entry(stream).or_insert_with(|| {
            let mut oldest = closed.pop_front();
            closed.extend(oldest.take_if(|&mut (key, last)| host.get(key) < last));
            (oldest.map_or(stream, |(key, _)| key), Clock::default())
        })
    }

    pub fn enqueue(&mut self, queue: Queue) -> StreamPosition {
        let position = self.mark(queue);
        StreamPosition {
            trace: if self.has_several { HostTrace::capture() } else { HostTrace::of_script() },
            ..position
        }
    }

    /// The place after all that a stream holds.
    pub fn mark(&mut self, Queue { stream, context, role }: Queue) -> StreamPosition {
        let (key, mut clock) = self.tail(stream).clone();
        let [blocking, all] = self.contexts.entry(context).or_default();
        clock.join(&self.host);
        match role {
            Role::Legacy => clock.join(blocking),
            Role::Blocking => self.tails.get(&context).into_iter().for_each(|(_, legacy)| clock.join(legacy)),
            Role::NonBlocking => {}
        }
        self.turns += 1;
        clock.raise(key, self.turns);
        if role == Role::Blocking {
            blocking.join(&clock);
        }
        all.join(&clock);
        self.tails.insert(stream, (key, clock.clone()));
        self.has_several |= self.tails.len() > 1;
        StreamPosition { stream: key, number: self.turns, clock, trace: HostTrace::default() }
    }

    /// Later work in `queue` waits for `turn`.
    pub fn hold(&mut self, queue: Queue, position: &StreamPosition) {
        self.tail(queue.stream).1.join(&position.clock);
        self.mark(queue);
    }

    /// The place after all the work of a context.
    pub fn end_of(&self, context: u64) -> StreamPosition {
        let clock = self.contexts.get(&context).map(|[_, all]| all.clone()).unwrap_or_default();
        StreamPosition { stream: context, number: 0, clock, trace: HostTrace::default() }
    }

    /// The host has seen `turn` pass.
    pub fn reach(&mut self, position: &StreamPosition) {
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
                streams.reach(&position);
            }
            streams.close(stream);
            position
        };
        let [first, second, third] = [(2, true), (3, false), (4, false)].map(|(stream, it)| use_once(stream, it));
        assert!(first.stream == second.stream && first.precedes(&second));
        assert!(third.stream != second.stream && !second.precedes(&third));
    }
}
