//! Packs a function's registers into as few slots as their live ranges allow, which keeps them in the cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{BlockId, Function, Reg, liveness};

/// The slot of each register. A slot holds registers of one class, and each input or named register has its own.
pub struct Slots {
    of_register: Vec<u32>,
    live_in: Vec<Vec<Reg>>,
    count: u32,
}

impl Slots {
    /// A linear scan over the blocks in their order.
    pub fn assign(function: &Function) -> Self {
        let live_in = liveness::live_in(function);
        let mut slots = Slots { of_register: vec![0; function.classes.len()], live_in, count: 0 };
        let mut lifetimes = slots.lifetimes(function);
        for reg in function.inputs.iter().map(|&(reg, _)| reg).chain(function.named_registers()) {
            lifetimes[reg.index()] = Some((0, usize::MAX));
        }
        let mut by_start: Vec<_> =
            lifetimes.into_iter().enumerate().filter_map(|(reg, lifetime)| Some((lifetime?, reg))).collect();
        by_start.sort_unstable();

        let mut taken: [BinaryHeap<Reverse<(usize, u32)>>; 3] = Default::default();
        for ((start, terminator), reg) in by_start {
            let taken = &mut taken[function.classes[reg] as usize];
            let slot = match taken.peek() {
                Some(&Reverse((until, slot))) if until < start => {
                    taken.pop();
                    slot
                }
                _ => {
                    slots.count += 1;
                    slots.count - 1
                }
            };
            taken.push(Reverse((terminator, slot)));
            slots.of_register[reg] = slot;
        }
        slots
    }

    /// The live interval of each register.
    fn lifetimes(&self, function: &Function) -> Vec<Option<(usize, usize)>> {
        let mut lifetimes = vec![None; function.classes.len()];
        let mut now = 0;
        let mut touch = |registers: &[Reg]| {
            registers.iter().for_each(|reg| lifetimes[reg.index()].get_or_insert((now, now)).1 = now);
            now += 1;
        };
        touch(&[&function.parameters[..], &self.live_in[0]].concat());
        for (block, live_in) in function.blocks.iter().zip(&self.live_in) {
            touch(live_in);
            for (operands, results) in block.registers() {
                touch(operands);
                touch(results);
            }
            block.successors.iter().for_each(|next| touch(&self.live_in[next.index()]));
        }
        lifetimes
    }

    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// The sum over all blocks of the registers that are live at their start.
    pub fn live_count(&self) -> usize {
        self.live_in.iter().map(Vec::len).sum()
    }

    pub fn of(&self, reg: Reg) -> u32 {
        self.of_register[reg.index()]
    }

    /// The registers, in order, that are live on entry to `block`, inputs aside.
    pub fn live_registers(&self, block: BlockId) -> &[Reg] {
        &self.live_in[block.index()]
    }

    /// The slots that are live on entry to `block`, inputs aside.
    pub fn live_in(&self, block: BlockId) -> impl Iterator<Item = u32> {
        self.live_in[block.index()].iter().map(|&reg| self.of(reg))
    }
}
