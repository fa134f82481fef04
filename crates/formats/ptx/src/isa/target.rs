//! ISA versions, target architectures, and what a feature requires of them.

use std::fmt;

use crate::diagnostic::either;

/// A version of the PTX ISA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The number before the dot.
    pub major: u8,
    /// The number after the dot.
    pub minor: u8,
}

impl Version {
    /// The newest version that the instruction table covers.
    pub const LATEST: Self = Self { major: 9, minor: 4 };

    /// Reads a version such as `8.8`.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once('.')?;
        Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Which GPUs can run code for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TargetScope {
    /// The named architecture and all later ones, as in `sm_90`.
    Portable,
    /// The named architecture and later ones of its family, as in `sm_100f`.
    Family,
    /// The named architecture alone, as in `sm_90a`.
    Exact,
}

/// A target architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The compute capability times ten.
    pub sm: u32,
    /// The meaning of the `a` or `f` suffix, or of its absence.
    pub scope: TargetScope,
}

impl Target {
    /// Reads a target such as `sm_90a` or `compute_80`.
    pub fn parse(text: &str) -> Option<Self> {
        Self::from_number(text.strip_prefix("sm_").or_else(|| text.strip_prefix("compute_"))?)
    }

    fn from_number(text: &str) -> Option<Self> {
        let (digits, scope) = match (text.strip_suffix('a'), text.strip_suffix('f')) {
            (Some(digits), _) => (digits, TargetScope::Exact),
            (_, Some(digits)) => (digits, TargetScope::Family),
            _ => (text, TargetScope::Portable),
        };
        Some(Self { sm: digits.parse().ok()?, scope })
    }

    /// The version that introduced this target, if the table knows the target.
    pub(crate) fn introduced(self) -> Option<Version> {
        let (major, minor) = match (self.sm, self.scope) {
            (90, TargetScope::Exact) => (8, 0),
            (..=90, TargetScope::Family | TargetScope::Exact) => return None,
            (100 | 101 | 120, TargetScope::Family) | (103 | 121, _) => (8, 8),
            (10 | 11, _) => (1, 0),
            (12 | 13, _) => (1, 2),
            (20 | 21, _) => (2, 0),
            (30, _) => (3, 0),
            (35, _) => (3, 1),
            (32 | 50, _) => (4, 0),
            (37 | 52, _) => (4, 1),
            (53, _) => (4, 2),
            (60..=62, _) => (5, 0),
            (70, _) => (6, 0),
            (72, _) => (6, 1),
            (75, _) => (6, 3),
            (80, _) => (7, 0),
            (86, _) => (7, 1),
            (87, _) => (7, 4),
            (89 | 90, _) => (7, 8),
            (100 | 101, _) => (8, 6),
            (120, _) => (8, 7),
            (88 | 110, _) => (9, 0),
            (107, _) => (9, 4),
            _ => return None,
        };
        Some(Version { major, minor })
    }

    /// Whether a GPU runs code for this target. `sm` is the GPU's compute capability times ten.
    pub fn runs_on(self, sm: u32) -> bool {
        Self { sm, scope: TargetScope::Exact }.includes(self)
    }

    /// Whether code for this target may use the features of `other`.
    ///
    /// ```
    /// let target = |name| lanescope_ptx::Target::parse(name).unwrap();
    /// assert!(target("sm_103a").includes(target("sm_100f")));
    /// assert!(!target("sm_100a").includes(target("sm_90a")));
    /// ```
    pub fn includes(self, other: Self) -> bool {
        // sm_101 was renamed to sm_110.
        let [own, other_sm] = [self.sm, other.sm].map(|sm| if sm == 101 { 110 } else { sm });
        self.scope >= other.scope
            && match other.scope {
                TargetScope::Portable => own >= other_sm,
                TargetScope::Family => own >= other_sm && own / 10 == other_sm / 10,
                TargetScope::Exact => own == other_sm,
            }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.scope {
            TargetScope::Portable => "",
            TargetScope::Family => "f",
            TargetScope::Exact => "a",
        };
        write!(f, "sm_{}{suffix}", self.sm)
    }
}

/// The versions and targets that have a feature.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Requirement {
    pub version: Version,
    /// The module's target must include one of these targets. An empty list allows every target.
    pub targets: Vec<Target>,
    /// Whether the version and targets say where the feature ends rather than where it starts.
    pub removed: bool,
}

impl Requirement {
    /// Reads `7.8`, `7.8/90`, `/100f+110f`, or `<6.4/70` for a removal.
    pub fn parse(text: &str) -> Option<Self> {
        let (removed, text) = text.strip_prefix('<').map_or((false, text), |text| (true, text));
        let (version, targets) = text.split_once('/').unwrap_or((text, ""));
        let version = if version.is_empty() { Version::default() } else { Version::parse(version)? };
        let targets = targets.split_terminator('+').map(Target::from_number).collect::<Option<_>>()?;
        Some(Self { version, targets, removed })
    }

    /// Why the feature cannot be used with `version` and `target`, worded to follow its name in a message, or `None` if
    /// it can. An unknown version or target does not count as too old.
    pub fn unmet_reason(&self, version: Option<Version>, target: Option<Target>) -> Option<String> {
        let older = version.filter(|&version| version < self.version);
        let lacking = target.filter(|own| !self.targets.is_empty() && !self.targets.iter().any(|&to| own.includes(to)));
        let targets = || {
            let later = |target: &Target| if target.scope == TargetScope::Portable { " or later" } else { "" };
            either(self.targets.iter().map(|target| format!("{target}{}", later(target))))
        };
        Some(match (self.removed, older, lacking) {
            (false, _, Some(target)) => format!("needs {}, and the target is {target}", targets()),
            (false, Some(version), _) => format!("needs PTX {} or later, and the module is {version}", self.version),
            (true, None, None) if self.targets.is_empty() => format!("is not allowed since PTX {}", self.version),
            (true, None, None) => format!("is not allowed on {} since PTX {}", targets(), self.version),
            _ => return None,
        })
    }
}
