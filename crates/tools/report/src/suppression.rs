//! Patterns that silence known findings, and that choose kernels.

use std::str::FromStr;

use lanescope_debuginfo::{names_function, names_symbol};
use wildmatch::WildMatch;

use crate::{Finding, Kind};

#[derive(Clone, Debug, Default)]
pub struct Suppressions(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    subject: Subject,
    pattern: String,
}

/// The findings that a rule applies to, as its first word says.
#[derive(Clone, Copy, Debug)]
enum Subject {
    All,
    Warnings,
    /// Both the errors and the warnings of a kind.
    Kind(Kind),
}

impl Subject {
    fn parse(word: &str) -> Result<Subject, String> {
        match word {
            "*" => Ok(Subject::All),
            "warning" => Ok(Subject::Warnings),
            _ => word.parse().map(Subject::Kind),
        }
    }

    fn includes(self, finding: &Finding) -> bool {
        match self {
            Subject::All => true,
            Subject::Warnings => finding.is_warning,
            Subject::Kind(kind) => kind == finding.kind,
        }
    }
}

/// An error starts with the number of its line.
impl FromStr for Suppressions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r'])) {
            let line = line.trim();
            let error = |message: &str| format!("{number}: {message}");
            match line.split_once(char::is_whitespace).map(|(kind, pattern)| (kind, pattern.trim_start())) {
                _ if line.is_empty() || line.starts_with('#') => {}
                Some(("version", "1")) => {}
                Some(("version", _)) => return Err(error("this version of the format needs a later lanescope")),
                Some((_, pattern)) if pattern.contains(" #") => return Err(error("a comment needs a line of its own")),
                Some((word, pattern)) => {
                    let subject = Subject::parse(word).map_err(|message| error(&message))?;
                    rules.push(Rule { subject, pattern: pattern.into() });
                }
                None => return Err(error("a rule is a kind and a pattern, as in `race reduce.cu:42`")),
            }
        }
        Ok(Suppressions(rules))
    }
}

impl Suppressions {
    /// Whether any rule suppresses `finding`.
    pub fn cover(&self, finding: &Finding) -> bool {
        self.0.iter().filter(|rule| rule.subject.includes(finding)).any(|Rule { pattern, .. }| {
            let path = WildMatch::new(&format!("*/{}", pattern.trim_start_matches('/')));
            let is_at = |file: &str, line| {
                [format!("/{file}"), format!("/{file}:{line}")].iter().any(|text| path.matches(text))
            };
            finding.launches.iter().any(|launch| names_symbol(pattern, &launch.symbol))
                || finding
                    .locations
                    .iter()
                    .any(|location| is_at(&location.file, location.line) || names_function(pattern, &location.function))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Language, Location};

    #[test]
    fn a_rule_names_a_line_a_file_a_function_or_a_kernel() {
        let mut finding = Finding::new(Kind::Race, "");
        finding.add_launch("_ZN2ns4scanIiEEvPT_", [1; 3], [1; 3], Language::Cuda);
        let file = "/my src/été.cu".into();
        let function = "ns::step<4>".into();
        finding.locations.push(Location { file, line: 42, function, ..Location::default() });
        let covers = |text: &str| text.parse::<Suppressions>().unwrap().cover(&finding);
        for rule in
            ["race été.cu:42", "* my src/*", "race /my src/été.cu", "race step", "race scan", "race ns::scan<int>"]
        {
            assert!(covers(&format!("\u{feff}version 1\r\n# known\r\n\t{} ", rule.replacen(' ', "\t", 1))), "{rule}");
        }
        for rule in ["leak été.cu:42", "race été.cu:4", "race té.cu", "race can", "race scan<float>", "# race *", ""]
        {
            assert!(!covers(rule), "{rule}");
        }
    }

    #[test]
    fn a_rule_for_warnings_leaves_errors_alone() {
        let locations = vec![Location { file: "/k.cu".into(), line: 1, ..Location::default() }];
        let error = Finding { locations, ..Finding::new(Kind::Uninitialized, "") };
        let warning = Finding { is_warning: true, ..error.clone() };
        let covers = |text: &str| [&error, &warning].map(|it| text.parse::<Suppressions>().unwrap().cover(it));
        assert_eq!(covers("warning k.cu"), [false, true]);
        assert_eq!(covers("uninitialized k.cu"), [true, true]);
    }

    #[test]
    fn any_text_is_read_or_refused_with_its_line() {
        let error = |text: &str| text.parse::<Suppressions>().unwrap_err();
        assert!(error("\nraces a.cu").starts_with("2: \"races\" is not one of out-of-bounds, "));
        assert!(error("version 2").contains("later") && error("race").contains("a kind and a pattern"));
        let mut random = fastrand::Rng::with_seed(1);
        let words = ["race", "*", " ", "\n", "#", "é", "version", "1", "\t"];
        for _ in 0..2000 {
            let text: String = (0..random.usize(..12)).map(|_| words[random.usize(..words.len())]).collect();
            match text.parse::<Suppressions>() {
                Ok(rules) => assert!(rules.0.iter().all(|rule| !rule.pattern.is_empty())),
                Err(error) => {
                    assert!(error.split(':').next().unwrap().parse::<usize>().unwrap() <= text.lines().count())
                }
            }
        }
    }
}
