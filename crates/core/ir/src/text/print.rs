//! From the IR to text. It prints malformed IR too, since that is when the text is needed most.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

use super::spelling::Spelled;
use crate::{BasicBlock, BlockId, Class, Function, Input, Inst, InstKind, Kernel, Reg, Terminator};

/// Constants up to this are printed in decimal.
const LARGEST_DECIMAL: u64 = 1 << 16;

fn spell(value: &impl Spelled, separator: &str) -> String {
    let mut words = Vec::new();
    value.write("", &mut words);
    words.join(separator)
}

macro_rules! display_as_mnemonic {
    ($($type:ty),*) => {$(
        impl Display for $type {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result {
                f.write_str(&spell(self, "."))
            }
        }
    )*};
}

display_as_mnemonic!(Class, Input, InstKind, Terminator);

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for BlockId {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "kernel {}", spell(self, " "))?;
        self.shared_variables.iter().try_for_each(|variable| writeln!(f, "shared {}", spell(variable, " ")))?;
        self.functions.iter().try_for_each(|function| write!(f, "\n{function}"))
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let printer = Printer::new(self);
        writeln!(f, "function {}", spell(self, " "))?;
        for &parameter in &self.parameters {
            writeln!(f, "    {} = parameter", printer.definition(parameter))?;
        }
        for (reg, input) in self.inputs.iter().filter(|(reg, _)| !printer.constants.contains_key(reg)) {
            writeln!(f, "    {} = input {input}", printer.definition(*reg))?;
        }
        for reg in never_written(self) {
            writeln!(f, "    {} = uninitialized", printer.definition(reg))?;
        }
        for (id, block) in (0..).map(BlockId).zip(&self.blocks) {
            writeln!(f, "{id}:")?;
            block.body.iter().try_for_each(|inst| printer.inst(f, inst, &[]))?;
            printer.inst(f, &block.terminator, &block.successors)?;
        }
        Ok(())
    }
}

/// The registers that a function has and reads, but gives no value.
fn never_written(function: &Function) -> Vec<Reg> {
    let insts = || function.blocks.iter().flat_map(BasicBlock::registers);
    let given = function.inputs.iter().map(|(reg, _)| reg).chain(&function.parameters);
    let mut seen: HashSet<Reg> = given.chain(insts().flat_map(|(_, results)| results)).copied().collect();
    let read = insts().flat_map(|(operands, _)| operands).copied();
    read.filter(|&reg| reg.index() < function.classes.len() && seen.insert(reg)).collect()
}

struct Printer<'a> {
    classes: &'a [Class],
    /// The registers that hold constants, which are printed where they are used.
    constants: HashMap<Reg, u64>,
}

impl<'a> Printer<'a> {
    fn new(function: &'a Function) -> Self {
        let constant = |&(reg, input)| if let Input::Constant(value) = input { Some((reg, value)) } else { None };
        Printer { classes: &function.classes, constants: function.inputs.iter().filter_map(constant).collect() }
    }

    fn class(&self, reg: Reg) -> String {
        self.classes.get(reg.index()).map_or_else(|| "?".to_owned(), Class::to_string)
    }

    fn definition(&self, reg: Reg) -> String {
        format!("{reg}: {}", self.class(reg))
    }

    fn operand(&self, reg: Reg) -> String {
        match self.constants.get(&reg) {
            Some(value @ ..=LARGEST_DECIMAL) => format!("{value}_{}", self.class(reg)),
            Some(value) => format!("{value:#x}_{}", self.class(reg)),
            None => reg.to_string(),
        }
    }

    fn inst(&self, f: &mut Formatter, inst: &Inst<impl Display>, successors: &[BlockId]) -> fmt::Result {
        let list = |before: &str, items: Vec<String>, after: &str| {
            if items.is_empty() { String::new() } else { format!("{before}{}{after}", items.join(", ")) }
        };
        let results = list("", inst.results.iter().map(|&reg| self.definition(reg)).collect(), " = ");
        let operands = list(" ", inst.operands.iter().map(|&reg| self.operand(reg)).collect(), "");
        let successors = list(" -> ", successors.iter().map(BlockId::to_string).collect(), "");
        write!(f, "    {results}{}{operands}{successors}", inst.kind)?;
        match inst.position.assembly_line {
            0 => writeln!(f),
            line => writeln!(f, " @{line}"),
        }
    }
}
