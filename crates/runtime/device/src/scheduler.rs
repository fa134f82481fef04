//! Runs the jobs of one context's streams, each stream in order and different streams side by side.
//!
//! A host thread that waits for jobs runs them itself, so a launch followed by a wait changes threads not once.
//! Worker threads run the rest. For a short while after any activity a worker polls instead of sleeping, which spares
//! a burst of launches its system calls without spinning on a core that a kernel could use.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// How many streams can be running at once, not counting those that host threads run.
const MAX_WORKERS: usize = 32;
/// A stream that holds this many jobs blocks its submitters, as on a GPU.
const QUEUE_LIMIT: usize = 4096;
const POLL_INTERVAL: Duration = Duration::from_micros(100);
const POLLS_BEFORE_SLEEP: u32 = 8;

/// A stream's identity, and how it is ordered against the legacy default stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueId {
    /// Waits for earlier jobs of every blocking stream.
    Legacy,
    /// Waits for earlier jobs of the legacy stream.
    Blocking(u64),
    NonBlocking(u64),
}

/// A point in a stream, reached when the job submitted there has finished.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    queue: QueueId,
    ticket: u64,
}

type Action = Box<dyn FnOnce() + Send>;

/// Something to do in stream order. It must not panic.
pub enum Job {
    /// Runs on any thread.
    Work(Action),
    /// Takes no time, so an idle stream runs it at once.
    Instant(Action),
    /// Calls into the program, which expects that to happen on a thread of the runtime's.
    Callback(Action),
}

struct Entry {
    ticket: u64,
    /// Once it is first in its stream, the last of these is always one that has not been reached.
    after: Vec<Mark>,
    /// The streams whose first job waits for this one.
    followers: Vec<QueueId>,
    /// Empty once a thread has claimed it.
    job: Option<Job>,
}

#[derive(Default)]
struct State {
    /// Only streams with unfinished jobs are here.
    queues: BTreeMap<QueueId, VecDeque<Entry>>,
    /// The streams whose first job could start, by its ticket.
    startable: BTreeMap<u64, QueueId>,
    tickets: u64,
    workers: usize,
    /// Workers that will look for a job soon without being woken.
    polling: usize,
    closed: bool,
}

#[derive(Default)]
pub struct Scheduler {
    state: Mutex<State>,
    job_finished: Condvar,
    job_ready: Condvar,
}

type Guard<'a> = MutexGuard<'a, State>;

impl State {
    fn reached(&self, mark: Mark) -> bool {
        self.queues.get(&mark.queue).is_none_or(|queue| queue[0].ticket > mark.ticket)
    }

    fn unreached(&self, marks: &[Mark]) -> Option<Mark> {
        marks.iter().copied().find(|&mark| !self.reached(mark))
    }

    fn tails(&self, ids: impl RangeBounds<QueueId>) -> impl Iterator<Item = Mark> {
        self.queues.range(ids).filter_map(|(&queue, entries)| Some(Mark { queue, ticket: entries.back()?.ticket }))
    }

    /// What a job submitted to `id` now would have to wait for.
    fn predecessors(&self, id: QueueId) -> Vec<Mark> {
        use QueueId::{Blocking, Legacy, NonBlocking};
        match id {
            Legacy => self.tails(..NonBlocking(0)).collect(),
            Blocking(_) => self.tails(..=Legacy).chain(self.tails(id..=id)).collect(),
            NonBlocking(_) => self.tails(id..=id).collect(),
        }
    }

    fn push(&mut self, id: QueueId, after: Vec<Mark>, job: Option<Job>) -> Mark {
        self.tickets += 1;
        let queue = self.queues.entry(id).or_default();
        queue.push_back(Entry { ticket: self.tickets, after, followers: Vec::new(), job });
        if queue.len() == 1 {
            self.review(id);
        }
        Mark { queue: id, ticket: self.tickets }
    }

    fn pop(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let followers = queue.pop_front().map(|entry| entry.followers).unwrap_or_default();
        if queue.is_empty() {
            self.queues.remove(&id);
        }
        followers.into_iter().chain([id]).for_each(|id| self.review(id));
    }

    /// Lists the first job of a stream as one that could start, or as a follower of one that it waits for.
    fn review(&mut self, id: QueueId) {
        while let Some(first) = self.queues.get(&id).map(|queue| &queue[0]) {
            let Some(&mark) = first.after.last() else {
                return self.startable.extend(first.job.is_some().then_some((first.ticket, id)));
            };
            if let Some(awaited) = self.entry(mark) {
                return awaited.followers.push(id);
            }
            self.queues.entry(id).and_modify(|queue| _ = queue[0].after.pop());
        }
    }

    fn entry(&mut self, mark: Mark) -> Option<&mut Entry> {
        let queue = self.queues.get_mut(&mark.queue)?;
        queue.get_mut(queue.binary_search_by_key(&mark.ticket, |entry| entry.ticket).ok()?)
    }

    fn claim(&mut self, id: QueueId) -> Option<Job> {
        let first = self.queues.get_mut(&id)?.front_mut()?;
        self.startable.remove(&first.ticket);
        first.job.take()
    }

    /// The stream whose first job has waited longest among those that could start.
    fn ready(&self) -> Option<QueueId> {
        self.startable.values().next().copied()
    }

    /// A stream whose first job stands before the unreached `mark` and waits for nothing itself.
    fn holding_up(&self, mut mark: Mark) -> QueueId {
        while let Some(&earlier) = self.queues[&mark.queue][0].after.last() {
            mark = earlier;
        }
        mark.queue
    }
}

impl Scheduler {
    /// Queues `job`, to start after the stream's earlier jobs and after `also`.
    pub fn submit(self: &Arc<Self>, id: QueueId, also: Option<Mark>, job: Job) -> Mark {
        let mut state = self.state.lock();
        if let Some(queue) = state.queues.get(&id).filter(|queue| queue.len() >= QUEUE_LIMIT) {
            let first = Mark { queue: id, ticket: queue[0].ticket };
            self.wait_locked(&mut state, &[first]);
        }
        let mut after = state.predecessors(id);
        after.extend(also);
        let at_once = matches!(job, Job::Instant(_)) && state.unreached(&after).is_none();
        let mark = state.push(id, after, Some(job));
        if at_once {
            self.run_first(&mut state, id);
        }
        self.recruit(&mut state);
        mark
    }

    /// Runs `work` on this thread, in stream order. Unlike a job, it may borrow.
    pub fn run_here<T>(self: &Arc<Self>, id: QueueId, work: impl FnOnce() -> T) -> T {
        struct FinishOnDrop<'a>(&'a Arc<Scheduler>, QueueId);
        impl Drop for FinishOnDrop<'_> {
            fn drop(&mut self) {
                let mut state = self.0.state.lock();
                self.0.finish_first(&mut state, self.1);
                self.0.recruit(&mut state);
            }
        }
        let mut state = self.state.lock();
        let after = state.predecessors(id);
        state.push(id, after.clone(), None);
        self.wait_locked(&mut state, &after);
        drop(state);
        let _finish = FinishOnDrop(self, id);
        work()
    }

    /// The end of what a wait for one stream covers.
    pub fn end_of(&self, id: QueueId) -> Vec<Mark> {
        let state = self.state.lock();
        if id == QueueId::Legacy { state.predecessors(id) } else { state.tails(id..=id).collect() }
    }

    pub fn end_of_all(&self) -> Vec<Mark> {
        self.state.lock().tails(..).collect()
    }

    pub fn wait(self: &Arc<Self>, marks: &[Mark]) {
        self.wait_locked(&mut self.state.lock(), marks);
    }

    /// Whether the job at `mark` still waits for another.
    pub fn is_held_up(&self, mark: Mark) -> bool {
        let state = self.state.lock();
        !state.reached(mark)
            && state.queues[&mark.queue]
                .front()
                .is_some_and(|first| first.ticket < mark.ticket || !first.after.is_empty())
    }

    /// Whether `marks` are reached within `patience`. This thread runs nothing, so the limit holds.
    pub fn reached_within(&self, marks: &[Mark], patience: Duration) -> bool {
        let mut state = self.state.lock();
        if state.ready().is_some() {
            self.job_ready.notify_one();
        }
        self.job_finished.wait_while_for(&mut state, |state| state.unreached(marks).is_some(), patience);
        state.unreached(marks).is_none()
    }

    /// Lets the workers end once they have nothing to do.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.job_ready.notify_all();
    }

    fn wait_locked(self: &Arc<Self>, state: &mut Guard, marks: &[Mark]) {
        let mut marks = marks.iter().copied().peekable();
        while let Some(&mark) = marks.peek() {
            if state.reached(mark) {
                marks.next();
                continue;
            }
            let id = state.holding_up(mark);
            let needs_worker = matches!(state.queues[&id][0].job, Some(Job::Callback(_)));
            let claimed = state.queues[&id][0].job.is_none();
            if needs_worker || claimed {
                self.recruit(state);
            }
            if claimed {
                self.job_finished.wait(state);
            } else if needs_worker && state.workers > 0 {
                self.job_ready.notify_one();
                self.job_finished.wait(state);
            } else {
                self.run_first(state, id);
            }
        }
        self.recruit(state);
    }

    fn run_first(self: &Arc<Self>, state: &mut Guard, id: QueueId) {
        let Some(job) = state.claim(id) else { return };
        self.recruit(state);
        let (Job::Work(action) | Job::Instant(action) | Job::Callback(action)) = job;
        Guard::unlocked(state, action);
        self.finish_first(state, id);
    }

    fn finish_first(&self, state: &mut State, id: QueueId) {
        state.pop(id);
        self.job_finished.notify_all();
    }

    /// Makes sure that a job that could start will be noticed by a worker.
    fn recruit(self: &Arc<Self>, state: &mut State) {
        if state.polling > 0 || state.ready().is_none() || self.job_ready.notify_one() || state.workers == MAX_WORKERS {
            return;
        }
        let scheduler = Arc::clone(self);
        // Callbacks expect the stack of an ordinary C thread. If there is no thread to be had, waiters run everything.
        let builder = std::thread::Builder::new().name("cuda-stream".into()).stack_size(8 << 20);
        if builder.spawn(move || scheduler.work()).is_ok() {
            state.workers += 1;
            state.polling += 1;
        }
    }

    fn work(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.polling -= 1;
        let mut tickets_seen = 0;
        let mut polls = 0;
        loop {
            if let Some(id) = state.ready() {
                self.run_first(&mut state, id);
            } else if state.closed {
                state.workers -= 1;
                return;
            } else {
                polls = if state.tickets == tickets_seen { polls + 1 } else { 0 };
                tickets_seen = state.tickets;
                if state.polling == 0 && polls < POLLS_BEFORE_SLEEP {
                    state.polling += 1;
                    self.job_ready.wait_for(&mut state, POLL_INTERVAL);
                    state.polling -= 1;
                } else {
                    self.job_ready.wait(&mut state);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::QueueId::{Blocking, Legacy, NonBlocking};
    use super::*;

    const BRIEFLY: Duration = Duration::from_millis(20);
    const PATIENTLY: Duration = Duration::from_secs(60);

    fn nothing() -> Job {
        Job::Work(Box::new(|| ()))
    }

    /// Holds a stream up until the sender is dropped.
    fn hold(scheduler: &Arc<Scheduler>, id: QueueId) -> (Sender<()>, Mark) {
        let (gate, wait) = channel();
        (gate, scheduler.submit(id, None, Job::Work(Box::new(move || assert!(wait.recv().is_err())))))
    }

    #[test]
    fn only_the_legacy_stream_and_blocking_streams_wait_for_each_other() {
        for (held, other, waits) in [
            (Legacy, Blocking(1), true),
            (Blocking(1), Legacy, true),
            (NonBlocking(1), NonBlocking(1), true),
            (Blocking(1), Blocking(2), false),
            (Legacy, NonBlocking(1), false),
            (NonBlocking(1), Legacy, false),
        ] {
            let scheduler = Arc::new(Scheduler::default());
            let (gate, _) = hold(&scheduler, held);
            let mark = [scheduler.submit(other, None, nothing())];
            assert_eq!(scheduler.reached_within(&mark, if waits { BRIEFLY } else { PATIENTLY }), !waits);
            drop(gate);
            assert!(scheduler.reached_within(&mark, PATIENTLY));
        }
    }

    #[test]
    fn a_job_waits_for_a_mark_in_another_stream() {
        let scheduler = Arc::new(Scheduler::default());
        let (gate, held) = hold(&scheduler, NonBlocking(1));
        let mark = [scheduler.submit(NonBlocking(2), Some(held), Job::Instant(Box::new(|| ())))];
        assert!(!scheduler.reached_within(&mark, BRIEFLY));
        drop(gate);
        scheduler.wait(&mark);
        assert!(scheduler.end_of_all().is_empty());
    }

    #[test]
    fn callbacks_run_on_a_worker_even_when_the_host_waits() {
        let scheduler = Arc::new(Scheduler::default());
        let (report, thread) = channel();
        let callback = Job::Callback(Box::new(move || report.send(std::thread::current().id()).unwrap()));
        scheduler.wait(&[scheduler.submit(Legacy, None, callback)]);
        assert_ne!(thread.recv().unwrap(), std::thread::current().id());
    }

    #[test]
    fn every_stream_stays_in_order_under_many_host_threads() {
        let scheduler = Arc::new(Scheduler::default());
        std::thread::scope(|scope| {
            for id in [Legacy, Legacy, Blocking(1), Blocking(2), NonBlocking(3), NonBlocking(3)] {
                let scheduler = &scheduler;
                scope.spawn(move || {
                    let log = Arc::new(Mutex::new(Vec::new()));
                    for index in 0..10_000 {
                        let log = Arc::clone(&log);
                        let action = Box::new(move || log.lock().push(index));
                        match index % 997 {
                            0 => scheduler.run_here(id, action),
                            1..50 => drop(scheduler.submit(id, None, Job::Callback(action))),
                            50..100 => drop(scheduler.submit(id, None, Job::Instant(action))),
                            _ => drop(scheduler.submit(id, None, Job::Work(action))),
                        }
                    }
                    scheduler.wait(&scheduler.end_of(id));
                    assert!(log.lock().iter().copied().eq(0..10_000));
                });
            }
        });
    }
}
