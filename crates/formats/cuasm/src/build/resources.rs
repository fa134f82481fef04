//! Makes a function declare the registers, barriers and the like that its code now uses.

use foldhash::HashMap;
use lanescope_cubin::elf::Cubin;
use lanescope_sass::Value;

use super::code::Assembled;
use crate::attributes::{self, Attribute, EIATTR_CTAIDZ_USED, EIATTR_NUM_BARRIERS, EIATTR_REGCOUNT};
use crate::operands::{File, Operands};

/// The hardware keeps two registers beyond those that the code names.
const RESERVED: u64 = 2;
pub const MAX_REGISTERS: u64 = 255;
/// The position of the barrier count in a section's flags, in the old file layout.
const BARRIER_SHIFT: u64 = 20;

#[derive(Default)]
pub struct Resources<'t> {
    /// The register count, with the text of the instruction that needs the most.
    pub registers: (u64, &'t str),
    pub barriers: u32,
    pub reads_block_z: bool,
}

impl<'t> Resources<'t> {
    pub fn of(code: &[Assembled<'t>]) -> Self {
        let mut used = Resources::default();
        for Assembled { syntax, line, .. } in code {
            for operand in Operands::of(syntax).registers.iter().filter(|operand| operand.first.file == File::General) {
                let count = u64::from(operand.first.number + operand.count) + RESERVED;
                used.registers = if count > used.registers.0 { (count, line.text) } else { used.registers };
            }
            if let ("BAR", Some(Value::Hex(number))) = (syntax.mnemonic, syntax.atoms.first().map(|atom| atom.value)) {
                used.barriers = used.barriers.max(number as u32 + 1);
            }
            used.reads_block_z |= syntax.has("SR_CTAID.Z");
        }
        used
    }
}

/// Stores register counts in section headers and attributes. Each of `counts` is a code section's index and its count.
pub fn set_register_counts(cubin: &mut Cubin, counts: &[(usize, u32)]) {
    let by_symbol: HashMap<_, _> =
        counts.iter().map(|&(index, count)| (attributes::function_of(&cubin.sections[index]), count)).collect();
    for &(index, count) in counts {
        let info = &mut cubin.sections[index].info;
        *info = if *info >> 24 == 0 { *info } else { *info & 0xff_ffff | u64::from(count) << 24 };
    }
    for section in &mut cubin.sections {
        let Some(mut all) = attributes::read(section) else { continue };
        for attribute in all.iter_mut().filter(|attribute| attribute.code == EIATTR_REGCOUNT) {
            if let [symbol, count, ..] = &mut attribute.values[..] {
                *count = by_symbol.get(symbol).copied().unwrap_or(*count);
            }
        }
        attributes::write(section, &all);
    }
}

/// Declares the barriers of code section `index`, and its use of `%ctaid.z`. `info` is the section with its attributes.
/// Returns whether the barrier count had to be raised.
pub fn declare(cubin: &mut Cubin, index: usize, info: Option<usize>, used: &Resources, barriers: Option<u32>) -> bool {
    let Some((info, mut attrs)) = info.and_then(|info| Some((info, attributes::read(&cubin.sections[info])?))) else {
        return false;
    };
    let is_old = !cubin.header.has_new_layout();
    let flags = &mut cubin.sections[index].flags;
    let listed = attrs.iter().position(|attribute| attribute.code == EIATTR_NUM_BARRIERS);
    let in_flags = (*flags >> BARRIER_SHIFT & 31) as u32;
    let before = listed.and_then(|at| attrs[at].values.first().copied()).unwrap_or(in_flags);
    let declared = barriers.unwrap_or(before);
    match (declared.max(used.barriers), listed) {
        (count, _) if count == before => {}
        (count, Some(at)) => attrs[at].values = vec![count],
        (count, None) if is_old => *flags = *flags & !(31 << BARRIER_SHIFT) | u64::from(count) << BARRIER_SHIFT,
        (count, None) => attrs.push(Attribute { format: 2, code: EIATTR_NUM_BARRIERS, values: vec![count] }),
    }
    if used.reads_block_z && attrs.iter().all(|attribute| attribute.code != EIATTR_CTAIDZ_USED) {
        attrs.push(Attribute { format: 1, code: EIATTR_CTAIDZ_USED, values: vec![0] });
    }
    attributes::write(&mut cubin.sections[info], &attrs);
    used.barriers > declared
}
