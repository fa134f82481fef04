//! Loads and stores: their order, and the checks that come before them.

use std::sync::Arc;

use lanescope_ir::{Access, AtomicOp, Class, Inst, InstKind, Reg, Sign, Space, Unit};

use super::Planner;
use super::pattern::Layout;
use crate::WARP;
use crate::form::{Affine, Form, TableId};
use crate::frame::{Cell, MASK_SIZE, Owner, Place, STACK};
use crate::graph::{Base, Kind, Route, Spacing, Vector};
use crate::item::{Item, Scalar, ScalarOp};
use crate::primitive::Primitive::*;
use crate::request::{Addresses, Cache, Guard};

/// Accesses through one address share a guard if they are closer than this, which only the host's own ranges can be. It fails then.
const NEAR: i64 = 1 << 16;
/// Offsets up to this, and a few of them added, fit a word.
const FAR: i64 = 1 << 28;

/// A guard among the block's items, and the addresses that it is for.
pub(super) struct Guarded {
    item: usize,
    subject: Subject,
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Linear(Option<Cell>, TableId),
    /// A register, as a step has written it.
    Listed(Reg, Option<usize>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Read,
    Write,
    Add,
}

impl Planner<'_, '_> {
    /// `None` leaves it to the host.
    pub(super) fn access(&mut self, access: Access, step: &Inst<InstKind>) -> Option<()> {
        let verb = match step.kind {
            InstKind::Load(_) if !access.is_coherent() => Verb::Read,
            InstKind::Store(_) if !access.is_coherent() => Verb::Write,
            // Only this host thread sees the block's memory.
            InstKind::Atomic(Access { space: Space::Shared, unit: Unit::B32, .. }, AtomicOp::Add)
                if step.results.is_empty() =>
            {
                Verb::Add
            }
            _ => return None,
        };
        (1 - FAR..FAR).contains(&access.offset).then_some(())?;
        let affine = self.form(step.operands[0]).affine();
        let (route, layout) = match affine {
            _ if access.space == Space::Local => return self.local(access, step, affine?),
            Some(address) if address.is_uniform() && verb == Verb::Read => {
                return self.load_scalars(access, step, address);
            }
            Some(address) => {
                self.take_turn(access.space, verb);
                let layout = self.layout_of(address.table, access, verb)?;
                let route = self.guard_linear(access, verb, address, layout.touches_all(verb))?;
                self.prefetch(route, &layout, access);
                (route, layout)
            }
            None => self.guard_listed(access, verb, step.operands[0])?,
        };
        if verb == Verb::Read {
            let values = self.load(route, &layout, access.unit);
            step.results.iter().zip(values).for_each(|(&reg, value)| self.define(reg, Form::Fresh(value)));
        } else {
            let values: Vec<Vector> = step.operands[1..].iter().map(|&reg| self.clean_operand(reg)).collect();
            self.store(route, &layout, access.unit, &values[..access.unit.registers().1], verb);
        }
        Some(())
    }

    /// Starts a new loop if a chunk's access would otherwise overtake an earlier step's in a later chunk.
    fn take_turn(&mut self, space: Space, verb: Verb) {
        let [read, written] = self.touched;
        let spaces = space_bits(space);
        let rivals = if verb == Verb::Read { written } else { read | written };
        if rivals & spaces != 0 && self.target.chunks(self.lanes).nth(1).is_some() {
            self.flush();
        }
        self.touched[usize::from(verb != Verb::Read)] |= spaces;
    }

    /// The processor's own prefetcher loses track of the many rows of a tile. This is for a guard that is new.
    fn prefetch(&mut self, route: Route, layout: &Layout, access: Access) {
        if let (&Layout::Neighbours(spacing, offset), Some(Item::Guard(guard, _))) = (layout, self.items.last_mut())
            && access.space != Space::Shared
            && matches!(spacing, Spacing::Listed(_))
            && route.base == Base::Pointer(guard.cache + Cache::POINTER)
            && !std::mem::replace(&mut guard.looks_ahead, true)
        {
            self.graph
                .add(Kind::Prefetch(Route { base: Base::Pointer(guard.cache + Cache::AHEAD), spacing, offset }), &[]);
        }
    }

    fn load_scalars(&mut self, access: Access, step: &Inst<InstKind>, address: Affine) -> Option<()> {
        if self.touched[1] & space_bits(access.space) != 0 {
            self.flush();
        }
        let route = self.guard_linear(access, Verb::Read, address, false)?;
        let size = access.unit.size() as usize / access.unit.registers().1;
        for (index, &reg) in step.results.iter().enumerate() {
            let result = self.unit.layout.temporary(8);
            self.items.push(Item::Load { result, route: route.plus((index * size) as i32), size: size as u8 });
            self.define(reg, Form::Affine(Affine::scalar(result)));
        }
        Some(())
    }

    /// Widens an earlier guard to cover an access at `anchor`. Gives its cache, and the distance from its own anchor.
    fn join_guard(&mut self, subject: Subject, access: Access, verb: Verb, anchor: u64) -> Option<(&mut Guard, i32)> {
        let (item, distance) =
            self.guards.iter().rev().filter(|it| it.subject == subject).find_map(|&Guarded { item, .. }| {
                let Item::Guard(guard, _) = &self.items[item] else { return None };
                let distance = anchor.wrapping_sub(guard.anchor) as i64;
                let distance = if access.space.class() == Class::B64 { distance } else { (distance as i32).into() };
                let is_aligned = access.alignment <= guard.alignment && distance % i64::from(access.alignment) == 0;
                (guard.space == access.space && is_aligned && (-NEAR..NEAR).contains(&distance))
                    .then_some((item, distance))
            })?;
        let Item::Guard(guard, _) = &mut self.items[item] else { return None };
        guard.reach = (guard.reach.0.min(distance), guard.reach.1.max(distance + i64::from(access.unit.size())));
        guard.is_write |= verb != Verb::Read;
        Some((guard, distance as i32))
    }

    fn add_guard(
        &mut self,
        subject: Subject,
        access: Access,
        verb: Verb,
        (anchor, lanes): (u64, Place),
        addresses: Addresses,
    ) -> Cell {
        let Access { space, alignment, unit, .. } = access;
        let cache = self.unit.layout.of(Owner::Site(self.index, self.step));
        let reach = (0, unit.size().into());
        let guard = Guard {
            cache,
            space,
            is_write: verb != Verb::Read,
            looks_ahead: false,
            anchor,
            alignment,
            reach,
            lanes,
            addresses,
        };
        self.guards.push(Guarded { item: self.items.len(), subject });
        self.items.push(Item::Guard(guard, Arc::clone(&self.snapshot)));
        cache
    }

    /// The route to where lane 0 points. With `touches_all`, lanes that could be active must be valid even if they are not.
    fn guard_linear(&mut self, access: Access, verb: Verb, address: Affine, touches_all: bool) -> Option<Route> {
        let table = Arc::clone(self.unit.tables.get(address.table));
        let anchor = access.address(address.addend);
        let offsets = self.lanes.lanes().map(|lane| table.offsets[lane]);
        let fits = |offset: i64| offset.unsigned_abs() < FAR as u64 && offset % i64::from(access.alignment) == 0;
        (address.is_uniform() || offsets.clone().all(fits)).then_some(())?;
        let range @ (least, greatest) = if address.is_uniform() { (0, 0) } else { table.range(self.lanes) };
        let start = i64::from(anchor as i32);
        let is_inside = start + least >= 0
            && start + greatest + i64::from(access.unit.size()) <= self.unit.setting.shared_size.into();
        if (access.space, address.cell) == (Space::Shared, None)
            && is_inside
            && start % i64::from(access.alignment) == 0
        {
            return Some(Route { base: Base::Shared, spacing: Spacing::Vectors(0), offset: start as i32 });
        }
        let subject = Subject::Linear(address.cell, address.table);
        let lanes = self.unit.pool.mask(self.lanes);
        let (cache, offset) = match self.join_guard(subject, access, verb, anchor) {
            Some((guard, distance)) => {
                guard.lanes = if touches_all { lanes } else { guard.lanes };
                (guard.cache, distance)
            }
            None => {
                let addresses = Addresses::Linear {
                    cell: address.cell,
                    ascends: offsets.is_sorted(),
                    table: Arc::clone(&table),
                    range,
                };
                let lanes = if touches_all { lanes } else { self.active };
                (self.add_guard(subject, access, verb, (anchor, lanes), addresses), 0)
            }
        };
        Some(Route { base: Base::Pointer(cache + Cache::POINTER), spacing: Spacing::Vectors(0), offset })
    }

    /// One loop tests each lane's address against the cached window, and the next can use them.
    fn guard_listed(&mut self, access: Access, verb: Verb, reg: Reg) -> Option<(Route, Layout)> {
        let subject = Subject::Listed(reg, self.written.get(&reg).copied());
        let anchor = access.offset as u64;
        let (cache, offset) = match self.join_guard(subject, access, verb, anchor) {
            Some((guard, distance)) => (guard.cache, distance),
            None => {
                let cache = self.unit.layout.of(Owner::Site(self.index, self.step));
                let class = access.space.class();
                let [bias, limit] =
                    [Cache::BIAS, Cache::LIMIT].map(|field| self.splat(Scalar::Cell(cache + field), class));
                let address = self.clean_operand(reg);
                let (add, left) = if class == Class::B64 { (Add64, Left64) } else { (Add32, Left32) };
                let offset = self.map(add, &[address, bias]);
                // A misaligned offset becomes a huge one.
                let stray = self.with(left, offset, (class.bits() - access.alignment.ilog2()).into());
                let offset = self.map(Or, &[offset, stray]);
                let fails = self.less(Sign::Unsigned, offset, limit, true);
                let fails = self.whole_gate(fails);
                let failures = self.unit.layout.temporary(MASK_SIZE);
                self.graph.keep(Kind::SetBits(failures), fails.low);
                self.flush();
                let Form::Home(home) = self.form(reg) else { return None };
                (self.add_guard(subject, access, verb, (anchor, self.active), Addresses::Listed { home, failures }), 0)
            }
        };
        self.take_turn(access.space, verb);
        let address = self.operand(reg);
        let bias = self.splat(Scalar::Cell(cache + Cache::BIAS), Class::B32);
        let low = if address.is_wide() { self.half_of(address, 0) } else { address };
        let offsets = self.map(Add32, &[low, bias]);
        Some((
            Route { base: Base::Pointer(cache + Cache::HOST), spacing: Spacing::Vectors(0), offset },
            Layout::Unknown(offsets.low),
        ))
    }

    /// Whole words at one address, which lie side by side for the lanes.
    fn local(&mut self, access: Access, step: &Inst<InstKind>, address: Affine) -> Option<()> {
        let size = access.unit.size();
        let (class, count) = access.unit.registers();
        let last =
            self.unit.setting.function.frame_size.checked_sub(size).filter(|_| address.is_uniform() && size >= 4)?;
        let row = 4 * self.unit.setting.threads.next_multiple_of(WARP) as i32;
        let (pointer, offset) =
            match self.base(Class::B32, Affine { addend: access.address(address.addend), ..address }) {
                Scalar::Constant(at) if at <= last.into() && at.is_multiple_of(access.alignment.into()) => {
                    (STACK, at as i32 / 4 * row)
                }
                Scalar::Constant(_) => return None,
                at @ Scalar::Cell(cell) => {
                    let stray = self
                        .scalar(ScalarOp::And, Class::B32, at, Scalar::Constant(u64::from(access.alignment) - 1))
                        .cell?;
                    for (cell, limit) in [(cell, last.into()), (stray, 0)] {
                        self.items.push(Item::Limit { cell, limit, exit: Arc::clone(&self.snapshot) });
                    }
                    let bytes = self.scalar(ScalarOp::Mul, Class::B64, at, Scalar::Constant(row as u64 / 4)).cell?;
                    (self.scalar(ScalarOp::Add, Class::B64, Scalar::Cell(STACK), Scalar::Cell(bytes)).cell?, 0)
                }
            };
        let word = |index: usize| Route {
            base: Base::Pointer(pointer),
            spacing: Spacing::Vectors(1),
            offset: offset + index as i32 * row,
        };
        for index in 0..count {
            let routes: Vec<Route> =
                if class == Class::B64 { vec![word(2 * index), word(2 * index + 1)] } else { vec![word(index)] };
            if let Some(&reg) = step.results.get(index) {
                let words: Vec<Vector> =
                    routes.iter().map(|&route| self.graph.add(Kind::Load(route, 4), &[]).into()).collect();
                let value = if let [low, high] = words[..] { self.concatenate(low, high) } else { words[0] };
                self.define(reg, Form::Fresh(value));
            } else if let Some(&reg) = step.operands.get(index + 1) {
                let value = self.clean_operand(reg);
                for (half, route) in (0..).zip(routes) {
                    let value = if value.is_wide() { self.half_of(value, half) } else { value };
                    self.store(route, &Layout::Neighbours(Spacing::Vectors(1), 0), Unit::B32, &[value], Verb::Write);
                }
            }
        }
        Some(())
    }
}

fn space_bits(space: Space) -> u8 {
    match space {
        Space::Local => 0,
        Space::Shared => 1,
        Space::Global => 2,
        Space::Generic => 3,
    }
}
