//! Sends findings to the supervising `lanescope check`. Without one, as under a debugger, formats them for printing.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanescope_check::Origin;
use lanescope_debuginfo::HostTrace;
use lanescope_report::{CheckEvent, Finding, Report};
use lanescope_supervision::{Message, progress};
use parking_lot::Mutex;

use crate::settings::CheckSettings;

/// Each method that returns text returns what the caller must print: nothing, if the supervisor has done that.
pub struct Reporter {
    pub(crate) settings: CheckSettings,
    /// What has been printed in this process, for lack of a supervisor.
    printed: Mutex<Report>,
    /// Naming a call's lines reads files and symbols, so it is done once for each call site and message.
    refusals: Mutex<HashMap<(HostTrace, String), Finding>>,
}

impl Reporter {
    pub(crate) fn new(settings: CheckSettings) -> Self {
        Self { settings, printed: Mutex::default(), refusals: Mutex::default() }
    }

    /// A reporter that needs no device, if this process is checked. A launch can be refused before there is one.
    pub fn from_environment() -> Option<Self> {
        CheckSettings::from_environment().ok()?.map(Self::new)
    }

    pub(crate) fn tell(&self, event: CheckEvent) -> String {
        let message = Message::Check(event.into());
        let (Err(_), Message::Check(event)) = (message.send(), message) else { return String::new() };
        let mut printed = self.printed.lock();
        let Some(finding) = printed.add(*event) else { return String::new() };
        if !finding.is_warning {
            progress::count_undelivered_finding();
        }
        finding.to_string()
    }

    pub(crate) fn submit(&self, finding: Finding) -> String {
        let is_suppressed = self.settings.suppressions.cover(&finding);
        self.tell(if is_suppressed { CheckEvent::Suppressed(finding) } else { CheckEvent::Found(finding) })
    }

    /// Reports that the call which the program is making now has left a kernel unrun.
    pub fn submit_refusal(&self, explanation: String) -> String {
        let word =
            |(trace, explanation): &(HostTrace, String)| Finding::of_refusal(explanation, &Origin::Host(trace.clone()));
        let finding = self.refusals.lock().entry((HostTrace::capture(), explanation)).or_insert_with_key(word).clone();
        self.submit(finding)
    }
}

/// Tells `lanescope run` that a kernel went unrun through a limit or a bug of ours, so that it does not exit with 0.
pub fn report_limitation() {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    if !IS_REPORTED.load(Relaxed) && Message::Limitation.send().is_ok() {
        IS_REPORTED.store(true, Relaxed);
    }
}
