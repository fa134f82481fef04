//! The classes of each instruction's operands and results.

use crate::Class::{self, B32, B64, Predicate};
use crate::texture::Point;
use crate::{
    Access, ApproxOp, AtomicOp, Collective, FloatOp, InstKind, IntOp, Op, Rendezvous, Terminator, Test, WordOp,
};

/// One way to use an instruction.
pub(crate) struct Signature {
    pub operands: Vec<Class>,
    pub results: Vec<Class>,
}

fn signature(operands: &[Class], results: &[Class]) -> Signature {
    Signature { operands: operands.to_vec(), results: results.to_vec() }
}

impl Op {
    /// The classes of the operands.
    pub fn operand_classes(self) -> Vec<Class> {
        match self {
            Op::Move(class) | Op::IntToFloat { from: class, .. } => vec![class],
            Op::Select(class) => vec![class, class, Predicate],
            Op::Int(op, class) => match op {
                IntOp::Abs | IntOp::CountOnes | IntOp::LeadingZeros | IntOp::ReverseBits => vec![class],
                IntOp::Add | IntOp::Sub | IntOp::Mul | IntOp::MulHigh(_) | IntOp::Div(_) | IntOp::Rem(_) => {
                    vec![class; 2]
                }
                IntOp::Min(_) | IntOp::Max(_) | IntOp::And | IntOp::Or | IntOp::Xor => vec![class; 2],
                IntOp::MulAdd => vec![class; 3],
                IntOp::ShiftLeft | IntOp::ShiftRight(_) => vec![class, B32],
                IntOp::Extract(_) => vec![class, B32, B32],
                IntOp::Insert => vec![class, class, B32, B32],
            },
            Op::Word(op) => match op {
                WordOp::Encode(_) | WordOp::Decode(_) => vec![B32],
                WordOp::SaturatingAdd(_) | WordOp::SaturatingSub(_) => vec![B32; 2],
                WordOp::FunnelLeft | WordOp::FunnelRight | WordOp::PermuteBytes | WordOp::NthSetBit => vec![B32; 3],
                WordOp::DotBytes(..) | WordOp::ShuffleSource(_) => vec![B32; 3],
                WordOp::Logic3 => vec![B32; 4],
            },
            Op::Extend(_) => vec![B32],
            Op::WideMulAdd(_) => vec![B32, B32, B64],
            Op::LowWord | Op::HighWord => vec![B64],
            Op::Concatenate => vec![B32; 2],
            Op::Compare { test: Test::Equal(class) | Test::Less(class, _), .. } => vec![class; 2],
            Op::Compare { test: Test::Float(_, format), .. } => vec![format.class(); 2],
            Op::Float { op, format, .. } => match op {
                FloatOp::Sqrt | FloatOp::Integral | FloatOp::Flush => vec![format.class()],
                FloatOp::Saturate | FloatOp::Relu | FloatOp::Finite => vec![format.class()],
                FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Div => vec![format.class(); 2],
                FloatOp::Min | FloatOp::Max | FloatOp::MinOrNan | FloatOp::MaxOrNan => vec![format.class(); 2],
                FloatOp::MulAdd => vec![format.class(); 3],
            },
            Op::Approx { op, .. } => vec![B32; if op == ApproxOp::Div { 2 } else { 1 }],
            Op::FloatToFloat { from, .. } | Op::FloatToInt { from, .. } => vec![from.class()],
        }
    }
}

impl Access {
    fn data_classes(self) -> Vec<Class> {
        let (class, count) = self.unit.registers();
        vec![class; count]
    }

    /// The address, and then the data so many times over.
    fn operand_classes(self, copies_of_data: usize) -> Vec<Class> {
        [vec![self.space.class()], self.data_classes().repeat(copies_of_data)].concat()
    }
}

impl InstKind {
    /// `None` if it takes any registers.
    pub(crate) fn signatures(self) -> Option<Vec<Signature>> {
        let only = |operands: &[Class], results: &[Class]| vec![signature(operands, results)];
        Some(match self {
            InstKind::Compute(op) => only(&op.operand_classes(), &[op.class()]),
            InstKind::Load(access) | InstKind::AsyncLoad(access) => {
                only(&access.operand_classes(0), &access.data_classes())
            }
            InstKind::Store(access) | InstKind::AsyncStore(access) => only(&access.operand_classes(1), &[]),
            InstKind::Atomic(access, op) => {
                let operands = access.operand_classes(if op == AtomicOp::CompareExchange { 2 } else { 1 });
                vec![signature(&operands, &access.data_classes()), signature(&operands, &[])]
            }
            InstKind::Sample(_) => {
                let point = [B32; size_of::<Point>() / size_of::<u32>()];
                only(&[&[B64][..], &point].concat(), &[B32; 4])
            }
            InstKind::Mma(mma) => {
                let [a, b, c, d] = mma.registers();
                let class = mma.arithmetic.class();
                only(&vec![class; a + b + c + usize::from(mma.sparse.is_some())], &vec![class; d])
            }
            InstKind::CommitGroup(_) | InstKind::WaitGroup(..) | InstKind::Fence(..) | InstKind::Sleep => {
                only(&[], &[])
            }
            InstKind::ProxyFence | InstKind::GridDependencyWait => only(&[], &[]),
            InstKind::AsyncMmaFence => only(&[], &[]),
            InstKind::AsyncMmaHazard(_) => only(&[Predicate], &[]),
            InstKind::ActiveLanes => only(&[], &[B32]),
            InstKind::Clock | InstKind::Timer => only(&[], &[B64]),
            InstKind::GrowFrame => only(&[B64], &[]),
            InstKind::BulkCopy(_) | InstKind::Probe { .. } => return None,
        })
    }
}

impl Terminator {
    /// `None` for a call or a return, whose registers depend on a function.
    pub(crate) fn signatures(&self) -> Option<Vec<Signature>> {
        let only = |operands: &[Class], results: &[Class]| vec![signature(operands, results)];
        Some(match self {
            Terminator::Trap(crate::Trap::LocalOverrun(_)) => only(&[B32], &[]),
            Terminator::Jump | Terminator::Exit | Terminator::DebugStop | Terminator::Trap(_) => only(&[], &[]),
            Terminator::Branch => only(&[Predicate], &[]),
            Terminator::Switch | Terminator::Yield => only(&[B32], &[]),
            Terminator::Barrier { .. } => vec![signature(&[B32; 2], &[]), signature(&[B32, B32, Predicate], &[B32])],
            Terminator::Collective(Collective::Sync) => only(&[B32], &[]),
            Terminator::Collective(Collective::Ballot) => only(&[B32, Predicate], &[B32]),
            Terminator::Collective(Collective::Shuffle) => only(&[B32; 3], &[B32]),
            Terminator::Collective(Collective::Match | Collective::Reduce(_)) => only(&[B32; 2], &[B32]),
            Terminator::Rendezvous(Rendezvous::Mbarrier) => only(&[B32; 2], &[]),
            Terminator::Rendezvous(_) => only(&[], &[]),
            Terminator::Call(_) | Terminator::Return => return None,
        })
    }

    /// `None` if it can have any number.
    pub(crate) fn successor_count(&self) -> Option<usize> {
        match self {
            Terminator::Return | Terminator::Exit | Terminator::Trap(_) => Some(0),
            Terminator::Branch => Some(2),
            Terminator::Switch => None,
            _ => Some(1),
        }
    }
}
