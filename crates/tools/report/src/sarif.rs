//! A report in SARIF 2.1.0, which code review pages read.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{Finding, Kind, Location, Report};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

impl Report {
    /// Files under `root` get relative names, as review pages expect.
    pub fn to_sarif(&self, root: &Path) -> Value {
        let rules = Kind::ALL.map(|(_, name, meaning)| json!({"id": name, "shortDescription": {"text": meaning}}));
        let reported = self.findings.iter().chain(&self.warnings).map(|finding| result(finding, root, json!([])));
        let suppressed = self.suppressed.iter().map(|finding| result(finding, root, json!([{"kind": "external"}])));
        let is_complete =
            self.exit_code == Some(0) && self.findings.iter().all(|finding| finding.kind != Kind::Unchecked);
        let mut invocation = json!({"executionSuccessful": is_complete});
        for (property, value) in [("exitCode", self.exit_code), ("exitSignalNumber", self.signal)] {
            if let Some(value) = value {
                invocation[property] = value.into();
            }
        }
        json!({
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {"name": "lanescope", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
                "invocations": [invocation],
                "results": reported.chain(suppressed).collect::<Vec<_>>(),
            }],
        })
    }
}

/// A SARIF message. Brackets are escaped, as they would otherwise mark links.
fn message(text: &str) -> Value {
    json!({"text": text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]")})
}

fn result(finding: &Finding, root: &Path, suppressions: Value) -> Value {
    let place = |location: &Location| {
        let mut place = json!({"message": message(&location.label), "logicalLocations": [{"name": location.function}]});
        if location.has_source() {
            let path = Path::new(&location.file).strip_prefix(root).unwrap_or(location.file.as_ref());
            let scheme = if path.is_absolute() { "file://" } else { "" };
            let uri = format!("{scheme}{}", utf8_percent_encode(&path.to_string_lossy(), ESCAPED));
            let region = json!({"startLine": location.line, "startColumn": location.column.max(1)});
            place["physicalLocation"] = json!({"artifactLocation": {"uri": uri}, "region": region});
        }
        place
    };
    let related = finding.locations.iter().enumerate().map(|(id, location)| {
        let mut place = place(location);
        place["id"] = id.into();
        place
    });
    json!({
        "ruleId": finding.kind,
        "level": if finding.is_warning { "warning" } else { "error" },
        "message": message(&[std::slice::from_ref(&finding.message), &finding.notes].concat().join("; ")),
        "occurrenceCount": finding.count,
        "locations": finding.primary_location().map(place).as_slice(),
        "relatedLocations": related.collect::<Vec<_>>(),
        "suppressions": suppressions,
    })
}
