//! What a build depends on, and whether any of that has changed.
//!
//! A build is stale if a file that went into it has changed, or if a search would now find another file first.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::cache::hash;
use crate::program::has_extension;

/// The variables that change what a compiler builds. Their values can name files and folders.
pub const VARIABLES: [&str; 22] = [
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    // nvcc.profile adds to these.
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "LIBRARIES",
    "CUDAFE_FLAGS",
    "PTXAS_FLAGS",
    "ROCM_PATH",
    "HIP_PATH",
    "HIP_CLANG_PATH",
    "HIP_DEVICE_LIB_PATH",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPCC_LINK_FLAGS_APPEND",
    "CCC_OVERRIDE_OPTIONS",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
];

/// The options whose path can follow with no separator, as in `-Iinclude`.
const PATH_OPTIONS: [&str; 7] = ["-I", "-L", "-B", "-isystem", "-iquote", "-idirafter", "@"];
/// The options whose value is a file of more options.
const OPTIONS_FILES: [&str; 2] = ["-optf", "--options-file"];
/// A new file with one of these extensions can change a build that read no file of its name, through `__has_include` or
/// `-l`.
const SEARCHED_EXTENSIONS: [&str; 8] = ["h", "hh", "hpp", "hxx", "cuh", "a", "so", "bc"];
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/include", "/usr/lib", "/lib", "/lib64"];
/// Searched before the system's own folders.
const LOCAL_FOLDERS: [&str; 2] = ["/usr/local/include", "/usr/local/lib"];

/// A time as seconds and nanoseconds.
pub type Time = (i64, i64);

pub struct Inputs {
    /// The sources, headers, libraries and tools.
    files: BTreeSet<PathBuf>,
    /// The folders where a new file could shadow one of `files`. They need not exist.
    folders: BTreeSet<PathBuf>,
}

/// The state of the inputs at one moment.
pub struct Snapshot {
    pub fingerprint: String,
    change_times: Vec<Time>,
}

impl Snapshot {
    pub fn has_change_between(&self, start: Time, end: Time) -> bool {
        self.change_times.iter().any(|&time| start < time && time <= end)
    }
}

/// A file's `ctime`. Unlike the modification time, it cannot be set back, and `mv` and `cp -p` do not keep it.
pub fn change_time(file: &fs::Metadata) -> Time {
    (file.ctime(), file.ctime_nsec())
}

impl Inputs {
    /// The inputs of a build in which `tools`, given `flags`, have `read` these files.
    pub fn new(read: Vec<PathBuf>, tools: impl Iterator<Item = PathBuf>, flags: &[OsString]) -> Self {
        let mut inputs = Inputs { files: tools.collect(), folders: LOCAL_FOLDERS.map(PathBuf::from).into() };
        // An `#include` with quotes looks beside its own file first. Installed headers change only as a whole.
        let toolkits: Vec<_> = inputs.files.iter().filter_map(|tool| Some(tool.parent()?.join(".."))).collect();
        let is_installed = |file: &&PathBuf| {
            SYSTEM_FOLDERS
                .iter()
                .map(Path::new)
                .chain(toolkits.iter().map(PathBuf::as_path))
                .any(|folder| file.starts_with(folder))
        };
        let beside = read.iter().filter(|file| !is_installed(file)).filter_map(|file| file.parent());
        inputs.folders.extend(beside.map(|folder| Path::new(".").join(folder)));
        inputs.files.extend(read);
        let variables = VARIABLES.iter().filter_map(env::var_os);
        inputs.add_paths_in(flags.iter().cloned().chain(variables).collect());
        inputs
    }

    /// Adds everything in `texts` that could be a path. A false match costs only a system call, so no compiler's syntax
    /// is followed closely.
    fn add_paths_in(&mut self, mut texts: Vec<OsString>) {
        let mut options_files = HashSet::new();
        let mut follows_options_file = false;
        while !texts.is_empty() {
            for text in std::mem::take(&mut texts) {
                // A path may itself contain any separator, so several ways to split are tried.
                let splits: [&[u8]; 5] = [b"", b":", b",=", b"\"'", b" \t\r\n,=:\"'"];
                let pieces =
                    splits.iter().flat_map(|separators| text.as_bytes().split(|byte| separators.contains(byte)));
                for piece in pieces.filter(|piece| !piece.is_empty()) {
                    let joined = PATH_OPTIONS.iter().find_map(|option| piece.strip_prefix(option.as_bytes()));
                    let path = Path::new(OsStr::from_bytes(joined.unwrap_or(piece)));
                    if !path.is_file() {
                        self.folders.insert(path.into());
                        follows_options_file = OPTIONS_FILES.iter().any(|option| piece == option.as_bytes());
                        continue;
                    }
                    let holds_options = follows_options_file || piece.starts_with(b"@");
                    // A file in the value of a macro, as in `-DOUTPUT=y.txt`, is the program's and not the compiler's.
                    if holds_options || piece == text.as_bytes() {
                        self.files.insert(path.into());
                    }
                    if holds_options && options_files.insert(path.to_owned()) {
                        texts.extend(fs::read(path).map(|options| OsStr::from_bytes(&options).to_owned()));
                    }
                }
            }
        }
    }

    /// Serialises the inputs as NUL-terminated paths: the files, an empty path, and the folders.
    pub fn to_bytes(&self) -> Vec<u8> {
        let separator = PathBuf::new();
        let paths = self.files.iter().chain([&separator]).chain(&self.folders);
        paths.flat_map(|path| path.as_os_str().as_bytes().iter().chain(b"\0")).copied().collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut paths = bytes.split(|&byte| byte == 0).map(|path| PathBuf::from(OsStr::from_bytes(path)));
        let files = paths.by_ref().take_while(|path| !path.as_os_str().is_empty()).collect();
        Inputs { files, folders: paths.collect() }
    }

    pub fn snapshot(&self) -> Snapshot {
        let files: Vec<_> = self.files.iter().map(|file| fs::metadata(file).ok()).collect();
        // Files that were written together have the same times, and a link can be repointed between them.
        let stamp = |file: &fs::Metadata| (file.ino(), file.len(), file.mtime(), file.mtime_nsec(), change_time(file));
        let stamps: Vec<_> = files.iter().map(|file| file.as_ref().map(stamp)).collect();
        let candidates = self.search_candidates();
        let candidate_times =
            candidates.iter().filter_map(|file| fs::metadata(file).ok()).map(|file| change_time(&file));
        let change_times = files.iter().flatten().map(change_time).chain(candidate_times).collect();
        Snapshot { fingerprint: hash((stamps, candidates)), change_times }
    }

    /// The files in and below the searched folders that an `#include` or `-l` search could find. Other files, such as
    /// the program's own output, come and go without a new build.
    fn search_candidates(&self) -> BTreeSet<PathBuf> {
        let names: HashSet<&OsStr> = self.files.iter().flat_map(|file| file.iter()).collect();
        let mut candidates = BTreeSet::new();
        let mut visited = HashSet::new();
        let mut pending: BTreeSet<PathBuf> = self.folders.clone();
        while let Some(folder) = pending.pop_first() {
            // Links can form a cycle.
            if !fs::metadata(&folder).is_ok_and(|metadata| visited.insert((metadata.dev(), metadata.ino()))) {
                continue;
            }
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let path = entry.path();
                let is_named = names.contains(&*entry.file_name());
                if is_named && path.is_dir() {
                    pending.insert(path);
                } else if is_named || SEARCHED_EXTENSIONS.iter().any(|extension| has_extension(&path, extension)) {
                    candidates.insert(path);
                }
            }
        }
        candidates
    }
}

/// The files that a compiler's output names: in Makefile rules for `program`, and in the lines of the linker's trace.
pub fn files_in(output: &[u8]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut continues_rule = false;
    for line in output.split(|&byte| byte == b'\n') {
        let rule = [&b"program:"[..], b"program :"].iter().find_map(|target| line.strip_prefix(*target));
        match rule.or(continues_rule.then_some(line)) {
            Some(rule) => {
                continues_rule = rule.ends_with(b"\\");
                files.extend(prerequisites(rule.strip_suffix(b"\\").unwrap_or(rule)));
            }
            None => files.extend(linked_file(line)),
        }
    }
    files
}

/// The words of one line of a Makefile rule.
fn prerequisites(mut line: &[u8]) -> impl Iterator<Item = PathBuf> {
    let mut words = Vec::new();
    let mut word = Vec::new();
    while let [first, rest @ ..] = line {
        line = rest;
        match (first, rest) {
            (b'\\', [escaped @ (b' ' | b'#'), rest @ ..]) | (b'$', [escaped @ b'$', rest @ ..]) => {
                word.push(*escaped);
                line = rest;
            }
            (b' ', _) => words.push(std::mem::take(&mut word)),
            _ => word.push(*first),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).map(|word| OsStr::from_bytes(&word).into())
}

/// The file in a line of `--trace`, unless it was temporary. lld and gold write a member as `libx.a(x.o)`.
fn linked_file(line: &[u8]) -> Option<PathBuf> {
    let line = line.strip_prefix(b"trace: ").unwrap_or(line);
    let archive = line.iter().rposition(|&byte| byte == b'(').map(|end| &line[..end]);
    [line].into_iter().chain(archive).map(|path| PathBuf::from(OsStr::from_bytes(path))).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_to_another_file_of_the_same_age_and_size_is_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link.h");
        let targets: Vec<_> = (0..10).map(|number| folder.path().join(number.to_string())).collect();
        targets.iter().for_each(|target| fs::write(target, "").unwrap());
        let inputs = Inputs { files: [link.clone()].into(), folders: BTreeSet::new() };
        let mut fingerprints = HashSet::new();
        for target in &targets {
            std::os::unix::fs::symlink(target, &link).unwrap();
            assert!(fingerprints.insert(inputs.snapshot().fingerprint));
            fs::remove_file(&link).unwrap();
        }
    }

    #[test]
    fn rules_and_the_linkers_trace_are_told_apart() {
        let archive = tempfile::NamedTempFile::with_suffix(" (1).a").unwrap();
        let name = archive.path().to_str().unwrap();
        let output =
            format!("program : a\\ b.cu \\\n  c$$\\#.h \\\n  d.h\n{name}\nprogram: e.h\n{name}(x.o)\n/gone.o\n");
        assert_eq!(files_in(output.as_bytes()), ["a b.cu", "c$#.h", "d.h", name, "e.h", name].map(PathBuf::from));
    }

    #[test]
    fn any_file_name_survives_a_rule_and_the_cache() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = [("a", "a"), ("é", "é"), (" ", "\\ "), ("#", "\\#"), ("$", "$$"), (":", ":"), ("(", "(")];
        for _ in 0..500 {
            let (name, escaped): (String, String) =
                (0..random.usize(1..8)).map(|_| random.choice(pieces).unwrap()).unzip();
            let files = files_in(format!("program: {escaped} \\\n {escaped}\n").as_bytes());
            assert_eq!(files, [&name; 2].map(PathBuf::from));
            let inputs = Inputs { files: files.into_iter().collect(), folders: [name.into()].into() };
            let copy = Inputs::from_bytes(&inputs.to_bytes());
            assert!(copy.files == inputs.files && copy.folders.is_superset(&inputs.folders));
        }
    }
}
