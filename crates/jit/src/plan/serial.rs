//! A loop in which each lane walks along a row of its own.
//!
//! In vectors that takes a gather for each load, and as many rounds as the longest row. But if it stores nothing, the
//! lanes cannot tell in which order they run, so each runs the whole loop in scalar registers.

use std::sync::Arc;

use lanescope_ir::{
    Access, Class, FloatOp, Format, Inst, InstKind, IntOp, Op, Reg, Rounding, Sign, Space, Terminator, Test,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Planner;
use crate::form::{FLAT, Form};
use crate::frame::{Cell, Owner, Place, home_size};
use crate::graph::Kind;
use crate::item::{End, Item, Scalar, ScalarOp};
use crate::request::{Addresses, Guard};
use crate::walk::{Array, FLOATS, INTEGERS, Line, Operand, Walk};

/// A pointer that moves further than this in a round is not walking along a row.
const LONGEST_STRIDE: u64 = 64;
/// With more steps than this for each load, vectors win.
const STEPS_PER_LOAD: usize = 5;

/// Gives each value a register for as long as it is needed.
struct Translator<'a> {
    body: &'a [Inst<InstKind>],
    /// Those that outlast a round.
    carried: FxHashSet<Reg>,
    floats: FxHashSet<Reg>,
    places: FxHashMap<Reg, Operand>,
    free: [Vec<u8>; 2],
    lines: Vec<Line>,
    /// For each address that has been checked: its line, the register of the host's address, and the last load from it.
    checked: Vec<(Reg, usize, u8, usize)>,
}

/// Whether its result moves on when an operand does. A walk never gives way, so it must not stay in place to wait.
fn advances(action: InstKind) -> bool {
    use IntOp::{Add, Mul, MulAdd, ShiftLeft, Sub};
    let InstKind::Compute(op) = action else { return false };
    matches!(op, Op::Move(_) | Op::Extend(_) | Op::WideMulAdd(_) | Op::Int(Add | Sub | Mul | MulAdd | ShiftLeft, _))
}

impl Planner<'_, '_> {
    /// Plans the whole block, if it is such a loop.
    pub(super) fn walk(&mut self) -> Option<End> {
        let body = &self.block.body[..];
        let end = &self.block.terminator;
        let again = self.block.successors.iter().position(|next| next.index() == self.index)?;
        (end.kind == Terminator::Branch && self.block.successors[0] != self.block.successors[1] && self.walks_rows())
            .then_some(())?;
        let exit = self.edge(1 - again);
        let written = body.iter().flat_map(|step| &step.results).copied().collect::<FxHashSet<_>>();
        let is_float = |step: &&Inst<InstKind>| matches!(step.kind, InstKind::Compute(Op::Float { .. }));
        let live_out = self.unit.live(exit.target);
        let mut translator = Translator {
            body,
            carried: written
                .iter()
                .copied()
                .filter(|reg| self.forms.contains_key(reg) || live_out.contains(reg))
                .collect(),
            floats: body
                .iter()
                .filter(is_float)
                .flat_map(|step| step.operands.iter().chain(&step.results))
                .copied()
                .collect(),
            places: FxHashMap::default(),
            free: [(0..INTEGERS).collect(), (INTEGERS..INTEGERS + FLOATS).collect()],
            lines: Vec::new(),
            checked: Vec::new(),
        };
        let mut read: Vec<Reg> =
            body.iter().flat_map(|step| &step.operands).chain(&translator.carried).copied().collect();
        read.sort_unstable();
        read.dedup();
        let mut before = Vec::new();
        let mut after = Vec::new();
        let mut results = Vec::new();
        for reg in read {
            let class = self.unit.class(reg);
            let start = if written.contains(&reg) && !self.forms.contains_key(&reg) {
                None
            } else {
                Some(self.lane_operand(reg)?)
            };
            if !translator.carried.contains(&reg) {
                translator.places.extend(start.map(|start| (reg, start)));
                continue;
            }
            (class != Class::Predicate).then_some(())?;
            let register = translator.define(reg)?;
            let is_wide = class == Class::B64;
            before.extend(start.map(|from| Line::Move { to: register, from, is_wide }));
            if live_out.contains(&reg) {
                let home = self.unit.layout.temporary(home_size(class));
                after.push(Line::Keep { from: register, home, is_wide });
                results.push((reg, home));
            }
        }
        for (index, step) in body.iter().enumerate() {
            match step.kind {
                InstKind::Compute(op) => translator.compute(op, step)?,
                InstKind::Load(access) => translator.load(access, index, self)?,
                _ => return None,
            }
            translator.release(index, end.operands[0]);
        }
        let Operand::Register(condition) = *translator.places.get(&end.operands[0])? else { return None };

        self.flush();
        let misses = self.unit.layout.temporary(8);
        let lines = [before, translator.lines, after];
        let walk =
            Walk { lines, again: (condition, again == 0), lanes: self.active, range: self.lanes.ends()?, misses };
        self.items.push(Item::Walk(walk, Arc::clone(&self.snapshot)));
        self.forms.retain(|reg, _| live_out.contains(reg));
        for (reg, home) in results {
            let value = self.read(Place::Frame(home), self.unit.class(reg));
            let last = body.iter().rfind(|step| step.results.contains(&reg));
            let value = if last.as_ref().is_some_and(is_float) { self.raw(value) } else { value };
            self.define(reg, Form::Fresh(value));
        }
        Some(End::Jump(exit))
    }

    /// Whether a load follows a pointer of each lane's own that moves a little in each round, and all others gather.
    fn walks_rows(&self) -> bool {
        let body = &self.block.body;
        let small = |reg: &Reg| {
            self.unit
                .inputs
                .get(reg)
                .and_then(|it| it.as_constant())
                .is_some_and(|it| (1..=LONGEST_STRIDE).contains(&it))
        };
        let is_stride = |step: &&Inst<InstKind>| {
            matches!(step.kind, InstKind::Compute(Op::Int(IntOp::Add, _)))
                && step.operands[0] == step.results[0]
                && small(&step.operands[1])
        };
        let homes = self.forms.iter().filter(|(_, form)| matches!(form, Form::Home(_)));
        // For each register that differs from lane to lane in no pattern, whether it walks.
        let mut scattered: FxHashMap<Reg, bool> =
            homes.map(|(&reg, _)| (reg, body.iter().filter(is_stride).any(|step| step.results[0] == reg))).collect();
        let mut loads = 0;
        let mut walks = false;
        for step in body {
            let from = step.operands.iter().filter_map(|reg| scattered.get(reg).copied()).max();
            let is_load = matches!(step.kind, InstKind::Load(_));
            if is_load {
                let Some(is_walking) = from else { return false };
                loads = loads + 1;
                walks = walks || is_walking;
            }
            for &reg in &step.results {
                _ = if let Some(is_walking) = from {
                    scattered.insert(reg, is_walking && advances(step.kind))
                } else {
                    scattered.remove(&reg)
                };
            }
        }
        walks && body.len() <= STEPS_PER_LOAD * loads
    }

    /// Where one lane finds its value of a register.
    fn lane_operand(&mut self, reg: Reg) -> Option<Operand> {
        let class = Some(self.unit.class(reg)).filter(|&class| class != Class::Predicate)?;
        let is_wide = class == Class::B64;
        Some(match self.form(reg) {
            Form::Home(home) => Operand::Lane { home, is_wide },
            Form::Affine(affine) if affine.is_uniform() => match self.base(class, affine) {
                Scalar::Cell(cell) => Operand::Fixed(Place::Frame(cell), None),
                Scalar::Constant(value) => Operand::Fixed(Place::Pool(self.unit.pool.add(&[value])), Some(value)),
            },
            _ => {
                let home = self.unit.layout.temporary(home_size(class));
                let value = self.operand(reg);
                for (route, part) in self.routes(Place::Frame(home), class).zip(value.parts()) {
                    self.graph.add(Kind::Store(route, 4), &[part]);
                }
                Operand::Lane { home, is_wide }
            }
        })
    }

    fn lane_guard(&mut self, access: Access, step: usize) -> (Guard, Cell) {
        let cache = self.unit.layout.of(Owner::Site(self.index, step));
        let cell = self.unit.layout.temporary(8);
        let addresses = Addresses::Linear {
            cell: Some(cell),
            table: Arc::clone(self.unit.tables.get(FLAT)),
            range: (0, 0),
            ascends: true,
        };
        let Access { space, offset, alignment, unit, .. } = access;
        let lanes = self.active;
        (
            Guard {
                cache,
                space,
                is_write: false,
                looks_ahead: false,
                anchor: offset as u64,
                alignment,
                reach: (0, unit.size().into()),
                lanes,
                addresses,
            },
            cell,
        )
    }
}

impl Translator<'_> {
    fn define(&mut self, reg: Reg) -> Option<u8> {
        if let Some(&Operand::Register(register)) = self.places.get(&reg) {
            return Some(register);
        }
        let register = self.free[usize::from(self.floats.contains(&reg))].pop()?;
        self.places.insert(reg, Operand::Register(register));
        Some(register)
    }

    /// Frees the registers that nothing needs after step `index`.
    fn release(&mut self, index: usize, condition: Reg) {
        let step = &self.body[index];
        let later = &self.body[index + 1..];
        for reg in step.operands.iter().chain(&step.results) {
            let is_needed =
                *reg == condition || self.carried.contains(reg) || later.iter().any(|it| it.operands.contains(reg));
            if let (Some(&Operand::Register(register)), false) = (self.places.get(reg), is_needed) {
                self.places.remove(reg);
                self.free[usize::from(register >= INTEGERS)].push(register);
            }
        }
        self.free[0]
            .extend(self.checked.extract_if(.., |&mut (.., last)| last == index).map(|(_, _, register, _)| register));
    }

    fn compute(&mut self, op: Op, step: &Inst<InstKind>) -> Option<()> {
        let operands: Vec<Operand> =
            step.operands.iter().map(|reg| self.places.get(reg).copied()).collect::<Option<_>>()?;
        let to = self.define(step.results[0])?;
        if let Op::Float {
            op,
            format: format @ (Format::F32 | Format::F64),
            rounding: Rounding::Nearest,
            flush: false,
        } = op
        {
            matches!(op, FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::MulAdd).then_some(())?;
            self.lines.push(Line::Float { op, is_wide: format == Format::F64, to, operands });
            return Some(());
        }
        let is_integer = |operand: &Operand| !matches!(*operand, Operand::Register(INTEGERS..));
        (to < INTEGERS && operands.iter().all(is_integer)).then_some(())?;
        // It is worked out in place, unless that would overwrite an operand too soon.
        let sum = if operands[1..].contains(&Operand::Register(to)) { Operand::SCRATCH } else { to };
        let constant = |index: usize| if let Operand::Fixed(_, value) = operands[index] { value } else { None };
        let (class, ops): (Class, &[ScalarOp]) = match op {
            Op::Move(class) => (class, &[]),
            Op::LowWord | Op::Extend(_) | Op::WideMulAdd(_) => (Class::B32, &[]),
            Op::Int(IntOp::Add, class) => (class, &[ScalarOp::Add]),
            Op::Int(IntOp::Sub, class) => (class, &[ScalarOp::Sub]),
            Op::Int(IntOp::Mul, class) => (class, &[ScalarOp::Mul]),
            Op::Int(IntOp::MulAdd, class) => (class, &[ScalarOp::Mul, ScalarOp::Add]),
            Op::Int(IntOp::And, class) => (class, &[ScalarOp::And]),
            Op::Int(IntOp::Or, class) => (class, &[ScalarOp::Or]),
            Op::Int(IntOp::Xor, class) => (class, &[ScalarOp::Xor]),
            Op::Int(IntOp::ShiftLeft, class) if constant(1)? < 32 => (class, &[ScalarOp::Left]),
            Op::Compare { test: test @ (Test::Equal(class) | Test::Less(class, _)), negate } => {
                let op = if let Test::Less(_, sign) = test { ScalarOp::Less(sign) } else { ScalarOp::Equal };
                self.lines.push(Line::Compare {
                    op,
                    negate,
                    is_wide: class == Class::B64,
                    to,
                    a: operands[0],
                    b: operands[1],
                });
                return Some(());
            }
            _ => return None,
        };
        let is_wide = class == Class::B64;
        let from = operands[0];
        self.lines.extend(match op {
            Op::Extend(Sign::Signed) | Op::WideMulAdd(Sign::Signed) => Some(Line::SignExtend { to: sum, from }),
            _ => (from != Operand::Register(sum) || ops.is_empty()).then_some(Line::Move { to: sum, from, is_wide }),
        });
        if let Op::WideMulAdd(_) = op {
            constant(1).filter(|&factor| factor < 1 << 31)?;
            let steps = [ScalarOp::Mul, ScalarOp::Add].into_iter().zip(&operands[1..]);
            self.lines.extend(steps.map(|(op, &by)| Line::Integer { op, is_wide: true, to: sum, by }));
        }
        self.lines.extend(ops.iter().zip(&operands[1..]).map(|(&op, &by)| Line::Integer { op, is_wide, to: sum, by }));
        self.lines.extend((sum != to).then_some(Line::Move { to, from: Operand::Register(sum), is_wide: true }));
        Some(())
    }

    /// The index and the array, if the last three lines work out `address` as that of an element.
    fn element(&self, address: Operand, guard: &Guard, planner: &mut Planner) -> Option<(u8, Array)> {
        let [
            Line::SignExtend { to: extended, from: Operand::Register(index) },
            Line::Integer {
                op: ScalarOp::Mul,
                to: scaled,
                by: Operand::Fixed(_, Some(stride @ (1 | 2 | 4 | 8))),
                is_wide: true,
            },
            Line::Integer { op: ScalarOp::Add, to: sum, by: Operand::Fixed(start, _), is_wide: true },
        ] = *self.lines.last_chunk()?
        else {
            return None;
        };
        let Guard { cache, alignment, anchor, .. } = *guard;
        let is_chain = [extended, scaled, sum].map(Operand::Register) == [address; 3];
        (is_chain && anchor == 0 && u64::from(alignment) <= stride).then(|| {
            (index, Array { start, stride: stride as u8, cache, alignment, bounds: planner.unit.layout.temporary(16) })
        })
    }

    fn load(&mut self, access: Access, index: usize, planner: &mut Planner) -> Option<()> {
        let step = &self.body[index];
        let size = access.unit.size();
        let address = step.operands[0];
        let is_plain = matches!(access.space, Space::Global | Space::Generic) && !access.is_coherent();
        (is_plain && step.results.len() == 1 && access.offset.unsigned_abs() < 1 << 16).then_some(())?;
        let (line, pointer) = match self.checked.iter().find(|checked| checked.0 == address) {
            Some(&(_, line, pointer, _)) => (line, pointer),
            None => {
                let unchanged = self.body[index..].iter().position(|it| it.results.contains(&address));
                let steps = &self.body[..unchanged.map_or(self.body.len(), |count| index + count + 1)];
                let last =
                    steps.iter().rposition(|it| matches!(it.kind, InstKind::Load(_)) && it.operands[0] == address)?;
                let from = *self.places.get(&address)?;
                let to = self.free[0].pop()?;
                let (guard, cell) = planner.lane_guard(access, index);
                (!matches!(from, Operand::Register(INTEGERS..))).then_some(())?;
                let is_only_loaded = !self.carried.contains(&address)
                    && self.body[index..]
                        .iter()
                        .all(|it| !it.operands.contains(&address) || matches!(it.kind, InstKind::Load(_)));
                let element = self.element(from, &guard, planner).filter(|_| is_only_loaded);
                self.lines.push(Line::Check { to, from, guard, cell });
                if let Some((index, array)) = element {
                    let general = self.lines.split_off(self.lines.len() - 4);
                    self.lines.push(Line::Element { to, index, array, general });
                }
                let line = self.lines.len() - 1;
                self.checked.push((address, line, to, last));
                self.lines.extend(self.carried.contains(&address).then_some(Line::Prefetch(to)));
                (line, to)
            }
        };
        let check = match &mut self.lines[line] {
            Line::Element { general, .. } => general.last_mut()?,
            check => check,
        };
        let Line::Check { guard, .. } = check else { return None };
        let offset = access.offset - guard.anchor as i64;
        (guard.space == access.space
            && access.alignment <= guard.alignment
            && offset % i64::from(access.alignment) == 0)
            .then_some(())?;
        guard.reach = (guard.reach.0.min(offset), guard.reach.1.max(offset + i64::from(size)));
        let to = self.define(step.results[0]).filter(|&to| to < INTEGERS || size >= 4)?;
        self.lines.push(Line::Load { to, pointer, offset: offset as i32, size: size as u8 });
        Some(())
    }
}
