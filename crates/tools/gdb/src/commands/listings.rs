//! The tables of `info cuda`.

use anyhow::{Result, bail};
use lanescope_debug_protocol::{Activity, Thread, ThreadState};
use lanescope_engine::WARP_SIZE;
use lanescope_report::Triple;

use crate::launch::Launch;
use crate::modules::Modules;
use crate::target::Target;

/// A heading and its rows. The first column marks the focus.
type Table = Vec<Vec<String>>;

macro_rules! row {
    ($is_focus:expr $(, $cell:expr)*) => { vec![if $is_focus { "*" } else { "" }.to_owned() $(, $cell.to_string())*] };
}

struct Lister<'a> {
    launch: &'a mut Launch,
    modules: &'a Modules,
    focus: Thread,
}

impl Target {
    pub(super) fn list(&mut self, topic: &str) -> Result<Table> {
        let Some(launch) = &mut self.run.launch else { bail!(super::NO_KERNEL) };
        let lister = Lister { modules: &self.modules, launch, focus: self.run.focus.thread() };
        Ok(match topic {
            "kernels" => lister.kernels(),
            "blocks" => lister.blocks(),
            "warps" => lister.warps(),
            "threads" => lister.threads(),
            "lanes" => lister.lanes(),
            _ => bail!("There is no list of {topic}."),
        })
    }
}

fn activity(state: &ThreadState) -> &'static str {
    match state.activity {
        Activity::Active => "active",
        Activity::Ready => "ready",
        Activity::Barrier => "at a barrier",
        Activity::Sync => "waiting for lanes",
    }
}

impl Lister<'_> {
    fn source(&self, state: &ThreadState) -> String {
        state
            .locations
            .last()
            .map(|&location| self.modules.holding(location).source(location.offset))
            .unwrap_or_default()
    }

    fn kernels(self) -> Table {
        let Launch { config, ordinal, .. } = self.launch;
        vec![
            row![false, "Kernel", "GridDim", "BlockDim", "Invocation"],
            row![
                true,
                ordinal,
                Triple(config.grid),
                Triple(config.block),
                lanescope_debuginfo::demangle(&config.kernel)
            ],
        ]
    }

    fn blocks(self) -> Table {
        let progress = self.launch.progress();
        let mut runs = Vec::new();
        let mut next = 0;
        for block in progress.resident_blocks {
            runs.extend([(next..block, "finished"), (block..block + 1, "running")]);
            next = block + 1;
        }
        let started = progress.started_blocks;
        runs.extend([(next..started, "finished"), (started..self.launch.config.blocks(), "pending")]);
        let rows = runs.into_iter().filter(|(blocks, _)| !blocks.is_empty()).map(|(blocks, state)| {
            let [first, last] = [blocks.start, blocks.end - 1].map(|block| self.launch.block_index(block));
            row![blocks.contains(&self.focus.block), first, last, blocks.end - blocks.start, state]
        });
        [row![false, "BlockIdx", "To BlockIdx", "Count", "State"]].into_iter().chain(rows).collect()
    }

    fn warps(self) -> Table {
        let mut table = vec![row![false, "Warp", "Lanes", "BlockIdx", "First ThreadIdx", "State", "Source"]];
        let threads = self.launch.threads(self.focus.block, 0..self.launch.config.threads_per_block());
        for warp in threads.chunk_by(|a, b| a.rank / WARP_SIZE == b.rank / WARP_SIZE) {
            // A warp that has diverged gets a row for each of its paths.
            let mut rest: Vec<_> = warp.iter().collect();
            while let Some(&first) = rest.first() {
                let path: Vec<_> =
                    rest.extract_if(.., |state| are_converged(first, state)).map(|state| state.rank).collect();
                let lanes = format!("{:#010x}", path.iter().map(|rank| 1_u32 << (rank % WARP_SIZE)).sum::<u32>());
                let block = self.launch.block_index(self.focus.block);
                let thread = self.launch.thread_index(first.rank);
                let is_focus = path.contains(&self.focus.rank);
                table.push(row![
                    is_focus,
                    first.rank / WARP_SIZE,
                    lanes,
                    block,
                    thread,
                    activity(first),
                    self.source(first)
                ]);
            }
        }
        table
    }

    fn threads(self) -> Table {
        let mut table = vec![row![false, "BlockIdx", "ThreadIdx", "To ThreadIdx", "Count", "State", "Source"]];
        for block in self.launch.progress().resident_blocks {
            let threads = self.launch.threads(block, 0..self.launch.config.threads_per_block());
            for run in threads.chunk_by(|a, b| a.rank + 1 == b.rank && are_converged(a, b)) {
                let is_focus = block == self.focus.block && run.iter().any(|state| state.rank == self.focus.rank);
                let [first, last] = [0, run.len() - 1].map(|index| self.launch.thread_index(run[index].rank));
                let block = self.launch.block_index(block);
                table.push(row![is_focus, block, first, last, run.len(), activity(&run[0]), self.source(&run[0])]);
            }
        }
        table
    }

    fn lanes(self) -> Table {
        let first = self.focus.rank - self.focus.rank % WARP_SIZE;
        let rows = (first..self.launch.config.threads_per_block().min(first + WARP_SIZE)).map(|rank| {
            let state = self.launch.thread_state(Thread { rank, ..self.focus });
            let index = self.launch.thread_index(rank);
            let source = state.map(|state| self.source(state)).unwrap_or_default();
            row![rank == self.focus.rank, rank - first, index, state.map_or("exited", activity), source]
        });
        [row![false, "Lane", "ThreadIdx", "State", "Source"]].into_iter().chain(rows).collect()
    }
}

/// Whether two threads are in the same state, with the same call stack.
fn are_converged(a: &ThreadState, b: &ThreadState) -> bool {
    (a.activity, &a.locations) == (b.activity, &b.locations)
}
