//! Paces the host, so that the checker can see its races with the device.

use std::io;
use std::sync::{Arc, Once};
use std::time::Duration;

use lanescope_check::{Checker, Found, HostWatch, Linger, StreamPosition};
use lanescope_engine::{Allocation, Kind};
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
    watch: io::Result<Arc<HostWatch>>,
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

    fn active_watch(&self) -> Option<&HostWatch> {
        self.host_checking()?.watch.as_deref().ok().filter(|watch| watch.is_active())
    }

    /// Watches the host's accesses to a new allocation, or warns once that they go unchecked.
    pub(crate) fn watch_host_accesses(&self, allocation: &Allocation) {
        let Some(host) = self.host_checking().filter(|_| matches!(allocation.kind(), Kind::Managed | Kind::Pinned))
        else {
            return;
        };
        let outcome = match &host.watch {
            Ok(watch) if allocation.is_mapped_twice() => watch.add(allocation.extent()).map_err(|it| it.to_string()),
            Ok(_) => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        if let Err(reason) = outcome {
            host.warning.call_once(|| {
                self.output.report(&format!(
                    "lanescope: warning: the host's accesses to managed and pinned memory are not checked for races\n   \
                     = note: userfaultfd: {reason}\n   \
                     = help: it needs Linux 5.18, and root, access to /dev/userfaultfd or vm.unprivileged_userfaultfd=1\n"
                ))
            });
        }
    }

    /// For the end of each piece of work.
    pub(crate) fn close_touched_pages(&self) {
        self.active_watch().inspect(|watch| watch.close_touched_pages());
    }

    /// Tells the checker that the API call which the program is making has waited for `position`.
    pub(crate) fn call_waited(&self, position: &StreamPosition) {
        if self.with_streams(|streams| streams.is_news_to_host(position)) == Some(true) {
            self.host_checking().inspect(|host| host.linger.while_others_proceed());
        }
        self.with_streams(|streams| streams.call_waited(position));
    }
}

impl Context {
    /// Lets the work that was just queued at `mark` run before the host goes on, if the host's accesses are watched.
    /// The checker is not told of this wait.
    pub(crate) fn let_run(&self, mark: Mark, ending: Ending) {
        let Some(host) = self.device.active_watch().and(self.device.host_checking()) else { return };
        let index = if self.scheduler.is_held_up(mark) { Ending::MayNeedHost } else { ending } as usize;
        let patience = host.patience.lock()[index];
        if !self.scheduler.reached_within(&[mark], patience) {
            host.patience.lock()[index] = LEAST_PATIENCE.max(patience / 2);
        }
    }
}
