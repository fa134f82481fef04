//! Shows what becomes of a kernel on its way to machine code, for whoever wants to know why it is slow.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;

use lanescope_ir::{BlockId, InstId};
use parking_lot::Mutex;

/// Takes the files that describe each kernel.
pub trait DumpSink: Send + Sync {
    /// `stem` is the kernel's number and name. Another call with the same `stem` and `extension` replaces the text.
    fn write(&self, stem: &str, extension: &str, text: &str);
}

/// Why machine code handed a thread block to the interpreter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DeoptCause {
    UncompiledTerminator,
    FailedAccessCheck,
    FailedAssumption,
    RefusedByInterpreter,
    Polling,
    LongRunning,
    Interrupted,
}

impl fmt::Display for DeoptCause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            DeoptCause::UncompiledTerminator => "machine code cannot do this terminator here",
            DeoptCause::FailedAccessCheck => "the addresses are not all aligned and within one allocation",
            DeoptCause::FailedAssumption => "a value does not have the form that the code assumes",
            DeoptCause::RefusedByInterpreter => "the instruction faults, or waits for lanes that are elsewhere",
            DeoptCause::Polling => "the thread has read memory that others can change, and may have to yield",
            DeoptCause::LongRunning => "the block has run for long, and may have to yield",
            DeoptCause::Interrupted => "the launch was interrupted, or another block has faulted",
        })
    }
}

/// A place at which machine code deoptimises, and why.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deopt {
    pub block: BlockId,
    pub inst: InstId,
    pub mnemonic: String,
    pub cause: DeoptCause,
}

/// The dump of one kernel.
pub(crate) struct KernelDump {
    sink: Arc<dyn DumpSink>,
    /// What its files' names start with.
    stem: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A line for each attempt to compile the kernel, or the reason why there will be none.
    history: Vec<String>,
    launched_blocks: u64,
    compiled_blocks: u64,
    deopts: BTreeMap<Deopt, u64>,
}

impl KernelDump {
    pub fn new(sink: Arc<dyn DumpSink>, stem: String) -> Self {
        KernelDump { sink, stem, state: Mutex::default() }
    }

    pub fn write(&self, extension: &str, text: &str) {
        self.sink.write(&self.stem, extension, text);
    }

    /// Adds a line to the history of the kernel's machine code, and gives its number.
    pub fn note(&self, line: String) -> usize {
        let history = &mut self.state.lock().history;
        history.push(line);
        history.len()
    }

    pub fn count_compiled_blocks(&self, blocks: u64) {
        self.state.lock().compiled_blocks += blocks;
    }

    pub fn count_deopt(&self, deopt: Deopt) {
        *self.state.lock().deopts.entry(deopt).or_default() += 1;
    }

    /// Rewrites the summary, after a launch of so many `blocks`.
    pub fn finish_launch(&self, blocks: u64) {
        let mut state = self.state.lock();
        state.launched_blocks += blocks;
        let State { history, launched_blocks, compiled_blocks, deopts } = &*state;
        let mut text: String = (1..).zip(history).map(|(number, line)| format!("{number}: {line}\n")).collect();
        let _ = writeln!(text, "{compiled_blocks} of {launched_blocks} blocks ran to their ends as machine code");
        for (Deopt { block, inst: InstId(inst), mnemonic, cause }, count) in deopts {
            let _ = writeln!(
                text,
                "{count} fell back to the interpreter in {block}, at instruction {inst}, `{mnemonic}`: {cause}"
            );
        }
        self.write("jit.txt", &text);
    }
}
