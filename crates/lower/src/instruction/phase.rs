//! `mbarrier`, and the instructions that tell one when they are done.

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
    pub(super) fn phase_barrier(&mut self, i: Instruction<'m>) -> Result {
        let place = |this: &mut Self, index| this.locate_operand(i, index, i.space());
        match i.opcode() {
            O::MbarrierInit => {
                let at = place(self, 0)?;
                let count = self.count(i, 1)?;
                let state = self.b.int_with(IntOp::Mul, count, Mbarrier::EACH);
                let state = self.b.int_with(IntOp::Or, state, Mbarrier::VALID);
                self.store_unit(at, Unit::B64, state);
            }
            O::MbarrierInval => {
                let at = place(self, 0)?;
                let zero = self.b.constant(0, Class::B64);
                self.b.push(InstKind::Store(at.access(Unit::B64, 8, Strength::Relaxed(SCOPE))), &[], &[at.base, zero]);
            }
            O::MbarrierExpectTx | O::MbarrierCompleteTx => {
                let at = place(self, 0)?;
                let change = self.bytes_change(i, 1, i.opcode() == O::MbarrierCompleteTx)?;
                self.signal(at, change, false);
            }
            O::MbarrierArrive | O::MbarrierArriveDrop => {
                let leaving = if i.opcode() == O::MbarrierArriveDrop { Mbarrier::LEAVING } else { 0 };
                let (change, more) = match i.operands().get(2) {
                    Some(_) if i.has(Q::ExpectTx) => (self.bytes_change(i, 2, false)?, 1),
                    Some(_) => (self.count(i, 2)?, 0),
                    None => (self.b.constant(1, Class::B64), 0),
                };
                let at = place(self, 1)?;
                let change = self.b.int_with(IntOp::Add, change, more | leaving);
                let state = self.signal(at, change, !i.has(Q::Relaxed));
                self.result(i, state, Type::B64)?;
            }
            O::MbarrierPendingCount => {
                let state = self.source(i, 1, Type::B64)?;
                let count = self.b.int_with(IntOp::And, state, Mbarrier::COUNT);
                self.result(i, count, Type::B32)?;
            }
            // The copies are awaited here and now, which is one of the times at which they could end.
            O::CpAsyncMbarrierArrive => {
                let at = place(self, 0)?;
                let change = self.b.constant(i.has(Q::Noinc).into(), Class::B64);
                self.b.push(InstKind::CommitGroup(AsyncQueue::Stores), &[], &[]);
                self.b.push(InstKind::WaitGroup(AsyncQueue::Stores, 0), &[], &[]);
                self.signal(at, change, true);
            }
            _ => self.test_phase(i)?,
        }
        Ok(())
    }

    fn test_phase(&mut self, i: Instruction<'m>) -> Result {
        if matches!(operand(i, 0)?, Operand::Pair(_)) {
            return unsupported();
        }
        let given = match i.has(Q::Parity) {
            true => self.source(i, 2, Type::U32).map(|parity| self.b.int_with(IntOp::And, parity, 1))?,
            false => self.source(i, 2, Type::B64).map(|state| self.bits_from(state, Mbarrier::PARITY_SHIFT))?,
        };
        let address = self.shared_address(i, 1)?;
        let at = self.locate_operand(i, 1, i.space())?;
        self.b.split_block(Terminator::Rendezvous(Rendezvous::Mbarrier), &[], &[address, given]);
        let no_change = self.b.constant(0, Class::B64);
        let state = self.signal(at, no_change, false);
        let parts = [self.bits_from(state, Mbarrier::PARITY_SHIFT), given];
        let difference = self.b.int(IntOp::Xor, &parts);
        let has_ended = self.is_zero(difference, true);
        let [acquire, done] = [(); 2].map(|()| self.b.new_block());
        self.b.terminate(Terminator::Branch, &[has_ended], &[acquire, done]);
        self.b.switch_to(acquire);
        if !i.has(Q::Relaxed) {
            self.b.push(InstKind::Fence(Order::Acquire, SCOPE), &[], &[]);
        }
        self.b.terminate(Terminator::Jump, &[], &[done]);
        self.b.switch_to(done);
        self.result(i, has_ended, Type::Pred)
    }

    /// `st.async` and `red.async` to a cluster's memory, which happen at once.
    pub(super) fn store_and_signal(&mut self, i: Instruction<'m>) -> Result {
        let [ty] = types(i)?;
        if i.opcode() == O::StAsync { self.store(i) } else { self.atomic(i) }?;
        if i.has(Q::MbarrierCompleteTxBytes) {
            let at = self.locate_operand(i, 2, i.space())?;
            let change = self.b.constant(Mbarrier::delivery(ty.bytes() * i.vector_len()), Class::B64);
            self.signal(at, change, true);
        }
        Ok(())
    }

    fn count(&mut self, i: Instruction<'m>, index: usize) -> Result<Reg> {
        let count = self.source(i, index, Type::U32)?;
        let count = self.resize(count, Class::B64, Sign::Unsigned);
        Ok(self.b.int_with(IntOp::And, count, Mbarrier::COUNT))
    }

    fn bytes_change(&mut self, i: Instruction<'m>, index: usize, have_come: bool) -> Result<Reg> {
        let bytes = self.source(i, index, Type::U32)?;
        let zero = self.b.constant(0, Class::B32);
        let bytes = if have_come { self.b.int(IntOp::Sub, &[zero, bytes]) } else { bytes };
        Ok(self.b.compute(Op::Concatenate, &[zero, bytes]))
    }

    /// Gives the state before.
    fn signal(&mut self, at: Location, change: Reg, releases: bool) -> Reg {
        if releases {
            self.b.push(InstKind::Fence(Order::Release, SCOPE), &[], &[]);
        }
        let access = at.access(Unit::B64, 8, Strength::Relaxed(SCOPE));
        self.b.produce(InstKind::Atomic(access, AtomicOp::MbarrierUpdate), Class::B64, &[at.base, change])
    }
}
