//! Random straight-line programs, and their translation to the IR.

use fastrand::Rng;
use lanescope_engine::Verb;
use lanescope_ir::{
    Access, AtomicOp, Builder, Class, Collective, Input, InstKind, IntOp, Kernel, Op, Order, Reg, Scope,
    SharedVariable, Sign, Space, Strength, Terminator, Test, Unit,
};

/// Arrays 0 and 1 are global, and the others shared.
pub const ARRAYS: usize = 4;
pub const ARRAY_SIZE: u32 = 16 * 1024;
pub const FLAGS: u32 = 2;

pub fn is_shared(array: usize) -> bool {
    array >= 2
}

/// The threads that run a step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guard {
    block: Option<u32>,
    mask: u32,
    value: u32,
}

impl Guard {
    pub fn admits(self, block: u32, thread: u32) -> bool {
        self.block.is_none_or(|only| only == block) && thread & self.mask == self.value
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub array: usize,
    pub verb: Verb,
    /// Only for an atomic.
    pub scope: Scope,
    pub size: u32,
    flip: u32,
    stride: u32,
    block_stride: u32,
    start: u32,
}

impl Touch {
    pub fn offset(self, block: u32, thread: u32) -> u32 {
        ((thread ^ self.flip) * self.stride + block * self.block_stride + self.start) * self.size % ARRAY_SIZE
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Touch(Touch),
    Barrier,
    /// Synchronises each aligned set of this many lanes.
    SyncLanes(u32),
    Fence(Order, Scope),
    LoadFlag(u32),
    StoreFlag(u32),
    AddToFlag(u32),
}

#[derive(Debug)]
pub struct Program {
    pub blocks: u32,
    pub threads: u32,
    pub steps: Vec<(Guard, Action)>,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn guard(random: &mut Rng, block: Option<u32>) -> Guard {
    let mask = pick(random, &[0, 0, 0, 0, !31, !15, 1, 31, !0]);
    Guard { block, mask, value: random.u32(..64) & mask }
}

fn touch(random: &mut Rng, array: usize, verb: Verb, usual_size: u32) -> Touch {
    let size = if verb == Verb::Atomic { 4 } else { usual_size };
    let size = if verb != Verb::Atomic && random.u8(..12) == 0 { 1 << random.u8(..5) } else { size };
    let is_write = verb == Verb::Write;
    Touch {
        array,
        verb,
        scope: pick(random, &[Scope::Device, Scope::Device, Scope::Block]),
        size,
        flip: pick(random, &[0, 0, 0, 0, 1, 16, 32]),
        stride: if is_write { 1 } else { pick(random, &[1, 1, 1, 1, 0, 2]) },
        block_stride: pick(random, &[320, 320, 320, 320, 320, 320, 0]),
        start: pick(random, &[0, 0, 0, 0, 0, 0, 1]),
    }
}

impl Program {
    pub fn random(seed: u64) -> Program {
        let random = &mut Rng::with_seed(seed);
        let threads = pick(random, &[32, 64, 64, 64, 96, 288]);
        let mut program = Program { blocks: random.u32(1..4), threads, steps: Vec::new() };
        let size = pick(random, &[4, 4, 4, 1, 2, 8, 16]);
        if random.u8(..3) == 0 {
            program.pass_messages(random, size);
        }
        for _ in 0..if program.steps.is_empty() { random.u8(2..14) } else { random.u8(..3) } {
            let step = match random.u8(..12) {
                0..3 => (Guard::default(), Action::Barrier),
                3 | 4 => (Guard::default(), Action::SyncLanes(pick(random, &[32, 32, 16, 2]))),
                _ => {
                    let verb =
                        pick(random, &[Verb::Read, Verb::Read, Verb::Read, Verb::Write, Verb::Write, Verb::Atomic]);
                    let array = random.usize(..ARRAYS);
                    (guard(random, None), Action::Touch(touch(random, array, verb, size)))
                }
            };
            program.steps.insert(random.usize(..=program.steps.len()), step);
        }
        program
    }

    /// Each block acquires from the one before, touches the same bytes and releases, but for some missing steps.
    fn pass_messages(&mut self, random: &mut Rng, size: u32) {
        self.blocks = random.u32(2..5);
        let is_through_barriers = random.bool();
        for block in (0..self.blocks).map(Some) {
            let all = Guard { block, ..Guard::default() };
            let leader = if is_through_barriers { Guard { block, mask: !0, value: random.u32(..32) } } else { all };
            let verb = pick(random, &[Verb::Read, Verb::Write]);
            let data = Touch { block_stride: 0, ..touch(random, 0, verb, size) };
            let mut flag = || u32::from(random.u8(..16) == 0);
            let flags = [flag(), flag(), flag()];
            let steps = [
                (leader, Action::LoadFlag(flags[0])),
                (leader, Action::Fence(pick(random, &[Order::Acquire, Order::AcquireRelease]), Scope::Device)),
                (all, Action::Barrier),
                (guard(random, block), Action::Touch(data)),
                (all, if is_through_barriers { Action::Barrier } else { Action::SyncLanes(32) }),
                (
                    leader,
                    Action::Fence(Order::Release, if random.u8(..16) == 0 { Scope::Block } else { Scope::Device }),
                ),
                (leader, pick(random, &[Action::StoreFlag(flags[1]), Action::AddToFlag(flags[2])])),
            ];
            self.steps.extend(steps.into_iter().filter(|_| random.u8(..16) != 0));
        }
    }

    /// The parameters are the addresses of arrays 0 and 1 and of the flags. Step `n` has the assembly line `n`.
    pub fn kernel(&self) -> Kernel {
        let mut builder = Builder::new("random");
        for (line, &(guard, action)) in (0..).zip(&self.steps) {
            builder.position.assembly_line = line;
            emit_guarded(&mut builder, guard, action);
        }
        let variable =
            |array: u32| SharedVariable { name: array.to_string(), offset: (array - 2) * ARRAY_SIZE, size: ARRAY_SIZE };
        Kernel {
            functions: vec![builder.finish()],
            shared_variables: vec![variable(2), variable(3)],
            shared_size: 2 * ARRAY_SIZE,
            dynamic_shared_base: 2 * ARRAY_SIZE,
            parameter_size: 24,
            ..Kernel::default()
        }
    }
}

fn equals(builder: &mut Builder, reg: Reg, value: u32) -> Reg {
    let value = builder.constant(value.into(), Class::B32);
    builder.compute(Op::Compare { test: Test::Equal(Class::B32), negate: false }, &[reg, value])
}

fn emit_guarded(builder: &mut Builder, guard: Guard, action: Action) {
    let thread = builder.input(Input::ThreadIndex(0), Class::B32);
    let block = builder.input(Input::BlockIndex(0), Class::B32);
    let masked = builder.int_with(IntOp::And, thread, guard.mask.into());
    let mut runs = equals(builder, masked, guard.value);
    if let Some(only) = guard.block {
        let is_here = equals(builder, block, only);
        runs = builder.int(IntOp::And, &[runs, is_here]);
    }
    let [body, next] = [(); 2].map(|()| builder.new_block());
    builder.terminate(Terminator::Branch, &[runs], &[body, next]);
    builder.switch_to(body);
    emit(builder, action, thread, block);
    builder.terminate(Terminator::Jump, &[], &[next]);
    builder.switch_to(next);
}

fn emit(builder: &mut Builder, action: Action, thread: Reg, block: Reg) {
    let flags = builder.input(Input::Parameter { offset: 16, size: 8 }, Class::B64);
    let strength = Strength::Relaxed(Scope::Device);
    let flag = |index: u32| Access {
        space: Space::Global,
        unit: Unit::B32,
        offset: 4 * i64::from(index),
        alignment: 4,
        strength,
    };
    match action {
        Action::Touch(touch) => emit_touch(builder, touch, thread, block),
        Action::Barrier => {
            let zero = builder.constant(0, Class::B32);
            builder.split_block(Terminator::Barrier { wait: true, aligned: true }, &[], &[zero, zero]);
        }
        Action::SyncLanes(count) => {
            let mut members = builder.constant((1 << count) - 1, Class::B32);
            if count < 32 {
                let first = builder.int_with(IntOp::And, thread, (32 - count).into());
                members = builder.int(IntOp::ShiftLeft, &[members, first]);
            }
            builder.split_block(Terminator::Collective(Collective::Sync), &[], &[members]);
        }
        Action::Fence(order, scope) => builder.push(InstKind::Fence(order, scope), &[], &[]),
        Action::LoadFlag(index) => _ = builder.produce(InstKind::Load(flag(index)), Class::B32, &[flags]),
        Action::StoreFlag(index) => builder.push(InstKind::Store(flag(index)), &[], &[flags, thread]),
        Action::AddToFlag(index) => builder.push(InstKind::Atomic(flag(index), AtomicOp::Add), &[], &[flags, thread]),
    }
}

fn emit_touch(builder: &mut Builder, touch: Touch, thread: Reg, block: Reg) {
    let flipped = builder.int_with(IntOp::Xor, thread, touch.flip.into());
    let in_block = builder.int_with(IntOp::Mul, flipped, touch.stride.into());
    let of_block = builder.int_with(IntOp::Mul, block, touch.block_stride.into());
    let sum = builder.int(IntOp::Add, &[in_block, of_block]);
    let element = builder.int_with(IntOp::Add, sum, touch.start.into());
    let bytes = builder.int_with(IntOp::Mul, element, touch.size.into());
    let offset = builder.int_with(IntOp::And, bytes, (ARRAY_SIZE - 1).into());
    let (space, address) = if is_shared(touch.array) {
        (Space::Shared, builder.int_with(IntOp::Add, offset, (touch.array as u64 - 2) * u64::from(ARRAY_SIZE)))
    } else {
        let base = builder.input(Input::Parameter { offset: 8 * touch.array as u32, size: 8 }, Class::B64);
        let wide = builder.compute(Op::Extend(Sign::Unsigned), &[offset]);
        (Space::Global, builder.int(IntOp::Add, &[base, wide]))
    };
    let unit = [Unit::B8, Unit::B16, Unit::B32, Unit::B32x2, Unit::B32x4][touch.size.ilog2() as usize];
    let strength = if touch.verb == Verb::Atomic { Strength::Relaxed(touch.scope) } else { Strength::Weak };
    let access = Access { space, unit, offset: 0, alignment: touch.size, strength };
    let count = unit.registers().1;
    // Each thread stores its own number, so that no two stores are exempt for being alike.
    let operands = [vec![address], vec![thread; count]].concat();
    match touch.verb {
        Verb::Read => {
            let results: Vec<Reg> = (0..count).map(|_| builder.register(Class::B32)).collect();
            builder.push(InstKind::Load(access), &results, &[address]);
        }
        Verb::Write => builder.push(InstKind::Store(access), &[], &operands),
        Verb::Atomic => builder.push(InstKind::Atomic(access, AtomicOp::Add), &[], &operands),
    }
}
