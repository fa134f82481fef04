//! A random kernel. Its parameters are an array, a place for its variables at the end, and a small number.

use fastrand::Rng;
use lanescope_ir::Class::{self, B32, B64, Predicate};
use lanescope_ir::address::SHARED_WINDOW;
use lanescope_ir::{
    Access, AtomicOp, BlockId, Builder, Callee, Collective, FloatOp, FloatRules, Format, Input, InstKind, IntOp,
    Kernel, Op, Reg, Rounding, Scope, Sign, Space, Strength, Terminator, Test, Unit,
};

use crate::operations::{self, interesting, pick};

pub const ARRAY_SIZE: u64 = 1 << 16;
const FRAME_SIZE: u32 = 64;
const VARIABLES: [Class; 20] = [
    B32, B32, B32, B32, B32, B32, B32, B32, B32, B32, B32, B64, B64, B64, B64, B64, Predicate, Predicate, Predicate,
    Predicate,
];
pub const RESULTS_SIZE: u64 = 8 * 2048 * VARIABLES.len() as u64;

struct Generator {
    random: Rng,
    code: Builder,
    variables: Vec<Reg>,
    /// The counter and the exit of each loop around the statement.
    loops: Vec<(Reg, BlockId)>,
}

pub fn kernel(random: Rng) -> Kernel {
    let mut code = Builder::new("k");
    code.reserve_frame(FRAME_SIZE, 16);
    let variables = VARIABLES.map(|class| code.register(class)).to_vec();
    let mut generator = Generator { random, code, variables, loops: Vec::new() };
    generator.body();
    let functions = vec![generator.code.finish()];
    let shared_size = ARRAY_SIZE as u32;
    let float_rules = FloatRules { propagates_nans: generator.random.bool(), ..FloatRules::default() };
    Kernel {
        functions,
        float_rules,
        shared_size,
        dynamic_shared_base: shared_size,
        parameter_size: 24,
        ..Kernel::default()
    }
}

fn access(space: Space, unit: Unit, offset: i64) -> Access {
    Access { space, unit, offset, alignment: unit.size(), strength: Strength::Weak }
}

impl Generator {
    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn parameter(&mut self, index: u32, class: Class) -> Reg {
        self.code.input(Input::Parameter { offset: 8 * index, size: if class == B64 { 8 } else { 4 } }, class)
    }

    fn global_rank(&mut self) -> Reg {
        let block = self.code.input(Input::BlockIndex(0), B32);
        let size = self.code.constant(640, B32);
        let rank = self.code.input(Input::ThreadRank, B32);
        self.code.int(IntOp::MulAdd, &[block, size, rank])
    }

    fn body(&mut self) {
        for variable in self.variables.clone() {
            match self.code.class(variable) {
                _ if self.one_in(3) => {}
                Predicate => {
                    let condition = self.condition();
                    self.code.assign(variable, condition);
                }
                B32 if self.one_in(2) => {
                    let index = self.index();
                    self.code.assign(variable, index);
                }
                class => {
                    let unit = if class == B64 { Unit::B64 } else { Unit::B32 };
                    let rank = self.global_rank();
                    let address = self.element(0, rank, unit);
                    let offset = 8 * self.random.i64(0..999);
                    self.code.push(InstKind::Load(access(Space::Global, unit, offset)), &[variable], &[address]);
                }
            }
        }
        let count = self.random.u32(1..30);
        self.statements(count, 0);
        let rank = self.global_rank();
        let address = self.element(1, rank, Unit::B64);
        for (index, mut variable) in (0..).zip(self.variables.clone()) {
            if self.code.class(variable) == Predicate {
                let [one, two] = [1, 2].map(|value| self.code.constant(value, B32));
                variable = self.code.select(variable, one, two);
            }
            let unit = if self.code.class(variable) == B64 { Unit::B64 } else { Unit::B32 };
            self.code.push(InstKind::Store(access(Space::Global, unit, 8 * 2048 * index)), &[], &[address, variable]);
        }
    }

    fn variable(&mut self, class: Class) -> Reg {
        let of_class: Vec<Reg> = self.variables.iter().copied().filter(|&reg| self.code.class(reg) == class).collect();
        pick(&mut self.random, &of_class)
    }

    fn operand(&mut self, class: Class) -> Reg {
        match self.random.u8(..10) {
            0 => self.code.constant(interesting(&mut self.random), class),
            1 => self.code.constant(self.random.u64(..40), class),
            2 if class == B32 => self.index(),
            2 if class == B64 => {
                let index = self.index();
                self.code.compute(Op::Extend(pick(&mut self.random, &[Sign::Signed, Sign::Unsigned])), &[index])
            }
            _ => self.variable(class),
        }
    }

    fn uniform(&mut self) -> Reg {
        match (self.random.u8(..4), self.loops.last()) {
            (0, _) => self.parameter(2, B32),
            (1, _) => self.code.input(Input::BlockIndex(0), B32),
            (2, Some(&(counter, _))) => counter,
            _ => self.code.constant(self.random.u64(..70), B32),
        }
    }

    /// A small number, of the kinds that index arrays.
    fn index(&mut self) -> Reg {
        let mut index = match self.random.u8(..12) {
            0 => self.code.input(Input::ThreadIndex(self.random.u8(..3)), B32),
            1 | 2 => self.uniform(),
            3 | 4 => self.global_rank(),
            5 | 6 => {
                let variable = self.variable(B32);
                return self.code.int_with(IntOp::And, variable, pick(&mut self.random, &[3, 63, 1023]));
            }
            _ => self.code.input(Input::ThreadRank, B32),
        };
        for _ in 0..self.random.u8(..3) {
            let uniform = self.uniform();
            let small = self.random.u64(1..4);
            index = match self.random.u8(..8) {
                0 | 1 => self.code.int(IntOp::Add, &[index, uniform]),
                2 => self.code.int(pick(&mut self.random, &[IntOp::Xor, IntOp::Or]), &[index, uniform]),
                3 => self.code.int_with(IntOp::ShiftRight(Sign::Unsigned), index, 2 * small),
                4 => self.code.int_with(IntOp::And, index, pick(&mut self.random, &[1, 15, 31, 0x3f0, 0x7e])),
                5 if small == 1 => self.code.int_with(IntOp::Mul, index, 17),
                _ => self.code.int_with(IntOp::Mul, index, small),
            };
        }
        index
    }

    fn condition(&mut self) -> Reg {
        if self.one_in(3) {
            return self.variable(Predicate);
        }
        let a = self.index();
        let b = if self.one_in(4) { self.index() } else { self.uniform() };
        self.code.compute(Op::Compare { test: Test::Less(B32, Sign::Signed), negate: self.random.bool() }, &[a, b])
    }

    fn element(&mut self, array: u32, index: Reg, unit: Unit) -> Reg {
        let size = self.code.constant(unit.size().into(), B32);
        let start = self.parameter(array, B64);
        self.code
            .compute(Op::WideMulAdd(pick(&mut self.random, &[Sign::Signed, Sign::Unsigned])), &[index, size, start])
    }

    fn accesses(&mut self) {
        let units = [
            Unit::B8,
            Unit::B16,
            Unit::B32,
            Unit::B32,
            Unit::B32,
            Unit::B32,
            Unit::B64,
            Unit::B32x2,
            Unit::B32x4,
            Unit::B64x2,
        ];
        let spaces =
            [Space::Global, Space::Global, Space::Global, Space::Shared, Space::Shared, Space::Generic, Space::Local];
        let unit = pick(&mut self.random, &units);
        let space = pick(&mut self.random, &spaces);
        let mut index = self.index();
        if space == Space::Local {
            index = if self.one_in(4) { index } else { self.uniform() };
            index = self.code.int_with(IntOp::And, index, 1);
        } else if self.one_in(8) {
            // The lanes that it takes below the start are kept out.
            let distance = self.uniform();
            let inside = self.code.new_block();
            let after = self.code.new_block();
            let is_below = self
                .code
                .compute(Op::Compare { test: Test::Less(B32, Sign::Signed), negate: false }, &[index, distance]);
            self.code.terminate(Terminator::Branch, &[is_below], &[after, inside]);
            self.code.switch_to(inside);
            index = self.code.int(IntOp::Sub, &[index, distance]);
            self.accesses_at(space, unit, index);
            self.code.terminate(Terminator::Jump, &[], &[after]);
            return self.code.switch_to(after);
        }
        self.accesses_at(space, unit, index);
    }

    fn accesses_at(&mut self, space: Space, unit: Unit, index: Reg) {
        let bytes = self.code.int_with(IntOp::Mul, index, unit.size().into());
        let address = match space {
            Space::Shared | Space::Local => bytes,
            Space::Generic if self.one_in(2) => {
                let wide = self.code.compute(Op::Extend(Sign::Unsigned), &[bytes]);
                self.code.int_with(IntOp::Add, wide, SHARED_WINDOW)
            }
            _ => self.element(0, index, unit),
        };
        for _ in 0..self.random.u8(1..4) {
            let stray = if self.one_in(150) { pick(&mut self.random, &[1, -64, ARRAY_SIZE as i64 - 512]) } else { 0 };
            let access = access(space, unit, self.random.i64(0..3) * i64::from(unit.size()) + stray);
            let (class, count) = unit.registers();
            let mut operands = vec![address];
            operands.extend((0..count).map(|_| self.operand(class)));
            let results: Vec<Reg> = (0..count).map(|_| self.code.register(class)).collect();
            let atomic =
                InstKind::Atomic(Access { strength: Strength::Legacy(Scope::Device), ..access }, AtomicOp::Add);
            match self.random.u8(..10) {
                0 if unit == Unit::B32 && space != Space::Local => self.code.push(atomic, &results, &operands),
                1 | 2 if unit == Unit::B32 && space != Space::Local => {
                    self.code.push(atomic, &[], &operands);
                    continue;
                }
                ..6 => {
                    self.code.push(InstKind::Store(access), &[], &operands);
                    continue;
                }
                _ => self.code.push(InstKind::Load(access), &results, &[address]),
            }
            for result in results {
                let variable = self.variable(class);
                self.code.assign(variable, result);
            }
        }
    }

    fn statements(&mut self, count: u32, depth: u32) {
        for _ in 0..count {
            self.code.position.assembly_line += 1;
            match self.random.u8(..100) {
                0..20 => self.accesses(),
                20..30 if depth < 3 => self.choice(depth),
                30..36 if depth < 3 => self.repetition(depth),
                36..40 if depth == 0 || self.one_in(4) => {
                    let zero = self.code.constant(0, B32);
                    self.code.split_block(Terminator::Barrier { wait: true, aligned: false }, &[], &[zero, zero]);
                }
                40..44 if depth == 0 || self.one_in(4) => self.collective(),
                48..51 => self.row(),
                44..47 => self.escape(),
                47 if self.one_in(3) => {
                    let result = self.variable(B32);
                    self.code.split_block(Terminator::Call(Callee::Host("seven".into())), &[result], &[]);
                }
                _ => {
                    let (op, classes) = operations::any(&mut self.random);
                    let operands: Vec<Reg> = classes.into_iter().map(|class| self.operand(class)).collect();
                    let result = self.variable(op.class());
                    self.code.push(InstKind::Compute(op), &[result], &operands);
                }
            }
        }
    }

    /// Each lane reads along a row of its own.
    fn row(&mut self) {
        let unit = pick(&mut self.random, &[Unit::B8, Unit::B32, Unit::B32, Unit::B64]);
        let variable = self.variable(B32);
        let top = self.code.new_block();
        let after = self.code.new_block();
        let first = self.code.int_with(IntOp::And, variable, 1023);
        let left = self.code.int_with(IntOp::And, variable, 7);
        let pointer = self.element(0, first, unit);
        let class = unit.registers().0;
        self.code.terminate(Terminator::Jump, &[], &[top]);
        self.code.switch_to(top);
        for _ in 0..self.random.u8(1..4) {
            let offset =
                if self.one_in(30) { pick(&mut self.random, &[-8, 2, 62_000]) } else { 8 * self.random.i64(0..3) };
            let mut value = self.code.produce(InstKind::Load(access(Space::Global, unit, offset)), class, &[pointer]);
            if unit == Unit::B8 {
                let shift = pick(&mut self.random, &[0, 0, 0, u32::MAX, 16_200]);
                let index = self.code.int_with(IntOp::Add, value, shift.into());
                let address = self.element(0, index, Unit::B32);
                value = self.code.produce(InstKind::Load(access(Space::Global, Unit::B32, 0)), B32, &[address]);
            }
            let format = if class == B64 { Format::F64 } else { Format::F32 };
            let sum = self.variable(class);
            let float = |op| Op::Float { op, format, rounding: Rounding::Nearest, flush: false };
            let (op, count) = pick(
                &mut self.random,
                &[
                    (float(FloatOp::MulAdd), 3),
                    (float(FloatOp::Sub), 2),
                    (Op::Int(IntOp::Sub, class), 2),
                    (Op::Int(IntOp::MulAdd, class), 3),
                ],
            );
            let mut operands = [value, sum, self.variable(class)];
            self.random.shuffle(&mut operands[..count]);
            self.code.push(InstKind::Compute(op), &[sum], &operands[..count]);
        }
        let [stride, one, zero] = [(8, B64), (1, B32), (0, B32)].map(|(value, class)| self.code.constant(value, class));
        self.code.push(InstKind::Compute(Op::Int(IntOp::Add, B64)), &[pointer], &[pointer, stride]);
        self.code.push(InstKind::Compute(Op::Int(IntOp::Sub, B32)), &[left], &[left, one]);
        let negate = self.random.bool();
        let test = self.code.compute(Op::Compare { test: Test::Less(B32, Sign::Signed), negate }, &[left, zero]);
        self.code.terminate(Terminator::Branch, &[test], &if negate { [top, after] } else { [after, top] });
        self.code.switch_to(after);
    }

    fn collective(&mut self) {
        let members = self.code.constant(u64::MAX, B32);
        let result = self.variable(B32);
        let (op, operands) = match self.random.bool() {
            true => (Collective::Shuffle, vec![members, self.operand(B32), self.index()]),
            false => (Collective::Ballot, vec![members, self.condition()]),
        };
        self.code.split_block(Terminator::Collective(op), &[result], &operands);
    }

    /// Some lanes leave the innermost loop, or the kernel.
    fn escape(&mut self) {
        let condition = self.condition();
        let next = self.code.new_block();
        let exit = self.code.new_block();
        self.code.terminate(Terminator::Branch, &[condition], &[self.loops.last().map_or(exit, |&(_, end)| end), next]);
        self.code.switch_to(next);
    }

    fn choice(&mut self, depth: u32) {
        let condition = self.condition();
        let [then, otherwise, after] = [(); 3].map(|()| self.code.new_block());
        self.code.terminate(Terminator::Branch, &[condition], &[then, otherwise]);
        for arm in [then, otherwise] {
            let count = self.random.u32(..5);
            self.code.switch_to(arm);
            self.statements(count, depth + 1);
            self.code.terminate(Terminator::Jump, &[], &[after]);
        }
        self.code.switch_to(after);
    }

    fn repetition(&mut self, depth: u32) {
        let counter = self.code.register(B32);
        let rounds = if self.one_in(2) { self.uniform() } else { self.index() };
        let rounds = self.code.int_with(IntOp::And, rounds, 3);
        let [top, after] = [(); 2].map(|()| self.code.new_block());
        self.code.assign(counter, rounds);
        self.code.terminate(Terminator::Jump, &[], &[top]);
        self.code.switch_to(top);
        self.loops.push((counter, after));
        let count = self.random.u32(1..7);
        self.statements(count, depth + 1);
        self.loops.pop();
        let less = self.code.int_with(IntOp::Sub, counter, 1);
        let zero = self.code.constant(0, B32);
        self.code.assign(counter, less);
        let is_done =
            self.code.compute(Op::Compare { test: Test::Less(B32, Sign::Signed), negate: false }, &[counter, zero]);
        self.code.terminate(Terminator::Branch, &[is_done], &[after, top]);
        self.code.switch_to(after);
    }
}
