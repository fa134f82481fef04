//! Finds a form whose operand types and requirements an instruction meets, or the nearest miss.

use super::scope::Symbol;
use super::{Checker, Result, error};
use crate::diagnostic::quoted;
use crate::isa::{Form, Role, Spec};
use crate::tree::node::{OperandKind, RawOperand};
use crate::{Instruction, Opcode, Operand, Operands, Qualifier, Space, Type, TypeKind, Variable};

impl<'m> Checker<'m> {
    pub(super) fn instruction(&mut self, instruction: Instruction<'m>) -> Result {
        if instruction.opcode() == Opcode::Unknown {
            return Ok(());
        }
        let (guard, operands) = instruction.parts();
        let mut resolved = true;
        for node in guard.nodes.iter().chain(operands.nodes) {
            if matches!(node.kind, OperandKind::Name { .. })
                && self.scopes.get(&self.module.text()[node.span]).is_none()
            {
                self.undeclared(node.span, &self.module.text()[node.span]);
                resolved = false;
            }
        }
        if !resolved {
            return Ok(());
        }
        for guard in guard.raw() {
            if !matches!(self.scopes.get(guard.text()), Some(Symbol::Variable(variable)) if variable.ty() == Type::Pred)
            {
                self.report(error(guard.node.span, format!("the guard {} is not a predicate", quoted(guard.text()))));
            }
        }
        // The nearest miss is the form that accepts the most operands before it rejects one.
        let mut nearest = None;
        for form in instruction.decoded.forms_for(operands) {
            let mut pairs = form.operands.iter().zip(operands.raw()).enumerate();
            let miss = pairs
                .find_map(|(index, (spec, operand))| Some((index, self.operand(instruction, spec, operand).err()?)))
                .or_else(|| Some((usize::MAX, self.check_requirements(instruction, form).err()?)));
            match miss {
                None => return self.check_operand_relations(instruction),
                Some(miss) if nearest.as_ref().is_none_or(|(reached, _)| miss.0 > *reached) => nearest = Some(miss),
                Some(_) => {}
            }
        }
        nearest.map_or(Ok(()), |(_, diagnostic)| Err(diagnostic))
    }

    fn check_requirements(&self, instruction: Instruction<'m>, form: &Form) -> Result {
        let whole = form.requirements.iter().find_map(|requirement| self.unmet_reason(requirement));
        let mut message = whole.map(|reason| format!("{} {reason}", quoted(instruction.mnemonic())));
        form.place(instruction.modifiers(), |choice| {
            if let Some(reason) = choice.requirement.as_ref().and_then(|requirement| self.unmet_reason(requirement)) {
                let opcode = instruction.opcode().name();
                message.get_or_insert_with(|| format!("`{opcode}` with `{}` {reason}", choice.modifier));
            }
        });
        message.map_or(Ok(()), |message| error(instruction.span(), message))
    }

    /// The rules that relate one operand to another, which the table cannot state.
    fn check_operand_relations(&self, instruction: Instruction<'m>) -> Result {
        let operands = instruction.operands();
        let negated = |index| matches!(operands.get(index), Some(Operand::Name(name)) if name.negated);
        match (instruction.opcode(), operands.get(0)) {
            (Opcode::Call, _) => self.call(operands),
            (Opcode::Vmad, _) if negated(1) != negated(2) && negated(3) => {
                error(instruction.span(), "`vmad` can negate the product or the addend, not both")
            }
            (Opcode::MbarrierArrive | Opcode::MbarrierArriveDrop, Some(Operand::Name(_)))
                if instruction.has(Qualifier::SharedCluster) =>
            {
                error(operands.span(0), "an arrival at `.shared::cluster` has no result, so this must be `_`")
            }
            (Opcode::Createpolicy, _) if !is_valid_policy(operands) => error(
                instruction.span(),
                "a policy covers a fraction above 0 and up to 1, or a range within its total size",
            ),
            (_, Some(Operand::Pair(pair))) if pair.iter().all(|part| part == Operand::Sink) => {
                error(operands.span(0), "only one of two results can be `_`")
            }
            _ => Ok(()),
        }
    }

    fn operand(&self, instruction: Instruction<'m>, spec: &Spec, operand: RawOperand<'m>) -> Result {
        let all = |specs: &mut dyn Iterator<Item = &Spec>| {
            specs.zip(operand.parts.raw()).try_for_each(|(spec, part)| self.operand(instruction, spec, part))
        };
        match spec {
            Spec::Value(value) => self.value(instruction, value, operand, 1),
            Spec::Vector(value, count) => self.vector(instruction, value, operand, count.of(instruction.decoded)),
            Spec::Pair(first, second) => all(&mut [&**first, &**second].into_iter()),
            Spec::Indexed(specs) => all(&mut specs.iter()),
            Spec::Address { .. } => self.address(instruction, operand),
            Spec::Symbol(role) => self.symbol(*role, operand),
            Spec::List => Ok(()),
        }
    }

    fn symbol(&self, role: Role, operand: RawOperand<'m>) -> Result {
        let fits = match (role, self.scopes.get(operand.text())) {
            (Role::Label, Some(Symbol::Label))
            | (Role::BranchTargets, Some(Symbol::BranchTargets))
            | (Role::Callees, Some(Symbol::CallTargets | Symbol::Prototype(_))) => true,
            (Role::Function, Some(Symbol::Function(function))) => !function.is_entry(),
            (Role::Callees, Some(Symbol::Variable(table))) => table.initializer().is_some(),
            (Role::Handle(ty), Some(Symbol::Variable(variable))) => {
                variable.ty() == ty
                    || variable.space() == Space::Tex
                    || is_address_register(variable) && variable.size() == 8
            }
            _ => false,
        };
        if fits {
            Ok(())
        } else {
            error(operand.node.span, format!("{} is not {}", quoted(operand.text()), role.description()))
        }
    }

    fn address(&self, instruction: Instruction<'m>, operand: RawOperand<'m>) -> Result {
        let span = operand.node.span;
        let name = match operand.operand() {
            Operand::Element(element) => element.array,
            Operand::Address(crate::Address { base: Some(base), .. }) => base,
            _ if instruction.space() == Some(Space::Local) => return Ok(()),
            _ => return error(span, "only .local can be addressed by a constant"),
        };
        let Some(Symbol::Variable(variable)) = self.scopes.get(name) else {
            return error(span, format!("{} is neither a variable nor a register", quoted(name)));
        };
        let is_plain_access =
            matches!(instruction.opcode(), Opcode::Ld | Opcode::Ldu | Opcode::St | Opcode::Atom | Opcode::Red);
        // Before sm_90, a 64-bit module may still hold a global address in 32 bits.
        let needs_64_bits = is_plain_access
            && matches!(instruction.space(), None | Some(Space::Global))
            && self.module.address_size() == 64
            && self.module.target().is_some_and(|target| target.sm >= 90);
        let is_input = || self.inputs.contains(&variable.span());
        let problem = match variable.space() {
            Space::Reg if !is_address_register(variable) => {
                format!("is a {}, which cannot hold an address", variable.ty())
            }
            Space::Reg if needs_64_bits && variable.size() < 8 => "is too narrow for a 64-bit address".into(),
            Space::Reg => return Ok(()),
            Space::Param if instruction.opcode() == Opcode::St && is_input() => {
                "is an input, and cannot be written".into()
            }
            _ => return self.check_state_space(instruction, variable, operand),
        };
        error(span, format!("{} {problem}", quoted(name)))
    }

    /// Whether `variable` is in a state space that `instruction` works on.
    pub(super) fn check_state_space(
        &self,
        instruction: Instruction<'m>,
        variable: Variable<'m>,
        operand: RawOperand<'m>,
    ) -> Result {
        let space = variable.space();
        let accesses = match instruction.space() {
            Some(_) if instruction.qualifiers().any(|qualifier| qualifier.space() == Some(space)) => return Ok(()),
            None if matches!(space, Space::Global | Space::Shared | Space::Local | Space::Tex) => return Ok(()),
            None if variable.ty().kind() == TypeKind::Opaque => return Ok(()),
            Some(named) => named.to_string(),
            None => "generic".into(),
        };
        error(operand.node.span, format!("{} is in {space}, but this access is {accesses}", quoted(variable.name())))
    }
}

fn is_valid_policy(operands: Operands<'_>) -> bool {
    let is_fraction = |value: f64| value > 0.0 && value <= 1.0;
    match (operands.get(1), operands.get(2), operands.get(3)) {
        (Some(Operand::F32(bits)), ..) => is_fraction(f32::from_bits(bits).into()),
        (Some(Operand::F64(bits)), ..) => is_fraction(f64::from_bits(bits)),
        (_, Some(Operand::Int(primary)), Some(Operand::Int(total))) => primary <= total,
        _ => true,
    }
}

fn is_address_register(variable: Variable<'_>) -> bool {
    variable.space() == Space::Reg
        && variable.vector_len() == 1
        && variable.size() <= 8
        && matches!(variable.ty().kind(), TypeKind::Bits | TypeKind::Signed | TypeKind::Unsigned)
}
