//! All the findings of a run, from however many processes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::{Count, Finding, Kind};

/// What a checked process tells its supervisor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CheckEvent {
    /// The name of a kernel that the process is going to check.
    Checking(String),
    Found(Finding),
    Suppressed(Finding),
}

#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    /// Whether `check` exits with 0.
    pub passed: bool,
    pub findings: Vec<Finding>,
    /// What may be wrong, and does not fail the run.
    pub warnings: Vec<Finding>,
    pub suppressed: Vec<Finding>,
    /// The names of the kernels that were checked.
    pub kernels: BTreeSet<String>,
    /// How the program ended.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    #[serde(skip)]
    indices: HashMap<(List, Identity), usize>,
}

/// Findings merge only within one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum List {
    Findings,
    Warnings,
    Suppressed,
    SuppressedWarnings,
}

type Identity = (Kind, Vec<(String, u32, String)>);

impl Default for Report {
    fn default() -> Self {
        Report {
            version: 1,
            passed: false,
            findings: Vec::new(),
            warnings: Vec::new(),
            suppressed: Vec::new(),
            kernels: BTreeSet::new(),
            exit_code: None,
            signal: None,
            indices: HashMap::new(),
        }
    }
}

impl Report {
    /// Records `event`. Returns the finding if it is unsuppressed and the first of its kind at its lines. A duplicate
    /// adds to the first one's count.
    pub fn add(&mut self, event: CheckEvent) -> Option<&Finding> {
        let (name, list, finding) = match event {
            CheckEvent::Checking(kernel) => {
                self.kernels.insert(kernel);
                return None;
            }
            CheckEvent::Found(finding) if finding.is_warning => (List::Warnings, &mut self.warnings, finding),
            CheckEvent::Found(finding) => (List::Findings, &mut self.findings, finding),
            CheckEvent::Suppressed(finding) if finding.is_warning => {
                (List::SuppressedWarnings, &mut self.suppressed, finding)
            }
            CheckEvent::Suppressed(finding) => (List::Suppressed, &mut self.suppressed, finding),
        };
        let index = *self.indices.entry((name, finding.identity())).or_insert(list.len());
        if let Some(earlier) = list.get_mut(index) {
            earlier.count += finding.count;
            return None;
        }
        list.push(finding);
        list.last().filter(|_| matches!(name, List::Findings | List::Warnings))
    }
}

/// The summary.
impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut kinds = BTreeMap::new();
        self.findings.iter().for_each(|finding| *kinds.entry(finding.kind).or_insert(0) += 1);
        let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        write!(f, "lanescope: checked {}: ", Count(self.kernels.len() as u64, "kernel"))?;
        match self.findings.len() {
            0 => write!(f, "no findings")?,
            count => write!(f, "{} ({})", Count(count as u64, "finding"), kinds.join(", "))?,
        }
        if !self.warnings.is_empty() {
            write!(f, ", {}", Count(self.warnings.len() as u64, "warning"))?;
        }
        if self.suppressed.is_empty() { Ok(()) } else { write!(f, ", {} suppressed", self.suppressed.len()) }
    }
}
