//! Looks for mistakes in machine code that assembles, but that would not do what it says.
//!
//! The checks read the finished cubin, so they see the code as a GPU would. Each has a file of its own. Where one
//! cannot tell, it stays silent: a warning on what ptxas makes is a bug.

mod alignment;
mod flow;
mod latencies;
mod parameters;
mod scoreboards;
mod stalls;
mod survey;
mod unwritten;

use lanescope_cubin::elf::Cubin;
use lanescope_sass::{Control, Decoded, Guard, SIZE, Syntax, Table, Value};
pub use survey::LatencySurvey;

use crate::attributes::{self, Attribute};
use crate::operands::{File, Operand, Operands, Register, RegisterSet, Role, Unit};
use flow::Graph;

/// A likely mistake in an instruction. Instructions are given by their index in the section.
#[derive(Debug)]
pub struct Warning {
    pub instruction: usize,
    /// The index of the atom at fault.
    pub atom: Option<usize>,
    pub message: String,
    pub cause: Option<Cause>,
    pub fix: String,
}

/// The earlier instruction that a warning is about.
#[derive(Debug)]
pub struct Cause {
    pub instruction: usize,
    /// What it does, as in "writes it".
    pub action: &'static str,
}

#[derive(Default)]
struct Instruction {
    /// Empty for a word that cannot be decoded.
    syntax: Syntax<'static>,
    operands: Operands,
    reads: RegisterSet,
    writes: RegisterSet,
    control: Control,
}

/// A section of code: a function, with the subroutines that ptxas has put after it.
struct Function {
    target: u32,
    is_kernel: bool,
    attributes: Vec<Attribute>,
    code: Vec<Instruction>,
    graph: Graph,
}

impl Instruction {
    fn decode(table: &Table, word: u128, address: u64) -> Self {
        let control = Control::of(word);
        let Some(Decoded { syntax, .. }) = table.decode(word, address) else {
            return Instruction { control, ..Instruction::default() };
        };
        let mut operands = Operands::of(&syntax);
        if let Some(Value::Register(number)) =
            table.hidden_descriptor(word, &syntax).map(|field| field.read(word, address))
        {
            operands.add_hidden(Role::Address, Register { file: File::Uniform, number: number as u16 }, 2);
        }
        // `@!PT` makes an instruction a no-op, which ptxas uses as padding.
        if matches!(syntax.guard, Some(Guard { predicate: 7, is_negated: true, .. })) {
            operands.registers.clear();
        }
        let mut instruction = Instruction { syntax, operands, control, ..Instruction::default() };
        instruction.reads = instruction.sources().flat_map(Operand::registers).collect();
        instruction.writes = instruction.results().flat_map(Operand::registers).collect();
        instruction
    }

    fn sources(&self) -> impl Iterator<Item = &Operand> {
        self.operands.registers.iter().filter(|operand| operand.role != Role::Result)
    }

    fn results(&self) -> impl Iterator<Item = &Operand> {
        self.operands.registers.iter().filter(|operand| operand.role == Role::Result)
    }

    /// Whether the instruction takes a variable time, and so needs scoreboards.
    fn has_variable_latency(&self, target: u32) -> bool {
        use Unit::*;
        match self.operands.unit {
            _ if self.control.write.is_some() => true,
            Some(Sfu | WideConversion | Shared | Global | Texture | Constant | Other) => true,
            // Most chips share one double-precision unit between warps, and code for sm_80 also runs on those.
            Some(Double) => ![90, 100].contains(&target),
            Some(Mma) => target == 75,
            Some(ToUniform) => target < 90,
            _ => false,
        }
    }

    /// Whether this instruction changes the predicate that guards `other`.
    fn changes_guard_of(&self, other: &Instruction) -> bool {
        let guard = other.operands.registers.first().filter(|operand| operand.role == Role::Guard);
        guard.is_some_and(|guard| self.writes.contains(guard.first))
    }

    /// Whether the two guards are a predicate and its negation.
    fn has_opposite_guard(&self, other: &Instruction) -> bool {
        self.syntax.guard.is_some_and(|own| other.syntax.guard == Some(Guard { is_negated: !own.is_negated, ..own }))
    }
}

/// Decodes those of `sections` that hold code, each with its index.
fn functions(cubin: &Cubin, sections: impl IntoIterator<Item = usize>) -> impl Iterator<Item = (usize, Function)> {
    let target = cubin.header.target();
    let symbols = cubin.symbols();
    let info_sections = attributes::info_sections(cubin);
    sections.into_iter().filter_map(move |index| {
        let table = Table::of(target)?;
        let section = cubin.sections.get(index).filter(|section| section.is_code())?;
        let words = section.data.as_chunks().0.iter().zip((0..).step_by(SIZE as usize));
        let code: Vec<_> =
            words.map(|(&bytes, address)| Instruction::decode(table, u128::from_le_bytes(bytes), address)).collect();
        let attributes =
            info_sections[index].and_then(|info| attributes::read(&cubin.sections[info])).unwrap_or_default();
        let is_kernel = attributes::is_kernel(section, &symbols);
        let graph = Graph::of(&code, &attributes);
        Some((index, Function { target, is_kernel, attributes, code, graph }))
    })
}

/// Checks the code in `sections`, and gives each one's index with its warnings, in the order of the code.
pub fn lint(cubin: &Cubin, sections: impl IntoIterator<Item = usize>) -> impl Iterator<Item = (usize, Vec<Warning>)> {
    functions(cubin, sections).map(|(index, function)| {
        let checks = [alignment::check, parameters::check, unwritten::check, scoreboards::check, stalls::check];
        let mut warnings: Vec<_> = checks.iter().flat_map(|check| check(&function)).collect();
        warnings.sort_by_key(|warning| warning.instruction);
        (index, warnings)
    })
}
