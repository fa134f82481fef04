//! A stream: the order in which a context does its work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use lanescope_check::{Queue, Role, StreamPosition};

use crate::host_checking::Ending;
use crate::scheduler::{Job, Mark, QueueId};
use crate::{Code, Context, Result, gpu, unique_id};

/// A handle on one of the scheduler's queues. Dropping it leaves queued work to run.
#[derive(Clone)]
pub struct Stream {
    context: Arc<Context>,
    pub(crate) queue: QueueId,
    priority: i32,
}

impl Stream {
    /// A stream that waits for the legacy stream's earlier work, as the legacy stream does for this one's.
    pub fn blocking(context: Arc<Context>) -> Self {
        Self::open(context, QueueId::Blocking(unique_id()))
    }

    pub fn non_blocking(context: Arc<Context>) -> Self {
        Self::open(context, QueueId::NonBlocking(unique_id()))
    }

    fn open(context: Arc<Context>, queue: QueueId) -> Self {
        Self { context, queue, priority: 0 }
    }

    /// The priority is only reported back.
    pub fn with_priority(self, priority: i32) -> Self {
        let [least, greatest] = gpu::PRIORITY_RANGE;
        Self { priority: priority.clamp(greatest, least), ..self }
    }

    pub fn legacy(context: Arc<Context>) -> Self {
        Self { context, queue: QueueId::Legacy, priority: 0 }
    }

    /// The default stream of the host thread that holds this [`unique_id`].
    pub fn per_thread(context: Arc<Context>, id: u64) -> Self {
        Self { context, queue: QueueId::Blocking(id), priority: 0 }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn id(&self) -> u64 {
        match self.queue {
            QueueId::Legacy => self.context.id(),
            QueueId::Blocking(id) | QueueId::NonBlocking(id) => id,
        }
    }

    pub fn is_legacy(&self) -> bool {
        self.queue == QueueId::Legacy
    }

    pub fn is_blocking(&self) -> bool {
        !matches!(self.queue, QueueId::NonBlocking(_))
    }

    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// The stream as the checker knows it.
    pub(crate) fn order(&self) -> Queue {
        let role = match self.queue {
            QueueId::Legacy => Role::Legacy,
            QueueId::Blocking(_) => Role::Blocking,
            QueueId::NonBlocking(_) => Role::NonBlocking,
        };
        Queue { stream: self.id(), context: self.context.id(), role }
    }

    /// The checker's position for work that is about to be queued, if there is a checker.
    pub(crate) fn next_position(&self) -> Option<StreamPosition> {
        self.context.device.with_streams(|streams| streams.enqueue(self.order()))
    }

    /// The checker's position after all the queued work, if there is a checker.
    pub(crate) fn end(&self) -> Option<StreamPosition> {
        self.context.device.with_streams(|streams| streams.mark(self.order()))
    }

    pub fn synchronize(&self) -> Result<()> {
        let position = self.end();
        self.context.wait(&self.context.scheduler.end_of(self.queue), position.as_ref())
    }

    pub fn query(&self) -> Result<()> {
        let position = self.end();
        self.context.query(&self.context.scheduler.end_of(self.queue), position.as_ref())
    }

    /// Queues a call into the program, which is told the context's sticky error if there is one by then.
    pub fn call_back(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let context = Arc::clone(&self.context);
        let position = self.end();
        let action = move || {
            position.inspect(|position| context.device.host_passed(position));
            context.device.output.flush();
            callback(context.check());
        };
        let mark = self.submit(None, Job::Callback(Box::new(action)))?;
        self.context.let_run(mark, Ending::MayNeedHost);
        Ok(())
    }

    /// Drops `value` once the work that is queued now has ended. That may call into the program.
    pub fn keep(&self, value: impl Send + 'static) -> Result<()> {
        self.submit(None, Job::Callback(Box::new(|| drop(value)))).map(drop)
    }

    /// Tells the checker that the stream will get no more work.
    pub fn close(&self) {
        self.context.device.with_streams(|streams| streams.close(self.id()));
    }

    pub(crate) fn enqueue(&self, ending: Ending, work: impl FnOnce(&Arc<Context>) + Send + 'static) -> Result<Mark> {
        let work = self.unless_failed(|context| {
            let _guard = context.device.begin_work();
            work(context);
        });
        self.submit(None, Job::Work(work)).inspect(|&mark| self.context.let_run(mark, ending))
    }

    /// As [`enqueue`](Self::enqueue), for work that takes no time.
    pub(crate) fn enqueue_instant(&self, work: impl FnOnce(&Arc<Context>) + Send + 'static) -> Result<Mark> {
        self.submit(None, Job::Instant(self.unless_failed(work)))
    }

    /// Waits for the stream's earlier work, and then runs `work` on this thread.
    pub(crate) fn run_here(&self, work: impl FnOnce()) -> Result<()> {
        self.run_here_promising(self.end(), work)
    }

    /// As [`run_here`](Self::run_here), for a call that on a GPU waits only as far as `promised`.
    pub(crate) fn run_here_promising(&self, promised: Option<StreamPosition>, work: impl FnOnce()) -> Result<()> {
        let context = &self.context;
        let guarded_work = || {
            context.check()?;
            let guard = context.device.begin_work();
            work();
            Result::Ok(guard)
        };
        // The guard outlives the wait, so that what the host has then waited for is not watched.
        let _guard = context.device.output.flowing(|| context.scheduler.run_here(self.queue, guarded_work))?;
        context.wait(&[], promised.as_ref())
    }

    pub(crate) fn submit(&self, also_after: Option<Mark>, job: Job) -> Result<Mark> {
        self.context.check().map(|()| self.context.scheduler.submit(self.queue, also_after, job))
    }

    /// A failed context drops its queued work.
    fn unless_failed(&self, work: impl FnOnce(&Arc<Context>) + Send + 'static) -> Box<dyn FnOnce() + Send> {
        let context = Arc::clone(&self.context);
        Box::new(move || {
            if context.check().is_ok() && catch_unwind(AssertUnwindSafe(|| work(&context))).is_err() {
                let error = Code::Unknown.because("a stream's work was dropped: this is a bug in lanescope");
                context.device.publish_refusal(&error, &lanescope_check::Origin::System);
                context.fail(error.code);
            }
        })
    }
}
