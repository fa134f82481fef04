//! A finding: one thing that is wrong with a program, as a message with source locations.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use lanescope_check::Record;
use lanescope_debuginfo::{HostTrace, demangle};
use serde::{Deserialize, Serialize};

use crate::Language;
use crate::advice::Advice;
use crate::location::{self, LAUNCHED_HERE, Location};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
pub enum Kind {
    OutOfBounds,
    Misaligned,
    UseAfterFree,
    InvalidAddress,
    Uninitialized,
    Race,
    Barrier,
    WarpSync,
    Assert,
    Leak,
    Unchecked,
}

impl Kind {
    /// Each kind with its name and its meaning, in the order of their declaration.
    pub const ALL: [(Kind, &str, &str); 11] = [
        (Kind::OutOfBounds, "out-of-bounds", "An access or a copy goes outside its allocation or variable."),
        (Kind::Misaligned, "misaligned", "An address is not a multiple of the size of its access."),
        (Kind::UseAfterFree, "use-after-free", "Memory is used or freed outside its lifetime."),
        (Kind::InvalidAddress, "invalid-address", "A pointer is of no use to the processor that follows it."),
        (Kind::Uninitialized, "uninitialized", "A value that was never set decides a branch, an address or a result."),
        (Kind::Race, "race", "Two accesses conflict, and nothing puts them in order."),
        (Kind::Barrier, "barrier", "Threads wait at different barriers, or for ever."),
        (Kind::WarpSync, "warp-sync", "The mask of a warp operation does not fit the lanes that run it."),
        (Kind::Assert, "assert", "An assertion failed, or a kernel trapped."),
        (Kind::Leak, "leak", "An allocation is never freed."),
        (Kind::Unchecked, "unchecked", "A kernel or the program did not run to its end, and went unchecked."),
    ];
}

impl From<Kind> for &str {
    fn from(kind: Kind) -> Self {
        Kind::ALL[kind as usize].1
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str((*self).into())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Kind::ALL.iter().find(|(_, name, _)| *name == text).map(|(kind, ..)| *kind);
        found.ok_or_else(|| format!("{text:?} is not one of {}", Kind::ALL.map(|(_, name, _)| name).join(", ")))
    }
}

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The kernel's demangled signature.
    pub kernel: String,
    pub symbol: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    #[serde(default)]
    pub language: Language,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub message: String,
    pub count: u64,
    pub locations: Vec<Location>,
    pub launches: Vec<Launch>,
    pub notes: Vec<String>,
    pub help: Vec<String>,
    /// A warning does not fail the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_warning: bool,
}

impl Finding {
    pub(crate) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Finding {
            kind,
            message: message.into(),
            count: 1,
            locations: Vec::new(),
            launches: Vec::new(),
            notes: Vec::new(),
            help: Vec::new(),
            is_warning: false,
        }
    }

    pub(crate) fn add_launch(&mut self, symbol: &str, grid: [u32; 3], block: [u32; 3], language: Language) {
        let launch = Launch { kernel: demangle(symbol), symbol: symbol.into(), grid, block, language };
        if !self.launches.contains(&launch) {
            self.launches.push(launch);
        }
    }

    /// Adds the host's line that made a launch, if that is known. The name of an executable alone would be noise.
    pub(crate) fn add_launch_line(&mut self, launcher: &HostTrace) {
        let mut chain = location::of_api_call(launcher, "");
        chain.retain(|location| launcher.is_of_script() || location.is_users_line());
        self.add_aside(&chain, LAUNCHED_HERE);
    }

    /// The language of the finding's first kernel, or CUDA if it has none.
    pub(crate) fn language(&self) -> Language {
        self.launches.first().map(|launch| launch.language).unwrap_or_default()
    }

    /// Adds help in the language of the kernel, which must have been added before.
    pub(crate) fn advise(&mut self, advice: Advice) {
        self.help.push(advice.text(self.language()).into());
    }

    /// The location to look at first. If a kernel is all library code, that is the user's line that launched it.
    pub(crate) fn primary_location(&self) -> Option<&Location> {
        let own_lines = || self.locations.iter().filter(|location| location.is_users_line());
        own_lines()
            .find(|location| !location.is_aside)
            .or_else(|| own_lines().find(|location| location.is_launch()))
            .or_else(|| location::users_own(&self.locations))
    }

    /// Adds where an allocation was made and freed.
    pub fn add_allocation_history(&mut self, record: &Record) {
        for (origin, label) in
            [(Some(&record.allocated_at), "allocated here"), (record.freed_at.as_ref(), "freed here")]
        {
            origin.inspect(|origin| self.add_aside(&location::of_origin(origin, label), label));
        }
    }

    /// Adds the user's own line in the backtrace `chain`, as background.
    pub(crate) fn add_aside(&mut self, chain: &[Location], label: &str) {
        let aside = location::users_own(chain).cloned();
        let aside = aside.map(|location| Location { label: label.into(), depth: 0, is_aside: true, ..location });
        self.locations.extend(aside.filter(|aside| !self.locations.contains(aside)));
    }

    /// The key by which duplicate findings are merged: the kind and the lines, in any order. Where lines say too
    /// little, as for a leak's size, the message counts too.
    pub(crate) fn identity(&self) -> (Kind, Vec<(String, u32, String)>) {
        // Two modules can have the same PTX line.
        let key = |location: &Location| {
            let function = if location.has_source() { "" } else { &location.function };
            (location.file.clone(), location.line, function.to_owned())
        };
        let mut lines: Vec<_> = self.locations.iter().filter(|location| !location.is_aside).map(key).collect();
        let needs_message = match self.kind {
            Kind::Leak => true,
            Kind::Unchecked => self.locations.iter().all(|location| location.line == 0),
            _ => lines.is_empty(),
        };
        lines.extend(needs_message.then(|| (self.message.clone(), 0, String::new())));
        lines.sort();
        (self.kind, lines)
    }
}
