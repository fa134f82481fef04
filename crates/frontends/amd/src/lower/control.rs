//! Branches, calls, barriers, fences and messages to the host.

use lanescope_ir::{
    Access, AtomicOp, Callee, Class, Input, InstKind, Order, Reg, Scope, Space, Strength, Terminator, Trap, Unit,
};

use super::function::Lowering;
use super::{ARGUMENT_SGPRS, ARGUMENT_VGPRS, HOSTCALL};
use crate::Instruction;
use crate::instruction::{EXEC, Location, Operand, SCC, V0, VCC};
use crate::table::Type;

/// Instructions that affect only the hardware's scheduling or caches, and lower to nothing.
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
const MSG_INTERRUPT: i64 = 1;
const MSG_DEALLOC_VGPRS: i64 = 3;
/// The calling convention keeps the return address in `s[30:31]`.
const RETURN_ADDRESS: u16 = 30;
/// The offset, in a hostcall buffer, of the head of the list of ready packets.
const READY_STACK: i64 = 32;

impl Lowering<'_, '_> {
    pub fn control(&mut self, inst: &Instruction) -> Option<()> {
        let mut fence = |order, scope| self.b.push(InstKind::Fence(order, scope), &[], &[]);
        match (inst.stem(), inst.immediate) {
            (stem, _) if HINTS.contains(&stem) || inst.target().is_some() => {}
            ("endpgm", _) | ("sendmsg", MSG_DEALLOC_VGPRS) => {}
            ("denorm_mode", fields) => self.float_mode = self.float_mode.with_denorm_mode(fields as u32)?,
            ("waitcnt_vscnt", _) => fence(Order::Release, Scope::Device),
            ("gl0_inv", _) => fence(Order::AcquireRelease, Scope::Block),
            ("gl1_inv", _) => fence(Order::Sequential, Scope::Device),
            ("sleep", _) => self.b.push(InstKind::Sleep, &[], &[]),
            ("barrier", _) => {
                let zero = self.const_u32(0);
                self.b.split_block(Terminator::Barrier { wait: true, aligned: true }, &[], &[zero, zero]);
            }
            ("trap", _) => {
                self.trap(false, Trap::Requested);
                self.b.terminate(Terminator::Exit, &[], &[]);
            }
            ("sendmsg", MSG_INTERRUPT) => self.ring_doorbell()?,
            _ => return None,
        }
        Some(())
    }

    pub fn trap(&mut self, ignores_exec: bool, trap: Trap) {
        let condition = if ignores_exec { self.const_bool(true) } else { self.enabled };
        self.if_then(condition, |this| this.b.terminate(Terminator::Trap(trap), &[], &[]));
    }

    /// Lowers the interrupt with which a wave announces a hostcall packet: takes the whole ready list and passes it to
    /// the host.
    fn ring_doorbell(&mut self) -> Option<()> {
        let buffer = self.b.input(
            Input::Parameter { offset: self.linker.kernel.hidden_argument_offset("hostcall_buffer")?, size: 8 },
            Class::B64,
        );
        let strength = Strength::Legacy(Scope::Device);
        let empty = self.b.constant(0, Class::B64);
        let access = Access { space: Space::Global, unit: Unit::B64, offset: READY_STACK, alignment: 8, strength };
        self.if_then(self.enabled, |this| {
            let head = this.b.produce(InstKind::Atomic(access, AtomicOp::Exchange), Class::B64, &[buffer, empty]);
            this.b.split_block(Terminator::Call(Callee::Host(HOSTCALL.into())), &[], &[head]);
        });
        Some(())
    }

    /// Whether a conditional branch is taken.
    pub fn condition(&mut self, inst: &Instruction) -> Option<Reg> {
        let test = inst.stem().strip_prefix("cbranch_")?;
        let holds = match test.trim_end_matches(['n', 'z', '0', '1']) {
            "scc" => self.bit(self.registers[usize::from(SCC)]),
            "exec" if !self.linker.is_lockstep => self.is_active(),
            "exec" => self.is_nonzero(&Operand::register(EXEC, Type::WORD)),
            "vcc" => self.is_nonzero(&Operand::register(VCC, Type::WORD)),
            _ => return None,
        };
        Some(if test.ends_with("nz") || test.ends_with('1') { holds } else { self.not(holds) })
    }

    /// Whether a mask is not 0. If the active lanes agree, this thread's bit says so.
    fn is_nonzero(&mut self, mask: &Operand) -> Reg {
        let bit = self.get_bit(mask);
        let word = self.get_word(mask, 0);
        if self.is_decisive(bit) { bit } else { self.equals(word, 0, true) }
    }

    /// Whether this thread is known to be active, and all active lanes have the same `bit`.
    pub fn is_decisive(&self, bit: Reg) -> bool {
        self.is_uniform(bit) && self.mask_state.is_some_and(|mask_state| mask_state.is_active() == Some(true))
    }

    /// `s_swappc_b64` calls. `s_setpc_b64` returns, or makes a tail call.
    pub fn jump(&mut self, inst: &Instruction) -> Option<()> {
        let is_return = inst.results.is_empty() && inst.sources[0].location == Location::Register(RETURN_ADDRESS);
        let vectors = V0..V0 + ARGUMENT_VGPRS;
        let mut passed: Vec<_> = vectors.clone().map(|number| self.word(self.registers[usize::from(number)])).collect();
        if !is_return {
            let pointer = self.get_pair(&inst.sources[0], 0);
            let object = self.linker.object;
            let mut operands: Vec<_> =
                (0..ARGUMENT_SGPRS).map(|number| self.word(self.registers[usize::from(number)])).collect();
            operands.extend(passed.iter().chain([&self.enabled]));
            let callee = match self.b.constant_value(pointer).map(|address| address.wrapping_sub(self.linker.base)) {
                Some(start) => object
                    .functions
                    .get(&start)
                    .filter(|function| !function.is_kernel)
                    .map(|_| Callee::Direct(self.linker.function(start)))?,
                None => {
                    object
                        .functions
                        .iter()
                        .filter(|(_, function)| !function.is_kernel)
                        .for_each(|(&start, _)| _ = self.linker.function(start));
                    operands.push(pointer);
                    Callee::Indirect
                }
            };
            passed.fill_with(|| self.b.register(Class::B32));
            self.b.split_block(Terminator::Call(callee), &passed, &operands);
        }
        match inst.results.is_empty() {
            true => self.b.terminate(Terminator::Return, &passed, &[]),
            false => self.writes.extend(vectors.zip(passed.into_iter().map(Into::into))),
        }
        Some(())
    }
}
