//! Warp collectives (`shfl`, `vote`, `match`, `redux`), whether the lanes arrive converged or one path after another.

use lanescope_ir::{Class, Collective, Reduction, Sign};

use crate::lanes::{LANES, Lanes, Mask, Registers, Slot, Value, WARP, WarpMask};
use crate::program::BasicBlock;
use crate::simd::Isa;

/// One warp's operands. A ballot has `votes` in place of `values`.
struct Row<'a> {
    members: &'a [u32; WARP],
    values: &'a [u32; WARP],
    sources: &'a [u32; WARP],
    votes: WarpMask,
}

/// The result for each of the `present` lanes.
#[inline(always)]
fn compute(
    isa: impl Isa,
    op: Collective,
    present: WarpMask,
    Row { members, values, sources, votes }: Row,
) -> [u32; WARP] {
    let mut results = [0; WARP];
    match op {
        Collective::Sync => {}
        Collective::Ballot => {
            for (result, members) in results.iter_mut().zip(members) {
                *result = members & (present & votes).0;
            }
        }
        Collective::Shuffle => results = isa.permute(&isa.blend(present.0, values, &results), sources),
        Collective::Match => {
            for lane in present.lanes() {
                results[lane] = members[lane] & present.0 & isa.test(|other| values[other] == values[lane]);
            }
        }
        Collective::Reduce(reduction) => {
            let mut left = present;
            while let Some(lane) = left.first() {
                let team = WarpMask(members[lane]) & present | WarpMask::only(lane);
                let folded = team.lanes().map(|member| values[member]).reduce(|a, b| reduce(reduction, a, b));
                team.lanes().for_each(|member| results[member] = folded.unwrap_or(0));
                left = left - team;
            }
        }
    }
    results
}

fn reduce(reduction: Reduction, a: u32, b: u32) -> u32 {
    match reduction {
        Reduction::Add => a.wrapping_add(b),
        Reduction::Min(Sign::Unsigned) => a.min(b),
        Reduction::Max(Sign::Unsigned) => a.max(b),
        Reduction::Min(Sign::Signed) => (a as i32).min(b as i32) as u32,
        Reduction::Max(Sign::Signed) => (a as i32).max(b as i32) as u32,
        Reduction::And => a & b,
        Reduction::Or => a | b,
        Reduction::Xor => a ^ b,
    }
}

/// The slots of the member masks, values and source lanes, and a ballot's votes. An operand that `op` lacks gets the
/// member masks' slot.
#[inline(always)]
fn operands(values: &[Value], op: Collective, block: &BasicBlock) -> ([Slot; 3], Mask) {
    let slot = |index: usize| block.operands.get(index).map_or(block.condition, |operand| operand.slot);
    if op == Collective::Ballot {
        return ([block.condition; 3], values[slot(1).0 as usize].mask());
    }
    ([block.condition, slot(1), slot(2)], Mask::NONE)
}

/// Runs the collective that terminates `block`, and returns true, if every member that has not exited is active.
#[inline(always)]
pub(super) fn run_converged(
    isa: impl Isa,
    registers: &mut Registers,
    op: Collective,
    block: &BasicBlock,
    alive: &Mask,
) -> bool {
    isa.outline(
        registers,
        #[inline(always)]
        move |registers| {
            let active = registers.active;
            let warps = registers.warps;
            let absent = *alive - active;
            if !absent.is_empty() {
                let [members] = registers.rows::<u32, 1>(isa, [block.condition]);
                for warp in warps {
                    if isa.test(|lane| members.row(warp)[lane] & absent.0[warp] != 0) & active.0[warp] != 0 {
                        return false;
                    }
                }
            }
            if let Some(result) = block.results.first() {
                let mut results = registers.buffers.take::<u32>();
                let (slots, votes) = operands(registers.values, op, block);
                let [members, values, sources] = registers.rows(isa, slots);
                for warp in warps {
                    let row = Row {
                        members: members.row(warp),
                        values: values.row(warp),
                        sources: sources.row(warp),
                        votes: votes.in_warp(warp),
                    };
                    results.0[warp] = compute(isa, op, active.in_warp(warp), row);
                }
                registers.set_lanes(isa, result.slot, results);
            }
            true
        },
    )
}

/// The operands of lanes that wait for the other members.
#[derive(Clone)]
pub(super) struct PendingCollectives {
    waiting: Mask,
    ops: [Collective; LANES],
    /// The member mask, the value and the source lane of each lane.
    operands: [Lanes<u32>; 3],
    votes: Mask,
}

impl Default for PendingCollectives {
    fn default() -> Self {
        PendingCollectives {
            waiting: Mask::NONE,
            ops: [Collective::Sync; LANES],
            operands: Default::default(),
            votes: Mask::NONE,
        }
    }
}

impl PendingCollectives {
    pub fn join(&mut self, values: &[Value], op: Collective, block: &BasicBlock, lanes: Mask) {
        let (slots, votes) = operands(values, op, block);
        for lane in lanes.lanes() {
            self.ops[lane] = op;
            for (operand, Slot(slot)) in self.operands.iter_mut().zip(slots) {
                operand.set(lane, values[slot as usize].at(lane, Class::B32) as u32);
            }
        }
        self.votes = (self.votes - lanes) | (votes & lanes);
        self.waiting |= lanes;
    }

    /// Completes each collective whose members have all arrived with the same operation and mask. Writes their
    /// `results`, and returns their lanes.
    pub fn complete(&mut self, isa: impl Isa, alive: Mask, results: &mut Lanes<u32>) -> Mask {
        let mut done = Mask::NONE;
        for warp in self.waiting.warps() {
            let [members, values, sources] = self.operands.each_ref().map(|operand| &operand.0[warp]);
            let ops = &self.ops[warp * WARP..][..WARP];
            let mut left = self.waiting.in_warp(warp);
            while let Some(lane) = left.first() {
                let team = left.filter(|other| (ops[other], members[other]) == (ops[lane], members[lane]));
                left = left - team;
                let absent = (WarpMask(members[lane]) & alive.in_warp(warp)) - team;
                if absent.is_empty() {
                    let row = compute(
                        isa,
                        ops[lane],
                        team,
                        Row { members, values, sources, votes: self.votes.in_warp(warp) },
                    );
                    results.0[warp] = isa.blend(team.0, &row, &results.0[warp]);
                    done.insert_in_warp(warp, team);
                }
            }
        }
        self.waiting -= done;
        done
    }
}
