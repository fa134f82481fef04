//! How findings lead to the user's code, and how warnings are reported.

use std::fs;

use serde_json::Value;
use tempfile::tempdir;

use super::{check, check_scenarios};

#[test]
fn findings_name_inlined_callers_and_the_launch() {
    check_scenarios("reports.cu", &[&[], &["-G"]]);
}

#[test]
fn the_users_frame_comes_first_and_long_names_are_shortened() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.sarif");
    let (outcome, report) = check(&["--sarif", path.to_str().unwrap()], "reports.cu", "library");
    let text = outcome.says(&["inside the library", "kernel: void count<cuda::std::tuple<...>"]).stderr;
    assert!(text.lines().filter(|line| line.contains("-->")).all(|line| line.contains("reports.cu")), "{text}");
    let finding = &report["findings"][0];
    assert!(finding["locations"][0]["file"].as_str().unwrap().contains("/include/"));
    assert_eq!(finding["launches"][0]["kernel"].as_str().unwrap().matches("unsigned long long").count(), 6);
    let sarif: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let place = &sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    assert!(place["artifactLocation"]["uri"].as_str().unwrap().ends_with("reports.cu"));
}

#[test]
fn a_warning_is_reported_and_does_not_fail() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.sarif");
    let (outcome, report) = check(&["--sarif", path.to_str().unwrap()], "reports.cu", "never_written");
    outcome.succeeds().says(&["lanescope: warning: ", "no findings, 1 warning"]);
    assert_eq!(report["warnings"][0]["kind"], "uninitialized");
    let sarif: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_eq!(sarif["runs"][0]["results"][0]["level"], "warning");
}
