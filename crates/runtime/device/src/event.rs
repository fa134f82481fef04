//! An event: a point in a stream that others can wait for, and the time at which it was passed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use lanescope_check::StreamPosition;
use parking_lot::Mutex;

use crate::host_checking::Ending;
use crate::scheduler::{Job, Mark};
use crate::sharing::Counters;
use crate::{Code, Context, IpcHandle, Result, Stream, unique_id};

pub struct Event {
    id: u64,
    context: Arc<Context>,
    timed: bool,
    latest: Mutex<Option<Record>>,
    /// Whether the latest record was captured into a graph, and so stands for no work.
    is_captured: AtomicBool,
    /// The counters in shared memory, if other processes may use the event.
    counters: Option<Arc<Counters>>,
}

#[derive(Clone)]
struct Record {
    mark: Mark,
    position: Option<StreamPosition>,
    time: Arc<OnceLock<Instant>>,
}

impl Event {
    /// An event that only orders work, as with `cudaEventDisableTiming`.
    pub fn untimed(context: Arc<Context>) -> Self {
        Self {
            id: unique_id(),
            context,
            timed: false,
            latest: Mutex::default(),
            is_captured: false.into(),
            counters: None,
        }
    }

    pub fn timed(context: Arc<Context>) -> Self {
        Self { timed: true, ..Self::untimed(context) }
    }

    /// An event that processes share: another's, or without a `handle` a new one.
    pub fn shared(context: Arc<Context>, handle: Option<IpcHandle>) -> Result<Self> {
        Ok(Self { counters: Some(handle.map_or_else(Counters::new, Counters::open)?.into()), ..Self::untimed(context) })
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn is_timed(&self) -> bool {
        self.timed
    }

    pub fn ipc_handle(&self) -> Result<IpcHandle> {
        self.counters.as_ref().ok_or(Code::InvalidHandle)?.ipc_handle()
    }

    /// Fails unless the event can be recorded in `stream`.
    pub fn check_stream(&self, stream: &Stream) -> Result<()> {
        self.check_context(stream.context(), "the stream")
    }

    fn check_context(&self, other: &Arc<Context>, owner: &str) -> Result<()> {
        if Arc::ptr_eq(other, &self.context) {
            return Ok(());
        }
        Err(Code::InvalidHandle.because(match (self.context.ordinal(), other.ordinal()) {
            (own, other) if own == other => format!("the event and {owner} belong to different contexts"),
            (own, other) => format!("the event belongs to device {own}, and {owner} to device {other}"),
        }))
    }

    pub(crate) fn note_capture(&self) {
        self.is_captured.store(true, Relaxed);
    }

    fn check_not_captured(&self) -> Result<()> {
        if self.is_captured.load(Relaxed) {
            return Err(Code::InvalidValue.because("the event was last recorded in a stream that was being captured"));
        }
        Ok(())
    }

    /// An event that was never recorded counts as passed.
    fn point(&self) -> (Option<Mark>, Option<StreamPosition>) {
        self.latest.lock().as_ref().map(|record| (Some(record.mark), record.position.clone())).unwrap_or_default()
    }

    pub fn synchronize(&self) -> Result<()> {
        self.check_not_captured()?;
        let (mark, position) = self.point();
        self.context.wait(mark.as_slice(), position.as_ref())?;
        self.counters.iter().for_each(|counters| counters.wait(counters.latest(), &self.context));
        Ok(())
    }

    pub fn query(&self) -> Result<()> {
        self.check_not_captured()?;
        let (mark, position) = self.point();
        self.context.query(mark.as_slice(), position.as_ref())?;
        Code::NotReady.unless(self.counters.iter().all(|counters| counters.has_passed(counters.latest())))
    }

    pub fn milliseconds_since(&self, start_event: &Event) -> Result<f32> {
        self.check_not_captured().and(start_event.check_not_captured())?;
        self.check_context(&start_event.context, "the start event")?;
        let start = start_event.time();
        let end = self.time();
        // An invalid event is reported before one that is not ready.
        let (Some(start), Some(end)) = (start?, end?) else { return Err(Code::NotReady.into()) };
        // The host now knows that both events have passed.
        for position in [start_event, self].into_iter().filter_map(|event| event.point().1) {
            self.context.device.host_passed(&position);
        }
        Ok(1000.0 * (end.duration_since(start).as_secs_f32() - start.duration_since(end).as_secs_f32()))
    }

    fn time(&self) -> Result<Option<Instant>> {
        self.context.check()?;
        let record = self.latest.lock().clone().filter(|_| self.timed).ok_or(Code::InvalidHandle)?;
        Ok(record.time.get().copied())
    }
}

impl Stream {
    pub fn record(&self, event: &Event) -> Result<()> {
        event.check_stream(self)?;
        let time = Arc::<OnceLock<_>>::default();
        let stamp = Arc::clone(&time);
        let position = self.end();
        let shared = event.counters.clone().map(|counters| (counters.record(), counters));
        let mark = self.enqueue_instant(move |_| {
            let _ = stamp.set(Instant::now());
            shared.inspect(|(number, counters)| counters.pass(*number));
        })?;
        *event.latest.lock() = Some(Record { mark, position, time });
        event.is_captured.store(false, Relaxed);
        Ok(())
    }

    /// Holds up later work until the event's latest record, as of now, is passed.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let (mark, position) = event.point();
        position.and_then(|position| {
            self.context().device.with_streams(|streams| streams.wait_for(self.order(), &position))
        });
        if let Some((number, counters)) = event.counters.clone().map(|counters| (counters.latest(), counters)) {
            return self.enqueue(Ending::MayNeedHost, move |context| counters.wait(number, context)).map(drop);
        } else if Arc::ptr_eq(self.context(), &event.context) {
            return self.submit(mark, Job::Instant(Box::new(|| ()))).map(drop);
        }
        let other = Arc::clone(&event.context.scheduler);
        self.enqueue(Ending::MayNeedHost, move |_| other.wait(mark.as_slice())).map(drop)
    }

    /// Lets `queue_up` submit work that runs in `context`, but is ordered as if it were in this stream.
    pub fn within(&self, context: &Arc<Context>, queue_up: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        if Arc::ptr_eq(context, self.context()) {
            return queue_up(self);
        }
        let hand_over = |from: &Stream, to: &Stream| {
            let event = Event::untimed(Arc::clone(from.context()));
            from.record(&event).and_then(|()| to.wait_for(&event))
        };
        let other_stream = Stream::non_blocking(Arc::clone(context));
        let outcome = hand_over(self, &other_stream)
            .and_then(|()| queue_up(&other_stream))
            .and_then(|()| hand_over(&other_stream, self));
        other_stream.close();
        outcome
    }
}
