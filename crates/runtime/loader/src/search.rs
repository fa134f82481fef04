//! Which of our libraries stands in for one that a program asks for.
//!
//! `LD_LIBRARY_PATH` alone would lose to an executable's `DT_RPATH`, to a wrapper that sets it anew, and to a full path.

use std::path::Path;

use crate::CORE;

/// The prefixes of the vendors' file names, each with our replacement. The first match counts.
const REPLACEMENTS: [(&str, &str); 6] = [
    ("libcuda.so", "libcuda.so.1"),
    ("libcudart.so.12", "libcudart.so.12"),
    ("libcudart.so.13", "libcudart.so.13"),
    ("libamdhip64.so.5", "libamdhip64.so.5"),
    ("libamdhip64.so.7", "libamdhip64.so.7"),
    ("libamdhip64.so", "libamdhip64.so.6"),
];

/// The file name of our library, for a bare name or a path that the dynamic linker is about to look for.
pub fn replacement(wanted: &Path) -> Option<&'static str> {
    let name = wanted.file_name()?.to_str()?;
    let matches =
        |start| name.strip_prefix(start).is_some_and(|version| version.is_empty() || version.starts_with('.'));
    let (_, ours) = REPLACEMENTS.into_iter().find(|(start, _)| matches(*start))?;
    let is_bare = wanted.parent() == Some(Path::new(""));
    // A path that does not exist must fail as before, and a library beside a core library is ours already.
    (is_bare || wanted.exists() && !wanted.with_file_name(CORE).exists()).then_some(ours)
}
