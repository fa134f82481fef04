//! Compiles a kernel's entry function, for one group of threads, to AVX-512 or AVX2.
//!
//! The code is a specialisation: it holds only under its [`Assumptions`], such as the number of threads and the values
//! of some inputs. It runs the group in the interpreter's order: lowest basic block first, and each access for all
//! lanes before the next one that could see it. It reports no fault itself. Where a guard fails, or an instruction such
//! as a call has no code, it deoptimises: it leaves at a [`ResumePoint`] whose state the interpreter takes over.
//!
//! `flow` finds the form of each register and the lanes that can be in each basic block. `plan` turns a basic block
//! into scalar operations and loops over vectors of lanes, and `x86` encodes those.
//!
//! | Term | Means |
//! |---|---|
//! | block | a basic block, unless it is called a thread block |
//! | chunk | the 16 (AVX-512) or 8 (AVX2) consecutive lanes whose 32-bit values fill one vector |
//! | part | one vector of a chunk's value; 64-bit values have two |
//! | frame, cell | the memory that holds one group's state; a piece of the frame, known by its offset |
//! | home | the cell that has a word for each lane of a register |
//! | parked lanes | lanes that have diverged, and wait at the start of a later block while others run |
//! | window | a range of the kernel's memory, with its host address |
//! | guard | a bounds and alignment check against a cached window |
//!
//! The compiler needs an interpreter as its [`Host`], which `lanescope-engine` is.
//!
//! ```no_run
//! # use lanescope_jit::{Host, Assumptions, Target, compile};
//! # fn example(function: &lanescope_ir::Function, interpreter: &mut dyn Host) {
//! let slots = &lanescope_ir::Slots::assign(function);
//! let input = &|input, lane| (input == lanescope_ir::Input::ThreadIndex(0)).then_some(lane as u64);
//! let target = Target::Avx2;
//! let assumptions = Assumptions {
//!     target, function, slots, threads: 256, is_whole_block: true, shared_size: 0, propagates_nans: false, input,
//! };
//! let code = compile(&assumptions, interpreter, false);
//! # }
//! ```

mod flow;
mod form;
mod frame;
mod graph;
mod item;
mod native;
mod plan;
mod primitive;
mod request;
mod scalar_loop;
mod x86;

use lanescope_ir::lanes::{LANES, Mask, WARP};
use lanescope_ir::{BlockId, Function, Input, InstId, Reg, Slots, Space};

pub use form::Table;
pub use frame::Frame;
pub use native::{Code, Exit, Path, ResumePoint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Avx512,
    Avx2,
}

impl Target {
    /// How many lanes one vector holds, which is the size of a chunk.
    const fn lanes(self) -> usize {
        if matches!(self, Target::Avx512) { 16 } else { 8 }
    }

    /// The chunks that have a lane in `mask`, each with the bits of its lanes.
    fn chunks(self, mask: Mask) -> impl Iterator<Item = (usize, u32)> + Clone {
        let width = self.lanes();
        let bits = move |chunk: usize| mask.0[chunk * width / WARP] >> (chunk * width % WARP) & ((1 << width) - 1);
        (0..LANES / width).map(move |chunk| (chunk, bits(chunk))).filter(|&(_, bits)| bits != 0)
    }

    const fn bytes(self) -> i32 {
        4 * self.lanes() as i32
    }
}

/// What the code may take for granted.
pub struct Assumptions<'a> {
    pub target: Target,
    pub function: &'a Function,
    pub slots: &'a Slots,
    /// How many threads the group has.
    pub threads: usize,
    /// The group is the whole thread block.
    pub is_whole_block: bool,
    pub shared_size: u32,
    /// From the kernel's [`FloatRules`](lanescope_ir::FloatRules).
    pub propagates_nans: bool,
    /// The value of an input in each lane, if it is fixed. Other inputs are uniform, and [given](Code::inputs) later.
    pub input: &'a dyn Fn(Input, usize) -> Option<u64>,
}

/// A register's value in all lanes.
#[derive(Clone, Copy)]
pub enum View<'a> {
    Uniform(u64),
    /// A base, and each lane's offset from it.
    Offset(u64, &'a Table),
    Narrow(&'a [u32; LANES]),
    Wide(&'a [u64; LANES]),
    Mask(Mask),
}

/// A range of memory that kernels know by `address`, and that lies at `start` on the host.
pub struct Window {
    pub address: u64,
    pub size: u64,
    pub start: *mut u8,
}

/// What came of [`Host::run`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The instruction is done, and has looked at something that another thread can change.
    Polled,
    /// The instruction has not run and has changed nothing, so the code must deoptimise.
    Refused,
}

/// The interpreter, which folds constants for the compiler and runs the instructions that have no code.
pub trait Host {
    fn set(&mut self, reg: Reg, value: View);
    /// A register's value, as words or as a mask, by the class of the register.
    fn get(&mut self, reg: Reg) -> View<'_>;
    /// Runs `inst` of `block` for the `active` lanes. If that is the terminator, it is a collective.
    fn run(&mut self, block: BlockId, inst: InstId, active: Mask, alive: Mask) -> Outcome;
    /// The shared or global memory that `address` points into, if that allows the access.
    fn window(&mut self, space: Space, address: u64, is_write: bool) -> Option<Window>;
    /// Whether the code may continue. Loops ask now and then, with the count of instructions run so far.
    fn may_continue(&mut self, inst_count: u64) -> bool;
}

/// Returns `None` if lanes can be parked at too many blocks at once or, unless `is_forced`, if the interpreter would do
/// most of the work anyway.
pub fn compile(assumptions: &Assumptions, host: &mut dyn Host, is_forced: bool) -> Option<Code> {
    let unit = flow::plan(assumptions, host)?;
    if is_forced || unit.is_worthwhile() { x86::encode(unit) } else { None }
}
