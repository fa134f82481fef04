//! Compiles a kernel's entry function, for one group of threads, to AVX-512 or AVX2.
//!
//! The code runs the group in the interpreter's order: lowest block first, and each access for all lanes before the
//! next one that could see it. It reports no fault itself. Where a check fails, or the code can go no further, it
//! leaves at a [`Point`] whose state the interpreter takes over.
//!
//! `flow` finds the form of each register and the lanes that can be in each block. `plan` turns a block
//! into scalar steps and loops over vectors of lanes, and `x86` encodes those.
//!
//! It needs an interpreter as its [`Host`], which `lanescope-engine` is.
//!
//! ```no_run
//! # use lanescope_jit::{Host, Assumptions, Target, compile};
//! # fn example(function: &lanescope_ir::Function, interpreter: &mut dyn Host) {
//! let slots = &lanescope_ir::Slots::assign(function);
//! let input = &|input, lane| (input == lanescope_ir::Input::ThreadIndex(0)).then_some(lane as u64);
//! let target = Target::Avx2;
//! let setting =
//!     Assumptions { target, function, slots, threads: 256, is_alone: true, shared_size: 0, propagates_nans: false, input };
//! let code = compile(&setting, interpreter, false);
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
mod walk;
mod x86;

use lanescope_ir::lanes::{LANES, Mask, WARP};
use lanescope_ir::{Function, Input, Reg, Slots, Space};

pub use form::Table;
pub use frame::Frame;
pub use native::{Code, Exit, Path, Point};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Avx512,
    Avx2,
}

impl Target {
    /// How many lanes one vector holds. That many are a chunk.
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
    /// The group is the whole block.
    pub is_alone: bool,
    pub shared_size: u32,
    /// From the kernel's [`FloatRules`](lanescope_ir::FloatRules).
    pub propagates_nans: bool,
    /// The value of an input in each lane, if it is fixed. The others are uniform, and [given](Code::inputs) later.
    pub input: &'a dyn Fn(Input, usize) -> Option<u64>,
}

/// A register's value in all lanes.
#[derive(Clone, Copy)]
pub enum View<'a> {
    Uniform(u64),
    /// A base, and each lane's distance from it.
    Offset(u64, &'a Table),
    Narrow(&'a [u32; LANES]),
    Wide(&'a [u64; LANES]),
    Mask(Mask),
}

/// Memory that kernels know by `address`.
pub struct Window {
    pub address: u64,
    pub size: u64,
    pub start: *mut u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It is done, and has looked at something that another thread can change.
    Polled,
    /// Nothing has changed.
    Refused,
}

/// The interpreter, which works out constants for the compiler and runs the steps that have no code.
pub trait Host {
    fn set(&mut self, reg: Reg, value: View);
    /// As words or as a mask, by the class of the register.
    fn get(&mut self, reg: Reg) -> View<'_>;
    /// Runs a step of a block for the `active` lanes, or past its last step, its collective.
    fn run(&mut self, block: usize, step: usize, active: Mask, alive: Mask) -> Outcome;
    /// The shared or global memory that `address` points into, if that allows the access.
    fn window(&mut self, space: Space, address: u64, is_write: bool) -> Option<Window>;
    /// Asked now and then in loops, with the steps run so far.
    fn may_go_on(&mut self, steps: u64) -> bool;
}

/// Gives `None` if the function is too tangled or, unless `is_forced`, if the interpreter would do most of the work anyway.
pub fn compile(setting: &Assumptions, host: &mut dyn Host, is_forced: bool) -> Option<Code> {
    let unit = flow::plan(setting, host)?;
    (is_forced || unit.is_worth_while()).then(|| x86::encode(unit))?
}
