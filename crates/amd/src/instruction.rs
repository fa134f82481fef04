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
pub enum Place {
    /// The first of as many as the type takes.
    Register(u16),
    Constant(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub place: Place,
    pub ty: Type,
    /// For each half of a packed result, or in the first for any other: whether it is in the upper 16 bits, and negated.
    pub is_high: [bool; 2],
    pub is_negated: [bool; 2],
    pub is_absolute: bool,
}

impl Operand {
    pub fn new(place: Place, ty: Type) -> Self {
        Operand { place, ty, is_high: [false; 2], is_negated: [false; 2], is_absolute: false }
    }

    pub fn register(number: u16, ty: Type) -> Self {
        Operand::new(Place::Register(number), ty)
    }

    pub fn registers(&self) -> std::ops::Range<u16> {
        match self.place {
            Place::Register(first) if first != NULL => first..first + self.ty.words(),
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

/// How the first source comes from other lanes.
#[derive(Clone, Copy, Debug)]
pub enum Swizzle {
    /// DPP16, with a bit for each row and then for each bank that is written.
    Rows { control: u32, enabled: u32, zeroes_missing: bool, reads_inactive: bool },
    /// DPP8, with three bits for each lane of eight.
    Eights { lanes: u32, reads_inactive: bool },
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    /// In bytes.
    pub size: u64,
    pub(crate) opcode: &'static Opcode,
    pub(crate) results: Vec<Operand>,
    pub(crate) sources: Vec<Operand>,
    /// An offset, or whatever else the instruction holds beside its operands.
    pub(crate) immediate: i64,
    pub(crate) segment: Option<Segment>,
    /// The bits `glc` and `dlc`, which atomic and volatile accesses have.
    pub(crate) is_coherent: bool,
    pub(crate) is_volatile: bool,
    pub(crate) clamps: bool,
    /// The result is multiplied by 1, 2, 4 or a half.
    pub(crate) scale: u32,
    pub(crate) swizzle: Option<Swizzle>,
    /// The second half of a dual instruction.
    pub(crate) twin: Option<Box<Instruction>>,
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

    /// Where it branches to.
    pub(crate) fn target(&self) -> Option<u64> {
        self.stem()
            .split('_')
            .next()
            .filter(|stem| stem.ends_with("branch"))
            .map(|_| self.end().wrapping_add_signed(4 * self.immediate))
    }

    pub(crate) fn can_go_on(&self) -> bool {
        !matches!(self.stem(), "branch" | "endpgm" | "setpc" | "code_end" | "sethalt")
    }

    /// The registers that it may change.
    pub(crate) fn written(&self) -> impl Iterator<Item = u16> {
        let named =
            self.results.iter().chain(self.twin.iter().flat_map(|twin| &twin.results)).flat_map(Operand::registers);
        let others = match self.stem() {
            "swappc" => V0..V0 + crate::lower::PASSED_VECTORS,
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
        self.twin.iter().try_for_each(|twin| write!(f, " :: {twin}"))
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (file, first) = match (self.place, self.ty.words()) {
            (Place::Constant(bits), _) => return write!(f, "{bits:#x}"),
            (Place::Register(first @ V0..), _) => ('v', first - V0),
            (Place::Register(first @ ..VCC), _) => ('s', first),
            (Place::Register(special), _) => {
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
