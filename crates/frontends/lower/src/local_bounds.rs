//! Bounds checks for the objects of one frame.
//!
//! LLVM merges a function's local objects into one `__local_depot`, and takes the address of each with
//! `add.u64 %rd, %SP, OFFSET`, or the same from `%SPL`. It adds the offset of a field or an element afterwards, and
//! objects that share a stack slot share their start. So each such offset starts an object, which ends at the next one
//! at the latest.
//!
//! An access is checked only if its address comes from one object on every path. Only the first byte is checked, since
//! a compiler may widen a load. Pointers are never checked, since they may point past either end.

use lanescope_ir::{
    BasicBlock, BlockId, Class, Function, Input, Inst, InstKind, IntOp, LocalOverrun, Op, Position, Reg, Sign, Space,
    Terminator, Test, Trap,
};
use lanescope_ptx::{self as ptx, Instruction, Opcode, Operand, Type};

use crate::function::Lowering;
use crate::scope::Binding;

/// A function's `__local_depot`. All offsets count from the start of the frame.
pub(crate) struct Depot {
    start: u32,
    end: u32,
    /// The registers that are given an object's address, each with the object's offset.
    addresses: Vec<(Reg, u32)>,
}

impl Depot {
    /// `None` unless `variable`, which lies at `start` in the frame, is a depot.
    pub fn of(variable: ptx::Variable, start: u32) -> Option<Depot> {
        let end = start + variable.size() as u32;
        variable.name().starts_with("__local_depot").then(|| Depot { start, end, addresses: Vec::new() })
    }

    fn size_of(&self, start: u32) -> u32 {
        let later = self.addresses.iter().map(|&(_, other)| other).filter(|&other| other > start);
        later.min().unwrap_or(self.end) - start
    }
}

impl<'m> Lowering<'_, 'm> {
    /// Records `instruction` if it takes the address of an object in the depot.
    pub fn note_object_address(&mut self, instruction: Instruction<'m>) {
        if self.depot.is_none() || instruction.opcode() != Opcode::Add || instruction.types() != [Type::U64] {
            return;
        }
        let operands: Vec<_> = instruction.operands().iter().collect();
        if let [Operand::Name(result), Operand::Name(base), Operand::Int(offset)] = operands[..]
            && matches!(base.text, "%SP" | "%SPL")
            && let Some(Binding::Register(register)) = self.find(result.text)
            && let Some(depot) = &mut self.depot
            && (0..i64::from(depot.end - depot.start)).contains(&offset)
        {
            depot.addresses.push((register.first, depot.start + offset as u32));
        }
    }
}

/// What a register holds, whichever instruction has written it.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// No write has been seen yet.
    Unset,
    Constant(i64),
    /// A number that is neither an address nor the negation of one.
    Index,
    /// An address that is computed from the object at `start`, with its offset from there if that is constant.
    Pointer {
        start: u32,
        offset: Option<i64>,
    },
    Unknown,
}

impl Value {
    fn join(self, other: Value) -> Value {
        use Value::*;
        match (self, other) {
            (Unset, value) | (value, Unset) => value,
            _ if self == other => self,
            (Constant(_) | Index, Constant(_) | Index) => Index,
            (Pointer { start, .. }, Pointer { start: other, .. }) if start == other => Pointer { start, offset: None },
            _ => Unknown,
        }
    }

    fn plus(self, other: Value) -> Value {
        use Value::*;
        match (self, other) {
            (Constant(_) | Index, Constant(_) | Index) => Index,
            (Pointer { start, offset }, Constant(step)) | (Constant(step), Pointer { start, offset }) => {
                // The windows of the address spaces differ only above the low word.
                Pointer { start, offset: offset.map(|offset| i64::from(offset.wrapping_add(step) as i32)) }
            }
            (Pointer { start, .. }, Index) | (Index, Pointer { start, .. }) => Pointer { start, offset: None },
            _ => Unknown,
        }
    }

    /// The product of two values. LLVM rewrites `a - b` as `a + b * -1`, for addresses too.
    fn times(self, other: Value) -> Value {
        use Value::*;
        match (self, other) {
            (Pointer { .. }, _) | (_, Pointer { .. }) | (Unknown, Constant(-1..=1)) | (Constant(-1..=1), Unknown) => {
                Unknown
            }
            _ => Index,
        }
    }

    fn of(op: Op, operands: &[Value]) -> Value {
        use Value::*;
        let has_pointer = operands.iter().any(|value| matches!(value, Pointer { .. }));
        match (op, operands) {
            _ if operands.contains(&Unset) => Unset,
            (Op::Move(_), &[value]) | (Op::LowWord, &[value @ Pointer { .. }]) => value,
            (Op::Select(_), &[a, b, _]) => a.join(b),
            (Op::Int(IntOp::Add, _), &[a, b]) => a.plus(b),
            (Op::Int(IntOp::Sub, _), &[a, Constant(step)]) => a.plus(Constant(step.wrapping_neg())),
            (Op::Int(IntOp::Sub, _), &[a, Index]) => a.plus(Index),
            // LLVM adds to an aligned address by setting its low bits.
            (Op::Int(IntOp::Or, _), &[pointer @ Pointer { .. }, Constant(_) | Index]) => pointer.plus(Index),
            (Op::Int(IntOp::Mul, _), &[a, b]) => a.times(b),
            (Op::Int(IntOp::MulAdd, _) | Op::WideMulAdd(_), &[a, b, c]) => a.times(b).plus(c),
            _ if has_pointer => Unknown,
            (
                Op::Extend(_) | Op::Int(IntOp::ShiftLeft | IntOp::ShiftRight(_) | IntOp::Div(_) | IntOp::Rem(_), _),
                _,
            )
            | (Op::Int(IntOp::And, _), &[_, Constant(0..=0xffff_ffff)]) => Index,
            _ if operands.contains(&Unknown) => Unknown,
            _ => Index,
        }
    }
}

/// What each register holds. This ignores control flow, which loses little: LLVM reuses a register only for a phi.
fn values(function: &Function, depot: &Depot) -> Vec<Value> {
    let mut values = vec![Value::Unset; function.classes.len()];
    let mut writes = vec![0; values.len()];
    for (_, results) in function.blocks.iter().flat_map(BasicBlock::registers) {
        results.iter().for_each(|result| writes[result.index()] += 1);
    }
    for &(reg, input) in &function.inputs {
        values[reg.index()] =
            if let Input::Constant(value) = input { Value::Constant(value as i64) } else { Value::Unknown };
    }
    let call_results = function.blocks.iter().flat_map(|block| &block.terminator.results);
    function.parameters.iter().chain(call_results).for_each(|reg| values[reg.index()] = Value::Unknown);
    let mut is_object_address = vec![false; values.len()];
    for &(reg, start) in depot.addresses.iter().filter(|(reg, _)| writes[reg.index()] == 1) {
        values[reg.index()] = Value::Pointer { start, offset: Some(0) };
        is_object_address[reg.index()] = true;
    }
    let mut has_changed = true;
    let mut operands = Vec::new();
    while std::mem::take(&mut has_changed) {
        for inst in function.blocks.iter().flat_map(|block| &block.body) {
            operands.clear();
            operands.extend(inst.operands.iter().map(|reg| values[reg.index()]));
            let new = if let InstKind::Compute(op) = inst.kind { Value::of(op, &operands) } else { Value::Unknown };
            for result in inst.results.iter().filter(|result| !is_object_address[result.index()]) {
                let value = &mut values[result.index()];
                let joined = value.join(new);
                has_changed |= std::mem::replace(value, joined) != joined;
            }
        }
    }
    values
}

/// An access that may leave its object.
struct Check {
    address: Reg,
    /// What to add to the address, once that counts from the frame, to get the offset in the object.
    displacement: i64,
    overrun: LocalOverrun,
    position: Position,
}

impl Check {
    fn of(inst: &Inst<InstKind>, values: &[Value], depot: &Depot) -> Option<Check> {
        let (InstKind::Load(access) | InstKind::Store(access)) = inst.kind else { return None };
        let address = inst.operands[0];
        let Value::Pointer { start, offset } = values[address.index()] else { return None };
        let object_size = depot.size_of(start);
        let is_inside = |offset: i64| (0..object_size.into()).contains(&offset.wrapping_add(access.offset));
        let is_store = matches!(inst.kind, InstKind::Store(_));
        (matches!(access.space, Space::Local | Space::Generic) && !offset.is_some_and(is_inside)).then(|| Check {
            address,
            displacement: access.offset.wrapping_sub(start.into()),
            overrun: LocalOverrun { is_store, size: access.unit.size(), object_size },
            position: inst.position,
        })
    }

    /// Ends `block` with a branch that goes on to `next` if the access is in bounds, and otherwise to a new trap.
    fn append_to(self, function: &mut Function, block: usize, frame: Reg, next: BlockId) {
        let Check { address, displacement, overrun, position } = self;
        let displacement = function.add_input(Input::Constant((displacement as u32).into()), Class::B32);
        let size = function.add_input(Input::Constant(overrun.object_size.into()), Class::B32);
        let is_wide = function.classes[address.index()] == Class::B64;
        let mut compute = |op: Op, operands: &[Reg]| {
            let result = function.add_register(op.class());
            function.blocks[block].body.push(Inst::new(InstKind::Compute(op), &[result], operands, position));
            result
        };
        let local = if is_wide { compute(Op::LowWord, &[address]) } else { address };
        let in_frame = compute(Op::Int(IntOp::Sub, Class::B32), &[local, frame]);
        let offset = compute(Op::Int(IntOp::Add, Class::B32), &[in_frame, displacement]);
        let less = Op::Compare { test: Test::Less(Class::B32, Sign::Unsigned), negate: false };
        let is_inside = compute(less, &[offset, size]);

        let trap = BlockId(function.blocks.len() as u32);
        let terminator = Inst::new(Terminator::Trap(Trap::LocalOverrun(overrun)), &[], &[offset], position);
        function.blocks.push(BasicBlock { body: Vec::new(), terminator, successors: Default::default() });
        function.blocks[block].terminator = Inst::new(Terminator::Branch, &[], &[is_inside], position);
        function.blocks[block].successors = [next, trap].into();
    }
}

/// Makes a thread trap before a load or a store leaves the object that its address comes from.
pub(crate) fn check_local_bounds(function: &mut Function, depot: &Depot) {
    // The engine checks the end of the frame, and nothing lies below the only object of a kernel.
    if depot.addresses.iter().all(|&(_, start)| start == depot.start) && function.parameters.is_empty() {
        return;
    }
    let values = values(function, depot);
    let frame = function
        .inputs
        .iter()
        .find(|&&(reg, input)| input == Input::FrameBase && function.classes[reg.index()] == Class::B32);
    let frame = frame.map(|&(reg, _)| reg).unwrap_or_else(|| function.add_input(Input::FrameBase, Class::B32));
    for block in 0..function.blocks.len() {
        for index in (0..function.blocks[block].body.len()).rev() {
            let Some(check) = Check::of(&function.blocks[block].body[index], &values, depot) else { continue };
            let BasicBlock { body, terminator, successors } = &mut function.blocks[block];
            let rest = BasicBlock {
                body: body.split_off(index),
                terminator: terminator.clone(),
                successors: successors.clone(),
            };
            let next = BlockId(function.blocks.len() as u32);
            function.blocks.push(rest);
            check.append_to(function, block, frame, next);
        }
    }
}
