//! Gives types the names, bases and template arguments that a host compiler would.
//!
//! nvcc 12 writes a type's mangled name. nvcc 13 writes it without scopes, and with whichever typedefs the source used
//! for its arguments. The full name is then deduced from the mangled symbols that mention it, or failing that put
//! together from the scopes around its declaration in the source.

mod arguments;
mod deduce;
mod scopes;
mod source;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::spelling::{leaf, scope};
use crate::{Kind, Program, Type, TypeId, Types, demangle};

/// nvcc's prefixes for a member that is a base class or a virtual base. The class's mangled name follows.
const BASE_PREFIXES: [&str; 2] = ["__b_", "__v_"];
/// nvcc's prefix for the variant of a class that serves as a base subobject, and lacks its padding.
const SUBOBJECT_PREFIX: &str = "__SO__";

pub type ReadSource<'a> = &'a dyn Fn(&Path) -> Option<Vec<u8>>;

/// Restores the names of the program's types. With `lacks_scopes`, an unmangled name may belong in a namespace or a
/// class.
pub fn names(program: &mut Program, lacks_scopes: bool, read_source: ReadSource) {
    let types = &mut program.types;
    // For each type, whether its full name is known.
    let mut is_final = vec![false; types.len()];
    let mut subobjects = Vec::new();
    for id in types.ids() {
        let ty = &mut types[id];
        // Numba adds the layout to a name, as in `array(float32, 1d, A) ({i8*, i64})`.
        ty.name.truncate(ty.name.find(" ({").or(ty.name.find(" ([")).unwrap_or(ty.name.len()));
        let subobject = ty.name.strip_prefix(SUBOBJECT_PREFIX).and_then(demangle_type);
        subobjects.extend(subobject.is_some().then_some(id));
        let is_invented = |prefix| ty.name.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
        let unnamed = ["__C", "__E"].into_iter().any(is_invented).then(String::new);
        if let Some(name) = subobject.or(unnamed).or_else(|| demangle_type(ty.name.strip_prefix("_Z")?)) {
            ty.name = name;
            is_final[id.0] = true;
        }
        if let Kind::Enum { is_scoped, values, .. } = &mut ty.kind {
            for (name, _) in values {
                let full = demangle(name);
                *is_scoped |= !ty.name.is_empty() && scope(&full) == ty.name;
                *name = leaf(&full).to_owned();
            }
        }
    }
    for (base, name) in mark_bases(types) {
        if !std::mem::replace(&mut is_final[base.0], true) {
            types[base].name = name;
        }
    }
    deduce::names(program, is_final, lacks_scopes.then_some(read_source));
    replace_subobjects(&mut program.types, &subobjects);
    arguments::add(&mut program.types);
    mark_scoped_enums(program, read_source);
}

/// DWARF 2 cannot tell `enum class` from `enum`, so the declaration's line in the source must.
fn mark_scoped_enums(Program { types, files, directory, .. }: &mut Program, read_source: ReadSource) {
    let mut scoped_lines = HashMap::<u32, HashSet<u32>>::new();
    let find_in = |file| {
        let text = read_source(&Path::new(directory).join(files.get(&file)?))?;
        Some(source::scoped_enum_lines(&String::from_utf8_lossy(&text)))
    };
    for id in types.ids() {
        if let Type { declared: Some(line), kind: Kind::Enum { is_scoped, .. }, .. } = &mut types[id] {
            let lines = scoped_lines.entry(line.file).or_insert_with(|| find_in(line.file).unwrap_or_default());
            *is_scoped |= lines.contains(&line.number);
        }
    }
}

fn demangle_type(mangled: &str) -> Option<String> {
    let symbol = format!("_Z{mangled}");
    Some(demangle(&symbol)).filter(|name| *name != symbol)
}

/// Turns nvcc's members for base classes into bases, and gives the names that they reveal.
fn mark_bases(types: &mut Types) -> Vec<(TypeId, String)> {
    let mut names = Vec::new();
    for id in types.ids() {
        let Kind::Record(record) = &mut types[id].kind else { continue };
        for member in &mut record.members {
            let mangled = BASE_PREFIXES.iter().find_map(|prefix| member.name.strip_prefix(prefix));
            if let Some(name) = mangled.and_then(demangle_type) {
                member.is_base = true;
                names.push((member.ty, name));
            }
        }
    }
    names.into_iter().map(|(base, name)| (types.underlying(base), name)).collect()
}

/// Where a class is described both whole and as a base subobject, keeps only the whole, unless their members differ.
fn replace_subobjects(types: &mut Types, subobjects: &[TypeId]) {
    let shape = |id: TypeId| {
        let members: Vec<_> = types[id].kind.members().iter().map(|member| (&member.name, member.offset)).collect();
        (&types[id].name, members)
    };
    let is_whole = |id: &TypeId| matches!(types[*id].kind, Kind::Record(_)) && subobjects.binary_search(id).is_err();
    let wholes: HashMap<_, _> = types.ids().filter(is_whole).map(|id| (shape(id), id)).collect();
    let replaced: HashMap<_, _> = subobjects.iter().filter_map(|&id| Some((id, *wholes.get(&shape(id))?))).collect();
    for id in types.ids() {
        if let Kind::Record(record) = &mut types[id].kind {
            record.members.iter_mut().for_each(|member| member.ty = *replaced.get(&member.ty).unwrap_or(&member.ty));
        }
    }
    for id in replaced.into_keys() {
        types[id].name = String::new();
        types[id].kind = Kind::Unknown;
    }
}
