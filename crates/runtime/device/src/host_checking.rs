//! Paces the host, so that the checker can see its races with the device.

use std::sync::{Arc, Once};
use std::time::Duration;

use lanescope_check::{Checker, Found, HostWatch, Linger, StreamPosition, WorkGuard};
use lanescope_engine::Allocation;
use parking_lot::Mutex;

use crate::scheduler::Mark;
use crate::{Context, Device};

/// How long a call first waits for work that ends by itself, and for work that may be waiting for the host.
const FIRST_PATIENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_millis(250)];
const LEAST_PATIENCE: Duration = Duration::from_micros(500);

/// Whether queued work ends whatever the host does next.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    ByItself,
    /// A kernel that polls, a callback, or a wait for another context or process.
    MayNeedHost,
}

pub struct HostChecking {
    watch: HostWatch,
    warning: Once,
    /// For each [`Ending`]. It halves whenever it runs out, which bounds the time that a program can lose.
    patience: Mutex<[Duration; 2]>,
    linger: Linger,
}

impl HostChecking {
    pub fn new(checker: &Arc<Checker>, publish: impl Fn(Found) + Send + Sync + 'static) -> Self {
        HostChecking {
            watch: HostWatch::new(checker, publish),
            warning: Once::new(),
            patience: FIRST_PATIENCE.into(),
            linger: Linger::default(),
        }
    }
}

impl Device {
    fn host_checking(&self) -> Option<&HostChecking> {
        self.checking.as_ref()?.host.as_ref()
    }

    /// Watches the host's accesses to a new allocation, and warns once if races in it can be missed.
    pub(crate) fn watch_host_accesses(&self, allocation: &Allocation) {
        let Some(host) = self.host_checking().filter(|_| allocation.is_mapped_twice()) else { return };
        if let Err(reason) = host.watch.add(allocation.extent()) {
            host.warning.call_once(|| {
                self.output.report(&format!(
                    "lanescope: warning: only some of the host's races in managed and pinned memory can be found\n   \
                     = note: userfaultfd: {reason}\n   \
                     = help: it needs Linux 5.18, and root, access to /dev/userfaultfd or vm.unprivileged_userfaultfd=1\n"
                ))
            });
        }
    }

    /// For each piece of work that may touch the program's memory.
    pub(crate) fn begin_work(&self) -> Option<WorkGuard<'_>> {
        self.host_checking().map(|host| host.watch.begin_work())
    }

    /// See [`HostWatch::look_back`].
    pub(crate) fn look_back_at_host(&self) {
        self.host_checking().inspect(|host| host.watch.look_back());
    }

    /// Tells the checker that the host has learnt, without blocking, that `position` has passed.
    pub(crate) fn host_passed(&self, position: &StreamPosition) {
        self.look_back_at_host();
        self.with_streams(|streams| streams.host_waited(position));
    }

    /// Tells the checker that the API call which the program is making has waited for `position`.
    pub(crate) fn call_waited(&self, position: &StreamPosition) {
        if self.with_streams(|streams| streams.is_news_to_host(position)) == Some(true) {
            self.host_checking().inspect(|host| host.linger.while_others_proceed());
            self.look_back_at_host();
        }
        self.with_streams(|streams| streams.call_waited(position));
    }
}

impl Context {
    /// Lets the work that was just queued at `mark` run before the host goes on, if the host's accesses are watched.
    /// The checker is not told of this wait.
    pub(crate) fn let_run(&self, mark: Mark, ending: Ending) {
        let Some(host) = self.device.host_checking().filter(|host| host.watch.is_active()) else { return };
        let index = if self.scheduler.is_held_up(mark) { Ending::MayNeedHost } else { ending } as usize;
        let patience = host.patience.lock()[index];
        if !self.scheduler.reached_within(&[mark], patience) {
            host.patience.lock()[index] = LEAST_PATIENCE.max(patience / 2);
        }
    }
}
