//! How a block ends, and putting its registers where its successors expect them.

use std::sync::Arc;

use lanescope_ir::{Class, Collective, Reg, Terminator};

use super::Planner;
use crate::form::{Affine, Form};
use crate::frame::{Cell, MASK_SIZE, Place, home_size};
use crate::graph::{Base, Kind, Route, Spacing, Vector};
use crate::item::{Edge, End, Item, Scalar, ScalarOp};
use crate::primitive::Primitive;
use crate::{LANES, Mask, WARP};

impl Planner<'_, '_> {
    pub(super) fn end(&mut self) -> End {
        let end = &self.block.terminator;
        // An input is still there if the interpreter has to arrive again.
        let input = |index: usize| self.unit.inputs.get(&end.operands[index]).and_then(Affine::as_constant);
        let is_plain_barrier = || end.results.is_empty() && (input(0), input(1)) == (Some(0), Some(0));
        match end.kind {
            Terminator::Return | Terminator::Exit => {
                End::Jump(Edge { target: self.unit.exit(), ..self.edge_to(self.index) })
            }
            Terminator::Barrier { wait: true, .. } if is_plain_barrier() => {
                for other in self.parked.clone() {
                    if other != self.unit.exit() {
                        self.flush();
                        self.items.push(Item::NoneAt(other, Arc::clone(&self.snapshot)));
                    }
                }
                End::Barrier(self.edge_to(self.block.successors[0].index()))
            }
            Terminator::Collective(op) => {
                self.collective(op);
                let live = self.unit.live(self.block.successors[0].index());
                self.forms.retain(|reg, _| live.binary_search(reg).is_ok());
                End::Jump(self.edge(0))
            }
            Terminator::Jump | Terminator::Branch => {
                if self.block.successors.iter().any(|next| next.index() <= self.index) {
                    self.flush();
                    self.items.push(Item::Deadline(Arc::clone(&self.snapshot)));
                }
                if end.kind == Terminator::Jump { End::Jump(self.edge(0)) } else { self.branch(end.operands[0]) }
            }
            _ => self.leave(),
        }
    }

    fn edge_to(&self, target: usize) -> Edge {
        Edge { target, lanes: self.lanes, is_exact: self.is_exact }
    }

    /// A block that only returns is skipped, so that its lanes do not count as parked at a barrier.
    pub(super) fn edge(&self, successor: usize) -> Edge {
        let next = self.block.successors[successor].index();
        let block = &self.unit.setting.function.blocks[next];
        let only_exits =
            block.body.is_empty() && matches!(block.terminator.kind, Terminator::Return | Terminator::Exit);
        self.edge_to(if only_exits { self.unit.exit() } else { next })
    }

    fn branch(&mut self, condition: Reg) -> End {
        let [then, otherwise] = [0, 1].map(|successor| self.edge(successor));
        match self.form(condition) {
            _ if then.target == otherwise.target => End::Jump(then),
            Form::Affine(known @ Affine { cell: None, .. }) => {
                let mask = self.unit.tables.mask(known);
                let edges = [Edge { lanes: self.lanes & mask, ..then }, Edge { lanes: self.lanes - mask, ..otherwise }];
                match edges.iter().position(|edge| edge.lanes.is_empty()) {
                    Some(unused) => End::Jump(edges[1 - unused]),
                    None => End::Split(self.unit.pool.mask(mask), edges),
                }
            }
            Form::Affine(Affine { cell: Some(cell), .. }) => End::Choose(cell, [then, otherwise]),
            form => {
                let cell = match form {
                    Form::Mask(cell) => cell,
                    _ => {
                        let cell = self.unit.layout.temporary(MASK_SIZE);
                        let gate = self.operand(condition);
                        self.graph.keep(Kind::SetBits(cell), gate.low);
                        self.forms.insert(condition, Form::Mask(cell));
                        cell
                    }
                };
                End::Split(Place::Frame(cell), [then, otherwise].map(|edge| Edge { is_exact: false, ..edge }))
            }
        }
    }

    fn collective(&mut self, op: Collective) {
        let end = &self.block.terminator;
        let has_whole_warps = self.is_exact && self.lanes.0.iter().all(|&warp| warp == 0 || warp == u32::MAX);
        let result = match (op, end.results.first()) {
            (_, None) if has_whole_warps => return,
            (Collective::Shuffle, Some(&result)) if has_whole_warps => (result, self.shuffle()),
            (Collective::Ballot, Some(&result)) if has_whole_warps => (result, self.ballot()),
            _ => return self.hand_to_host(end),
        };
        self.define(result.0, Form::Fresh(result.1));
    }

    /// The route to the chunk's warp in `cell`, where each warp has `size` bytes.
    fn by_warp(&mut self, cell: Cell, size: i32) -> Route {
        let width = self.target.lanes();
        let offsets: Vec<i32> = (0..LANES / width).map(|chunk| (chunk * width / WARP) as i32 * size).collect();
        Route { base: Base::Frame, spacing: Spacing::Listed(self.unit.pool.add(&offsets)), offset: cell }
    }

    fn shuffle(&mut self) -> Vector {
        // The result may go where the value is, while other chunks still need that.
        let copy = self.unit.layout.temporary(home_size(Class::B32));
        let value = self.operand(self.block.terminator.operands[1]);
        self.keep(Route::to(Place::Frame(copy), 1), value);
        self.flush();
        let route = self.by_warp(copy, 4 * WARP as i32);
        let sources = self.clean_operand(self.block.terminator.operands[2]);
        let width = self.target.lanes() as u64;
        let bytes = self.target.bytes();
        let row_bits = self.with(Primitive::And, sources, WARP as u64 - width);
        let mut result = None;
        for row in 0..WARP as u64 / width {
            let words = self.graph.add(Kind::Load(route.plus(row as i32 * bytes), 4), &[]);
            let chosen = self.op(Primitive::Permute, &[sources.low, words]).into();
            let start = self.word(row * width);
            let is_here = self.equal(row_bits, start);
            result = Some(result.map_or(chosen, |others| self.blend(is_here, chosen, others)));
        }
        result.unwrap_or(sources)
    }

    fn ballot(&mut self) -> Vector {
        let votes = self.unit.layout.temporary(MASK_SIZE);
        let gate = self.operand(self.block.terminator.operands[1]);
        self.graph.keep(Kind::SetBits(votes), gate.low);
        self.flush();
        let route = self.by_warp(votes, 4);
        let members = self.clean_operand(self.block.terminator.operands[0]);
        let votes = self.graph.add(Kind::Splat(route, 4), &[]);
        self.map(Primitive::And, &[members, votes.into()])
    }

    /// Moves the live registers into the forms of the successors' entries.
    pub(super) fn hand_over(&mut self, mut end: End) -> End {
        let entries = end.edges().iter().filter_map(|edge| self.unit.entries.get(edge.target)?.as_ref());
        let mut wanted: Vec<(Reg, Form)> = entries.flat_map(|entry| entry.forms.clone()).collect();
        wanted.retain(|&(reg, form)| self.form(reg) != form && form.affine().is_none_or(|it| it.cell.is_some()));
        wanted.sort_by_key(|&(reg, form)| (reg, form.affine().is_some()));
        wanted.dedup_by_key(|(reg, form)| (*reg, form.affine().is_some()));

        let before = self.forms.clone();
        let is_live = |reg: &Reg| end.edges().iter().any(|edge| self.unit.live(edge.target).binary_search(reg).is_ok());
        self.forms = before.iter().filter(|(reg, _)| is_live(reg)).map(|(&reg, &form)| (reg, form)).collect();
        for &(reg, form) in &wanted {
            if let (Form::Home(_), Form::Affine(_)) = (form, before[&reg]) {
                let value = self.operand(reg);
                self.forms.insert(reg, Form::Fresh(value));
            }
        }
        self.flush();

        // Each move reads its source before any move overwrites that.
        let cell_of = |form: Form| if let Form::Mask(cell) = form { Some(cell) } else { form.affine()?.cell };
        let targets: Vec<Cell> = wanted.iter().filter_map(|&(_, form)| cell_of(form)).collect();
        match &mut end {
            End::Choose(cell, _) if targets.contains(cell) => *cell = self.saved_scalar(*cell),
            End::Split(Place::Frame(cell), _) if targets.contains(cell) => *cell = self.saved_mask(*cell),
            _ => {}
        }
        let mut moves = Vec::new();
        for (reg, form) in wanted {
            let is_overwritten = |cell| targets.contains(&cell) && Some(cell) != cell_of(form);
            match (form, before[&reg].affine(), self.form(reg)) {
                (Form::Affine(Affine { cell: Some(result), .. }), Some(Affine { cell, addend, .. }), _) => {
                    let cell = cell.map(|cell| if is_overwritten(cell) { self.saved_scalar(cell) } else { cell });
                    let a = cell.map_or(Scalar::Constant(0), Scalar::Cell);
                    let b = Scalar::Constant(addend);
                    let is_wide = self.unit.class(reg) == Class::B64;
                    let changes = (cell, addend) != (Some(result), 0);
                    moves.extend(changes.then_some(Item::Compute { op: ScalarOp::Add, is_wide, result, a, b }));
                }
                (Form::Mask(result), _, now) => {
                    let source = match self.mask_of(now) {
                        Place::Frame(cell) if is_overwritten(cell) => Place::Frame(self.saved_mask(cell)),
                        source => source,
                    };
                    let is_needed = |&other: &usize| self.unit.live(other).binary_search(&reg).is_ok();
                    let under = self.parked.iter().any(is_needed).then_some(self.active);
                    moves.push(Item::CopyMask { result, source, under });
                }
                _ => {}
            }
        }
        self.items.extend(moves);
        end
    }

    fn saved_scalar(&mut self, cell: Cell) -> Cell {
        let result = self.unit.layout.temporary(8);
        let a = Scalar::Cell(cell);
        let b = Scalar::Constant(0);
        self.items.push(Item::Compute { op: ScalarOp::Add, is_wide: true, result, a, b });
        result
    }

    fn saved_mask(&mut self, cell: Cell) -> Cell {
        let result = self.unit.layout.temporary(MASK_SIZE);
        self.items.push(Item::CopyMask { result, source: Place::Frame(cell), under: None });
        result
    }

    /// Of a predicate that is not fresh.
    pub(super) fn mask_of(&mut self, form: Form) -> Place {
        match form {
            Form::Affine(Affine { cell: Some(condition), .. }) => {
                let result = self.unit.layout.temporary(MASK_SIZE);
                self.items.push(Item::Spread { result, condition });
                Place::Frame(result)
            }
            Form::Affine(known) => {
                let mask: Mask = self.unit.tables.mask(known);
                self.unit.pool.mask(mask)
            }
            Form::Mask(cell) => Place::Frame(cell),
            Form::Home(_) | Form::Fresh(_) => unreachable!("a predicate has no home, and its loop has ended"),
        }
    }
}
