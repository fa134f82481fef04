//! Kernels, functions and blocks.

use smallvec::SmallVec;

use crate::lanes::WARP_SIZE;
use crate::{BlockId, InstKind, Position, Reg, Sources, Space, Terminator};

/// What a register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Predicate,
    B32,
    B64,
}

impl Class {
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        self.ones().count_ones()
    }

    /// The size in memory, where a predicate takes a word.
    pub const fn bytes(self) -> u32 {
        self.bits().next_multiple_of(32) / 8
    }

    /// The value with every bit of this class set.
    #[inline(always)]
    pub const fn ones(self) -> u64 {
        match self {
            Class::Predicate => 1,
            Class::B32 => u32::MAX as u64,
            Class::B64 => u64::MAX,
        }
    }
}

/// The value of a read-only register. An axis is 0, 1 or 2 for x, y or z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Constant(u64),
    /// Up to eight bytes of the kernel's parameters, zero-extended.
    Parameter {
        offset: u32,
        size: u8,
    },
    ThreadIndex(u8),
    BlockSize(u8),
    BlockIndex(u8),
    GridSize(u8),
    /// The cluster's size, in blocks.
    ClusterSize(u8),
    /// Whether the launch has asked for clusters.
    HasClusters,
    /// The thread's number in its block, with x running fastest.
    ThreadRank,
    /// A number that differs between launches.
    LaunchSerial,
    /// The address of the memory through which the blocks of a cooperative launch meet, or 0.
    Workspace,
    /// The shared address at which dynamic shared memory starts.
    DynamicSharedBase,
    DynamicSharedSize,
    /// The bytes of static shared memory that the kernel declares.
    StaticSharedSize,
    /// The local address at which this call's frame starts.
    FrameBase,
}

/// An operation with the registers that it reads and writes. All reads precede all writes.
#[derive(Clone, Debug)]
pub struct Inst<A> {
    pub kind: A,
    pub results: SmallVec<[Reg; 4]>,
    pub operands: SmallVec<[Reg; 4]>,
    pub position: Position,
}

impl<A> Inst<A> {
    pub fn new(kind: A, results: &[Reg], operands: &[Reg], position: Position) -> Self {
        Inst { kind, results: results.into(), operands: operands.into(), position }
    }
}

/// Straight-line code. Lanes diverge, wait and reconverge only at its terminator.
#[derive(Clone, Debug)]
pub struct BasicBlock {
    pub body: Vec<Inst<InstKind>>,
    pub terminator: Inst<Terminator>,
    pub successors: SmallVec<[BlockId; 2]>,
}

impl BasicBlock {
    /// The operands and the results of each instruction, the terminator included.
    pub fn registers(&self) -> impl Iterator<Item = (&[Reg], &[Reg])> {
        let body = self.body.iter().map(|inst| (&inst.operands[..], &inst.results[..]));
        body.chain([(&self.terminator.operands[..], &self.terminator.results[..])])
    }
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The symbol, as mangled.
    pub name: String,
    /// What a pointer to this function holds.
    pub address: u64,
    pub parameters: Vec<Reg>,
    /// The class of each register.
    pub classes: Vec<Class>,
    pub inputs: Vec<(Reg, Input)>,
    /// Block 0 is the entry, and nothing jumps to it.
    pub blocks: Vec<BasicBlock>,
    /// The bytes of local memory that each call takes.
    pub frame_size: u32,
    pub frame_alignment: u32,
    /// What a debugger can inspect. A function with symbols keeps all its instructions, and their registers stay live.
    pub symbols: Vec<Symbol>,
}

impl Function {
    pub fn add_register(&mut self, class: Class) -> Reg {
        self.classes.push(class);
        Reg(self.classes.len() as u32 - 1)
    }

    pub fn add_input(&mut self, input: Input, class: Class) -> Reg {
        let reg = self.add_register(class);
        self.inputs.push((reg, input));
        reg
    }

    /// The registers, parameters among them, that can be read before the function writes them.
    pub fn unset_registers(&self) -> Vec<Reg> {
        crate::liveness::live_in(self).swap_remove(0)
    }

    /// The registers that a debugger can look at.
    pub fn named_registers(&self) -> impl Iterator<Item = Reg> {
        self.symbols
            .iter()
            .flat_map(|symbol| match &symbol.storage {
                Storage::Registers(registers) => registers.as_slice(),
                Storage::Frame(_) | Storage::Parameter(_) => &[],
            })
            .copied()
    }
}

/// A name that a function declares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: String,
    pub storage: Storage,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The lowest bytes first. Above a value of less than 32 bits, a register holds any bits at all.
    Registers(Vec<Reg>),
    /// At this offset in the call's frame.
    Frame(u32),
    /// At this offset in the kernel's parameters.
    Parameter(u32),
}

/// A variable in shared memory, kept for messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedVariable {
    pub name: String,
    pub offset: u32,
    pub size: u32,
}

/// The choices that IEEE 754 leaves to a kernel's GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatRules {
    /// A NaN result of any format is the first NaN operand, quieted, or else the negative quiet NaN with no payload.
    /// Without this rule only `f64` and conversions from it are like that, and any other NaN has all bits set but the
    /// sign.
    pub propagates_nans: bool,
    /// Whether `f32` atomics take subnormals for zero, in each of the two spaces.
    pub flushes_global_atomics: bool,
    pub flushes_shared_atomics: bool,
}

/// The lanes in each warp of a kernel, which its collectives and lane masks assume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarpSize(pub u32);

impl Default for WarpSize {
    fn default() -> Self {
        WarpSize(WARP_SIZE)
    }
}

/// An entry point with every function that it can reach.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// Function 0 is the entry point.
    pub functions: Vec<Function>,
    pub sources: Sources,
    pub warp_size: WarpSize,
    /// In the order of their addresses.
    pub shared_variables: Vec<SharedVariable>,
    /// There are redzones between the shared variables, and an access to one is a fault.
    pub has_shared_gaps: bool,
    /// A load or a store that is not aligned goes byte by byte, where it would otherwise be a fault.
    pub allows_misalignment: bool,
    /// The lanes of a warp share one program counter: they never yield to each other, and each instruction is complete
    /// for all of them before the next one starts.
    pub has_lockstep_warps: bool,
    /// The lanes of a warp yield to each other only in a loop that sleeps. In any other polling loop, whole warps yield.
    pub has_explicit_yields: bool,
    pub float_rules: FloatRules,
    /// The bytes of static shared memory that count against the kernel's limits.
    pub shared_size: u32,
    /// Where dynamic shared memory starts, after all the variables.
    pub dynamic_shared_base: u32,
    pub parameter_size: u32,
}

impl Kernel {
    /// Whether a thread can notice what other blocks do, and so might wait for them.
    pub fn polls(&self) -> bool {
        let mut insts = self.functions.iter().flat_map(|function| &function.blocks).flat_map(|block| &block.body);
        insts.any(|inst| match inst.kind {
            InstKind::Load(access) | InstKind::Atomic(access, _) => {
                access.is_coherent() && access.space != Space::Shared && !inst.results.is_empty()
            }
            _ => false,
        })
    }
}
