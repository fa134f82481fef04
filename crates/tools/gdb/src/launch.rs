//! The launch that is being debugged, and queries about its threads.

use std::ops::Range;

use lanescope_debug_protocol::{self as protocol, Progress, Report, Request, Thread, ThreadState};
use lanescope_engine::coordinates;
use lanescope_report::Triple;

use crate::focus::Focus;
use crate::link::Link;

pub struct Launch {
    /// The connection to the program that is being debugged.
    pub link: Link,
    pub config: protocol::Launch,
    /// How many launches came before this one since the program started.
    pub ordinal: u64,
    /// An index into [`Modules`](crate::modules::Modules).
    pub module: usize,
    /// Whether the launch has never been resumed.
    pub is_new: bool,
    /// The live threads of the warp that holds the [`Focus`], which is the current kernel thread.
    pub warp: Vec<ThreadState>,
}

impl Launch {
    pub fn block_index(&self, block: u64) -> Triple {
        Triple(coordinates(block, self.config.grid))
    }

    pub fn thread_index(&self, rank: u32) -> Triple {
        Triple(coordinates(rank.into(), self.config.block))
    }

    pub fn thread_label(&self, Thread { block, rank }: Thread) -> String {
        format!("block {} thread {}", self.block_index(block), self.thread_index(rank))
    }

    pub fn refresh_warp(&mut self, focus: &Focus) {
        self.warp = self.threads(focus.thread().block, focus.warp());
    }

    /// The state of a thread in the focus's warp, or `None` if it is not live.
    pub fn thread_state(&self, thread: Thread) -> Option<&ThreadState> {
        self.warp.iter().find(|state| state.rank == thread.rank)
    }

    /// The live threads of a thread block whose linear indices are in `ranks`.
    pub fn threads(&mut self, block: u64, ranks: Range<u32>) -> Vec<ThreadState> {
        match self.link.ask(&Request::Threads { block, ranks }) {
            Ok(Report::Threads(threads)) => threads,
            _ => Vec::new(),
        }
    }

    pub fn progress(&mut self) -> Progress {
        match self.link.ask(&Request::Progress) {
            Ok(Report::Progress(progress)) => progress,
            _ => Progress::default(),
        }
    }

    /// Sends a request that is answered with bytes. The result is empty if the request fails.
    pub fn ask_for_bytes(&mut self, request: &Request) -> Vec<u8> {
        match self.link.ask(request) {
            Ok(Report::Bytes(bytes)) => bytes,
            _ => Vec::new(),
        }
    }
}
