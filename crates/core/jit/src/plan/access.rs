//! Loads and stores: their order, and the checks that come before them.

use std::sync::Arc;

use lanescope_ir::{Access, AtomicOp, Class, Inst, InstId, InstKind, Reg, Sign, Space, Unit};

use super::Planner;
use super::pattern::AccessPattern;
use crate::WARP;
use crate::form::{Affine, Form, TableId};
use crate::frame::{FrameOffset, Location, MASK_SIZE, Owner, STACK};
use crate::graph::{Base, ChunkAddress, ChunkStride, Kind, Vector};
use crate::item::{Item, Scalar, ScalarOp};
use crate::primitive::Primitive::*;
use crate::request::{Addresses, Guard, WindowCache};

/// Accesses through one address share a guard if they are closer than this. Only ranges of host memory can lie that
/// close to each other. A guard that spans two of them fails, and the code deoptimises.
const NEAR: i64 = 1 << 16;
/// The limit on offsets, so that a sum of a few of them fits in 32 bits.
const FAR: i64 = 1 << 28;

/// A guard among the block's items, and the addresses that it is for.
pub(super) struct GuardItem {
    item: usize,
    key: GuardedAddress,
}

#[derive(Clone, Copy, PartialEq)]
enum GuardedAddress {
    Linear(Option<FrameOffset>, TableId),
    /// A register, and the instruction in this block that has written it, if any.
    PerLane(Reg, Option<InstId>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AccessKind {
    Read,
    Write,
    Add,
}

impl Planner<'_, '_> {
    /// Plans a load, a store or an atomic. `None` leaves it to the host.
    pub(super) fn access(&mut self, access: Access, inst: &Inst<InstKind>) -> Option<()> {
        let kind = match inst.kind {
            InstKind::Load(_) if !access.is_coherent() => AccessKind::Read,
            InstKind::Store(_) if !access.is_coherent() => AccessKind::Write,
            // Only this host thread sees the thread block's shared memory, so a plain addition is atomic.
            InstKind::Atomic(Access { space: Space::Shared, unit: Unit::B32, .. }, AtomicOp::Add)
                if inst.results.is_empty() =>
            {
                AccessKind::Add
            }
            _ => return None,
        };
        if !(1 - FAR..FAR).contains(&access.offset) {
            return None;
        }
        let affine = self.form(inst.operands[0]).affine();
        let (chunk_address, pattern) = match affine {
            _ if access.space == Space::Local => return self.local(access, inst, affine?),
            Some(address) if address.is_uniform() && kind == AccessKind::Read => {
                return self.load_scalars(access, inst, address);
            }
            Some(address) => {
                self.order_access(access.space, kind);
                let pattern = self.pattern_of(address.table, access, kind)?;
                let chunk_address = self.guard_linear(access, kind, address, pattern.touches_all(kind))?;
                self.prefetch(chunk_address, &pattern, access);
                (chunk_address, pattern)
            }
            None => self.guard_per_lane(access, kind, inst.operands[0])?,
        };
        if kind == AccessKind::Read {
            let values = self.load(chunk_address, &pattern, access.unit);
            inst.results.iter().zip(values).for_each(|(&reg, value)| self.define(reg, Form::InVector(value)));
        } else {
            let values: Vec<Vector> = inst.operands[1..].iter().map(|&reg| self.canonical_operand(reg)).collect();
            self.store(chunk_address, &pattern, access.unit, &values[..access.unit.registers().1], kind);
        }
        Some(())
    }

    /// Starts a new loop if this access in one chunk could conflict with an earlier access in a later chunk.
    fn order_access(&mut self, space: Space, kind: AccessKind) {
        let [read, written] = self.touched;
        let spaces = space_bits(space);
        let conflicting = if kind == AccessKind::Read { written } else { read | written };
        if conflicting & spaces != 0 && self.target.chunks(self.lanes).nth(1).is_some() {
            self.end_loop();
        }
        self.touched[usize::from(kind != AccessKind::Read)] |= spaces;
    }

    /// Prefetches for an access whose guard is new, since the processor's prefetcher loses track of a tile's many rows.
    fn prefetch(&mut self, chunk_address: ChunkAddress, pattern: &AccessPattern, access: Access) {
        if let (&AccessPattern::Contiguous(stride, offset), Some(Item::Guard(guard, _))) =
            (pattern, self.items.last_mut())
            && access.space != Space::Shared
            && matches!(stride, ChunkStride::Table(_))
            && chunk_address.base == Base::Pointer(guard.cache + WindowCache::POINTER)
            && !std::mem::replace(&mut guard.prefetches, true)
        {
            let base = Base::Pointer(guard.cache + WindowCache::AHEAD);
            self.graph.add(Kind::Prefetch(ChunkAddress { base, stride, offset }), &[]);
        }
    }

    /// Plans a load from a uniform address.
    fn load_scalars(&mut self, access: Access, inst: &Inst<InstKind>, address: Affine) -> Option<()> {
        if self.touched[1] & space_bits(access.space) != 0 {
            self.end_loop();
        }
        let chunk_address = self.guard_linear(access, AccessKind::Read, address, false)?;
        let size = access.unit.size() as usize / access.unit.registers().1;
        for (index, &reg) in inst.results.iter().enumerate() {
            let result = self.unit.layout.temporary(8);
            self.items.push(Item::Load {
                result,
                chunk_address: chunk_address.plus((index * size) as i32),
                size: size as u8,
            });
            self.define(reg, Form::Affine(Affine::scalar(result)));
        }
        Some(())
    }

    /// Widens an earlier guard to cover an access at `anchor`. Returns the guard, and the distance from its own anchor.
    fn join_guard(
        &mut self,
        key: GuardedAddress,
        access: Access,
        kind: AccessKind,
        anchor: u64,
    ) -> Option<(&mut Guard, i32)> {
        let (item, distance) =
            self.guards.iter().rev().filter(|guarded| guarded.key == key).find_map(|&GuardItem { item, .. }| {
                let Item::Guard(guard, _) = &self.items[item] else { return None };
                let distance = anchor.wrapping_sub(guard.anchor) as i64;
                let distance = if access.space.class() == Class::B64 { distance } else { (distance as i32).into() };
                let is_aligned = access.alignment <= guard.alignment && distance % i64::from(access.alignment) == 0;
                (guard.space == access.space && is_aligned && (-NEAR..NEAR).contains(&distance))
                    .then_some((item, distance))
            })?;
        let Item::Guard(guard, _) = &mut self.items[item] else { return None };
        guard.reach = (guard.reach.0.min(distance), guard.reach.1.max(distance + i64::from(access.unit.size())));
        guard.is_write |= kind != AccessKind::Read;
        Some((guard, distance as i32))
    }

    fn add_guard(
        &mut self,
        key: GuardedAddress,
        access: Access,
        kind: AccessKind,
        anchor: u64,
        lanes: Location,
        addresses: Addresses,
    ) -> FrameOffset {
        let Access { space, alignment, unit, .. } = access;
        let cache = self.unit.layout.of(Owner::WindowCache(self.block_id, self.inst_id));
        let reach = (0, unit.size().into());
        let guard = Guard {
            cache,
            space,
            is_write: kind != AccessKind::Read,
            prefetches: false,
            anchor,
            alignment,
            reach,
            lanes,
            addresses,
        };
        self.guards.push(GuardItem { item: self.items.len(), key });
        self.items.push(Item::Guard(guard, Arc::clone(&self.snapshot)));
        cache
    }

    /// Guards an affine address, and returns where lane 0 points. With `touches_all`, every lane that could be active
    /// must have a valid address, even if it is not active.
    fn guard_linear(
        &mut self,
        access: Access,
        kind: AccessKind,
        address: Affine,
        touches_all: bool,
    ) -> Option<ChunkAddress> {
        let table = Arc::clone(self.unit.tables.get(address.table));
        let anchor = access.address(address.addend);
        let offsets = self.lanes.lanes().map(|lane| table.offsets[lane]);
        let fits = |offset: i64| offset.unsigned_abs() < FAR as u64 && offset % i64::from(access.alignment) == 0;
        if !address.is_uniform() && !offsets.clone().all(fits) {
            return None;
        }
        let range @ (least, greatest) = if address.is_uniform() { (0, 0) } else { table.range(self.lanes) };
        let start = i64::from(anchor as i32);
        let is_inside = start + least >= 0
            && start + greatest + i64::from(access.unit.size()) <= self.unit.assumptions.shared_size.into();
        // A constant address inside shared memory needs no guard.
        if (access.space, address.cell) == (Space::Shared, None)
            && is_inside
            && start % i64::from(access.alignment) == 0
        {
            return Some(ChunkAddress { base: Base::Shared, stride: ChunkStride::Vectors(0), offset: start as i32 });
        }
        let key = GuardedAddress::Linear(address.cell, address.table);
        let lanes = self.unit.pool.mask(self.lanes);
        let (cache, offset) = match self.join_guard(key, access, kind, anchor) {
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
                (self.add_guard(key, access, kind, anchor, lanes, addresses), 0)
            }
        };
        Some(ChunkAddress {
            base: Base::Pointer(cache + WindowCache::POINTER),
            stride: ChunkStride::Vectors(0),
            offset,
        })
    }

    /// Guards per-lane addresses. One loop tests each against the cached window, and the next loop can use them.
    fn guard_per_lane(&mut self, access: Access, kind: AccessKind, reg: Reg) -> Option<(ChunkAddress, AccessPattern)> {
        let key = GuardedAddress::PerLane(reg, self.written.get(&reg).copied());
        let anchor = access.offset as u64;
        let (cache, offset) = match self.join_guard(key, access, kind, anchor) {
            Some((guard, distance)) => (guard.cache, distance),
            None => {
                let cache = self.unit.layout.of(Owner::WindowCache(self.block_id, self.inst_id));
                let class = access.space.class();
                let [bias, limit] = [WindowCache::BIAS, WindowCache::LIMIT]
                    .map(|field| self.splat(Scalar::InFrame(cache + field), class));
                let address = self.canonical_operand(reg);
                let (add, left) = if class == Class::B64 { (Add64, Shl64) } else { (Add32, Shl32) };
                let offset = self.map(add, &[address, bias]);
                // A misaligned offset becomes a huge one.
                let misalignment = self.with_constant(left, offset, (class.bits() - access.alignment.ilog2()).into());
                let offset = self.map(Or, &[offset, misalignment]);
                let fails = self.less(Sign::Unsigned, offset, limit, true);
                let fails = self.join_vmasks(fails);
                let failures = self.unit.layout.temporary(MASK_SIZE);
                self.graph.store_in_frame(Kind::StoreMask(failures), fails.low);
                self.end_loop();
                let Form::InFrame(home) = self.form(reg) else { return None };
                (self.add_guard(key, access, kind, anchor, self.active, Addresses::PerLane { home, failures }), 0)
            }
        };
        self.order_access(access.space, kind);
        let address = self.operand(reg);
        let bias = self.splat(Scalar::InFrame(cache + WindowCache::BIAS), Class::B32);
        let low = if address.is_wide() { self.word_of(address, 0) } else { address };
        let offsets = self.map(Add32, &[low, bias]);
        Some((
            ChunkAddress { base: Base::Pointer(cache + WindowCache::HOST), stride: ChunkStride::Vectors(0), offset },
            AccessPattern::Unknown(offsets.low),
        ))
    }

    /// Plans an access to whole words of local memory at a uniform address. The lanes' words lie side by side.
    fn local(&mut self, access: Access, inst: &Inst<InstKind>, address: Affine) -> Option<()> {
        let size = access.unit.size();
        let (class, count) = access.unit.registers();
        let last = self
            .unit
            .assumptions
            .function
            .frame_size
            .checked_sub(size)
            .filter(|_| address.is_uniform() && size >= 4)?;
        let row = 4 * self.unit.assumptions.threads.next_multiple_of(WARP) as i32;
        let (pointer, offset) =
            match self.base(Class::B32, Affine { addend: access.address(address.addend), ..address }) {
                Scalar::Constant(at) if at <= last.into() && at.is_multiple_of(access.alignment.into()) => {
                    (STACK, at as i32 / 4 * row)
                }
                Scalar::Constant(_) => return None,
                at @ Scalar::InFrame(cell) => {
                    let misalignment = self
                        .scalar(ScalarOp::And, Class::B32, at, Scalar::Constant(u64::from(access.alignment) - 1))
                        .cell?;
                    for (cell, limit) in [(cell, last.into()), (misalignment, 0)] {
                        self.items.push(Item::DeoptIfAbove { cell, limit, exit: Arc::clone(&self.snapshot) });
                    }
                    let bytes = self.scalar(ScalarOp::Mul, Class::B64, at, Scalar::Constant(row as u64 / 4)).cell?;
                    (self.scalar(ScalarOp::Add, Class::B64, Scalar::InFrame(STACK), Scalar::InFrame(bytes)).cell?, 0)
                }
            };
        let word = |index: usize| ChunkAddress {
            base: Base::Pointer(pointer),
            stride: ChunkStride::Vectors(1),
            offset: offset + index as i32 * row,
        };
        for index in 0..count {
            let part_addresses: Vec<ChunkAddress> =
                if class == Class::B64 { vec![word(2 * index), word(2 * index + 1)] } else { vec![word(index)] };
            if let Some(&reg) = inst.results.get(index) {
                let words: Vec<Vector> = part_addresses
                    .iter()
                    .map(|&chunk_address| self.graph.add(Kind::Load { chunk_address, size: 4 }, &[]).into())
                    .collect();
                let value = if let [low, high] = words[..] { self.concatenate(low, high) } else { words[0] };
                self.define(reg, Form::InVector(value));
            } else if let Some(&reg) = inst.operands.get(index + 1) {
                let value = self.canonical_operand(reg);
                for (half, chunk_address) in (0..).zip(part_addresses) {
                    let value = if value.is_wide() { self.word_of(value, half) } else { value };
                    self.store(
                        chunk_address,
                        &AccessPattern::Contiguous(ChunkStride::Vectors(1), 0),
                        Unit::B32,
                        &[value],
                        AccessKind::Write,
                    );
                }
            }
        }
        Some(())
    }
}

/// The bits of `Planner::touched` for a space. Each lane's local memory is its own, so it has none.
fn space_bits(space: Space) -> u8 {
    match space {
        Space::Local => 0,
        Space::Shared => 1,
        Space::Global => 2,
        Space::Generic => 3,
    }
}
