//! Rebases the debug sections that hold code offsets: line tables, call frames, and the registers of variables.

use foldhash::HashMap;
use gimli::{EndianSlice, LittleEndian, Reader, constants as dw};
use lanescope_cubin::elf::{Cubin, Relocation};

use super::{Moves, Rebase};
use crate::diagnostic::Problem;
use crate::lines::{self, LineOperation};
use crate::{number_at, set_number};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

impl Rebase<'_> {
    /// Must run before the relocations are rebased, because they give the old start address of each table.
    pub(super) fn debug_information(&mut self, cubin: &mut Cubin) {
        for index in 0..self.headings.len() {
            let outcome = match cubin.section_name(&cubin.sections[index]) {
                b".debug_line" | b".nv_debug_line_sass" => self.line_table(cubin, index),
                b".debug_frame" => self.frames(cubin, index),
                b".nv_debug_info_reg_sass" => self.register_ranges(cubin, index),
                _ => Some(()),
            };
            if outcome.is_none() {
                self.unproven.push(Problem::new(
                    self.headings[index],
                    "code has moved, and this debug information about it cannot be updated",
                ));
            }
        }
    }

    /// Maps each offset in section `index` that holds an address in moved code to that code's moves and the old
    /// address.
    fn moved_code_addresses(&self, cubin: &Cubin, index: usize) -> HashMap<usize, (&Moves, u64)> {
        let code_addresses = lines::code_addresses(cubin, &self.symbols, index).into_iter();
        code_addresses.filter_map(|(at, (section, offset))| Some((at, (self.moves(section)?, offset)))).collect()
    }

    fn line_table(&self, cubin: &mut Cubin, index: usize) -> Option<()> {
        let code_addresses = self.moved_code_addresses(cubin, index);
        let old = &cubin.sections[index].data;
        // Each entry of `shifts` is an offset in the old table, and how far the bytes from there on have moved.
        let mut new = Vec::new();
        let mut shifts = vec![(0, 0)];
        let mut units = HashMap::default();
        for unit in lines::read(old)? {
            let start = new.len();
            let mut done = unit.bytes.start;
            let mut place = None::<(&Moves, u64)>;
            units.insert(unit.bytes.start, start);
            for inst in &unit.instructions {
                let (advance, opcode) = match inst.operation {
                    LineOperation::Advance(advance) => (advance, None),
                    LineOperation::Special { advance, opcode, .. } => (advance, Some(opcode)),
                    LineOperation::SetAddress => {
                        place = code_addresses.get(&(inst.bytes.end - 8)).copied();
                        (0, None)
                    }
                    LineOperation::EndSequence => {
                        place = None;
                        (0, None)
                    }
                    _ => (0, None),
                };
                let Some((moves, address)) = &mut place else { continue };
                let from = std::mem::replace(address, address.wrapping_add(advance));
                let distance = moves.boundary(*address).wrapping_sub(moves.boundary(from));
                if distance != advance {
                    new.extend(old[done..inst.bytes.start].iter().chain(&[dw::DW_LNS_advance_pc.0]));
                    gimli::leb128::write::unsigned(&mut new, distance / unit.unit_size).ok()?;
                    new.extend(opcode);
                    done = inst.bytes.end;
                    shifts.push((done as u64, new.len().wrapping_sub(done) as u64));
                }
            }
            new.extend(&old[done..unit.bytes.end]);
            let length = new.len() - start - 4;
            set_number(&mut new, start, 4, length as u64);
        }
        // Entries of `.debug_info` refer to their units by offset.
        if units.iter().any(|(old, new)| old != new) && cubin.section_name(&cubin.sections[index]) == b".debug_line" {
            retarget_units(cubin, &units)?;
        }
        cubin.sections[index].data = new;
        for table in cubin.sections.iter_mut().filter(|table| table.info == index as u64) {
            let shift = |offset| shifts[shifts.partition_point(|&(from, _)| from <= offset) - 1].1;
            let moved =
                |entry: Relocation| Relocation { offset: entry.offset.wrapping_add(shift(entry.offset)), ..entry };
            table.relocations().into_iter().for_each(|all| table.set_relocations(all.into_iter().map(moved)));
        }
        Some(())
    }

    /// Rebases `.debug_frame` in place. An entry's address range has 64 bits and each advance keeps its width, so
    /// nothing changes size.
    fn frames(&self, cubin: &mut Cubin, index: usize) -> Option<()> {
        /// NVIDIA's frames count code in words.
        const UNIT: u64 = 4;
        const HEADER: usize = 12;
        let code_addresses = self.moved_code_addresses(cubin, index);
        let old = cubin.sections[index].data.clone();
        let data = &mut cubin.sections[index].data;
        let mut start = 0;
        while start < old.len() {
            let length =
                number_at(&old, start + 4, 8).filter(|_| number_at(&old, start, 4) == Some(u32::MAX.into()))?;
            let body = start + HEADER;
            let end = (start + HEADER).checked_add(length as usize)?;
            start = end;
            let is_cie = number_at(&old, body, 8)? == u64::MAX;
            if is_cie {
                continue;
            }
            let Some(&(moves, mut address)) = code_addresses.get(&(body + 8)) else { continue };
            let distance =
                |from: u64, size: u64| moves.boundary(from.wrapping_add(size)).wrapping_sub(moves.boundary(from));
            set_number(data, body + 16, 8, distance(address, number_at(&old, body + 16, 8)?));
            let whole = Bytes::new(&old, LittleEndian);
            let mut instructions = Bytes::new(old.get(body + 24..end)?, LittleEndian);
            while let Ok(opcode) = instructions.read_u8() {
                let at = instructions.offset_from(whole);
                if let Some(size) = frame_advance(&mut instructions, opcode)? {
                    // A backward advance is encoded as a sum that wraps.
                    let advance = (number_at(&old, at, size)? * UNIT) as i32 as u64;
                    let units = distance(address, advance) as u32 as u64 / UNIT;
                    set_number(data, at, size, Some(units).filter(|units| units >> (8 * size) == 0)?);
                    address = address.wrapping_add(advance);
                }
            }
        }
        Some(())
    }

    /// Rebases `.nv_debug_info_reg_sass`. For each function it has a name and a count of entries. An entry is a word, a
    /// name, a register, a start and an end.
    fn register_ranges(&self, cubin: &mut Cubin, index: usize) -> Option<()> {
        let functions: HashMap<_, _> =
            cubin.symbol_names().into_iter().map(<[u8]>::to_vec).zip(&self.symbols).collect();
        let old = cubin.sections[index].data.clone();
        let whole = Bytes::new(&old, LittleEndian);
        let mut rest = whole;
        while !rest.is_empty() {
            let function = functions.get(rest.read_null_terminated_slice().ok()?.slice());
            let moves = function.and_then(|function| self.moves(function.section.into()));
            for _ in 0..rest.read_u32().ok()? {
                rest.skip(4).and_then(|()| rest.read_null_terminated_slice()).and_then(|_| rest.skip(4)).ok()?;
                for _ in 0..2 {
                    let at = rest.offset_from(whole);
                    let offset = u64::from(rest.read_u32().ok()?);
                    set_number(
                        &mut cubin.sections[index].data,
                        at,
                        4,
                        moves.map_or(offset, |moves| moves.boundary(offset)),
                    );
                }
            }
        }
        Some(())
    }
}

/// Skips the operands of a call frame instruction. If it is an advance, returns the size of its operand.
fn frame_advance(instructions: &mut Bytes, opcode: u8) -> Option<Option<usize>> {
    let (numbers, has_block) = match gimli::DwCfa(opcode) {
        dw::DW_CFA_advance_loc1 | dw::DW_CFA_advance_loc2 | dw::DW_CFA_advance_loc4 => {
            let size = 1 << (opcode - dw::DW_CFA_advance_loc1.0);
            return instructions.skip(size).ok().map(|()| Some(size));
        }
        dw::DW_CFA_nop | dw::DW_CFA_remember_state | dw::DW_CFA_restore_state | gimli::DwCfa(0xc0..) => (0, false),
        dw::DW_CFA_restore_extended | dw::DW_CFA_undefined | dw::DW_CFA_same_value | gimli::DwCfa(0x80..) => (1, false),
        dw::DW_CFA_def_cfa_register | dw::DW_CFA_def_cfa_offset | dw::DW_CFA_def_cfa_offset_sf => (1, false),
        dw::DW_CFA_offset_extended | dw::DW_CFA_register | dw::DW_CFA_def_cfa | dw::DW_CFA_offset_extended_sf => {
            (2, false)
        }
        dw::DW_CFA_def_cfa_sf | dw::DW_CFA_val_offset | dw::DW_CFA_val_offset_sf => (2, false),
        dw::DW_CFA_def_cfa_expression => (0, true),
        dw::DW_CFA_expression | dw::DW_CFA_val_expression => (1, true),
        _ => return None,
    };
    (0..numbers).try_for_each(|_| instructions.skip_leb128()).ok()?;
    let length = if has_block { instructions.read_uleb128().ok()? } else { 0 };
    instructions.skip(length as usize).ok().map(|()| None)
}

/// Makes each compilation unit refer to the new offset of its line table.
fn retarget_units(cubin: &mut Cubin, tables: &HashMap<usize, usize>) -> Option<()> {
    let (Some(info), Some(abbreviations)) = (cubin.find(b".debug_info"), cubin.find(b".debug_abbrev")) else {
        return Some(());
    };
    let old = cubin.sections[info].data.clone();
    let mut units = gimli::DebugInfo::new(&old, LittleEndian).units();
    let mut changes = Vec::new();
    while let Some(unit) = units.next().ok()? {
        let abbreviations =
            unit.abbreviations(&gimli::DebugAbbrev::new(&cubin.sections[abbreviations].data, LittleEndian)).ok()?;
        let mut entries = unit.entries_raw(&abbreviations, None).ok()?;
        for specification in entries.read_abbreviation().ok().flatten()?.attributes() {
            let at = unit.offset().0 + entries.next_offset().0;
            if entries.read_attribute(*specification).ok()?.name() == dw::DW_AT_stmt_list {
                changes.push((at, *tables.get(&(number_at(&old, at, 4)? as usize))?));
            }
        }
    }
    changes.into_iter().for_each(|(at, offset)| set_number(&mut cubin.sections[info].data, at, 4, offset as u64));
    Some(())
}
