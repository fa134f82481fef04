//! What the program's threads are doing, as `/proc` shows it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use libc::pid_t;
use parking_lot::{Condvar, Mutex};

/// The names of lanescope's own threads start with one of these.
const OWN_NAMES: [&str; 3] = ["lanescope-", "cuda-stream", "cuda-interrupt"];
/// How long all of a process's waits may linger, and how long one may.
const TOTAL_LINGER: Duration = Duration::from_millis(600);
const LONGEST_LINGER: Duration = Duration::from_millis(300);
/// The time between two looks at the threads. Each wait is charged this much at least, which bounds the number of looks.
const LOOK_INTERVAL: Duration = Duration::from_millis(1);

pub enum Activity {
    Running,
    /// Stopped outside any system call.
    Faulting {
        instruction: u64,
    },
    InCall {
        number: i64,
        arguments: Vec<u64>,
    },
    Unknown,
}

fn read(thread: pid_t, file: &str) -> String {
    fs::read_to_string(format!("/proc/self/task/{thread}/{file}")).unwrap_or_default()
}

fn activity(thread: pid_t) -> Activity {
    let text = read(thread, "syscall");
    let mut words = text.split_whitespace();
    let first = words.next().unwrap_or_default();
    let values: Vec<u64> = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    match (first.parse(), &values[..]) {
        (Ok(-1), &[_stack, instruction]) => Activity::Faulting { instruction },
        (Ok(number), [arguments @ .., _stack, _instruction]) => {
            Activity::InCall { number, arguments: arguments.into() }
        }
        _ if first == "running" => Activity::Running,
        _ => Activity::Unknown,
    }
}

/// Where a thread has stopped whose fault has been announced. The announcement comes just before it sleeps.
pub fn when_stopped(thread: pid_t) -> Activity {
    for _ in 0..1000 {
        match activity(thread) {
            Activity::Running => thread::sleep(Duration::from_micros(10)),
            stopped => return stopped,
        }
    }
    Activity::Running
}

/// Whether `signal` would go straight to the thread's handler: it is not blocked, and no debugger would intercept it.
pub fn takes_signal(thread: pid_t, signal: i32) -> bool {
    let status = read(thread, "status");
    let field = |name| u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix(name))?.trim(), 16).ok();
    field("TracerPid:") == Some(0) && field("SigBlk:").is_some_and(|blocked| blocked >> (signal - 1) & 1 == 0)
}

/// Whether the program has another thread, and some other thread will go on without being woken.
fn can_others_proceed() -> Option<bool> {
    let own = fs::read_link("/proc/thread-self").ok()?;
    let entries = fs::read_dir("/proc/self/task").ok()?.flatten().map(|entry| entry.file_name());
    let others = entries.filter(|name| !own.ends_with(name));
    let others: Vec<pid_t> = others.filter_map(|name| name.to_str()?.parse().ok()).collect();
    let is_the_programs = |&thread: &pid_t| {
        let name = read(thread, "comm");
        !OWN_NAMES.iter().any(|own| name.starts_with(own))
    };
    let proceeds = |&thread: &pid_t| match activity(thread) {
        Activity::Running | Activity::Faulting { .. } => true,
        Activity::InCall { number, .. } => [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&number),
        Activity::Unknown => false,
    };
    Some(others.iter().any(is_the_programs) && others.iter().any(proceeds))
}

/// Finds what other host threads do without knowing of one thread's wait.
///
/// Synchronisation between host threads cannot be seen, since a plain load of a flag may be all of it. So a wait counts
/// for every thread once it has returned. Until then it can have ordered none, and so it lingers while other threads can
/// go on. Whatever they queue or touch meanwhile is certainly not ordered by it.
#[derive(Default)]
pub struct Linger {
    spent_microseconds: AtomicU64,
}

impl Linger {
    pub fn while_others_proceed(&self) {
        let left = TOTAL_LINGER.saturating_sub(Duration::from_micros(self.spent_microseconds.load(Relaxed)));
        if left.is_zero() {
            return;
        }
        let start = Instant::now();
        while start.elapsed() < left.min(LONGEST_LINGER) && can_others_proceed() == Some(true) {
            // A sleep would look like progress to another thread that lingers.
            Condvar::new().wait_for(&mut Mutex::new(()).lock(), LOOK_INTERVAL);
        }
        self.spent_microseconds.fetch_add(start.elapsed().max(LOOK_INTERVAL).as_micros() as u64, Relaxed);
    }
}
