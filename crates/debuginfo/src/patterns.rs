//! Telling which functions a user means, and which files are not their own.

use wildmatch::WildMatch;

use crate::{demangle, short_name};

/// What the paths of the toolkit's and the system's headers have after `include/`.
const LIBRARY_HEADERS: [&str; 11] =
    ["c++/", "cccl/", "cooperative_groups", "crt/", "cub/", "cuda", "device_", "hip/", "lanescope/", "sm_", "thrust/"];

/// Whether `pattern` fits a function's symbol, its signature or its name.
pub fn names_symbol(pattern: &str, symbol: &str) -> bool {
    let glob = WildMatch::new(pattern);
    glob.matches(symbol) || glob.matches(&demangle(symbol)) || names_function(pattern, &short_name(symbol))
}

/// The namespaces and the template's arguments may be left out.
pub fn names_function(pattern: &str, name: &str) -> bool {
    let (glob, name) = (WildMatch::new(&format!("*::{pattern}")), format!("::{name}"));
    glob.matches(&name) || name.split_once('<').is_some_and(|(plain, _)| glob.matches(plain))
}

pub fn is_python_package(file: &str) -> bool {
    file.contains("/site-packages/") || file.contains("/dist-packages/")
}

pub fn is_library(file: &str) -> bool {
    let is_known = |rest: &str| LIBRARY_HEADERS.iter().any(|start| rest.starts_with(start));
    is_python_package(file) || file.split("/include/").skip(1).any(is_known)
}
