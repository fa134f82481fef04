//! Barriers, fences and what the lanes of a warp do together.

use lanescope_ir::{
    Class, Collective, InstKind, IntOp, Op, Order, Reduction, Reg, ShuffleMode, Sign, Terminator, Test, WordOp,
};
use lanescope_ptx::{Instruction, Opcode, Qualifier as Q, Type, TypeKind};

use super::{choose, lookup, scope_of};
use crate::function::Lowering;
use crate::operand::{operand, sign_of, split_pair, types};
use crate::{Result, unsupported};

impl<'m> Lowering<'_, 'm> {
    pub(super) fn barrier(&mut self, i: Instruction<'m>) -> Result {
        if i.has(Q::Warp) {
            let members = self.source(i, 0, Type::B32)?;
            self.b.split_block(Terminator::Collective(Collective::Sync), &[], &[members]);
            return Ok(());
        }
        // A reduction has a result before these operands, and a predicate after them.
        let first = usize::from(i.has(Q::Red));
        let count = i.operands().len();
        let barrier = self.source(i, first, Type::U32)?;
        let threads =
            if count > 2 * first + 1 { self.source(i, first + 1, Type::U32)? } else { self.b.constant(0, Class::B32) };
        let aligned = i.opcode() == Opcode::Bar || i.has(Q::Aligned);
        if !i.has(Q::Red) {
            self.b.split_block(Terminator::Barrier { wait: !i.has(Q::Arrive), aligned }, &[], &[barrier, threads]);
            return Ok(());
        }
        let vote = self.source(i, count - 1, Type::Pred)?;
        let vote = if i.has(Q::And) { self.b.not(vote) } else { vote };
        let votes = self.b.register(Class::B32);
        self.b.split_block(Terminator::Barrier { wait: true, aligned }, &[votes], &[barrier, threads, vote]);
        let result = if i.has(Q::Popc) { votes } else { self.is_zero(votes, i.has(Q::Or)) };
        self.result(i, result, types::<1>(i)?[0])
    }

    pub(super) fn fence(&mut self, i: Instruction<'m>) -> Result {
        // All proxies see the same memory here, and a fence between them orders nothing between threads.
        if i.has(Q::Proxy) && !i.has(Q::Acquire) && !i.has(Q::Release) {
            return Ok(());
        }
        let orders = [(Q::Sc, Order::Sequential), (Q::Acquire, Order::Acquire), (Q::Release, Order::Release)];
        let unnamed = if i.opcode() == Opcode::Membar { Order::Sequential } else { Order::AcquireRelease };
        self.b.push(InstKind::Fence(lookup(i, &orders).unwrap_or(unnamed), scope_of(i)), &[], &[]);
        Ok(())
    }

    /// The fence that an access implies, if it has that half of an ordering.
    pub(super) fn order(&mut self, i: Instruction, order: Order) {
        if i.has(Q::AcqRel) || i.has(if order == Order::Acquire { Q::Acquire } else { Q::Release }) {
            self.b.push(InstKind::Fence(order, scope_of(i)), &[], &[]);
        }
    }

    /// The last operand of a `.sync` instruction. Without that, whichever lanes are here.
    fn members(&mut self, i: Instruction<'m>) -> Result<Reg> {
        if !i.has(Q::Sync) {
            return Ok(self.b.produce(InstKind::ActiveLanes, Class::B32, &[]));
        }
        self.source(i, i.operands().len().saturating_sub(1), Type::B32)
    }

    /// Waits for the whole warp, as `.sync.aligned` does.
    pub(super) fn converge(&mut self) {
        let all = self.b.constant(u32::MAX.into(), Class::B32);
        self.b.split_block(Terminator::Collective(Collective::Sync), &[], &[all]);
    }

    pub(super) fn collective(&mut self, op: Collective, operands: &[Reg]) -> Reg {
        let result = self.b.register(Class::B32);
        self.b.split_block(Terminator::Collective(op), &[result], operands);
        result
    }

    /// The members that have not exited.
    fn present(&mut self, members: Reg) -> Reg {
        let truth = self.b.constant(1, Class::Predicate);
        self.collective(Collective::Ballot, &[members, truth])
    }

    fn equal(&mut self, a: Reg, b: Reg) -> Reg {
        self.b.compute(Op::Compare { test: Test::Equal(Class::B32), negate: false }, &[a, b])
    }

    pub(super) fn shuffle(&mut self, i: Instruction<'m>) -> Result {
        let modes = [
            (Q::Up, ShuffleMode::Up),
            (Q::Down, ShuffleMode::Down),
            (Q::Bfly, ShuffleMode::Butterfly),
            (Q::Idx, ShuffleMode::Index),
        ];
        let (target, flag) = split_pair(operand(i, 0)?);
        let [value, distance, control] = self.sources(i, [Type::B32; 3])?;
        let members = self.members(i)?;
        let lane = self.lane();
        let source = self.b.compute(Op::Word(WordOp::ShuffleSource(choose(i, &modes)?)), &[lane, distance, control]);
        let result = self.collective(Collective::Shuffle, &[members, value, source]);
        let lanes = self.b.constant(32, Class::B32);
        let is_valid = self.less(source, lanes, Sign::Unsigned);
        self.write(target, result, Type::B32)?;
        self.write(flag, is_valid, Type::Pred)
    }

    /// `vote`, `match`, `redux`, `activemask` and `elect`.
    pub(super) fn warp(&mut self, i: Instruction<'m>) -> Result {
        let (target, flag) = split_pair(operand(i, 0)?);
        let members = self.members(i)?;
        let (result, holds) = match i.opcode() {
            Opcode::Activemask => (members, None),
            Opcode::Vote => (self.vote(i, members)?, None),
            Opcode::Match => self.match_values(i, members)?,
            Opcode::Elect => {
                let present = self.present(members);
                let reversed = self.b.int(IntOp::ReverseBits, &[present]);
                let lowest = self.b.int(IntOp::LeadingZeros, &[reversed]);
                let lane = self.lane();
                (lowest, Some(self.equal(lowest, lane)))
            }
            _ => (self.reduce(i, members)?, None),
        };
        self.write(target, result, if self.b.class(result) == Class::Predicate { Type::Pred } else { Type::B32 })?;
        holds.map_or(Ok(()), |holds| self.write(flag, holds, Type::Pred))
    }

    fn vote(&mut self, i: Instruction<'m>, members: Reg) -> Result<Reg> {
        let vote = self.source(i, 1, Type::Pred)?;
        let counted = if i.has(Q::All) { self.b.not(vote) } else { vote };
        let ballot = self.collective(Collective::Ballot, &[members, counted]);
        if i.has(Q::Ballot) {
            return Ok(ballot);
        }
        let answer = self.is_zero(ballot, i.has(Q::Any));
        if !i.has(Q::Uni) {
            return Ok(answer);
        }
        let present = self.present(members);
        let all = self.equal(ballot, present);
        Ok(self.b.int(IntOp::Or, &[answer, all]))
    }

    fn match_values(&mut self, i: Instruction<'m>, members: Reg) -> Result<(Reg, Option<Reg>)> {
        let [ty] = types(i)?;
        let value = self.source(i, 1, ty)?;
        let mut alike = members;
        for word in self.unpack(value, 32, ty.bits() as usize / 32)? {
            let matching = self.collective(Collective::Match, &[members, word]);
            alike = self.b.int(IntOp::And, &[alike, matching]);
        }
        if i.has(Q::Any) {
            return Ok((alike, None));
        }
        let present = self.present(members);
        let all = self.equal(alike, present);
        Ok((self.or_zero(all, present), Some(all)))
    }

    fn reduce(&mut self, i: Instruction<'m>, members: Reg) -> Result<Reg> {
        let [ty] = types(i)?;
        if ty.kind() == TypeKind::Float {
            return unsupported();
        }
        let reduction = choose(
            i,
            &[
                (Q::Add, Reduction::Add),
                (Q::Min, Reduction::Min(sign_of(ty))),
                (Q::Max, Reduction::Max(sign_of(ty))),
                (Q::And, Reduction::And),
                (Q::Or, Reduction::Or),
                (Q::Xor, Reduction::Xor),
            ],
        )?;
        let value = self.source(i, 1, ty)?;
        Ok(self.collective(Collective::Reduce(reduction), &[members, value]))
    }
}
