//! Writes the DWARF entries for types, nested in those for their namespaces and classes.

use gimli::write::{AttributeValue, UnitEntryId};
use gimli::{DwTag, constants as dw};

use super::Writer;
use crate::dwarf::MODIFIERS;
use crate::spelling::{ANONYMOUS, parts};
use crate::{Kind, Modifier, Record, TypeId};

fn tag(kind: &Kind) -> DwTag {
    match kind {
        Kind::Void | Kind::Unknown => dw::DW_TAG_unspecified_type,
        Kind::Base { .. } => dw::DW_TAG_base_type,
        Kind::Modified(modifier, _) => {
            MODIFIERS.iter().find(|(_, known)| known == modifier).map_or(dw::DW_TAG_const_type, |(tag, _)| *tag)
        }
        Kind::Typedef(_) => dw::DW_TAG_typedef,
        Kind::Array { .. } => dw::DW_TAG_array_type,
        Kind::Enum { .. } => dw::DW_TAG_enumeration_type,
        Kind::Record(Record { is_union: true, .. }) => dw::DW_TAG_union_type,
        Kind::Record(_) => dw::DW_TAG_structure_type,
        Kind::Function { .. } => dw::DW_TAG_subroutine_type,
    }
}

impl Writer<'_> {
    pub fn add_types(&mut self) {
        let types = &self.program.types;
        let mut order: Vec<_> = types.ids().map(|id| (parts(&types[id].name), id)).collect();
        // A class must exist before those nested in it, or it would be taken for a namespace.
        order.sort_by_key(|(parts, id)| (parts.len(), *id));
        self.types = vec![self.dwarf.unit.root(); types.len()];
        for (parts, id) in order {
            let (parent, name) = self.parent_and_name(parts);
            let kind = &types[id].kind;
            let entry =
                self.add(parent, tag(kind), if matches!(kind, Kind::Unknown) { "<unknown type>" } else { &name });
            if matches!(kind, Kind::Record(_)) {
                self.scopes.entry((parent, name)).or_insert(entry);
            }
            self.types[id.0] = entry;
        }
        types.ids().for_each(|id| self.describe(id));
    }

    /// The parent entry and the unqualified name of an item with these [`parts`]. Missing namespaces are added.
    pub fn parent_and_name(&mut self, mut parts: Vec<String>) -> (UnitEntryId, String) {
        let name = parts.pop().unwrap_or_default();
        let parent = parts.into_iter().fold(self.dwarf.unit.root(), |parent, part| {
            let key = (parent, part);
            self.scopes.get(&key).copied().unwrap_or_else(|| {
                let namespace = self.add(parent, dw::DW_TAG_namespace, if key.1 == ANONYMOUS { "" } else { &key.1 });
                *self.scopes.entry(key).or_insert(namespace)
            })
        });
        (parent, name)
    }

    pub fn set_type(&mut self, entry: UnitEntryId, ty: TypeId) {
        self.set(entry, dw::DW_AT_type, AttributeValue::UnitRef(self.types[ty.0]));
    }

    pub fn add_typed(&mut self, parent: UnitEntryId, tag: DwTag, name: &str, ty: TypeId) -> UnitEntryId {
        let entry = self.add(parent, tag, name);
        self.set_type(entry, ty);
        entry
    }

    fn describe(&mut self, id: TypeId) {
        let entry = self.types[id.0];
        let ty = &self.program.types[id];
        self.set_declared(entry, ty.declared);
        if let Some(inner) = ty.kind.wrapped() {
            self.set_type(entry, inner);
        }
        match &ty.kind {
            Kind::Base { size, encoding } => {
                self.set_number(entry, dw::DW_AT_byte_size, *size);
                self.set(entry, dw::DW_AT_encoding, AttributeValue::Encoding(*encoding));
            }
            Kind::Modified(Modifier::Pointer | Modifier::Reference | Modifier::RvalueReference, _) => {
                self.set_number(entry, dw::DW_AT_byte_size, 8);
            }
            Kind::Array { counts, .. } => {
                for &count in counts {
                    let subrange = self.add(entry, dw::DW_TAG_subrange_type, "");
                    // An array without a count, such as dynamic shared memory, takes any index.
                    if count > 0 {
                        self.set_number(subrange, dw::DW_AT_count, count);
                    }
                }
            }
            Kind::Enum { size, is_scoped, values } => {
                self.set_number(entry, dw::DW_AT_byte_size, *size);
                if *is_scoped {
                    self.set_flag(entry, dw::DW_AT_enum_class);
                }
                for (name, value) in values {
                    let enumerator = self.add(entry, dw::DW_TAG_enumerator, name);
                    self.set(enumerator, dw::DW_AT_const_value, AttributeValue::Sdata(*value));
                }
            }
            Kind::Record(record) => self.describe_record(entry, record),
            Kind::Function { returns, parameters } => {
                self.set_type(entry, *returns);
                for &ty in parameters.iter() {
                    self.add_typed(entry, dw::DW_TAG_formal_parameter, "", ty);
                }
            }
            _ => {}
        }
    }

    fn describe_record(&mut self, entry: UnitEntryId, record: &Record) {
        match record.size {
            Some(size) => self.set_number(entry, dw::DW_AT_byte_size, size),
            None => self.set_flag(entry, dw::DW_AT_declaration),
        }
        // Pass-by-reference makes a debugger look for a returned record behind a pointer, not in the host's registers.
        self.set(entry, dw::DW_AT_calling_convention, AttributeValue::CallingConvention(dw::DW_CC_pass_by_reference));
        for member in &record.members {
            let types = &self.program.types;
            let is_base = member.is_base && matches!(types[types.underlying(member.ty)].kind, Kind::Record(_));
            let (tag, name) = if is_base { (dw::DW_TAG_inheritance, "") } else { (dw::DW_TAG_member, &*member.name) };
            let field = self.add_typed(entry, tag, name, member.ty);
            match &member.bits {
                Some(bits) => {
                    let first = member.offset.wrapping_mul(8).wrapping_add(bits.start);
                    self.set_number(field, dw::DW_AT_data_bit_offset, first);
                    self.set_number(field, dw::DW_AT_bit_size, bits.end - bits.start);
                }
                None => self.set_number(field, dw::DW_AT_data_member_location, member.offset),
            }
        }
        for (index, argument) in record.arguments.iter().enumerate() {
            let tag = match argument.value {
                Some(_) => dw::DW_TAG_template_value_parameter,
                None => dw::DW_TAG_template_type_parameter,
            };
            let parameter = self.add_typed(entry, tag, &format!("__T{index}"), argument.ty);
            if let Some(value) = argument.value {
                self.set(parameter, dw::DW_AT_const_value, AttributeValue::Sdata(value));
            }
        }
    }
}
