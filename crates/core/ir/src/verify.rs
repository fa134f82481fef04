//! Checks the invariants that the passes, the interpreter and the code generator rely on:
//!
//! - A kernel has an entry point, and each function an entry block, to which nothing jumps.
//! - Its warps have 32 or 64 lanes.
//! - A terminator has the number of successors that its kind calls for, and they exist.
//! - Every register has a class. Operands and results have the classes of their instruction's signature.
//! - No instruction writes an input, and a constant fits its class.
//! - An access's alignment is a power of two, and at least its size.
//! - A direct call names a function other than the entry point, and its operands fit that function's parameters.
//!
//! A register may be read before it is written, as PTX allows. It then holds 0.

use std::collections::HashSet;
use std::fmt::{self, Display};

use crate::signature::Signature;
use crate::{BasicBlock, BlockId, Callee, Class, Function, Input, Inst, InstKind, Kernel, Reg, Terminator, WarpSize};

/// A broken invariant, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifyError {
    pub function: String,
    /// The block and the index of the instruction in it. The terminator follows the last instruction.
    pub place: Option<(BlockId, usize)>,
    pub message: String,
}

impl Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "in `{}`", self.function)?;
        self.place.iter().try_for_each(|(block, index)| write!(f, ", {block}, instruction {index}"))?;
        write!(f, ": {}", self.message)
    }
}

impl std::error::Error for VerifyError {}

type Check<T = ()> = Result<T, String>;

fn require(holds: bool, message: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(message()) }
}

fn list(classes: &[Class]) -> String {
    format!("({})", classes.iter().map(Class::to_string).collect::<Vec<_>>().join(", "))
}

impl Kernel {
    /// Gives the first broken invariant.
    pub fn verify(&self) -> Result<(), VerifyError> {
        let error = |function: &str, message| VerifyError { function: function.into(), place: None, message };
        let entry = self.functions.first().ok_or_else(|| error("", "there is no entry point".into()))?;
        let WarpSize(lanes) = self.warp_size;
        if !matches!(lanes, 32 | 64) {
            return Err(error(&entry.name, format!("a warp has 32 or 64 lanes, not {lanes}")));
        }
        self.functions.iter().try_for_each(|function| {
            let inputs = function.inputs.iter().map(|&(reg, _)| reg).collect();
            Verifier { kernel: self, function, inputs }.verify()
        })
    }
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    function: &'a Function,
    inputs: HashSet<Reg>,
}

impl Verifier<'_> {
    fn verify(&self) -> Result<(), VerifyError> {
        let at = |place| move |message| VerifyError { function: self.function.name.clone(), place, message };
        self.declarations().map_err(at(None))?;
        for (id, block) in (0..).map(BlockId).zip(&self.function.blocks) {
            for (index, inst) in block.body.iter().enumerate() {
                self.inst(inst).map_err(at(Some((id, index))))?;
            }
            self.terminator(block).map_err(at(Some((id, block.body.len()))))?;
        }
        Ok(())
    }

    fn declarations(&self) -> Check {
        require(!self.function.blocks.is_empty(), || "there is no entry block".into())?;
        classes(self.function, &self.function.parameters)?;
        self.function.inputs.iter().try_for_each(|&(reg, input)| match (input, class(self.function, reg)?) {
            (Input::Constant(value), class) => {
                require(value & !class.ones() == 0, || format!("the constant {value:#x} does not fit {class}"))
            }
            _ => Ok(()),
        })
    }

    fn inst(&self, inst: &Inst<InstKind>) -> Check {
        self.registers(inst, inst.kind.signatures())?;
        let Some(access) = inst.kind.access() else { return Ok(()) };
        let is_aligned = access.alignment.is_power_of_two() && access.alignment >= access.unit.size();
        require(is_aligned, || format!("{} bytes cannot have an alignment of {}", access.unit.size(), access.alignment))
    }

    fn terminator(&self, BasicBlock { terminator, successors, .. }: &BasicBlock) -> Check {
        self.registers(terminator, terminator.kind.signatures())?;
        if let Some(count) = terminator.kind.successor_count() {
            let message = || format!("`{}` needs {count} successors, and has {}", terminator.kind, successors.len());
            require(successors.len() == count, message)?;
        }
        for next in successors {
            require(next.index() < self.function.blocks.len(), || format!("there is no block {next}"))?;
            require(next.index() > 0, || "the entry block cannot be a successor".into())?;
        }
        let Terminator::Call(Callee::Direct(id)) = terminator.kind else { return Ok(()) };
        let callee = self.kernel.functions.get(id.index()).filter(|_| id.index() > 0);
        let callee = callee.ok_or_else(|| format!("function {} cannot be called", id.0))?;
        let parameters = classes(callee, &callee.parameters)?;
        let arguments = classes(self.function, &terminator.operands)?;
        let message = || format!("`{}` takes {}, not {}", callee.name, list(&parameters), list(&arguments));
        require(arguments == parameters, message)
    }

    fn registers(&self, inst: &Inst<impl Display>, signatures: Option<Vec<Signature>>) -> Check {
        let operands = classes(self.function, &inst.operands)?;
        let results = classes(self.function, &inst.results)?;
        for result in &inst.results {
            require(!self.inputs.contains(result), || format!("{result} is an input, and cannot be written"))?;
        }
        let Some(signatures) = signatures else { return Ok(()) };
        require(
            signatures.iter().any(|signature| signature.operands == operands && signature.results == results),
            || {
                let expected = &signatures[0];
                if operands == expected.operands {
                    format!("`{}` gives {}, not {}", inst.kind, list(&expected.results), list(&results))
                } else {
                    format!("`{}` takes {}, not {}", inst.kind, list(&expected.operands), list(&operands))
                }
            },
        )
    }
}

fn class(function: &Function, reg: Reg) -> Check<Class> {
    function.classes.get(reg.index()).copied().ok_or_else(|| format!("{reg} is not defined"))
}

fn classes(function: &Function, registers: &[Reg]) -> Check<Vec<Class>> {
    registers.iter().map(|&reg| class(function, reg)).collect()
}

#[cfg(test)]
mod tests {
    use crate::{Builder, Kernel, Reg, Terminator};

    /// The parser refuses this before the verifier can, so the file tests do not reach it.
    #[test]
    fn a_register_without_a_class_is_rejected() {
        let mut builder = Builder::new("f");
        builder.terminate(Terminator::Return, &[Reg(7)], &[]);
        let kernel = Kernel { functions: vec![builder.finish()], ..Kernel::default() };
        assert_eq!(kernel.verify().unwrap_err().to_string(), "in `f`, b0, instruction 0: v7 is not defined");
    }
}
