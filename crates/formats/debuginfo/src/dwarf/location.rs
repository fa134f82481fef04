//! Decodes a variable's location. PTX numbers a register by the letters of its name, which no general decoder accepts.

use gimli::{AttributeValue, DwOp, LittleEndian, Reader, constants as dw};

use super::entries::{Bytes, Entry};
use super::sections::Sections;
use crate::{Code, EVERYWHERE, Location};

/// `DW_AT_address_class` of a variable in a register.
const REGISTER_CLASS: u64 = 2;
const MAX_PIECE: u64 = 1 << 12;

/// A variable's location in each range of code, or `None` if the description is damaged or not understood.
pub fn locations(variable: Entry) -> Option<Vec<(Code, Location)>> {
    if let Some(value) = variable.number(dw::DW_AT_const_value) {
        return Some(vec![(EVERYWHERE, Location::Constant(value))]);
    }
    let decoder = Decoder {
        sections: variable.sections(),
        is_in_register: variable.number(dw::DW_AT_address_class).is_none_or(|class| class == REGISTER_CLASS)
            && !is_record(variable),
    };
    match variable.own(dw::DW_AT_location) {
        None => Some(Vec::new()),
        Some(AttributeValue::Block(bytes) | AttributeValue::Exprloc(gimli::Expression(bytes))) => {
            Some(decoder.expression(bytes)?.map(|location| (EVERYWHERE, location)).into_iter().collect())
        }
        Some(_) => decoder.list(variable.number(dw::DW_AT_location)?),
    }
}

fn is_record(variable: Entry) -> bool {
    const MAX_ALIASES: usize = 32;
    let types = std::iter::successors(variable.reference(dw::DW_AT_type), |ty| ty.reference(dw::DW_AT_type));
    let is_alias = |tag: &_| matches!(*tag, dw::DW_TAG_typedef | dw::DW_TAG_const_type | dw::DW_TAG_volatile_type);
    let tag = types.take(MAX_ALIASES).map(Entry::tag).find(|tag| !is_alias(tag));
    matches!(tag, Some(dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type))
}

struct Decoder<'s> {
    sections: &'s Sections<'s>,
    is_in_register: bool,
}

impl Decoder<'_> {
    fn list(&self, offset: u64) -> Option<Vec<(Code, Location)>> {
        let mut bytes = Bytes::new(self.sections.get(".debug_loc").get(offset as usize..)?, LittleEndian);
        let mut list: Vec<(Code, Location)> = Vec::new();
        loop {
            let start = u32::try_from(bytes.read_u64().ok()?).ok()?;
            let end = u32::try_from(bytes.read_u64().ok()?).ok()?;
            let code = start..end;
            if code == (0..0) {
                return Some(list);
            }
            let length = bytes.read_u16().ok()?;
            let Some(location) = self.expression(bytes.split(length.into()).ok()?).flatten() else { continue };
            match (list.last_mut(), location) {
                _ if code.is_empty() => {}
                (Some((last, same)), location) if last.end == code.start && *same == location => last.end = code.end,
                (_, location) => list.push((code, location)),
            }
        }
    }

    /// Decodes a DWARF expression. Returns `None` if it is not understood, and `Some(None)` if it gives no location.
    fn expression(&self, mut bytes: Bytes) -> Option<Option<Location>> {
        let mut top = None;
        let mut pieces = Vec::new();
        while let Ok(operation) = bytes.read_u8().map(DwOp) {
            top = match (operation, top) {
                (dw::DW_OP_regx, None) => Some(Location::Register(register(&mut bytes)?)),
                (dw::DW_OP_bregx, None) => match (register(&mut bytes)?, bytes.read_sleb128().ok()?) {
                    // The back end for sm_100 writes this for a value that is in the register itself.
                    (register, 0) if self.is_in_register => Some(Location::Register(register)),
                    (register, offset) => Some(Location::Indirect { register, offset }),
                },
                (dw::DW_OP_addr, None) => {
                    let (symbol, offset) = self.sections.symbol_at(bytes.read_u64().ok()?)?;
                    Some(Location::Memory { symbol: symbol.to_owned(), offset })
                }
                (dw::DW_OP_plus_uconst, Some(Location::Memory { symbol, offset })) => {
                    Some(Location::Memory { symbol, offset: offset.checked_add_unsigned(bytes.read_uleb128().ok()?)? })
                }
                (dw::DW_OP_constu, None) => Some(Location::Constant(bytes.read_uleb128().ok()?)),
                (dw::DW_OP_consts, None) => Some(Location::Constant(bytes.read_sleb128().ok()? as u64)),
                (DwOp(code), None) if (dw::DW_OP_lit0.0..=dw::DW_OP_lit31.0).contains(&code) => {
                    Some(Location::Constant((code - dw::DW_OP_lit0.0).into()))
                }
                (dw::DW_OP_stack_value, value @ Some(Location::Register(_) | Location::Constant(_))) => value,
                (dw::DW_OP_piece, piece) => {
                    pieces.push((piece, bytes.read_uleb128().ok().filter(|&size| size <= MAX_PIECE)? as u32));
                    None
                }
                _ => return None,
            };
        }
        Some(if pieces.is_empty() { top } else { Some(Location::Pieces(pieces)) })
    }
}

/// Reads a register's name from a ULEB128 number. The first letter is the most significant byte, and there can be more
/// than eight.
fn register(bytes: &mut Bytes) -> Option<String> {
    let mut number = 0_u128;
    for shift in (0..u128::BITS).step_by(7) {
        let byte = bytes.read_u8().ok()?;
        number |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return String::from_utf8(number.to_be_bytes().into_iter().skip_while(|&byte| byte == 0).collect()).ok();
        }
    }
    None
}
