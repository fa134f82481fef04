//! `mbarrier`, and the async instructions that signal an mbarrier on completion.

use lanescope_ir::{
    AsyncQueue, AtomicOp, Class, InstKind, IntOp, Mbarrier, Op, Order, Reg, Rendezvous, Scope, Sign, Strength,
    Terminator, Unit,
};
use lanescope_ptx::{Instruction, Opcode as O, Operand, Qualifier as Q, Type};

use super::memory::Location;
use crate::function::Lowering;
use crate::operand::{operand, types};
use crate::{Result, unsupported};

/// Libraries pass data between the blocks of a cluster without naming that scope.
const SCOPE: Scope = Scope::Device;

impl<'m> Lowering<'_, 'm> {
    pub(super) fn mbarrier(&mut self, inst: Instruction<'m>) -> Result {
        let locate = |this: &mut Self, index| this.locate_operand(inst, index, inst.space());
        match inst.opcode() {
            O::MbarrierInit => {
                let at = locate(self, 0)?;
                let count = self.arrival_count(inst, 1)?;
                let state = self.b.int_with(IntOp::Mul, count, Mbarrier::EACH);
                let state = self.b.int_with(IntOp::Or, state, Mbarrier::VALID);
                self.store_unit(at, Unit::B64, state);
            }
            O::MbarrierInval => {
                let at = locate(self, 0)?;
                let zero = self.b.constant(0, Class::B64);
                self.b.push(InstKind::Store(at.access(Unit::B64, 8, Strength::Relaxed(SCOPE))), &[], &[at.base, zero]);
            }
            O::MbarrierExpectTx | O::MbarrierCompleteTx => {
                let at = locate(self, 0)?;
                let change = self.tx_count_change(inst, 1, inst.opcode() == O::MbarrierCompleteTx)?;
                self.update_mbarrier(at, change, false);
            }
            O::MbarrierArrive | O::MbarrierArriveDrop => {
                let leaving = if inst.opcode() == O::MbarrierArriveDrop { Mbarrier::LEAVING } else { 0 };
                let (change, more) = match inst.operands().get(2) {
                    Some(_) if inst.has(Q::ExpectTx) => (self.tx_count_change(inst, 2, false)?, 1),
                    Some(_) => (self.arrival_count(inst, 2)?, 0),
                    None => (self.b.constant(1, Class::B64), 0),
                };
                let at = locate(self, 1)?;
                let change = self.b.int_with(IntOp::Add, change, more | leaving);
                let state = self.update_mbarrier(at, change, !inst.has(Q::Relaxed));
                self.result(inst, state, Type::B64)?;
            }
            O::MbarrierPendingCount => {
                let state = self.source(inst, 1, Type::B64)?;
                let count = self.b.int_with(IntOp::And, state, Mbarrier::COUNT);
                self.result(inst, count, Type::B32)?;
            }
            // Waits for the copies at once, which is one of the times at which they could complete.
            O::CpAsyncMbarrierArrive => {
                let at = locate(self, 0)?;
                let change = self.b.constant(inst.has(Q::Noinc).into(), Class::B64);
                self.b.push(InstKind::CommitGroup(AsyncQueue::Stores), &[], &[]);
                self.b.push(InstKind::WaitGroup(AsyncQueue::Stores, 0), &[], &[]);
                self.update_mbarrier(at, change, true);
            }
            _ => self.mbarrier_test_wait(inst)?,
        }
        Ok(())
    }

    fn mbarrier_test_wait(&mut self, inst: Instruction<'m>) -> Result {
        if matches!(operand(inst, 0)?, Operand::Pair(_)) {
            return unsupported();
        }
        let awaited_parity = match inst.has(Q::Parity) {
            true => self.source(inst, 2, Type::U32).map(|parity| self.b.int_with(IntOp::And, parity, 1))?,
            false => self.source(inst, 2, Type::B64).map(|state| self.bits_from(state, Mbarrier::PARITY_SHIFT))?,
        };
        let address = self.shared_address(inst, 1)?;
        let at = self.locate_operand(inst, 1, inst.space())?;
        self.b.split_block(Terminator::Rendezvous(Rendezvous::Mbarrier), &[], &[address, awaited_parity]);
        let no_change = self.b.constant(0, Class::B64);
        let state = self.update_mbarrier(at, no_change, false);
        let parts = [self.bits_from(state, Mbarrier::PARITY_SHIFT), awaited_parity];
        let difference = self.b.int(IntOp::Xor, &parts);
        let is_phase_complete = self.is_zero(difference, true);
        let [acquire, done] = [(); 2].map(|()| self.b.new_block());
        self.b.terminate(Terminator::Branch, &[is_phase_complete], &[acquire, done]);
        self.b.switch_to(acquire);
        if !inst.has(Q::Relaxed) {
            self.b.push(InstKind::Fence(Order::Acquire, SCOPE), &[], &[]);
        }
        self.b.terminate(Terminator::Jump, &[], &[done]);
        self.b.switch_to(done);
        self.result(inst, is_phase_complete, Type::Pred)
    }

    /// `st.async` and `red.async` to a cluster's memory, which happen at once.
    pub(super) fn async_store_with_mbarrier(&mut self, inst: Instruction<'m>) -> Result {
        let [ty] = types(inst)?;
        if inst.opcode() == O::StAsync { self.store(inst) } else { self.atomic(inst) }?;
        if inst.has(Q::MbarrierCompleteTxBytes) {
            let at = self.locate_operand(inst, 2, inst.space())?;
            let change = self.b.constant(Mbarrier::delivery(ty.bytes() * inst.vector_len()), Class::B64);
            self.update_mbarrier(at, change, true);
        }
        Ok(())
    }

    fn arrival_count(&mut self, inst: Instruction<'m>, index: usize) -> Result<Reg> {
        let count = self.source(inst, index, Type::U32)?;
        let count = self.resize(count, Class::B64, Sign::Unsigned);
        Ok(self.b.int_with(IntOp::And, count, Mbarrier::COUNT))
    }

    fn tx_count_change(&mut self, inst: Instruction<'m>, index: usize, is_completion: bool) -> Result<Reg> {
        let bytes = self.source(inst, index, Type::U32)?;
        let zero = self.b.constant(0, Class::B32);
        let bytes = if is_completion { self.b.int(IntOp::Sub, &[zero, bytes]) } else { bytes };
        Ok(self.b.compute(Op::Concatenate, &[zero, bytes]))
    }

    /// Applies `change` to an mbarrier atomically, and returns its previous state.
    fn update_mbarrier(&mut self, at: Location, change: Reg, releases: bool) -> Reg {
        if releases {
            self.b.push(InstKind::Fence(Order::Release, SCOPE), &[], &[]);
        }
        let access = at.access(Unit::B64, 8, Strength::Relaxed(SCOPE));
        self.b.produce(InstKind::Atomic(access, AtomicOp::MbarrierUpdate), Class::B64, &[at.base, change])
    }
}
