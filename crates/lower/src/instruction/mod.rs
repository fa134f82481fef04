//! Sends each instruction to the module that translates its family.

mod bits;
mod bulk;
mod cluster;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod matrix;
mod memory;
mod movement;
mod phase;
mod surface;
mod sync;
mod texture;
mod video;

use lanescope_ir::{AsyncQueue, Class, InstKind, Rendezvous, Scope, Terminator};
use lanescope_ptx::{Instruction, Opcode as O, Qualifier, Type, TypeKind};

use crate::function::Lowering;
use crate::{Result, unsupported};

/// Qualifiers that change what an instruction computes, and that no translation looks at.
#[rustfmt::skip]
const UNSUPPORTED: [Qualifier; 9] = {
    use Qualifier::*;
    [Oob, Rs, Pzo, ScaledN1Ue8m0, ScaledN2Ue8m0, LayoutV1, PhaseTypeConditional, MulticastCluster32b, Multimem]
};

/// What `table` has for the first of the instruction's qualifiers that is in it.
fn lookup<T: Copy>(instruction: Instruction, table: &[(Qualifier, T)]) -> Option<T> {
    instruction.qualifiers().find_map(|written| table.iter().find(|(key, _)| *key == written)).map(|&(_, value)| value)
}

/// As [`lookup`], where one of them has to be there.
fn choose<T: Copy>(instruction: Instruction, table: &[(Qualifier, T)]) -> Result<T> {
    lookup(instruction, table).map_or_else(unsupported, Ok)
}

fn scope_of(instruction: Instruction) -> Scope {
    if instruction.has(Qualifier::Cta) { Scope::Block } else { Scope::Device }
}

impl<'m> Lowering<'_, 'm> {
    pub fn instruction(&mut self, i: Instruction<'m>) -> Result {
        if UNSUPPORTED.into_iter().any(|qualifier| i.has(qualifier)) {
            return unsupported();
        }
        let is_float = i.types().first().is_some_and(|ty| ty.kind() == TypeKind::Float);
        match i.opcode() {
            O::Add | O::Sub | O::Mul | O::Mad | O::Div | O::Abs | O::Neg | O::Min | O::Max if is_float => self.float(i),
            O::Fma | O::Rcp | O::Sqrt | O::Rsqrt | O::Sin | O::Cos | O::Lg2 | O::Ex2 | O::Tanh | O::Copysign => {
                self.float(i)
            }
            O::Add | O::Sub | O::Mad if i.has(Qualifier::Cc) => self.with_carry(i),
            O::Addc | O::Subc | O::Madc => self.with_carry(i),
            O::Add | O::Sub | O::Div | O::Rem | O::Abs | O::Neg | O::Min | O::Max | O::Sad => self.integer(i),
            O::Mul | O::Mad | O::Mul24 | O::Mad24 => self.multiply(i),
            O::Dp4a | O::Dp2a => self.dot_product(i),
            O::And | O::Or | O::Xor | O::Not | O::Cnot | O::Shl | O::Shr => self.logic(i),
            O::Popc | O::Clz | O::Bfind | O::Fns => self.count_bits(i),
            O::Brev | O::Bfe | O::Bfi | O::Szext | O::Bmsk | O::Shf | O::Prmt => self.move_bits(i),
            O::Lop3 => self.logic3(i),
            O::Set => self.set(i),
            O::Setp => self.setp(i),
            O::Selp | O::Slct => self.select(i),
            O::Testp => self.testp(i),
            O::Cvt => self.convert(i),
            O::CvtPack => self.convert_and_pack(i),
            O::Mov => self.mov(i),
            O::Cvta => self.cvta(i),
            O::Isspacep => self.isspacep(i),
            O::Ld | O::Ldu => self.load(i),
            O::St => self.store(i),
            O::Atom | O::Red => self.atomic(i),
            O::CpAsync => self.copy(i),
            O::CpAsyncCommitGroup => self.perform(InstKind::CommitGroup(AsyncQueue::Stores)),
            O::CpAsyncWaitGroup => self.await_batches(i, AsyncQueue::Stores),
            O::CpAsyncWaitAll => {
                self.perform(InstKind::CommitGroup(AsyncQueue::Stores)).and(self.await_batches(i, AsyncQueue::Stores))
            }
            O::CpAsyncBulk | O::CpAsyncBulkTensor | O::CpReduceAsyncBulk | O::CpReduceAsyncBulkTensor => {
                self.bulk_copy(i)
            }
            O::CpAsyncBulkCommitGroup => self.perform(InstKind::CommitGroup(AsyncQueue::BulkCopies)),
            O::CpAsyncBulkWaitGroup => self.await_batches(i, AsyncQueue::BulkCopies),
            O::TensormapReplace | O::TensormapCpFenceproxy => self.edit_tensor_map(i),
            O::MbarrierInit | O::MbarrierInval | O::MbarrierExpectTx | O::MbarrierCompleteTx => self.phase_barrier(i),
            O::MbarrierArrive | O::MbarrierArriveDrop | O::CpAsyncMbarrierArrive => self.phase_barrier(i),
            O::MbarrierTestWait | O::MbarrierTryWait | O::MbarrierPendingCount => self.phase_barrier(i),
            O::StAsync | O::RedAsync => self.store_and_signal(i),
            O::Mapa | O::Getctarank => self.map_to_block(i),
            O::BarrierClusterArrive => self.meet(Rendezvous::ClusterArrival),
            O::BarrierClusterWait => self.meet(Rendezvous::Cluster),
            O::Mma => self.mma(i),
            O::WmmaLoad | O::WmmaStore => self.wmma_transfer(i),
            O::WmmaMma => self.wmma_product(i),
            O::Ldmatrix | O::Stmatrix | O::Movmatrix => self.move_tiles(i),
            O::WgmmaMmaAsync | O::WgmmaFence | O::WgmmaCommitGroup | O::WgmmaWaitGroup => self.warp_group(i),
            O::Tex | O::Tld4 => self.texture(i),
            O::Txq | O::Suq => self.query_image(i),
            O::Suld | O::Sust | O::Sured => self.surface(i),
            O::Alloca | O::Stacksave | O::Stackrestore => self.stack(i),
            O::Bra | O::Brx | O::Ret | O::Exit | O::Trap | O::Brkpt | O::Nanosleep => self.control(i),
            O::Call => self.call(i),
            O::Bar | O::Barrier => self.barrier(i),
            O::Membar | O::Fence => self.fence(i),
            O::Shfl => self.shuffle(i),
            O::Vote | O::Match | O::Redux | O::Activemask | O::Elect => self.warp(i),
            // Kernels of one stream never overlap, so there is nothing to wait for.
            O::Griddepcontrol => Ok(()),
            // Hints, which by definition change no result.
            O::Prefetch | O::Prefetchu | O::Applypriority | O::Discard | O::Pmevent | O::Setmaxnreg => Ok(()),
            O::CpAsyncBulkPrefetch | O::CpAsyncBulkPrefetchTensor => Ok(()),
            O::Createpolicy => {
                let policy = self.b.constant(0, Class::B64);
                self.result(i, policy, Type::B64)
            }
            other if (O::Vadd..=O::Vset4).contains(&other) => self.video(i),
            _ => unsupported(),
        }
    }

    fn perform(&mut self, action: InstKind) -> Result {
        self.b.push(action, &[], &[]);
        Ok(())
    }

    fn meet(&mut self, rendezvous: Rendezvous) -> Result {
        self.b.split_block(Terminator::Rendezvous(rendezvous), &[], &[]);
        Ok(())
    }
}
