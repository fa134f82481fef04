//! Branches, calls and the ways in which a thread ends.

use lanescope_ir::{BlockId, Callee, InstKind, Terminator, Trap};
use lanescope_ptx::{Function, Instruction, Opcode, Operand, Type};

use crate::function::Lowering;
use crate::module::Symbol;
use crate::operand::operand;
use crate::scope::Binding;
use crate::{Failure, Result, invalid};

fn name_of(operand: Option<Operand<'_>>) -> Result<&str> {
    if let Some(Operand::Name(name)) = operand { Ok(name.text) } else { invalid("a name is missing") }
}

impl<'m> Lowering<'_, 'm> {
    pub fn branch_target(&mut self, inst: Instruction<'m>) -> Result<BlockId> {
        self.label(name_of(inst.operands().get(0))?)
    }

    pub(super) fn control(&mut self, inst: Instruction<'m>) -> Result {
        match inst.opcode() {
            Opcode::Bra => {
                let target = self.branch_target(inst)?;
                self.b.terminate(Terminator::Jump, &[], &[target]);
            }
            Opcode::Brx => {
                let index = self.read(operand(inst, 0)?, Type::U32)?;
                let targets = self.jump_table(name_of(inst.operands().get(1))?)?;
                self.b.terminate(Terminator::Switch, &[index], &targets);
            }
            Opcode::Ret => self.return_()?,
            Opcode::Exit => self.b.terminate(Terminator::Exit, &[], &[]),
            Opcode::Nanosleep => self.b.push(InstKind::Sleep, &[], &[]),
            _ => self.b.terminate(Terminator::Trap(Trap::Requested), &[], &[]),
        }
        Ok(())
    }

    fn jump_table(&mut self, name: &str) -> Result<Vec<BlockId>> {
        let Some(Binding::BranchTargets(names)) = self.find(name) else {
            return invalid(format!("`{name}` is not a list of branch targets"));
        };
        let mut targets = Vec::new();
        for name in names {
            // `L<3>` stands for L0, L1 and L2.
            match name.strip_suffix('>').and_then(|name| name.split_once('<')) {
                Some((stem, count)) => {
                    for index in
                        0..count.trim().parse::<u32>().or_else(|_| invalid(format!("`{name}` has no count")))?
                    {
                        targets.push(self.label(&format!("{}{index}", stem.trim()))?);
                    }
                }
                None => targets.push(self.label(name)?),
            }
        }
        Ok(targets)
    }

    pub(super) fn call(&mut self, inst: Instruction<'m>) -> Result {
        let mut operands = inst.operands().iter().peekable();
        let list =
            |operands: &mut std::iter::Peekable<_>| match operands.next_if(|next| matches!(next, Operand::List(_))) {
                Some(Operand::List(list)) => list.iter().collect(),
                _ => Vec::new(),
            };
        let targets = list(&mut operands);
        let function = operands.next();
        let arguments = list(&mut operands);
        let prototype = operands.next();
        let signature = self.signature_named(name_of(prototype.or(function))?)?;
        if targets.len() > signature.returns().count() || arguments.len() != signature.params().count() {
            return invalid(format!("the call does not match the parameters and results of `{}`", signature.name()));
        }

        let mut values = Vec::new();
        for (argument, formal) in arguments.into_iter().zip(signature.params()) {
            values.extend(self.pack_argument(argument, formal)?);
        }
        let results = signature.returns().map(|formal| self.carriers(formal)).collect::<Result<Vec<_>>>()?;
        let callee = match function.filter(|_| prototype.is_some()) {
            Some(pointer) => {
                values.push(self.read(pointer, Type::U64)?);
                self.linker.link_pointer_targets();
                Callee::Indirect
            }
            None if signature.is_entry() => return invalid("a kernel cannot be called"),
            None if signature.has_body() => Callee::Direct(self.linker.function(signature.id())),
            None if results.concat().len() <= 1 => Callee::Host(signature.name().to_owned()),
            None => return Err(Failure::Unsupported(Some(signature.name().to_owned()))),
        };
        self.b.split_block(Terminator::Call(callee), &results.concat(), &values);
        let delivered = targets.into_iter().zip(signature.returns()).zip(results);
        delivered
            .into_iter()
            .try_for_each(|((target, formal), carriers)| self.unpack_argument(target, formal, &carriers))
    }

    /// The function or the prototype that a name stands for. A list or a table of functions stands for its first.
    fn signature_named(&mut self, name: &str) -> Result<Function<'m>> {
        let module = self.linker.module;
        let symbol = match self.find(name) {
            Some(Binding::Prototype(prototype)) => return Ok(prototype),
            Some(Binding::Symbol(Symbol::Variable(index))) => module.first_target(index),
            Some(Binding::Symbol(symbol)) => Some(symbol),
            _ => None,
        };
        match symbol {
            Some(Symbol::Function { id, .. }) => Ok(module.ptx.function_by_id(id)),
            _ => invalid(format!("there is no function `{name}`")),
        }
    }
}
