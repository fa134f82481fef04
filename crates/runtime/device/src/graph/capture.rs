//! Stream capture: work that is submitted to a stream goes into a graph instead of running.
//!
//! A capture begins in one stream, its origin. Another stream joins by waiting for an event that was recorded in the
//! capture, and the origin must wait for that stream's work before the capture ends. Most calls that a graph could not
//! repeat fail, and invalidate the capture, so that ending it fails too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{GraphId, Graphs, NodeId, Operation};
use crate::{Code, Context, Error, Event, GraphAllocation, Pool, Result, Stream, unique_id};

const CAPTURED_EVENT: &str = "the event was recorded in a stream that is being captured";

/// `CUstreamCaptureMode`: which threads a capture forbids to make calls such as `cudaMalloc`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CaptureMode {
    /// The thread that began the capture, and each other thread whose own mode is global.
    #[default]
    Global,
    /// The thread that began the capture.
    ThreadLocal,
    Relaxed,
}

/// The host thread that makes a call.
#[derive(Clone, Copy, Debug)]
pub struct HostThread {
    pub id: u64,
    /// From `cuThreadExchangeStreamCaptureMode`.
    pub mode: CaptureMode,
}

/// The captures that have begun and not ended. A capture can span contexts and GPUs.
pub struct Captures {
    graphs: Arc<Graphs>,
    active: Mutex<Vec<Capture>>,
    /// The length of `active`, so that a program that captures nothing takes no lock.
    count: AtomicUsize,
}

/// What `cuStreamGetCaptureInfo` tells of a stream that is being captured.
pub struct CaptureInfo<'a> {
    pub id: u64,
    pub graph: GraphId,
    pub is_invalid: bool,
    /// The nodes that the stream's next work will depend on. The slice keeps its address until the stream is next used.
    pub frontier: &'a [NodeId],
}

struct Capture {
    id: u64,
    graph: GraphId,
    /// The program has supplied the graph, which therefore outlives a failed capture.
    is_borrowed: bool,
    is_invalid: bool,
    mode: CaptureMode,
    /// The ids of the thread and the stream that began the capture.
    thread: u64,
    origin: u64,
    /// For each context with a captured stream, by id, whether any of those streams is blocking.
    contexts: BTreeMap<u64, bool>,
    /// The frontier of each stream and event, by id: the nodes that later work comes after.
    streams: BTreeMap<u64, Vec<NodeId>>,
    events: BTreeMap<u64, Vec<NodeId>>,
}

type Locked<'a> = MappedMutexGuard<'a, Capture>;

/// Beginning, ending and asking about captures.
impl Captures {
    pub fn new(graphs: Arc<Graphs>) -> Self {
        Captures { graphs, active: Mutex::default(), count: AtomicUsize::new(0) }
    }

    /// Begins to capture into a new graph.
    pub fn begin(&self, stream: &Stream, mode: CaptureMode, thread: HostThread) -> Result<()> {
        self.start(stream, || Capture::new(stream, mode, thread, self.graphs.create().id()))
    }

    /// Begins to capture into an existing graph, after some of its nodes.
    pub fn begin_into(
        &self,
        stream: &Stream,
        mode: CaptureMode,
        thread: HostThread,
        graph: GraphId,
        after: Vec<NodeId>,
    ) -> Result<()> {
        let streams = [(stream.id(), after)].into();
        self.start(stream, || Capture { is_borrowed: true, streams, ..Capture::new(stream, mode, thread, graph) })
    }

    fn start(&self, stream: &Stream, make: impl FnOnce() -> Capture) -> Result<()> {
        if stream.is_legacy() {
            return Err(Code::CaptureUnsupported.because("the default stream cannot be captured; create one"));
        }
        let mut active = self.active.lock();
        Code::IllegalState.unless(!active.iter().any(|capture| capture.has(stream)))?;
        active.push(make());
        self.count.store(active.len(), Relaxed);
        Ok(())
    }

    pub fn end(&self, stream: &Stream, thread: HostThread) -> Result<GraphId> {
        let mut active = self.active.lock();
        let index = active.iter().position(|capture| capture.has(stream)).ok_or(Code::IllegalState)?;
        let capture = &mut active[index];
        if capture.origin != stream.id() {
            return Err(capture.invalidate(Code::CaptureUnmatched, "the capture began in another stream"));
        }
        Code::CaptureWrongThread.unless(capture.mode == CaptureMode::Relaxed || capture.thread == thread.id)?;
        let capture = active.swap_remove(index);
        self.count.store(active.len(), Relaxed);
        drop(active);
        capture.check_end(&self.graphs).inspect_err(|_| capture.discard(&self.graphs))?;
        Ok(capture.graph)
    }

    /// Drops the capture that has begun in a stream that is going away.
    pub fn abandon(&self, stream: &Stream) {
        let mut active = self.active.lock();
        let capture = active.extract_if(.., |capture| capture.origin == stream.id()).last();
        self.count.store(active.len(), Relaxed);
        drop(active);
        capture.inspect(|capture| capture.discard(&self.graphs));
    }

    /// Fails, as submitting work would, for a legacy stream that waits for a captured stream.
    pub fn is_capturing(&self, stream: &Stream) -> Result<bool> {
        Ok(self.of(stream)?.is_some())
    }

    /// Shows `read` the stream's capture, if it has one. A failure here invalidates nothing.
    pub fn inspect<T>(&self, stream: &Stream, read: impl FnOnce(Option<CaptureInfo>) -> T) -> Result<T> {
        Code::CaptureImplicit.unless(self.find(|capture| capture.holds_up(stream)).is_none())?;
        let capture = self.of(stream)?;
        Ok(read(capture.as_ref().map(|capture| CaptureInfo {
            id: capture.id,
            graph: capture.graph,
            is_invalid: capture.is_invalid,
            frontier: &capture.streams[&stream.id()],
        })))
    }

    /// Makes the stream's next work depend on `nodes` as well.
    pub fn add_dependencies(&self, stream: &Stream, nodes: Vec<NodeId>) -> Result<()> {
        let mut capture = self.of(stream)?.ok_or(Code::IllegalState)?;
        let frontier = capture.frontier(stream);
        frontier.retain(|node| !nodes.contains(node));
        frontier.extend(nodes);
        Ok(())
    }

    /// Makes the stream's next work depend on `nodes` alone.
    pub fn set_dependencies(&self, stream: &Stream, nodes: Vec<NodeId>) -> Result<()> {
        let mut capture = self.of(stream)?.ok_or(Code::IllegalState)?;
        *capture.frontier(stream) = nodes;
        Ok(())
    }

    fn find(&self, wanted: impl Fn(&Capture) -> bool) -> Option<Locked<'_>> {
        let active = (self.count.load(Relaxed) > 0).then(|| self.active.lock())?;
        MutexGuard::try_map(active, |all| all.iter_mut().find(|capture| wanted(capture))).ok()
    }

    /// The capture that `stream` is part of. Using the legacy stream, which would wait for one, invalidates that.
    fn of(&self, stream: &Stream) -> Result<Option<Locked<'_>>> {
        const IMPLICIT: &str = "the default stream waits for a stream that is being captured";
        match self.find(|capture| capture.has(stream) || capture.holds_up(stream)) {
            Some(mut capture) if stream.is_legacy() => Err(capture.invalidate(Code::CaptureImplicit, IMPLICIT)),
            capture => Ok(capture),
        }
    }

    /// The id of the capture that `stream` is part of. Fails if that capture is invalid.
    fn valid_id(&self, stream: &Stream) -> Result<Option<u64>> {
        self.of(stream)?.map(|capture| capture.check_valid().map(|()| capture.id)).transpose()
    }
}

/// Work that can be captured.
impl Captures {
    /// Queues `operation`, or adds it to the graph that the stream is being captured into.
    pub fn submit(&self, stream: &Stream, operation: Operation) -> Result<()> {
        let Some(mut capture) = self.of(stream)? else { return operation.perform(stream) };
        capture.check_valid()?;
        capture.append(&self.graphs, stream, operation.into_node(stream.context())?)
    }

    /// Allocates from `pool` in stream order, or adds an allocation node with the pool's permissions.
    pub fn allocate(&self, stream: &Stream, size: u64, pool: &Arc<Pool>) -> Result<u64> {
        stream.context().check()?;
        let Some(mut capture) = self.of(stream)?.filter(|_| size > 0) else { return stream.allocate(size, pool) };
        let allocation = GraphAllocation::new(Arc::clone(stream.context()), size, pool.permissions().clone())?;
        let address = allocation.address();
        capture.check_valid()?;
        capture.append(&self.graphs, stream, Operation::Allocate(allocation))?;
        Ok(address)
    }

    /// Records `event`. In a capture this adds no node: the event comes to stand for the stream's frontier.
    pub fn record(&self, stream: &Stream, event: &Event) -> Result<()> {
        event.check_stream(stream)?;
        self.valid_id(stream)?;
        if let Some(mut earlier) = self.find(|capture| capture.events.contains_key(&event.id())) {
            earlier.events.remove(&event.id());
        }
        let Some(mut capture) = self.of(stream)? else { return stream.record(event) };
        let frontier = capture.frontier(stream).clone();
        capture.events.insert(event.id(), frontier);
        event.note_capture();
        Ok(())
    }

    /// Makes `stream` wait for `event`. Waiting for a captured event draws a stream into the capture.
    pub fn wait_for(&self, stream: &Stream, event: &Event) -> Result<()> {
        const ISOLATION: &str = "a captured stream waits for an event from outside the capture";
        let own = self.valid_id(stream)?;
        let Some(mut capture) = self.find(|capture| capture.events.contains_key(&event.id())) else {
            return match self.of(stream)? {
                Some(mut capture) => Err(capture.invalidate(Code::CaptureIsolation, ISOLATION)),
                None => stream.wait_for(event),
            };
        };
        if stream.is_legacy() {
            return Err(capture.invalidate(Code::CaptureImplicit, "the default stream cannot join a capture"));
        } else if own.is_some_and(|id| id != capture.id) {
            return Err(capture.invalidate(Code::CaptureMerge, "the event and the stream belong to different captures"));
        }
        *capture.contexts.entry(stream.context().id()).or_default() |= stream.is_blocking();
        let awaited = capture.events[&event.id()].clone();
        let frontier = capture.frontier(stream);
        frontier.extend(awaited);
        frontier.sort_unstable();
        frontier.dedup();
        Ok(())
    }
}

/// Calls that cannot be captured. Each `refuse_` function invalidates the capture that makes it fail.
impl Captures {
    /// For a call that uses `stream`, such as a wait for it.
    pub fn refuse_stream(&self, stream: &Stream) -> Result<()> {
        self.of(stream)?.map_or(Ok(()), |mut capture| Err(capture.refuse()))
    }

    /// For a wait for all the work of `context`.
    pub fn refuse_context(&self, context: &Context) -> Result<()> {
        let capture = self.find(|capture| capture.contexts.contains_key(&context.id()));
        capture.map_or(Ok(()), |mut capture| Err(capture.refuse()))
    }

    /// For a call that goes through no stream, such as `cudaMalloc`, and that a graph would therefore leave out.
    pub fn refuse_side_effect(&self, thread: HostThread) -> Result<()> {
        let forbids = |capture: &Capture| match (capture.mode, thread.mode) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => capture.thread == thread.id,
        };
        self.find(forbids).map_or(Ok(()), |mut capture| Err(capture.refuse()))
    }

    /// For the host's wait for `event`, or its query of it.
    pub fn refuse_event(&self, event: &Event) -> Result<()> {
        self.of_event(event).map_or(Ok(()), |mut capture| Err(capture.invalidate(Code::CapturedEvent, CAPTURED_EVENT)))
    }

    /// As [`refuse_event`](Self::refuse_event), but the capture stays valid.
    pub fn check_not_captured(&self, event: &Event) -> Result<()> {
        self.of_event(event).map_or(Ok(()), |_| Err(Code::CapturedEvent.because(CAPTURED_EVENT)))
    }

    /// The valid capture that has the latest record of `event`.
    fn of_event(&self, event: &Event) -> Option<Locked<'_>> {
        self.find(|capture| !capture.is_invalid && capture.events.contains_key(&event.id()))
    }
}

impl Capture {
    fn new(origin: &Stream, mode: CaptureMode, thread: HostThread, graph: GraphId) -> Capture {
        Capture {
            id: unique_id(),
            graph,
            is_borrowed: false,
            is_invalid: false,
            mode,
            thread: thread.id,
            origin: origin.id(),
            contexts: [(origin.context().id(), origin.is_blocking())].into(),
            streams: [(origin.id(), Vec::new())].into(),
            events: BTreeMap::new(),
        }
    }

    fn has(&self, stream: &Stream) -> bool {
        self.streams.contains_key(&stream.id())
    }

    /// Whether `stream` is a legacy stream that would wait for one of the captured streams.
    fn holds_up(&self, stream: &Stream) -> bool {
        stream.is_legacy() && self.contexts.get(&stream.context().id()) == Some(&true)
    }

    fn frontier(&mut self, stream: &Stream) -> &mut Vec<NodeId> {
        self.streams.entry(stream.id()).or_default()
    }

    fn check_valid(&self) -> Result<()> {
        if self.is_invalid {
            return Err(Code::CaptureInvalidated.because("an earlier error has invalidated the capture"));
        }
        Ok(())
    }

    fn append(&mut self, graphs: &Graphs, stream: &Stream, operation: Operation) -> Result<()> {
        let node = graphs.get(self.graph)?.add_checked_node(self.frontier(stream).clone(), operation)?;
        *self.frontier(stream) = vec![node];
        Ok(())
    }

    fn discard(&self, graphs: &Graphs) {
        if !self.is_borrowed {
            drop(graphs.destroy(self.graph));
        }
    }

    fn refuse(&mut self) -> Error {
        self.invalidate(Code::CaptureUnsupported, "this call is not allowed while a stream is being captured")
    }

    fn invalidate(&mut self, code: Code, reason: &str) -> Error {
        self.is_invalid = true;
        code.because(reason)
    }

    /// Fails unless the origin stream has waited for the last work of every stream that joined the capture.
    fn check_end(&self, graphs: &Graphs) -> Result<()> {
        self.check_valid()?;
        let mut joined: BTreeSet<NodeId> = graphs.get(self.graph)?.edges().iter().map(|edge| edge.from).collect();
        joined.extend(&self.streams[&self.origin]);
        if self.streams.values().flatten().all(|node| joined.contains(node)) {
            return Ok(());
        }
        Err(Code::CaptureUnjoined.because("the first stream has not waited for one that joined the capture"))
    }
}
