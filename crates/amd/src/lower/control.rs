//! Branches, calls, barriers, fences and messages to the host.

use lanescope_ir::{
    Access, AtomicOp, Callee, Class, Input, InstKind, Order, Reg, Scope, Space, Strength, Terminator, Trap, Unit,
};

use super::function::Lowering;
use super::{HOSTCALL, PASSED_SCALARS, PASSED_VECTORS};
use crate::Instruction;
use crate::instruction::{EXEC, Operand, Place, SCC, V0, VCC};
use crate::table::Type;

/// These only tell the hardware how to schedule, or what it may keep in its caches.
const HINTS: [&str; 15] = [
    "nop",
    "clause",
    "delay_alu",
    "waitcnt",
    "waitcnt_depctr",
    "waitcnt_vmcnt",
    "waitcnt_expcnt",
    "waitcnt_lgkmcnt",
    "wait_idle",
    "set_inst_prefetch_distance",
    "setprio",
    "icache_inv",
    "dcache_inv",
    "wakeup",
    "version",
];
const INTERRUPT: i64 = 1;
const DEALLOCATE_REGISTERS: i64 = 3;
const RETURN_ADDRESS: u16 = 30;
/// Where a hostcall buffer has the head of its list of packets that are ready.
const READY_STACK: i64 = 32;

impl Lowering<'_, '_> {
    pub fn control(&mut self, it: &Instruction) -> Option<()> {
        let mut fence = |order, scope| self.b.push(InstKind::Fence(order, scope), &[], &[]);
        match (it.stem(), it.immediate) {
            (stem, _) if HINTS.contains(&stem) || it.target().is_some() => {}
            ("endpgm", _) | ("sendmsg", DEALLOCATE_REGISTERS) => {}
            ("denorm_mode", fields) => self.float_mode = self.float_mode.with_denorm_mode(fields as u32)?,
            ("waitcnt_vscnt", _) => fence(Order::Release, Scope::Device),
            ("gl0_inv", _) => fence(Order::AcquireRelease, Scope::Block),
            ("gl1_inv", _) => fence(Order::Sequential, Scope::Device),
            ("sleep", _) => self.b.push(InstKind::Sleep, &[], &[]),
            ("barrier", _) => {
                let zero = self.number(0);
                self.b.split_block(Terminator::Barrier { wait: true, aligned: true }, &[], &[zero, zero]);
            }
            ("trap", _) => {
                self.trap(false, Trap::Requested);
                self.b.terminate(Terminator::Exit, &[], &[]);
            }
            ("sendmsg", INTERRUPT) => self.ring_doorbell()?,
            _ => return None,
        }
        Some(())
    }

    pub fn trap(&mut self, is_for_all: bool, trap: Trap) {
        let condition = if is_for_all { self.truth(true) } else { self.enabled };
        self.when(condition, |this| this.b.terminate(Terminator::Trap(trap), &[], &[]));
    }

    /// A wave has put a packet on the list, and the host takes all that are there.
    fn ring_doorbell(&mut self) -> Option<()> {
        let buffer = self
            .b
            .input(Input::Parameter { offset: self.linker.kernel.hidden("hostcall_buffer")?, size: 8 }, Class::B64);
        let strength = Strength::Legacy(Scope::Device);
        let empty = self.b.constant(0, Class::B64);
        let access = Access { space: Space::Global, unit: Unit::B64, offset: READY_STACK, alignment: 8, strength };
        self.when(self.enabled, |this| {
            let head = this.b.produce(InstKind::Atomic(access, AtomicOp::Exchange), Class::B64, &[buffer, empty]);
            this.b.split_block(Terminator::Call(Callee::Host(HOSTCALL.into())), &[], &[head]);
        });
        Some(())
    }

    /// Whether a conditional branch is taken.
    pub fn condition(&mut self, it: &Instruction) -> Option<Reg> {
        let test = it.stem().strip_prefix("cbranch_")?;
        let holds = match test.trim_end_matches(['n', 'z', '0', '1']) {
            "scc" => self.bit(self.registers[usize::from(SCC)]),
            "exec" if !self.linker.is_lockstep => self.is_active(),
            "exec" => self.is_any(&Operand::register(EXEC, Type::WORD)),
            "vcc" => self.is_any(&Operand::register(VCC, Type::WORD)),
            _ => return None,
        };
        Some(if test.ends_with("nz") || test.ends_with('1') { holds } else { self.not(holds) })
    }

    /// Whether a mask is not 0. If the active lanes agree, this thread's bit says so.
    fn is_any(&mut self, mask: &Operand) -> Reg {
        let bit = self.get_bit(mask);
        let word = self.get_word(mask, 0);
        if self.is_decisive(bit) { bit } else { self.equals(word, 0, true) }
    }

    pub fn is_decisive(&self, bit: Reg) -> bool {
        self.is_uniform(bit) && self.knowledge.is_some_and(|knowledge| knowledge.is_active() == Some(true))
    }

    /// `s_swappc_b64` calls. `s_setpc_b64` returns, or calls as a last step.
    pub fn jump(&mut self, it: &Instruction) -> Option<()> {
        let is_return = it.results.is_empty() && it.sources[0].place == Place::Register(RETURN_ADDRESS);
        let vectors = V0..V0 + PASSED_VECTORS;
        let mut passed: Vec<_> = vectors.clone().map(|number| self.word(self.registers[usize::from(number)])).collect();
        if !is_return {
            let pointer = self.get_pair(&it.sources[0], 0);
            let object = self.linker.object;
            let mut operands: Vec<_> =
                (0..PASSED_SCALARS).map(|number| self.word(self.registers[usize::from(number)])).collect();
            operands.extend(passed.iter().chain([&self.enabled]));
            let callee = match self.b.constant_value(pointer).map(|address| address.wrapping_sub(self.linker.base)) {
                Some(start) => object
                    .functions
                    .get(&start)
                    .filter(|it| !it.is_kernel)
                    .map(|_| Callee::Direct(self.linker.function(start)))?,
                None => {
                    object
                        .functions
                        .iter()
                        .filter(|(_, it)| !it.is_kernel)
                        .for_each(|(&start, _)| _ = self.linker.function(start));
                    operands.push(pointer);
                    Callee::Indirect
                }
            };
            passed.fill_with(|| self.b.register(Class::B32));
            self.b.split_block(Terminator::Call(callee), &passed, &operands);
        }
        match it.results.is_empty() {
            true => self.b.terminate(Terminator::Return, &passed, &[]),
            false => self.writes.extend(vectors.zip(passed.into_iter().map(Into::into))),
        }
        Some(())
    }
}
