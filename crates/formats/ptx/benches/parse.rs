//! Speed in CPU time, and peak memory, of parsing each file as it is and repeated up to 1, 10 and 100 MB.
//!
//! `cargo bench -p lanescope-ptx -- [FILE.ptx]...`

use std::hint::black_box;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use cpu_time::ProcessTime;
use lanescope_ptx::Module;

fn main() {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let default = [concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tour.ptx").to_owned()];
    let files = match &arguments[..] {
        [flag, file, megabytes] if flag == "--measure" => return measure(file, megabytes.parse().unwrap()),
        [] => &default,
        files => files,
    };
    println!("{:32} {:>10} {:>8} {:>12}", "file", "bytes", "MB/s", "peak / size");
    for file in files {
        // A process for each measurement, so that its peak is its own.
        for megabytes in ["0", "1", "10", "100"] {
            let status = Command::new(env::current_exe().unwrap()).args(["--measure", file, megabytes]).status();
            assert!(status.unwrap().success());
        }
    }
}

fn measure(file: &str, megabytes: usize) {
    let before = peak_bytes();
    let mut text = fs::read_to_string(file).unwrap();
    let body = text[text.find(".address_size 64").expect("a 64-bit module") + 16..].to_owned();
    while text.len() < megabytes * 1_000_000 {
        text += &body;
    }
    let mut best = Duration::MAX;
    let mut spent = Duration::ZERO;
    let mut peak = None;
    while spent < Duration::from_secs(1) {
        let start = ProcessTime::now();
        let module = black_box(Module::parse(text));
        let time = start.elapsed();
        assert!(!module.has_errors());
        best = best.min(time);
        spent += time;
        peak.get_or_insert_with(|| peak_bytes() - before);
        text = module.into_text();
    }
    let name = file.rsplit('/').next().unwrap();
    let size = text.len() as f64;
    println!("{name:32} {size:10} {:8.0} {:12.1}", size / 1e6 / best.as_secs_f64(), peak.unwrap() / size);
}

/// The most memory that this process has had resident.
fn peak_bytes() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    kilobytes.unwrap().parse::<f64>().unwrap() * 1024.0
}
