//! Adds to each record the template arguments that its name spells, for pretty printers that ask for them.

use std::collections::HashMap;

use gimli::{DwAte, constants as dw};

use crate::spelling::{self, leaf, template, undecorated};
use crate::{Kind, Modifier, Record, TemplateArgument, TypeId, Types};

/// More modifiers than this around one argument are left out.
const MAX_MODIFIERS: usize = 32;

const FUNDAMENTAL: [(&str, u64, DwAte); 19] = [
    ("bool", 1, dw::DW_ATE_boolean),
    ("char", 1, dw::DW_ATE_signed_char),
    ("signed char", 1, dw::DW_ATE_signed_char),
    ("unsigned char", 1, dw::DW_ATE_unsigned_char),
    ("short", 2, dw::DW_ATE_signed),
    ("unsigned short", 2, dw::DW_ATE_unsigned),
    ("int", 4, dw::DW_ATE_signed),
    ("unsigned int", 4, dw::DW_ATE_unsigned),
    ("long", 8, dw::DW_ATE_signed),
    ("unsigned long", 8, dw::DW_ATE_unsigned),
    ("long long", 8, dw::DW_ATE_signed),
    ("unsigned long long", 8, dw::DW_ATE_unsigned),
    ("__int128", 16, dw::DW_ATE_signed),
    ("unsigned __int128", 16, dw::DW_ATE_unsigned),
    ("wchar_t", 4, dw::DW_ATE_signed),
    ("char16_t", 2, dw::DW_ATE_UTF),
    ("char32_t", 4, dw::DW_ATE_UTF),
    ("float", 4, dw::DW_ATE_float),
    ("double", 8, dw::DW_ATE_float),
];

pub fn is_fundamental(name: &str) -> bool {
    name == "void" || FUNDAMENTAL.iter().any(|(known, ..)| *known == name)
}

pub fn add(types: &mut Types) {
    let named = types.ids().filter(|&id| !matches!(types[id].kind, Kind::Typedef(_)));
    let by_name = named.map(|id| (types[id].name.clone(), id)).collect();
    let mut finder = Finder { by_name, modified: HashMap::new(), types };
    for id in finder.types.ids() {
        let name = finder.types[id].name.clone();
        let spelled = template(leaf(&name)).into_iter().flat_map(|(_, arguments)| arguments);
        let arguments = spelled.map(|argument| finder.argument(argument)).collect();
        if let Kind::Record(record) = &mut finder.types[id].kind {
            record.arguments = arguments;
        }
    }
}

/// Finds or creates the types that template arguments name.
struct Finder<'a> {
    types: &'a mut Types,
    by_name: HashMap<String, TypeId>,
    modified: HashMap<(Modifier, TypeId), TypeId>,
}

impl Finder<'_> {
    fn argument(&mut self, text: &str) -> TemplateArgument {
        if let Some((name, value)) = spelling::value(text) {
            let ty = self.named(name, Kind::Enum { size: 4, is_scoped: false, values: Vec::new() });
            return TemplateArgument { ty, value: Some(value) };
        }
        let (name, modifiers) = undecorated(text);
        let core = self.named(name, Kind::Record(Record::default()));
        let ty = modifiers.into_iter().take(MAX_MODIFIERS).fold(core, |inner, modifier| {
            *self
                .modified
                .entry((modifier, inner))
                .or_insert_with(|| self.types.add("", Kind::Modified(modifier, inner)))
        });
        TemplateArgument { ty, value: None }
    }

    /// The type called `name`. If the module does not describe it, it is added as `otherwise`.
    fn named(&mut self, name: &str, otherwise: Kind) -> TypeId {
        *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            let fundamental = FUNDAMENTAL.iter().find(|(known, ..)| *known == name);
            self.types.add(name, fundamental.map_or(otherwise, |&(_, size, encoding)| Kind::Base { size, encoding }))
        })
    }
}
