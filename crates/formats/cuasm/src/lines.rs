//! Parses the programs of a DWARF line table, and keeps the byte range of each instruction so that it can be rewritten.

use std::ops::Range;

use foldhash::HashMap;
use gimli::{EndianSlice, LittleEndian, Reader, constants as dw};
use lanescope_cubin::elf::{Cubin, Symbol};

use crate::names::R_CUDA_64;
use crate::number_at;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Unit<'a> {
    pub bytes: Range<usize>,
    /// Each file's directory and name. The first file has number 1.
    pub files: Vec<(&'a [u8], &'a [u8])>,
    pub unit_size: u64,
    pub instructions: Vec<LineInstruction>,
}

pub struct LineInstruction {
    pub bytes: Range<usize>,
    pub operation: LineOperation,
}

#[derive(Clone, Copy)]
pub enum LineOperation {
    /// Sets the address, which is in the instruction's last eight bytes and is completed by a relocation.
    SetAddress,
    /// Advances the address by this many bytes.
    Advance(u64),
    /// Advances the address, changes the line and adds a row. `opcode` is the special opcode that does the same without
    /// advancing.
    Special {
        advance: u64,
        lines: i64,
        opcode: u8,
    },
    Row,
    AdvanceLine(i64),
    SetFile(u64),
    EndSequence,
    Other,
}

/// Parses a line table. Returns `None` if it is damaged, or of a version that NVIDIA's tools do not write.
pub fn read(section: &[u8]) -> Option<Vec<Unit<'_>>> {
    let whole = Bytes::new(section, LittleEndian);
    let mut units = Vec::new();
    let mut rest = whole;
    while !rest.is_empty() {
        let start = rest.offset_from(whole);
        let length = rest.read_u32().ok()?;
        let body = rest.split(length as usize).ok()?;
        units.push(unit(whole, body, start..rest.offset_from(whole)).ok()?);
    }
    Some(units)
}

fn unit<'a>(whole: Bytes<'a>, mut body: Bytes<'a>, bytes: Range<usize>) -> gimli::Result<Unit<'a>> {
    let version = body.read_u16()?;
    let header_length = body.read_u32()?;
    let mut header = body.split(header_length as usize)?;
    let [unit_size, _, line_base, line_range, first_special] = header.read_u8_array()?;
    if !(2..=3).contains(&version) || unit_size == 0 || line_range == 0 || first_special == 0 {
        return Err(gimli::Error::UnknownVersion(version.into()));
    }
    let operand_counts = header.split(usize::from(first_special) - 1)?.slice();
    let mut folders = vec![&[][..]];
    let mut files = Vec::new();
    while let folder @ [_, ..] = header.read_null_terminated_slice()?.slice() {
        folders.push(folder);
    }
    while let name @ [_, ..] = header.read_null_terminated_slice()?.slice() {
        let [folder, ..] = [header.read_uleb128()?, header.read_uleb128()?, header.read_uleb128()?];
        files.push((folders.get(folder as usize).copied().unwrap_or_default(), name));
    }

    let unit_size = u64::from(unit_size);
    let mut instructions = Vec::new();
    let special = |opcode: u8| {
        let advance = (opcode - first_special) / line_range;
        let lines = (opcode - first_special) % line_range;
        (u64::from(advance) * unit_size, i64::from(line_base as i8) + i64::from(lines), first_special + lines)
    };
    while !body.is_empty() {
        let start = body.offset_from(whole);
        let opcode = body.read_u8()?;
        let operation = match gimli::DwLns(opcode) {
            _ if opcode >= first_special => {
                let (advance, lines, opcode) = special(opcode);
                LineOperation::Special { advance, lines, opcode }
            }
            gimli::DwLns(0) => {
                let length = body.read_uleb128()?;
                match (gimli::DwLne(body.split(length as usize)?.read_u8()?), length) {
                    (dw::DW_LNE_set_address, 9) => LineOperation::SetAddress,
                    (dw::DW_LNE_end_sequence, _) => LineOperation::EndSequence,
                    _ => LineOperation::Other,
                }
            }
            dw::DW_LNS_copy => LineOperation::Row,
            dw::DW_LNS_advance_pc => LineOperation::Advance(body.read_uleb128()?.wrapping_mul(unit_size)),
            dw::DW_LNS_const_add_pc => LineOperation::Advance(special(u8::MAX).0),
            dw::DW_LNS_fixed_advance_pc => LineOperation::Advance(body.read_u16()?.into()),
            dw::DW_LNS_advance_line => LineOperation::AdvanceLine(body.read_sleb128()?),
            dw::DW_LNS_set_file => LineOperation::SetFile(body.read_uleb128()?),
            _ => (0..operand_counts[usize::from(opcode) - 1])
                .try_for_each(|_| body.skip_leb128())
                .map(|()| LineOperation::Other)?,
        };
        instructions.push(LineInstruction { bytes: start..body.offset_from(whole), operation });
    }
    Ok(Unit { bytes, files, unit_size, instructions })
}

/// Maps each offset in section `index` that has a 64-bit address relocation to the target's section and offset.
pub fn code_addresses(cubin: &Cubin, symbols: &[Symbol], index: usize) -> HashMap<usize, (usize, u64)> {
    let tables = cubin.sections.iter().filter(|table| table.info == index as u64);
    let relocations = tables
        .flat_map(|table| table.relocations().into_iter().flatten().map(move |entry| (table.has_addends(), entry)));
    let code_addresses =
        relocations.filter(|(_, relocation)| relocation.kind == R_CUDA_64).filter_map(|(has_addend, relocation)| {
            let symbol = symbols.get(relocation.symbol as usize)?;
            let at = relocation.offset as usize;
            let addend =
                if has_addend { relocation.addend as u64 } else { number_at(&cubin.sections[index].data, at, 8)? };
            Some((at, (symbol.section.into(), symbol.value.wrapping_add(addend))))
        });
    code_addresses.collect()
}
