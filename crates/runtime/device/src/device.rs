//! What all contexts share.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use lanescope_debug::Agent;
use lanescope_engine::{Engine, Memory};
use lanescope_report::Statistics;
use parking_lot::Mutex;

use crate::checking::Checking;
use crate::frontend::state::FrontEndState;
use crate::instance::KernelCounts;
use crate::launch::RunningLaunch;
use crate::mapping::VirtualMemory;
use crate::output::{Console, Output};
use crate::{Code, Context, GraphAllocation, Library, Pool, Settings, pool};

/// How long work that the program never waited for may hold up its exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Device {
    pub(crate) engine: Engine,
    /// Runs launches in the engine's place, if a debugger started the program.
    pub(crate) agent: Option<Agent>,
    pub(crate) checking: Option<Checking>,
    settings: Settings,
    pub(crate) memory: Arc<Memory>,
    /// For each allocation's address, the id of the context or library that it is freed with.
    pub(crate) owners: Mutex<BTreeMap<u64, u64>>,
    /// The addresses of the allocations whose free is queued in a stream.
    pub(crate) pending_frees: Mutex<BTreeSet<u64>>,
    /// For each allocation that a pool counts, by its address: the pool and the size.
    pub(crate) pooled: Mutex<BTreeMap<u64, (Arc<Pool>, u64)>>,
    /// By their addresses.
    pub(crate) graph_allocations: Mutex<BTreeMap<u64, Weak<GraphAllocation>>>,
    /// One for each GPU.
    pub(crate) graph_pools: Vec<Arc<Pool>>,
    pub(crate) virtual_memory: Mutex<VirtualMemory>,
    /// The file of each allocation that other processes may open, by its address.
    pub(crate) exports: Mutex<BTreeMap<u64, File>>,
    /// The counts of each compiled kernel, under `--stats`.
    pub(crate) kernel_counts: Mutex<Vec<Arc<KernelCounts>>>,
    pub(crate) front_ends: FrontEndState,
    pub(crate) output: Output,
    pub(crate) contexts: Mutex<Vec<Weak<Context>>>,
    /// The launches in progress in all contexts, for a signal handler, which cannot lock.
    pub(crate) running: AtomicUsize,
}

impl Device {
    pub fn new(settings: Settings, console: Box<dyn Console>) -> Arc<Self> {
        let output = Output::new(console);
        let warn = |error: &_| output.report(&format!("lanescope: warning: cannot reach the debugger: {error}\n"));
        let memory = Arc::new(Memory::new(settings.memory).with_poison(settings.poisons || settings.checks.is_some()));
        Arc::new(Self {
            agent: settings.debugger.as_ref().and_then(|socket| Agent::connect(socket).inspect_err(warn).ok()),
            checking: settings
                .checks
                .clone()
                .map(|checks| Checking::new(checks, settings.simd, Arc::clone(&memory), settings.debugger.is_some())),
            engine: Engine::new(settings.threads, settings.simd)
                .with_jit(settings.jit)
                .with_ir_verification(settings.verifies_ir)
                .with_dump(settings.dump.clone().map(|folder| Arc::new(folder) as _)),
            memory,
            graph_pools: (0..settings.devices).map(|ordinal| Pool::for_graphs(ordinal.into()).into()).collect(),
            settings,
            owners: Mutex::default(),
            pending_frees: Mutex::default(),
            pooled: Mutex::default(),
            graph_allocations: Mutex::default(),
            virtual_memory: Mutex::default(),
            exports: Mutex::default(),
            kernel_counts: Mutex::default(),
            front_ends: FrontEndState::default(),
            output,
            contexts: Mutex::default(),
            running: AtomicUsize::new(0),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn live_contexts(&self) -> Vec<Arc<Context>> {
        self.contexts.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn context(&self, id: u64) -> Option<Arc<Context>> {
        self.contexts.lock().iter().filter_map(Weak::upgrade).find(|context| context.id() == id)
    }

    fn running_launches(&self) -> Vec<Arc<RunningLaunch>> {
        self.live_contexts().iter().flat_map(|context| context.running.lock().clone()).collect()
    }

    /// Waits for the work of every context, whether or not it succeeds.
    pub fn drain(&self) {
        for context in self.live_contexts().iter() {
            let _ = context.synchronize();
        }
    }

    /// Waits for the work of the contexts on these devices, whether or not it succeeds.
    pub fn drain_devices(&self, ordinals: &[i32]) {
        let contexts = self.live_contexts();
        contexts
            .iter()
            .filter(|context| ordinals.contains(&context.ordinal()))
            .for_each(|context| drop(context.synchronize()));
    }

    /// Waits for the work of every context without telling the checker, for a call where CUDA promises no wait.
    pub(crate) fn drain_unseen(&self) {
        for context in self.live_contexts().iter() {
            let _ = context.wait(&context.scheduler.end_of_all(), None);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.live_contexts().iter().all(|context| context.scheduler.end_of_all().is_empty())
    }

    /// Frees a library's variables and compiled kernels in every context.
    pub fn unload(&self, library: &Library) {
        self.drain();
        self.live_contexts().iter().for_each(|context| context.forget(library));
        self.free_all_of(library.id);
    }

    /// Whether [`interrupt`](Self::interrupt) would print anything. A signal handler may call this.
    pub fn has_anything_to_report(&self) -> bool {
        self.running.load(Ordering::Relaxed) > 0 || self.output.holds_any()
    }

    /// Prints held output, and where the threads of each running kernel are.
    ///
    /// A program that `survives` the signal may be waiting for a kernel that never ends, so a second signal cancels the kernel.
    pub fn interrupt(&self, survives: bool) {
        for launch in self.running_launches() {
            self.publish(launch.take_findings());
            if launch.interrupted.swap(true, Ordering::Relaxed) {
                launch.control.cancel();
            } else if let Some(survey) = launch.survey(self) {
                let advice = if survives { "   = help: interrupt again to stop this kernel\n" } else { "" };
                self.output.report(&(survey + advice));
            }
        }
        self.output.flush();
    }

    /// Reports leaks. Call this at the very end of the program, when its destructors have run.
    pub fn publish_all_leaks(&self) {
        self.live_contexts()
            .iter()
            .filter(|context| context.check().is_ok())
            .for_each(|context| self.publish_leaks(context.id()));
        self.publish_leaks(pool::OWNER);
    }

    /// For the program's exit: gives queued work a little time to finish and print, then stops it.
    pub fn shut_down(&self) {
        self.output.flowing(|| {
            for context in self.live_contexts() {
                let marks = context.scheduler.end_of_all();
                if !context.scheduler.reached_within(&marks, EXIT_TIMEOUT) {
                    let kernels = context.running.lock().iter().map(|launch| launch.kernel.to_string()).collect();
                    self.publish_abandonment(kernels);
                    context.fail(Code::Deinitialized);
                    context.scheduler.reached_within(&marks, EXIT_TIMEOUT);
                }
            }
        });
        self.look_back_at_host();
        let mut statistics = Statistics::default();
        for counts in self.kernel_counts.lock().iter() {
            statistics.add(&counts.symbol, counts.launches.load(Ordering::Relaxed), &counts.counter);
        }
        self.output.report(&statistics.to_string());
        if self.settings.shows_jit_counts {
            let counts = self.engine.jit_counts();
            let finished = counts.finished.load(Ordering::Relaxed);
            let deoptimised = counts.deoptimised.load(Ordering::Relaxed);
            self.output.report(&format!(
                "lanescope: {finished} blocks finished as machine code, and {deoptimised} went back to the interpreter\n"
            ));
        }
    }
}
