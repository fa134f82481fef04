//! A decoded instruction.

use std::fmt;

use crate::table::{Family, Opcode, Type};

/// Registers are numbered as operands are encoded.
pub const VCC: u16 = 106;
pub const NULL: u16 = 124;
pub const M0: u16 = 125;
pub const EXEC: u16 = 126;
pub const SCC: u16 = 253;
pub const V0: u16 = 256;
pub const REGISTERS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// The first register of the operand, whose type says how many there are.
    Register(u16),
    Constant(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub location: Location,
    pub ty: Type,
    /// Whether the operand is the upper 16 bits of its register. Here and in `is_negated`, a packed instruction has an
    /// entry for each half of its result, and any other uses the first entry.
    pub is_high: [bool; 2],
    pub is_negated: [bool; 2],
    pub is_absolute: bool,
}

impl Operand {
    pub fn new(location: Location, ty: Type) -> Self {
        Operand { location, ty, is_high: [false; 2], is_negated: [false; 2], is_absolute: false }
    }

    pub fn register(number: u16, ty: Type) -> Self {
        Operand::new(Location::Register(number), ty)
    }

    pub fn registers(&self) -> std::ops::Range<u16> {
        match self.location {
            Location::Register(first) if first != NULL => first..first + self.ty.words(),
            _ => 0..0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Flat,
    Scratch,
    Global,
}

/// Data-parallel primitives (DPP): how the first source is read from another lane.
#[derive(Clone, Copy, Debug)]
pub enum Dpp {
    /// `enabled` has the bank mask in its low four bits, and the row mask above them.
    Dpp16 { control: u32, enabled: u32, zeroes_missing: bool, reads_inactive: bool },
    /// `lanes` has a 3-bit lane selector for each lane in a group of eight.
    Dpp8 { lanes: u32, reads_inactive: bool },
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    /// The encoded size in bytes.
    pub size: u64,
    pub(crate) opcode: &'static Opcode,
    pub(crate) results: Vec<Operand>,
    pub(crate) sources: Vec<Operand>,
    /// An offset, or whatever else the instruction holds beside its operands.
    pub(crate) immediate: i64,
    pub(crate) segment: Option<Segment>,
    /// The `glc` bit. In a load it asks for coherence, and in an atomic for the old value.
    pub(crate) is_coherent: bool,
    /// The `dlc` bit, which volatile accesses have.
    pub(crate) is_volatile: bool,
    pub(crate) clamps: bool,
    /// The output modifier (`omod`): 0 to 3 multiply the result by 1, 2, 4 and 0.5.
    pub(crate) scale: u32,
    pub(crate) dpp: Option<Dpp>,
    /// The second operation of a dual-issue (VOPD) instruction.
    pub(crate) dual_half: Option<Box<Instruction>>,
}

impl Instruction {
    pub fn name(&self) -> String {
        let prefix = match (self.opcode.family, self.segment) {
            (_, Some(Segment::Flat)) => "flat",
            (_, Some(Segment::Scratch)) => "scratch",
            (_, Some(Segment::Global)) => "global",
            (Family::Ds, _) => "ds",
            (Family::Buffer, _) => "buffer",
            (Family::Vopd, _) => "v_dual",
            _ if self.is_scalar() => "s",
            _ => "v",
        };
        let name = format!("{prefix}_{}", self.opcode.name);
        if self.is_comparison_into_exec() { name.replace("cmp", "cmpx") } else { name }
    }

    /// The mnemonic without its prefix and its type suffixes: `and_saveexec` for `s_and_saveexec_b32`.
    pub(crate) fn stem(&self) -> &'static str {
        &self.opcode.stem
    }

    pub(crate) fn is_scalar(&self) -> bool {
        use Family::{Smem, Sop1, Sop2, Sopc, Sopk, Sopp};
        matches!(self.opcode.family, Sop1 | Sop2 | Sopk | Sopc | Sopp | Smem)
    }

    pub(crate) fn is_comparison_into_exec(&self) -> bool {
        self.opcode.family == Family::Vopc && self.immediate != 0
    }

    pub(crate) fn end(&self) -> u64 {
        self.address + self.size
    }

    /// The target address, if this is a branch.
    pub(crate) fn target(&self) -> Option<u64> {
        self.stem()
            .split('_')
            .next()
            .filter(|stem| stem.ends_with("branch"))
            .map(|_| self.end().wrapping_add_signed(4 * self.immediate))
    }

    pub(crate) fn can_fall_through(&self) -> bool {
        !matches!(self.stem(), "branch" | "endpgm" | "setpc" | "code_end" | "sethalt")
    }

    /// The registers that the instruction may write.
    pub(crate) fn written(&self) -> impl Iterator<Item = u16> {
        let named = self
            .results
            .iter()
            .chain(self.dual_half.iter().flat_map(|dual_half| &dual_half.results))
            .flat_map(Operand::registers);
        let others = match self.stem() {
            "swappc" => V0..V0 + crate::lower::ARGUMENT_VGPRS,
            "movreld" if self.is_scalar() => 0..VCC,
            "movreld" | "movrelsd" => V0..REGISTERS as u16,
            "swap" => self.sources[0].registers(),
            stem if stem.ends_with("exec") => EXEC..EXEC + 1,
            _ => 0..0,
        };
        let sets_scc = matches!(self.opcode.family, Family::Sop1 | Family::Sop2 | Family::Sopk | Family::Sopc);
        named.chain(others).chain(sets_scc.then_some(SCC))
    }
}

/// The name and the operands, without modifiers.
impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let results = self.results.iter().filter(|_| !self.is_comparison_into_exec());
        // A dual instruction does not name its condition.
        let is_implied = self.opcode.family == Family::Vopd && self.stem() == "cndmask";
        let operands: Vec<_> = results
            .chain(&self.sources[..self.sources.len() - usize::from(is_implied)])
            .map(Operand::to_string)
            .collect();
        write!(f, "{} {}", self.name(), operands.join(", "))?;
        self.dual_half.iter().try_for_each(|dual_half| write!(f, " :: {dual_half}"))
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (file, first) = match (self.location, self.ty.words()) {
            (Location::Constant(bits), _) => return write!(f, "{bits:#x}"),
            (Location::Register(first @ V0..), _) => ('v', first - V0),
            (Location::Register(first @ ..VCC), _) => ('s', first),
            (Location::Register(special), _) => {
                let names = [
                    (VCC, "vcc_lo"),
                    (VCC + 1, "vcc_hi"),
                    (NULL, "null"),
                    (M0, "m0"),
                    (EXEC, "exec_lo"),
                    (EXEC + 1, "exec_hi"),
                    (SCC, "scc"),
                ];
                return f
                    .write_str(names.iter().find(|(number, _)| *number == special).map_or("ttmp", |(_, name)| name));
            }
        };
        match self.ty.words() {
            1 => write!(f, "{file}{first}"),
            words => write!(f, "{file}[{first}:{}]", first + words - 1),
        }
    }
}
