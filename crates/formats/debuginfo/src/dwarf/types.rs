//! Reads types, under the names that the compiler gave them.

use std::collections::HashMap;

use gimli::{AttributeValue, DwTag, Reader, constants as dw};

use super::entries::{Entries, Entry};
use crate::{Kind, Member, Modifier, Record, TypeId, Types};

/// A type that is built from more layers than this counts as unknown.
const MAX_TYPE_DEPTH: usize = 200;

pub const MODIFIERS: [(DwTag, Modifier); 6] = [
    (dw::DW_TAG_pointer_type, Modifier::Pointer),
    (dw::DW_TAG_reference_type, Modifier::Reference),
    (dw::DW_TAG_rvalue_reference_type, Modifier::RvalueReference),
    (dw::DW_TAG_const_type, Modifier::Const),
    (dw::DW_TAG_volatile_type, Modifier::Volatile),
    (dw::DW_TAG_restrict_type, Modifier::Restrict),
];

/// Maps each DWARF entry that describes a type to its [`TypeId`].
pub struct TypeIndex {
    ids: HashMap<usize, TypeId>,
    void: TypeId,
    unknown: TypeId,
}

impl TypeIndex {
    pub fn read<'s>(entries: &'s Entries<'s>, types: &mut Types) -> Self {
        let void = types.add("void", Kind::Void);
        let unknown = types.add("", Kind::Unknown);
        let mut index = TypeIndex { ids: HashMap::new(), void, unknown };
        // Whether an entry is a type does not depend on the others, so a first pass can number them.
        let described: Vec<_> = entries.iter().filter(|&entry| index.kind(entry).is_some()).collect();
        for &entry in &described {
            index.ids.insert(entry.index, types.add(&entry.qualified_name(), Kind::Unknown));
        }
        for entry in described {
            let ty = &mut types[index.ids[&entry.index]];
            ty.kind = index.kind(entry).unwrap_or(Kind::Unknown);
            ty.declared = entry.declared();
        }
        break_cycles(types, |kind| match kind {
            Kind::Function { returns, parameters } => parameters.iter().chain([returns]).copied().collect(),
            _ => kind.wrapped().into_iter().collect(),
        });
        break_cycles(types, |kind| match kind {
            Kind::Modified(Modifier::Pointer | Modifier::Reference | Modifier::RvalueReference, _) => Vec::new(),
            _ => kind.members().iter().map(|member| member.ty).chain(kind.wrapped()).collect(),
        });
        index
    }

    /// The type that `entry` has, or returns.
    pub fn of(&self, entry: Entry) -> TypeId {
        match entry.reference(dw::DW_AT_type) {
            Some(target) => self.ids.get(&target.index).copied().unwrap_or(self.unknown),
            None if entry.get(dw::DW_AT_type).is_some() => self.unknown,
            None => self.void,
        }
    }

    fn kind(&self, entry: Entry) -> Option<Kind> {
        let size = entry.number(dw::DW_AT_byte_size);
        let tagged = |tag| entry.children().filter(move |child| child.tag() == tag);
        Some(match entry.tag() {
            dw::DW_TAG_unspecified_type if entry.name() == "void" => Kind::Void,
            // This is `decltype(nullptr)`.
            dw::DW_TAG_unspecified_type => Kind::Modified(Modifier::Pointer, self.void),
            dw::DW_TAG_base_type => {
                Kind::Base { size: size?, encoding: gimli::DwAte(entry.number(dw::DW_AT_encoding)? as u8) }
            }
            dw::DW_TAG_typedef => Kind::Typedef(self.of(entry)),
            dw::DW_TAG_array_type => {
                Kind::Array { element: self.of(entry), counts: tagged(dw::DW_TAG_subrange_type).map(count).collect() }
            }
            dw::DW_TAG_enumeration_type => Kind::Enum {
                size: size?,
                is_scoped: entry.number(dw::DW_AT_enum_class) == Some(1),
                values: tagged(dw::DW_TAG_enumerator)
                    .filter_map(|value| Some((value.name().into_owned(), value.number(dw::DW_AT_const_value)? as i64)))
                    .collect(),
            },
            tag @ (dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type) => Kind::Record(Record {
                is_union: tag == dw::DW_TAG_union_type,
                size,
                members: fields(entry).filter_map(|field| self.member(field)).collect(),
                arguments: Vec::new(),
            }),
            dw::DW_TAG_subroutine_type => Kind::Function {
                returns: self.of(entry),
                parameters: tagged(dw::DW_TAG_formal_parameter).map(|parameter| self.of(parameter)).collect(),
            },
            tag => Kind::Modified(MODIFIERS.iter().find(|(known, _)| *known == tag)?.1, self.of(entry)),
        })
    }

    fn member(&self, entry: Entry) -> Option<Member> {
        let is_base = entry.tag() == dw::DW_TAG_inheritance;
        if !(is_base || entry.tag() == dw::DW_TAG_member) || entry.own(dw::DW_AT_declaration).is_some() {
            return None;
        }
        let offset = match entry.own(dw::DW_AT_data_member_location) {
            Some(AttributeValue::Block(mut bytes)) => {
                bytes.read_u8().ok().filter(|&code| code == dw::DW_OP_plus_uconst.0).and(bytes.read_uleb128().ok())?
            }
            Some(value) => value.udata_value()?,
            None => 0,
        };
        let bits = entry.number(dw::DW_AT_bit_size).and_then(|size| {
            // DWARF 2 counts from the highest bit of the storage unit.
            let from_top = || {
                let unit = entry.number(dw::DW_AT_byte_size)?.checked_mul(8)?;
                unit.wrapping_sub(entry.number(dw::DW_AT_bit_offset)?).checked_sub(size)
            };
            let first = entry.number(dw::DW_AT_data_bit_offset).or_else(from_top)?;
            Some(first..first.checked_add(size)?)
        });
        Some(Member { name: entry.name().into_owned(), ty: self.of(entry), offset, bits, is_base })
    }
}

/// A record's children, with variants flattened. Numba has one variant for each type that a variable takes.
fn fields(record: Entry<'_>) -> impl Iterator<Item = Entry<'_>> {
    fn unfold(entry: Entry<'_>, tag: DwTag) -> Vec<Entry<'_>> {
        if entry.tag() == tag { entry.children().collect() } else { vec![entry] }
    }
    let parts = record.children().flat_map(|child| unfold(child, dw::DW_TAG_variant_part));
    parts.flat_map(|child| unfold(child, dw::DW_TAG_variant))
}

fn count(subrange: Entry) -> u64 {
    let from_bound = || Some(subrange.number(dw::DW_AT_upper_bound)?.wrapping_add(1));
    subrange.number(dw::DW_AT_count).or_else(from_bound).filter(|&count| count as i64 >= 0).unwrap_or(0)
}

/// Replaces by [`Kind::Unknown`] each type from which following `parts` reaches a cycle, or goes too deep. This is a
/// topological sort, one layer at a time.
fn break_cycles(types: &mut Types, parts: impl Fn(&Kind) -> Vec<TypeId>) {
    let mut users = vec![Vec::new(); types.len()];
    let mut unresolved_parts = vec![0; types.len()];
    for id in types.ids() {
        for part in parts(&types[id].kind) {
            users[part.0].push(id);
            unresolved_parts[id.0] += 1;
        }
    }
    let mut layer: Vec<_> = types.ids().filter(|id| unresolved_parts[id.0] == 0).collect();
    for _ in 0..MAX_TYPE_DEPTH {
        let affected = layer.iter().flat_map(|id| users[id.0].iter().copied());
        let is_complete = |user: &TypeId| {
            unresolved_parts[user.0] -= 1;
            unresolved_parts[user.0] == 0
        };
        layer = affected.filter(is_complete).collect();
    }
    types.ids().filter(|id| unresolved_parts[id.0] > 0).for_each(|id| types[id].kind = Kind::Unknown);
}
