//! Stream capture: work that is submitted to a stream goes into a graph instead of running.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lanescope_device::{Code, Context, Error, Result, Stream, unique_id};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{GRAPHS, Graph, Operation, add_node};
use crate::handles::Handle;
use crate::state::THREAD;

/// `CUstreamCaptureMode`: whose calls a capture forbids.
const GLOBAL: u32 = 0;
pub const RELAXED: u32 = 2;

static CAPTURES: Mutex<Vec<Capture>> = Mutex::new(Vec::new());
/// How many captures there are, so that a program that captures nothing takes no lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub struct Capture {
    pub id: u64,
    pub graph: Handle,
    /// The program has supplied the graph, which therefore outlives a failed capture.
    is_borrowed: bool,
    pub is_invalid: bool,
    mode: u32,
    thread: u64,
    origin: u64,
    /// For each context with a captured stream, by id, whether any of those streams is blocking.
    contexts: BTreeMap<u64, bool>,
    /// For each stream by its id, and for each event, the nodes that later work comes after.
    streams: BTreeMap<u64, Vec<Handle>>,
    events: BTreeMap<Handle, Vec<Handle>>,
}

fn find(wanted: impl Fn(&Capture) -> bool) -> Option<MappedMutexGuard<'static, Capture>> {
    let captures = (COUNT.load(Relaxed) > 0).then(|| CAPTURES.lock())?;
    MutexGuard::try_map(captures, |all| all.iter_mut().find(|capture| wanted(capture))).ok()
}

/// The capture that `stream` is part of. Using the legacy stream, which would wait for one, invalidates that.
pub fn of(stream: &Stream) -> Result<Option<MappedMutexGuard<'static, Capture>>> {
    match find(|capture| capture.streams.contains_key(&stream.id()) || capture.holds_up(stream)) {
        Some(mut capture) if stream.is_legacy() => {
            Err(capture
                .invalidate(Code::CaptureImplicit, "the default stream waits for a stream that is being captured"))
        }
        capture => Ok(capture),
    }
}

/// Whether [`of`] would fail.
pub fn forbids(stream: &Stream) -> bool {
    find(|capture| capture.holds_up(stream)).is_some()
}

/// Fails during a capture, for the calls that go through no stream, and that a graph would therefore leave out.
pub fn refuse_side_effect() -> Result<()> {
    let (thread, mode) = THREAD.with(|thread| (thread.id(), thread.capture_mode.get()));
    let forbids = |capture: &Capture| {
        capture.mode != RELAXED && capture.thread == thread || (capture.mode, mode) == (GLOBAL, GLOBAL)
    };
    find(|capture| mode != RELAXED && forbids(capture)).map_or(Ok(()), |mut capture| Err(capture.refuse()))
}

pub fn synchronize(context: &Context) -> Result<()> {
    let refusal = find(|capture| capture.contexts.contains_key(&context.id())).map(|mut capture| capture.refuse());
    refusal.map_or_else(|| context.synchronize(), Err)
}

/// The valid capture that has the latest record of `event`.
fn of_event(event: Handle) -> Option<MappedMutexGuard<'static, Capture>> {
    find(|capture| !capture.is_invalid && capture.events.contains_key(&event))
}

const CAPTURED_EVENT: &str = "the event was recorded in a stream that is being captured";

pub fn refuse_waiting_for(event: Handle) -> Result<()> {
    of_event(event).map_or(Ok(()), |mut capture| Err(capture.invalidate(Code::CapturedEvent, CAPTURED_EVENT)))
}

/// As [`refuse_waiting_for`], but the capture stays valid.
pub fn check_not_captured(event: Handle) -> Result<()> {
    of_event(event).map_or(Ok(()), |_| Err(Code::CapturedEvent.because(CAPTURED_EVENT)))
}

/// Begins to capture into a new graph, or `into` an existing graph after some of its nodes.
pub fn begin(stream: &Stream, mode: u32, into: Option<(Handle, Vec<Handle>)>) -> Result<()> {
    Code::InvalidValue.unless(mode <= RELAXED)?;
    if stream.is_legacy() {
        return Err(Code::CaptureUnsupported.because("the default stream cannot be captured; create one"));
    }
    let mut captures = CAPTURES.lock();
    Code::IllegalState.unless(captures.iter().all(|capture| !capture.streams.contains_key(&stream.id())))?;
    let is_borrowed = into.is_some();
    let (graph, frontier) = into.unwrap_or_else(|| (GRAPHS.add(Graph::default()), Vec::new()));
    captures.push(Capture {
        id: unique_id(),
        graph,
        is_borrowed,
        is_invalid: false,
        mode,
        thread: THREAD.with(|thread| thread.id()),
        origin: stream.id(),
        contexts: [(stream.context().id(), stream.is_blocking())].into(),
        streams: [(stream.id(), frontier)].into(),
        events: BTreeMap::new(),
    });
    COUNT.store(captures.len(), Relaxed);
    Ok(())
}

pub fn end(stream: &Stream) -> Result<Handle> {
    let mut captures = CAPTURES.lock();
    let index = captures.iter().position(|it| it.streams.contains_key(&stream.id())).ok_or(Code::IllegalState)?;
    if captures[index].origin != stream.id() {
        return Err(captures[index].invalidate(Code::CaptureUnmatched, "the capture began in another stream"));
    }
    let is_own = captures[index].mode == RELAXED || captures[index].thread == THREAD.with(|thread| thread.id());
    Code::CaptureWrongThread.unless(is_own)?;
    let capture = captures.swap_remove(index);
    COUNT.store(captures.len(), Relaxed);
    drop(captures);
    capture.check_end().map(|()| capture.graph).inspect_err(|_| capture.discard())
}

/// Drops the capture that has begun in a stream that is going away.
pub fn abandon(stream: &Stream) {
    let mut captures = CAPTURES.lock();
    let capture = captures.extract_if(.., |capture| capture.origin == stream.id()).last();
    COUNT.store(captures.len(), Relaxed);
    drop(captures);
    capture.inspect(Capture::discard);
}

/// Says whether the record was captured.
pub fn record(stream: &Stream, event: Handle) -> Result<bool> {
    of(stream)?.map(|capture| capture.check_valid()).transpose()?;
    find(|capture| capture.events.contains_key(&event)).map(|mut capture| capture.events.remove(&event));
    let Some(mut capture) = of(stream)? else { return Ok(false) };
    let frontier = capture.frontier(stream).clone();
    capture.events.insert(event, frontier);
    Ok(true)
}

/// Says whether the wait was captured. Waiting for a captured event draws a stream into the capture.
pub fn wait(stream: &Stream, event: Handle) -> Result<bool> {
    let own = of(stream)?.map(|capture| capture.check_valid().map(|()| capture.id)).transpose()?;
    let Some(mut capture) = find(|capture| capture.events.contains_key(&event)) else {
        return of(stream)?.map_or(Ok(false), |mut capture| {
            Err(capture
                .invalidate(Code::CaptureIsolation, "a captured stream waits for an event from outside the capture"))
        });
    };
    if stream.is_legacy() {
        return Err(capture.invalidate(Code::CaptureImplicit, "the default stream cannot join a capture"));
    } else if own.is_some_and(|id| id != capture.id) {
        return Err(capture.invalidate(Code::CaptureMerge, "the event and the stream belong to different captures"));
    }
    *capture.contexts.entry(stream.context().id()).or_default() |= stream.is_blocking();
    let awaited = capture.events[&event].clone();
    let frontier = capture.frontier(stream);
    frontier.extend(awaited);
    frontier.sort_unstable();
    frontier.dedup();
    Ok(true)
}

impl Capture {
    pub fn frontier(&mut self, stream: &Stream) -> &mut Vec<Handle> {
        self.streams.entry(stream.id()).or_default()
    }

    pub fn check_valid(&self) -> Result<()> {
        if self.is_invalid {
            Err(Code::CaptureInvalidated.because("an earlier error has invalidated the capture"))
        } else {
            Ok(())
        }
    }

    pub fn append(&mut self, stream: &Stream, operation: Operation) -> Result<()> {
        self.check_valid()?;
        let node = add_node(self.graph, self.frontier(stream).clone(), operation)?;
        *self.frontier(stream) = vec![node];
        Ok(())
    }

    fn discard(&self) {
        drop((!self.is_borrowed).then(|| GRAPHS.remove(self.graph)));
    }

    fn holds_up(&self, stream: &Stream) -> bool {
        stream.is_legacy() && self.contexts.get(&stream.context().id()) == Some(&true)
    }

    pub fn refuse(&mut self) -> Error {
        self.invalidate(Code::CaptureUnsupported, "this call is not allowed while a stream is being captured")
    }

    fn invalidate(&mut self, code: Code, reason: &str) -> Error {
        self.is_invalid = true;
        code.because(reason)
    }

    /// Fails unless the origin stream has waited for the last work of every stream that joined the capture.
    fn check_end(&self) -> Result<()> {
        self.check_valid()?;
        let mut joined: Vec<Handle> = GRAPHS.get(self.graph)?.edges().into_iter().map(|(from, _)| from).collect();
        joined.extend(&self.streams[&self.origin]);
        joined.sort_unstable();
        if self.streams.values().flatten().all(|node| joined.binary_search(node).is_ok()) {
            return Ok(());
        }
        Err(Code::CaptureUnjoined.because("the first stream has not waited for one that joined the capture"))
    }
}
