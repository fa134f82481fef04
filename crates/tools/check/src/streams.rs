//! Happens-before between work in streams.
//!
//! The order follows from the program's API calls, whatever the timing. A kernel can add to it while it runs, by
//! acquiring a flag from another stream. Such a *handoff* reaches later work when that is [resolved](Streams::resolve).

use std::collections::VecDeque;
use std::thread::{self, ThreadId};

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
    /// Unique on the device, and rising in the order of the API calls. 0 for the end of a context, and for the host.
    pub(crate) number: u64,
    /// For each stream, the `number` of the latest position that is ordered before or at this one.
    clock: VectorClock,
    /// For a programmatic dependent launch: what is ordered before its threads until they wait for the kernel before.
    pub(crate) early_clock: Option<VectorClock>,
    /// Where the host asked for the work.
    pub trace: HostTrace,
}

impl StreamPosition {
    pub(crate) fn precedes(&self, other: &StreamPosition) -> bool {
        self.is_in(&other.clock)
    }

    /// Whether the position comes from [`Streams::fork`].
    pub(crate) fn is_forked(&self) -> bool {
        self.stream >= NESTED_KEYS
    }

    pub(crate) fn is_in(&self, clock: &VectorClock) -> bool {
        clock.get(self.stream) >= self.number
    }

    pub(crate) fn clock(&self) -> &VectorClock {
        &self.clock
    }

    /// This position, with `others` ordered before whatever waits for it.
    pub fn joined_with(mut self, others: &[StreamPosition]) -> StreamPosition {
        others.iter().for_each(|other| self.clock.join(&other.clock));
        self
    }
}

/// The end of a stream.
#[derive(Clone, Default)]
struct Tail {
    /// The stream's key in vector clocks.
    key: u64,
    /// What the next work waits for.
    clock: VectorClock,
    /// If the last thing in the stream is a launch, what that launch waits for.
    before_launch: Option<VectorClock>,
}

/// Whether a launch may start before the kernel that precedes it in its stream has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overlap {
    #[default]
    Never,
    /// A programmatic dependent launch.
    WithPrevious,
}

/// The keys of launches from kernels start here, above the numbers of all streams.
const NESTED_KEYS: u64 = 1 << 62;

#[derive(Default)]
pub struct Streams {
    /// The `number` of the latest position.
    last_number: u64,
    tails: HashMap<u64, Tail>,
    /// The key and the last position of each destroyed stream. A new stream can reuse the key once the host has waited
    /// for that position.
    closed: VecDeque<(u64, u64)>,
    /// For each context, the clock of the work in its blocking streams, and the clock of all its work.
    contexts: HashMap<u64, [VectorClock; 2]>,
    /// What any host thread has waited for. [`Linger`](crate::Linger) says why it counts for them all.
    host: VectorClock,
    /// The blocking copies that have returned with their data still staged. Only non-blocking streams can overtake them.
    staged: VectorClock,
    /// For each thread that is queueing the nodes of a graph, `host` as it was at the graph's launch.
    graph_launches: HashMap<ThreadId, VectorClock>,
    /// For each key, the numbers of the launches with a handoff, each with all that the stream had acquired by then.
    handoffs: HashMap<u64, Vec<(u64, VectorClock)>>,
}

impl Streams {
    pub(crate) fn last_number(&self) -> u64 {
        self.last_number
    }

    /// Records that the program has destroyed a stream.
    pub fn close(&mut self, stream: u64) {
        self.closed.extend(self.tails.remove(&stream).map(|Tail { key, clock, .. }| (key, clock.get(key))));
    }

    fn tail(&mut self, stream: u64) -> &mut Tail {
        let Streams { tails, closed, host, .. } = self;
        tails.entry(stream).or_insert_with(|| {
            let mut oldest = closed.pop_front();
            closed.extend(oldest.take_if(|&mut (key, last)| host.get(key) < last));
            Tail { key: oldest.map_or(stream, |(key, _)| key), ..Tail::default() }
        })
    }

    /// What new work in `queue` waits for, apart from the earlier work of that stream.
    fn implied(&mut self, Queue { context, role, .. }: Queue) -> VectorClock {
        let mut clock = self.graph_launch().unwrap_or(&self.host).clone();
        if role != Role::NonBlocking {
            clock.join(&self.staged);
        }
        match role {
            Role::Legacy => clock.join(&self.contexts.entry(context).or_default()[0]),
            Role::Blocking => self.tails.get(&context).into_iter().for_each(|legacy| clock.join(&legacy.clock)),
            Role::NonBlocking => {}
        }
        clock
    }

    /// Gives new work its position, with the host's backtrace.
    pub fn enqueue(&mut self, queue: Queue) -> StreamPosition {
        StreamPosition { trace: HostTrace::capture(), ..self.mark(queue) }
    }

    /// As [`enqueue`](Self::enqueue), for a launch.
    pub fn enqueue_launch(&mut self, queue: Queue, overlap: Overlap) -> StreamPosition {
        let implied = self.implied(queue);
        let Tail { clock: mut before, before_launch, .. } = self.tail(queue.stream).clone();
        before.join(&implied);
        let mut early_clock = before_launch.filter(|_| overlap == Overlap::WithPrevious);
        early_clock.iter_mut().for_each(|clock| clock.join(&implied));
        let position = StreamPosition { early_clock, ..self.enqueue(queue) };
        self.tail(queue.stream).before_launch = Some(before);
        position
    }

    /// Appends a position to a stream, after all of its work so far.
    pub fn mark(&mut self, queue: Queue) -> StreamPosition {
        let Tail { key, mut clock, .. } = self.tail(queue.stream).clone();
        clock.join(&self.implied(queue));
        self.last_number += 1;
        clock.raise(key, self.last_number);
        let [blocking, all] = self.contexts.entry(queue.context).or_default();
        if queue.role == Role::Blocking {
            blocking.join(&clock);
        }
        all.join(&clock);
        self.tails.insert(queue.stream, Tail { key, clock: clock.clone(), before_launch: None });
        StreamPosition { stream: key, number: self.last_number, clock, early_clock: None, trace: HostTrace::default() }
    }

    /// The position of a launch from a kernel, which is ordered after `parent` and `others` and nothing else.
    pub fn fork<'a>(
        &mut self,
        parent: &StreamPosition,
        others: impl IntoIterator<Item = &'a StreamPosition>,
    ) -> StreamPosition {
        self.last_number += 1;
        let stream = NESTED_KEYS + self.last_number;
        let mut clock = parent.clock.clone();
        others.into_iter().for_each(|other| clock.join(&other.clock));
        clock.raise(stream, self.last_number);
        StreamPosition { stream, number: self.last_number, clock, early_clock: None, trace: parent.trace.clone() }
    }

    /// Orders `children` before all work that comes after `parent` and has not started.
    pub fn join<'a>(&mut self, parent: &StreamPosition, children: impl IntoIterator<Item = &'a StreamPosition>) {
        let mut clock = VectorClock::default();
        children.into_iter().for_each(|child| clock.join(&child.clock));
        self.hand_off(parent, &clock);
    }

    /// Records that the launch at `position` has come to be ordered after `acquired`.
    pub(crate) fn hand_off(&mut self, position: &StreamPosition, acquired: &VectorClock) {
        let handoffs = self.handoffs.entry(position.stream).or_default();
        let mut clock = handoffs.last().map(|(_, clock)| clock.clone()).unwrap_or_default();
        clock.join(acquired);
        handoffs.push((position.number, clock));
    }

    /// Adds to `position` what the launches before it have acquired while they ran.
    pub(crate) fn resolve(&self, mut position: StreamPosition) -> StreamPosition {
        for clock in std::iter::once(&mut position.clock).chain(&mut position.early_clock) {
            let known = clock.clone();
            for (&key, handoffs) in &self.handoffs {
                let earlier = handoffs.partition_point(|&(number, _)| number <= known.get(key));
                handoffs[..earlier].last().into_iter().for_each(|(_, acquired)| clock.join(acquired));
            }
        }
        position
    }

    /// Makes later work in `queue` wait for `position`, as `cudaStreamWaitEvent` does.
    pub fn wait_for(&mut self, queue: Queue, position: &StreamPosition) {
        self.tail(queue.stream).clock.join(&position.clock);
        self.mark(queue);
    }

    /// All that the host has waited for.
    pub(crate) fn host_clock(&self) -> VectorClock {
        self.host.clone()
    }

    /// The position of an access that the host makes now.
    pub(crate) fn host_position(&self) -> StreamPosition {
        let clock = self.host.clone();
        self.resolve(StreamPosition { stream: 0, number: 0, clock, early_clock: None, trace: HostTrace::default() })
    }

    /// Whether a call's wait for `position` would order anything.
    pub fn is_news_to_host(&self, position: &StreamPosition) -> bool {
        self.graph_launch().is_none() && !self.host.includes(&position.clock)
    }

    /// The position after all the work of a context.
    pub fn end_of(&self, context: u64) -> StreamPosition {
        let clock = self.contexts.get(&context).map(|[_, all]| all.clone()).unwrap_or_default();
        StreamPosition { stream: context, number: 0, clock, early_clock: None, trace: HostTrace::default() }
    }

    fn graph_launch(&self) -> Option<&VectorClock> {
        if self.graph_launches.is_empty() { None } else { self.graph_launches.get(&thread::current().id()) }
    }

    /// Starts to queue the nodes of a graph on this thread. On a GPU that is one step, so nothing that the host
    /// learns until [`end_graph_launch`](Self::end_graph_launch) orders them.
    pub fn begin_graph_launch(&mut self) {
        self.graph_launches.insert(thread::current().id(), self.host.clone());
    }

    pub fn end_graph_launch(&mut self) {
        self.graph_launches.remove(&thread::current().id());
    }

    /// Records that an API call has waited for `position`. The waits inside a graph's launch are not the program's.
    pub fn call_waited(&mut self, position: &StreamPosition) {
        if self.graph_launch().is_none() {
            self.host_waited(position);
        }
    }

    /// Records that a blocking copy has returned, although its data may land as late as `position`.
    pub fn copy_staged(&mut self, position: &StreamPosition) {
        self.staged.join(&position.clock);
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
