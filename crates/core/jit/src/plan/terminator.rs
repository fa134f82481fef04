//! Plans a block's terminator, and the moves that put its registers where its successors expect them.

use std::sync::Arc;

use lanescope_ir::{BlockId, Class, Collective, Reg, Terminator};

use super::Planner;
use crate::form::{Affine, Form};
use crate::frame::{FrameOffset, Location, MASK_SIZE, home_size};
use crate::graph::{Base, ChunkAddress, ChunkStride, Kind, Vector};
use crate::item::{BlockEnd, Edge, Item, Scalar, ScalarOp};
use crate::primitive::Primitive;
use crate::{LANES, Mask, WARP};

impl Planner<'_, '_> {
    pub(super) fn terminator(&mut self) -> BlockEnd {
        let terminator = &self.block.terminator;
        // Only inputs count as operands here, since they are still there if the interpreter has to arrive again.
        let input = |index: usize| self.unit.inputs.get(&terminator.operands[index]).and_then(Affine::as_constant);
        let is_plain_barrier = || terminator.results.is_empty() && (input(0), input(1)) == (Some(0), Some(0));
        match terminator.kind {
            Terminator::Return | Terminator::Exit => {
                BlockEnd::Jump(Edge { target: self.unit.exit(), ..self.edge_to(self.block_id) })
            }
            Terminator::Barrier { wait: true, .. } if is_plain_barrier() => {
                for other in self.parked.clone() {
                    if other != self.unit.exit() {
                        self.end_loop();
                        self.items.push(Item::DeoptIfParked(other, Arc::clone(&self.snapshot)));
                    }
                }
                BlockEnd::Barrier(self.edge_to(self.block.successors[0]))
            }
            Terminator::Collective(op) => {
                self.collective(op);
                let live = self.unit.live(self.block.successors[0]);
                self.forms.retain(|reg, _| live.binary_search(reg).is_ok());
                BlockEnd::Jump(self.edge(0))
            }
            Terminator::Jump | Terminator::Branch => {
                if self.block.successors.iter().any(|&next| next <= self.block_id) {
                    self.end_loop();
                    self.items.push(Item::Deadline(Arc::clone(&self.snapshot)));
                }
                if terminator.kind == Terminator::Jump {
                    BlockEnd::Jump(self.edge(0))
                } else {
                    self.branch(terminator.operands[0])
                }
            }
            _ => self.deoptimize(),
        }
    }

    fn edge_to(&self, target: BlockId) -> Edge {
        Edge { target, lanes: self.lanes, is_exact: self.is_exact }
    }

    /// The edge to a successor. A block that only returns is skipped, so that its lanes do not count as parked at a
    /// barrier.
    pub(super) fn edge(&self, successor: usize) -> Edge {
        let next = self.block.successors[successor];
        let block = &self.unit.assumptions.function.blocks[next];
        let only_exits =
            block.body.is_empty() && matches!(block.terminator.kind, Terminator::Return | Terminator::Exit);
        self.edge_to(if only_exits { self.unit.exit() } else { next })
    }

    fn branch(&mut self, condition: Reg) -> BlockEnd {
        let [then, otherwise] = [0, 1].map(|successor| self.edge(successor));
        match self.form(condition) {
            _ if then.target == otherwise.target => BlockEnd::Jump(then),
            Form::Affine(known @ Affine { cell: None, .. }) => {
                let mask = self.unit.tables.mask(known);
                let edges = [Edge { lanes: self.lanes & mask, ..then }, Edge { lanes: self.lanes - mask, ..otherwise }];
                match edges.iter().position(|edge| edge.lanes.is_empty()) {
                    Some(unused) => BlockEnd::Jump(edges[1 - unused]),
                    None => BlockEnd::DivergentBranch(self.unit.pool.mask(mask), edges),
                }
            }
            Form::Affine(Affine { cell: Some(cell), .. }) => BlockEnd::UniformBranch(cell, [then, otherwise]),
            form => {
                let cell = match form {
                    Form::Mask(cell) => cell,
                    _ => {
                        let cell = self.unit.layout.temporary(MASK_SIZE);
                        let vmask = self.operand(condition);
                        self.graph.store_in_frame(Kind::StoreMask(cell), vmask.low);
                        self.forms.insert(condition, Form::Mask(cell));
                        cell
                    }
                };
                BlockEnd::DivergentBranch(
                    Location::Frame(cell),
                    [then, otherwise].map(|edge| Edge { is_exact: false, ..edge }),
                )
            }
        }
    }

    fn collective(&mut self, op: Collective) {
        let terminator = &self.block.terminator;
        let has_whole_warps = self.is_exact && self.lanes.0.iter().all(|&warp| warp == 0 || warp == u32::MAX);
        let (reg, value) = match (op, terminator.results.first()) {
            (_, None) if has_whole_warps => return,
            (Collective::Shuffle, Some(&result)) if has_whole_warps => (result, self.shuffle()),
            (Collective::Ballot, Some(&result)) if has_whole_warps => (result, self.ballot()),
            _ => return self.interpret(terminator),
        };
        self.define(reg, Form::InVector(value));
    }

    /// The address of the chunk's warp in `cell`, where each warp has `size` bytes.
    fn by_warp(&mut self, cell: FrameOffset, size: i32) -> ChunkAddress {
        let width = self.target.lanes();
        let offsets: Vec<i32> = (0..LANES / width).map(|chunk| (chunk * width / WARP) as i32 * size).collect();
        ChunkAddress { base: Base::Frame, stride: ChunkStride::Table(self.unit.pool.add(&offsets)), offset: cell }
    }

    fn shuffle(&mut self) -> Vector {
        // The value is copied, because the result may take its slot while other chunks still need it.
        let copy = self.unit.layout.temporary(home_size(Class::B32));
        let value = self.operand(self.block.terminator.operands[1]);
        self.store_first_part(ChunkAddress::new(Location::Frame(copy), 1), value);
        self.end_loop();
        let chunk_address = self.by_warp(copy, 4 * WARP as i32);
        let sources = self.canonical_operand(self.block.terminator.operands[2]);
        let width = self.target.lanes() as u64;
        let bytes = self.target.bytes();
        let row_bits = self.with_constant(Primitive::And, sources, WARP as u64 - width);
        let mut result = None;
        for row in 0..WARP as u64 / width {
            let words =
                self.graph.add(Kind::Load { chunk_address: chunk_address.plus(row as i32 * bytes), size: 4 }, &[]);
            let chosen = self.op(Primitive::Permute, &[sources.low, words]).into();
            let start = self.word(row * width);
            let is_here = self.equal(row_bits, start);
            result = Some(result.map_or(chosen, |others| self.blend(is_here, chosen, others)));
        }
        result.unwrap_or(sources)
    }

    fn ballot(&mut self) -> Vector {
        let votes = self.unit.layout.temporary(MASK_SIZE);
        let vmask = self.operand(self.block.terminator.operands[1]);
        self.graph.store_in_frame(Kind::StoreMask(votes), vmask.low);
        self.end_loop();
        let chunk_address = self.by_warp(votes, 4);
        let members = self.canonical_operand(self.block.terminator.operands[0]);
        let votes = self.graph.add(Kind::Splat { chunk_address, size: 4 }, &[]);
        self.map(Primitive::And, &[members, votes.into()])
    }

    /// Moves the live registers into the forms of the successors' entries.
    pub(super) fn move_to_successors(&mut self, mut end: BlockEnd) -> BlockEnd {
        let entries = end.edges().iter().filter_map(|edge| self.unit.entries.get(edge.target.index())?.as_ref());
        let mut wanted: Vec<(Reg, Form)> = entries.flat_map(|entry| entry.forms.clone()).collect();
        wanted
            .retain(|&(reg, form)| self.form(reg) != form && form.affine().is_none_or(|affine| affine.cell.is_some()));
        wanted.sort_by_key(|&(reg, form)| (reg, form.affine().is_some()));
        wanted.dedup_by_key(|(reg, form)| (*reg, form.affine().is_some()));

        let before = self.forms.clone();
        let is_live = |reg: &Reg| end.edges().iter().any(|edge| self.unit.live(edge.target).binary_search(reg).is_ok());
        self.forms = before.iter().filter(|(reg, _)| is_live(reg)).map(|(&reg, &form)| (reg, form)).collect();
        for &(reg, form) in &wanted {
            if let (Form::InFrame(_), Form::Affine(_)) = (form, before[&reg]) {
                let value = self.operand(reg);
                self.forms.insert(reg, Form::InVector(value));
            }
        }
        self.end_loop();

        // The moves are parallel: a source that another move overwrites is saved first.
        let cell_of = |form: Form| if let Form::Mask(cell) = form { Some(cell) } else { form.affine()?.cell };
        let targets: Vec<FrameOffset> = wanted.iter().filter_map(|&(_, form)| cell_of(form)).collect();
        match &mut end {
            BlockEnd::UniformBranch(cell, _) if targets.contains(cell) => *cell = self.saved_scalar(*cell),
            BlockEnd::DivergentBranch(Location::Frame(cell), _) if targets.contains(cell) => {
                *cell = self.saved_mask(*cell)
            }
            _ => {}
        }
        let mut moves = Vec::new();
        for (reg, form) in wanted {
            let is_overwritten = |cell| targets.contains(&cell) && Some(cell) != cell_of(form);
            match (form, before[&reg].affine(), self.form(reg)) {
                (Form::Affine(Affine { cell: Some(result), .. }), Some(Affine { cell, addend, .. }), _) => {
                    let cell = cell.map(|cell| if is_overwritten(cell) { self.saved_scalar(cell) } else { cell });
                    let a = cell.map_or(Scalar::Constant(0), Scalar::InFrame);
                    let b = Scalar::Constant(addend);
                    let is_wide = self.unit.class(reg) == Class::B64;
                    let changes = (cell, addend) != (Some(result), 0);
                    moves.extend(changes.then_some(Item::Compute { op: ScalarOp::Add, is_wide, result, a, b }));
                }
                (Form::Mask(result), _, now) => {
                    let source = match self.mask_of(now) {
                        Location::Frame(cell) if is_overwritten(cell) => Location::Frame(self.saved_mask(cell)),
                        source => source,
                    };
                    let is_needed = |&other: &BlockId| self.unit.live(other).binary_search(&reg).is_ok();
                    let under = self.parked.iter().any(is_needed).then_some(self.active);
                    moves.push(Item::CopyMask { result, source, under });
                }
                _ => {}
            }
        }
        self.items.extend(moves);
        end
    }

    fn saved_scalar(&mut self, cell: FrameOffset) -> FrameOffset {
        let result = self.unit.layout.temporary(8);
        let a = Scalar::InFrame(cell);
        let b = Scalar::Constant(0);
        self.items.push(Item::Compute { op: ScalarOp::Add, is_wide: true, result, a, b });
        result
    }

    fn saved_mask(&mut self, cell: FrameOffset) -> FrameOffset {
        let result = self.unit.layout.temporary(MASK_SIZE);
        self.items.push(Item::CopyMask { result, source: Location::Frame(cell), under: None });
        result
    }

    /// The mask of a predicate that is not in vector registers.
    pub(super) fn mask_of(&mut self, form: Form) -> Location {
        match form {
            Form::Affine(Affine { cell: Some(condition), .. }) => {
                let result = self.unit.layout.temporary(MASK_SIZE);
                self.items.push(Item::BroadcastMask { result, condition });
                Location::Frame(result)
            }
            Form::Affine(known) => {
                let mask: Mask = self.unit.tables.mask(known);
                self.unit.pool.mask(mask)
            }
            Form::Mask(cell) => Location::Frame(cell),
            Form::InFrame(_) | Form::InVector(_) => unreachable!("a predicate has no home, and its loop has ended"),
        }
    }
}
