//! Tells the checker what the program does, and passes on what it finds.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_check::{Checker, Checks, Found, Key, Origin, Plan, Record, Streams};
use lanescope_debuginfo::{HostTrace, demangle, names_symbol};
use lanescope_engine::{Fault, FaultKind, Kind as Storage, Simd};
use lanescope_ir::Space;
use lanescope_report::{Finding, Kind, Misuse, News, Report, Scene, neighbour};
use parking_lot::Mutex;

use crate::settings::CheckSettings;
use crate::supervisor::Message;
use crate::{Code, Device, Error, Kernel};

pub struct Checking {
    pub checker: Arc<Checker>,
    settings: CheckSettings,
    /// Putting a defect into words reads files and symbols, so it is done once.
    worded: Mutex<HashMap<Key, Finding>>,
    /// What has been printed here, for lack of a supervisor.
    printed: Mutex<Report>,
}

impl Checking {
    pub fn new(settings: CheckSettings, simd: Simd) -> Self {
        Checking { checker: Checker::new(simd).into(), settings, worded: Mutex::default(), printed: Mutex::default() }
    }

    fn wants(&self, kind: Kind) -> bool {
        kind == Kind::Unchecked || self.settings.kinds.contains(&kind)
    }

    pub fn instrument(&self, kernel: &Kernel, code: &mut lanescope_ir::Kernel) -> Arc<Plan> {
        let patterns = &self.settings.kernels;
        let is_chosen = patterns.is_empty() || patterns.iter().any(|pattern| names_symbol(pattern, kernel.name()));
        if is_chosen {
            self.tell(News::Checking(demangle(kernel.name())));
        }
        let checks = Checks { races: self.wants(Kind::Race), definedness: self.wants(Kind::Uninitialized) };
        Plan::instrument(code, is_chosen.then_some(checks), Arc::clone(kernel.library()) as _)
    }

    /// Gives the text to print, if there is no supervisor to do that.
    fn tell(&self, news: News) -> Option<String> {
        let message = Message::Check(news.into());
        let (Err(_), Message::Check(news)) = (message.send(), message) else { return None };
        self.printed.lock().add(*news).map(Finding::to_string)
    }

    fn submit(&self, finding: Finding) -> Option<String> {
        let news = if self.settings.suppressions.cover(&finding) { News::Suppressed } else { News::Found };
        self.wants(finding.kind).then(|| self.tell(news(finding)))?
    }

    /// Gives the text to print.
    pub fn submit_all(&self, found: Vec<Found>) -> String {
        let finding = |Found { key, defect, count }| {
            let mut worded = self.worded.lock();
            Finding { count, ..worded.entry(key).or_insert_with(|| Finding::of_defect(&defect)).clone() }
        };
        found.into_iter().filter_map(|found| self.submit(finding(found))).collect()
    }
}

impl Device {
    pub(crate) fn checker(&self) -> Option<&Checker> {
        self.checking.as_ref().map(|checking| &*checking.checker)
    }

    pub(crate) fn with_streams<T>(&self, action: impl FnOnce(&mut Streams) -> T) -> Option<T> {
        self.checker().map(|checker| action(&mut checker.streams()))
    }

    /// The call that the program is making now, if that is ever going to be shown.
    pub(crate) fn caller(&self) -> Origin {
        self.checker().map_or(Origin::System, |_| Origin::Host(HostTrace::capture()))
    }

    pub(crate) fn publish(&self, found: Vec<Found>) {
        if let Some(checking) = self.checking.as_ref().filter(|_| !found.is_empty()) {
            self.output.report("");
            self.output.report(&checking.submit_all(found));
        }
    }

    /// Adds the story of the allocation near `address`. It does nothing, and gives false, unless this kind is checked.
    fn publish_finding(&self, mut finding: Finding, address: Option<u64>) -> bool {
        let Some(checking) = self.checking.as_ref().filter(|checking| checking.wants(finding.kind)) else {
            return false;
        };
        let extent = address.and_then(|address| neighbour(address, &self.memory));
        extent.and_then(|extent| checking.checker.record(extent.address)).inspect(|record| finding.add_story(record));
        self.output.report("");
        self.output.report(&checking.submit(finding).unwrap_or_default());
        true
    }

    pub(crate) fn publish_fault(&self, scene: Scene, fault: &Fault) {
        let address = match &fault.kind {
            FaultKind::Access(access) if access.space == Space::Global => Some(access.address),
            FaultKind::BadFree { address } => Some(*address),
            _ => None,
        };
        let finding = Finding::of_fault(scene, fault);
        // An assertion has printed CUDA's own message.
        if !self.publish_finding(finding.clone(), address) && fault.kind != FaultKind::Assertion {
            self.output.report(&finding.to_string());
        }
    }

    pub(crate) fn publish_misuse(&self, misuse: Misuse, address: u64, origin: &Origin) -> bool {
        let Origin::Host(trace) = origin else { return false };
        self.publish_finding(Finding::of_misuse(misuse, address, &self.memory, trace), Some(address))
    }

    /// The error for a bad address in the call that the program is making now.
    pub fn refuse(&self, misuse: Misuse, address: u64) -> Error {
        if self.publish_misuse(misuse, address, &self.caller()) {
            return Code::InvalidValue.into();
        }
        Code::InvalidValue.because(misuse.describe(address, &self.memory).1)
    }

    /// For the handler of the signal that the host gets when it follows a device pointer.
    pub fn publish_segfault(&self, address: u64) {
        let origin = Origin::Host(HostTrace::capture_in_handler());
        // The handler may be on a stack of a few pages.
        std::thread::scope(|scope| drop(scope.spawn(|| self.publish_misuse(Misuse::Touch, address, &origin))));
    }

    /// For work that is dropped at exit, while these `kernels` are running.
    pub(crate) fn publish_abandonment(&self, kernels: Vec<String>) {
        let finding = Finding::of_abandonment(&kernels);
        let warning = format!("lanescope: warning: {}\n", finding.message);
        if !self.publish_finding(finding, None) {
            self.output.report(&warning);
        }
    }

    /// Reports what the program has allocated in a context and not freed, once for each place.
    pub(crate) fn publish_leaks(&self, context: u64) {
        let Some(checker) = self.checker() else { return };
        let (mut leaks, mut indices) = (Vec::<(Arc<Record>, u64, u64)>::new(), HashMap::new());
        for record in self.owned_by(context).into_iter().filter_map(|address| checker.record(address)) {
            let place = match &record.birth {
                // Python makes no promise to finalise its objects.
                Origin::Host(trace) if trace.is_of_script() => continue,
                Origin::Host(trace) if record.extent.kind != Storage::Registered => trace.fingerprint(),
                Origin::Kernel(place) => place.assembly_line.into(),
                _ => continue,
            };
            let (index, size) = (*indices.entry(place).or_insert(leaks.len()), record.extent.size);
            match leaks.get_mut(index) {
                Some((_, count, bytes)) => (*count, *bytes) = (*count + 1, *bytes + size),
                None => leaks.push((record, 1, size)),
            }
        }
        Finding::of_leaks(&leaks).into_iter().for_each(|finding| _ = self.publish_finding(finding, None));
    }
}
