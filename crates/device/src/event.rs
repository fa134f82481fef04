//! An event: a point in a stream that others can wait for, and the time at which it was passed.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use lanescope_check::Turn;
use parking_lot::Mutex;

use crate::scheduler::{Job, Mark};
use crate::sharing::Counters;
use crate::{Code, Context, Result, Stream, Ticket};

pub struct Event {
    context: Arc<Context>,
    timed: bool,
    latest: Mutex<Option<Record>>,
    /// If other processes may use it.
    counters: Option<Arc<Counters>>,
}

#[derive(Clone)]
struct Record {
    mark: Mark,
    turn: Option<Turn>,
    time: Arc<OnceLock<Instant>>,
}

impl Event {
    pub fn new(context: Arc<Context>, timed: bool) -> Self {
        Self { context, timed, latest: Mutex::default(), counters: None }
    }

    /// An event that processes share: another's, or without a `ticket` a new one.
    pub fn shared(context: Arc<Context>, ticket: Option<Ticket>) -> Result<Self> {
        Ok(Self {
            counters: Some(ticket.map_or_else(Counters::new, Counters::open)?.into()),
            ..Self::new(context, false)
        })
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn ticket(&self) -> Result<Ticket> {
        self.counters.as_ref().ok_or(Code::InvalidHandle)?.ticket()
    }

    /// An event that was never recorded counts as passed.
    fn point(&self) -> (Option<Mark>, Option<Turn>) {
        self.latest.lock().as_ref().map(|record| (Some(record.mark), record.turn.clone())).unwrap_or_default()
    }

    pub fn synchronize(&self) -> Result<()> {
        let (mark, turn) = self.point();
        self.context.wait(mark.as_slice(), turn.as_ref())?;
        self.counters.iter().for_each(|counters| counters.wait(counters.latest(), &self.context));
        Ok(())
    }

    pub fn query(&self) -> Result<()> {
        let (mark, turn) = self.point();
        self.context.query(mark.as_slice(), turn.as_ref())?;
        Code::NotReady.unless(self.counters.iter().all(|counters| counters.has_passed(counters.latest())))
    }

    pub fn milliseconds_since(&self, start: &Event) -> Result<f32> {
        let (start, end) = (start.time(), self.time());
        let (start, end) = (start?.ok_or(Code::NotReady), end?.ok_or(Code::NotReady));
        let (start, end) = (start?, end?);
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
        Code::InvalidHandle.unless(Arc::ptr_eq(self.context(), &event.context))?;
        let time = Arc::<OnceLock<_>>::default();
        let stamp = Arc::clone(&time);
        let turn = self.end();
        let shared = event.counters.clone().map(|counters| (counters.record(), counters));
        let mark = self.enqueue_instant(move |_| {
            let _ = stamp.set(Instant::now());
            shared.inspect(|(number, counters)| counters.pass(*number));
        })?;
        *event.latest.lock() = Some(Record { mark, turn, time });
        Ok(())
    }

    /// Holds up later work until the event's latest record, as of now, is passed.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let (mark, turn) = event.point();
        turn.and_then(|turn| self.context().device.with_streams(|streams| streams.hold(self.order(), &turn)));
        if let Some((number, counters)) = event.counters.clone().map(|counters| (counters.latest(), counters)) {
            return self.enqueue(move |context| counters.wait(number, context)).map(drop);
        } else if Arc::ptr_eq(self.context(), &event.context) {
            return self.submit(mark, Job::Instant(Box::new(|| ()))).map(drop);
        }
        let other = Arc::clone(&event.context.scheduler);
        self.enqueue(move |_| other.wait(mark.as_slice())).map(drop)
    }
}
