//! Messages for the defects that the checker finds.

use lanescope_check::{Actor, Bytes, Defect, Need, Object, RaceKind, Task};
use lanescope_engine::{Verb, WARP, coordinates};

use crate::{Finding, Kind, Location, Triple, access, location};

impl Finding {
    pub fn of_defect(defect: &Defect) -> Finding {
        let mut finding = match defect {
            Defect::Race { accesses, bytes, kind } => race(accesses, bytes, *kind),
            Defect::Uninitialized { user, need, reads } => uninitialized(user, *need, reads),
            Defect::AbsentLane { reader, lane, members, user } => {
                let mut finding = Finding::new(Kind::WarpSync, "a shuffle reads a lane that takes no part in it");
                finding.add_actor(reader, &format!("reads lane {lane}"));
                finding.add_actor_as_aside(user, "uses the result");
                finding.notes.push(match members >> lane & 1 {
                    0 => format!("the mask {members:#010x} leaves out lane {lane}, so the result is undefined"),
                    _ => format!("lane {lane} has exited or does not exist, so the result is undefined"),
                });
                finding
            }
            Defect::NotAMember { actor, members } => {
                let mut finding = Finding::new(Kind::WarpSync, "a lane runs a warp operation whose mask leaves it out");
                finding.add_actor(
                    actor,
                    &format!("is lane {}, and the mask is {members:#010x}", actor.thread as usize % WARP),
                );
                finding
            }
            Defect::Divergence(actors) => {
                let mut finding = Finding::new(Kind::Barrier, "threads of one block wait at different barriers");
                actors.iter().for_each(|actor| finding.add_actor(actor, "waits here"));
                finding.help.push("every thread that has not exited must reach the same __syncthreads()".into());
                finding
            }
            Defect::AsyncMmaHazard(user) => {
                let mut finding = Finding::new(Kind::Race, "the result of an MMA is used before it is complete");
                finding.add_actor(user, "uses it");
                finding.help.push(ASYNC_MMA_HELP.into());
                finding
            }
            Defect::OutsideLifetime { user, record } => {
                let end = if record.freed_at.is_some() { "before the free" } else { "after the allocation" };
                let mut finding =
                    Finding::new(Kind::UseAfterFree, format!("nothing puts this use {end} in another stream"));
                finding.add_actor(user, &format!("uses {}", access::name(&record.extent)));
                finding.add_allocation_history(record);
                finding.help.push(STREAM_HELP.into());
                finding
            }
        };
        let (Defect::Race { accesses: [_, (last, _)], .. }
        | Defect::Uninitialized { user: last, .. }
        | Defect::AbsentLane { reader: last, .. }
        | Defect::NotAMember { actor: last, .. }
        | Defect::Divergence([_, last])
        | Defect::AsyncMmaHazard(last)
        | Defect::OutsideLifetime { user: last, .. }) = defect;
        if let Task::Launch { .. } = last.work.task {
            finding.add_script_line(&last.work.position.trace);
        }
        finding
    }

    /// Adds the backtrace of the thread or API call `actor`, labelled with what it does.
    fn add_actor(&mut self, actor: &Actor, action: &str) {
        let Task::Launch { plan, grid, block } = &actor.work.task else {
            return self
                .locations
                .extend(location::of_host(&actor.work.position.trace, &format!("this call {action}")));
        };
        let index = coordinates(actor.block, *grid);
        let thread = coordinates(actor.thread.into(), *block);
        let label = format!("block {}, thread {} {action}", Triple(index), Triple(thread));
        self.locations.extend(location::of_kernel(&actor.calls, plan.assembly(), &label));
        self.add_launch(plan.kernel(), *grid, *block);
    }

    /// As [`add_actor`](Self::add_actor), for a place that does not make this a different finding.
    fn add_actor_as_aside(&mut self, actor: &Actor, action: &str) {
        let before = self.locations.len();
        self.add_actor(actor, action);
        self.locations[before..].iter_mut().for_each(|location: &mut Location| location.is_aside = true);
    }
}

const ASYNC_MMA_HELP: &str = "call wgmma.commit_group and wgmma.wait_group first";
const STREAM_HELP: &str = "order the streams with cudaEventRecord and cudaStreamWaitEvent, or synchronise between them";

fn describe(Bytes { object, offset }: &Bytes) -> String {
    match object {
        Object::Global(record) => format!("byte {offset} of {}", access::name(&record.extent)),
        Object::Shared(variable) => format!("byte {offset} of {}", access::name_shared(variable)),
        Object::Local => format!("byte {offset} of its local memory"),
    }
}

fn race(accesses: &[(Actor, Verb); 2], bytes: &Bytes, kind: RaceKind) -> Finding {
    let memory = match &bytes.object {
        Object::Shared(variable) if variable.name.is_empty() => "dynamic shared memory".into(),
        Object::Shared(variable) => format!("shared memory `{}`", access::own_name(&variable.name)),
        Object::Global(record) => {
            record.extent.name.as_ref().map_or("global memory".into(), |name| format!("`{}`", access::own_name(name)))
        }
        Object::Local => "local memory".into(),
    };
    let (cause, help) = match kind {
        RaceKind::Lanes => {
            ("with no barrier in between", "the lanes of a warp need not run in step: call __syncwarp()")
        }
        RaceKind::Warps => {
            ("with no barrier in between", "call __syncthreads() between the two, or use atomics for both")
        }
        RaceKind::Blocks if matches!(bytes.object, Object::Shared(_)) => {
            ("and nothing orders the two blocks", "call cluster.sync() between the two")
        }
        RaceKind::Blocks => (
            "and nothing orders the two blocks",
            "use atomics for both, or pass a flag with __threadfence(), or split the kernel in two",
        ),
        RaceKind::Scope => ("from another block", "an atomic with block scope is not atomic for other blocks"),
        RaceKind::Streams => ("in another stream", STREAM_HELP),
        RaceKind::Pending => (
            "while the copy is in flight",
            "first wait for the copy's barrier, or for its group and then for the block",
        ),
        RaceKind::AsyncMma => ("while the MMA is in flight", ASYNC_MMA_HELP),
    };
    let [first, second] = accesses.each_ref().map(|(_, verb)| match verb {
        Verb::Read => "reads it",
        Verb::Write => "writes it",
        Verb::Atomic => "updates it atomically",
    });
    let mut finding = Finding::new(Kind::Race, format!("data race on {memory}"));
    finding.add_actor(&accesses[0].0, first);
    finding.add_actor(&accesses[1].0, &format!("{second}, {cause}"));
    for (Actor { work, .. }, _) in accesses {
        if let (Task::Launch { plan, .. }, RaceKind::Streams) = (&work.task, kind) {
            finding.add_aside(&location::of_launch(&work.position.trace, plan.kernel()), "launched here");
        }
    }
    if let Object::Global(record) = &bytes.object {
        finding.add_allocation_history(record);
    }
    finding.notes.push(format!("both touch {}", describe(bytes)));
    finding.help.push(help.into());
    finding
}

fn uninitialized(user: &Actor, need: Need, reads: &[(Actor, Bytes)]) -> Finding {
    let (what, action) = match need {
        Need::Branch => ("a branch", "branches on it"),
        Need::Address => ("an address", "follows it"),
        Need::Output => ("what is printed", "prints it"),
        Need::Synchronization => ("a barrier or a warp operation", "synchronises with it"),
        Need::Argument => ("an argument of a built-in function", "passes it"),
    };
    let mut finding = Finding::new(Kind::Uninitialized, format!("an uninitialised value decides {what}"));
    finding.add_actor(user, action);
    for (reader, bytes) in reads {
        finding.add_actor_as_aside(reader, &format!("reads it from {}", describe(bytes)));
    }
    if let Some((_, Bytes { object: Object::Global(record), .. })) = reads.last() {
        finding.add_allocation_history(record);
    }
    finding.notes.extend(reads.is_empty().then(|| "it comes from a variable that was never given a value".into()));
    finding
}
