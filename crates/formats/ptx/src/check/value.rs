//! Checks the types of register and constant operands.

use super::declaration::is_declarable;
use super::scope::Symbol;
use super::{Checker, Result, error};
use crate::diagnostic::{either, quoted};
use crate::isa::{Selector, TypeRef, Value};
use crate::tree::node::{OperandKind, RawOperand, Sign};
use crate::{Instruction, Name, Opcode, Operand, Space, Type, TypeKind};

impl<'m> Checker<'m> {
    pub(super) fn vector(
        &self,
        instruction: Instruction<'m>,
        spec: &Value,
        operand: RawOperand<'m>,
        len: u32,
    ) -> Result {
        if !matches!(operand.node.kind, OperandKind::Vector(_)) {
            return self.value(instruction, spec, operand, len);
        }
        let span = operand.node.span;
        if operand.parts.iter().all(|element| element == Operand::Sink) {
            return error(span, "a vector cannot be all `_`");
        }
        let type_of = |element: RawOperand<'m>| match self.scopes.get(element.text()) {
            Some(Symbol::Variable(variable)) if variable.space() == Space::Reg => Some(variable.ty()),
            _ => None,
        };
        let mut types = operand.parts.raw().filter_map(type_of);
        if let Some(first) = types.next()
            && let Some(other) = types.find(|other| other.bits() != first.bits())
        {
            return error(span, format!("this vector mixes {first} and {other} registers"));
        }
        // As in ptxas, a vector counts as untyped bits unless it is all floating-point registers.
        let is_float =
            operand.parts.raw().all(|element| type_of(element).is_some_and(|ty| ty.kind() == TypeKind::Float));
        let wanted =
            spec.ty.map(|ty| ty.resolve(instruction.types())).map(|ty| if is_float { ty } else { as_bits(ty) });
        operand.parts.raw().try_for_each(|element| match (element.operand(), wanted) {
            (Operand::Name(name), Some(wanted)) => self.name(instruction, spec, wanted, name, element, 1),
            _ => Ok(()),
        })
    }

    /// Checks an operand that holds `len` values.
    pub(super) fn value(
        &self,
        instruction: Instruction<'m>,
        spec: &Value,
        operand: RawOperand<'m>,
        len: u32,
    ) -> Result {
        let span = operand.node.span;
        let wanted = spec.ty.map(|ty| ty.resolve(instruction.types()));
        let fits = match (operand.operand(), wanted) {
            (Operand::Name(name), Some(wanted)) => return self.name(instruction, spec, wanted, name, operand, len),
            (Operand::Int(value), _) if !spec.allows(value) => {
                return error(span, format!("this must be {}", allowed_constants(spec)));
            }

            (Operand::Int(_), Some(wanted)) => wanted.kind() != TypeKind::Float && is_declarable(wanted),
            (Operand::F32(_) | Operand::F64(_), Some(Type::F32 | Type::F64)) => true,
            (Operand::F32(_), Some(Type::B32)) | (Operand::F64(_), Some(Type::B64)) => spec.has_instruction_type(),
            (Operand::F32(_) | Operand::F64(_), _) => false,
            _ => true,
        };
        match wanted {
            Some(wanted) if !fits => {
                let help = (matches!(operand.node.kind, OperandKind::Int(_))
                    && matches!(wanted, Type::F32 | Type::F64))
                .then(|| "write it with a decimal point".to_owned());
                error(span, format!("this constant cannot be a {wanted}")).map_err(|error| error.with_help(help).into())
            }
            _ => Ok(()),
        }
    }

    fn name(
        &self,
        instruction: Instruction<'m>,
        spec: &Value,
        wanted: Type,
        name: Name<'m>,
        operand: RawOperand<'m>,
        len: u32,
    ) -> Result {
        let span = operand.node.span;
        let fail = |problem: &str| error(span, format!("{} {problem}", quoted(name.text)));
        match operand.node.kind {
            OperandKind::Name { sign: Sign::Not, .. } if !(spec.may_be_inverted && wanted == Type::Pred) => {
                return fail("cannot take `!` here");
            }
            OperandKind::Name { sign: Sign::Minus, .. } if !spec.may_be_negated => return fail("cannot take `-` here"),
            _ => {}
        }
        let is_integer = !matches!(wanted.kind(), TypeKind::Float | TypeKind::Pred);
        let (mut ty, mut own_len) = match self.scopes.get(name.text) {
            Some(Symbol::Variable(variable)) if variable.space() == Space::Reg => {
                (variable.ty(), variable.vector_len())
            }
            Some(Symbol::Special(_)) if spec.written => return fail("is read-only"),
            Some(Symbol::Special(special)) if spec.may_be_special && wanted.kind() != TypeKind::Float => {
                self.require(span, &quoted(name.text), &special.requirement)?;
                let narrowed = special.was_narrower && (16..special.ty.bits()).contains(&wanted.bits());
                (if narrowed { wanted } else { special.ty }, special.vector_len)
            }
            Some(Symbol::Special(_)) => return fail("is a special register; `mov` it to an ordinary one first"),
            Some(Symbol::Variable(variable)) if spec.may_be_address && is_integer => {
                let names_space = instruction.opcode() == Opcode::Cvta;
                return if names_space { self.check_state_space(instruction, variable, operand) } else { Ok(()) };
            }
            Some(Symbol::Function(_)) if spec.may_be_address && is_integer && instruction.opcode() == Opcode::Mov => {
                return Ok(());
            }
            _ => return fail("is not a register"),
        };
        match (name.suffix, spec.selector) {
            (Some(_), _) if own_len > 1 && name.component().is_some() => own_len = 1,
            (Some(suffix), Some(selector)) if selector.allows(suffix) => {}
            (Some(suffix), _) => return fail(&format!("cannot take {} here", quoted(&format!(".{suffix}")))),

            (None, _) => {}
        }
        if own_len != len {
            let shape = |len| if len == 1 { "a scalar".to_owned() } else { format!("a vector of {len}") };
            return fail(&format!("is {}, where {} is needed", shape(own_len), shape(len)));
        }
        // ptxas accepts an `.f16x2` register as an integer.
        if ty == Type::F16x2 && is_integer && spec.has_instruction_type() {
            ty = Type::B32;
        }
        if holds(ty, wanted, spec.may_be_wider) {
            return Ok(());
        }
        fail(&format!("is a {ty}, where {} needs a {wanted}", quoted(instruction.mnemonic())))
    }
}

fn as_bits(ty: Type) -> Type {
    [Type::B8, Type::B16, Type::B32, Type::B64, Type::B128]
        .into_iter()
        .find(|bits| bits.bits() == ty.bits())
        .unwrap_or(ty)
}

/// Whether a register of type `ty` can hold an operand of type `wanted`.
fn holds(ty: Type, wanted: Type, may_be_wider: bool) -> bool {
    use TypeKind::{Bits, Signed, Unsigned};
    let kinds_agree = match (ty.kind(), wanted.kind()) {
        (TypeKind::Pred, _) | (_, TypeKind::Pred) => return ty == wanted,
        (Bits, _) | (_, Bits) => true,
        (Signed | Unsigned, Signed | Unsigned) => wanted.lanes() == 1,
        _ => ty == wanted,
    };
    kinds_agree && (ty.bits() == wanted.bits() || may_be_wider && ty.bits() > wanted.bits())
}

fn allowed_constants(spec: &Value) -> String {
    either(spec.constants.iter().map(|(range, step)| match (range.start(), range.end(), step) {
        (low, high, _) if low == high => low.to_string(),
        (low, high, 1) => format!("from {low} to {high}"),
        (low, high, step) => format!("a multiple of {step} from {low} to {high}"),
    }))
}

impl Value {
    /// Whether the operand's type comes from the instruction's. ptxas is less strict with such operands than with those
    /// of a fixed type: counts, masks and descriptors.
    fn has_instruction_type(&self) -> bool {
        !matches!(self.ty, Some(TypeRef::Fixed(_)))
    }

    fn allows(&self, value: i64) -> bool {
        self.constants.is_empty()
            || self.constants.iter().any(|(range, step)| range.contains(&value) && value % step == 0)
    }
}

impl TypeRef {
    pub(crate) fn resolve(self, types: &[Type]) -> Type {
        match (self, types.first()) {
            (Self::Fixed(ty), _) => ty,
            (Self::Nth(index), _) => types[index],
            (Self::Wide, Some(Type::U16)) => Type::U32,
            (Self::Wide, Some(Type::S16)) => Type::S32,
            (Self::Wide, Some(Type::U32)) => Type::U64,
            (Self::Wide, _) => Type::S64,
        }
    }
}

impl Selector {
    fn allows(self, suffix: &str) -> bool {
        let Some((unit, digits)) = suffix.as_bytes().split_first() else { return false };
        let below = |limit: u8| !digits.is_empty() && digits.iter().all(|digit| (b'0'..b'0' + limit).contains(digit));
        let descending = digits.is_sorted_by(|a, b| a > b);
        match (self, unit) {
            (Self::Part, b'b') => digits.len() == 1 && below(4),
            (Self::Part, b'h') => digits.len() == 1 && below(2),
            (Self::Halves, b'h') => digits.len() == 2 && below(4),
            (Self::Bytes, b'b') => digits.len() == 4 && below(8),
            (Self::HalfMask, b'h') => descending && below(2),
            (Self::ByteMask, b'b') => descending && below(4),
            _ => false,
        }
    }
}
