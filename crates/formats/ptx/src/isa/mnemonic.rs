//! Decodes an opcode with its modifiers, and finds the forms that take them.

use std::fmt;
use std::sync::OnceLock;

use super::form::{MAX_SLOTS, signature};
use super::{Form, notation};
use crate::{Modifier, Opcode, Operands, Qualifier, Shape, Type};

/// The most dotted words in an opcode, as in `cp.async.bulk.prefetch.tensor`.
pub(super) const MAX_OPCODE_WORDS: usize = 5;

/// An opcode with its modifiers, such as `ld.global.u32`.
#[derive(Clone)]
pub(crate) struct Mnemonic {
    pub text: Box<str>,
    pub opcode: Opcode,
    pub modifiers: Box<[Modifier]>,
    pub types: Box<[Type]>,
    /// The forms that take these modifiers.
    pub forms: Box<[&'static Form]>,
    vector_len: u32,
}

impl Opcode {
    /// The opcode's forms. Its rows are parsed at first use, so a module pays only for the opcodes that it has.
    pub(crate) fn forms(self) -> &'static [Form] {
        static FORMS: [OnceLock<Vec<Form>>; Opcode::ALL.len()] = [const { OnceLock::new() }; Opcode::ALL.len()];
        let read = || self.rows().iter().flat_map(|row| notation::forms(row)).collect();
        FORMS.get(self as usize).map_or(&[], |forms| forms.get_or_init(read))
    }
}

impl Mnemonic {
    pub fn decode(text: &str) -> Self {
        let ends = || text.match_indices('.').map(|(end, _)| end).chain([text.len()]).take(MAX_OPCODE_WORDS);
        let longest = ends().filter_map(|end| Some((Opcode::from_name(&text[..end])?, end))).last();
        let (opcode, end) = longest.unwrap_or((Opcode::Unknown, ends().next().unwrap_or_default()));
        let modifiers: Box<[_]> = text[end..].split('.').skip(1).map(Modifier::from_name).collect();
        let types = modifiers.iter().filter_map(|modifier| match modifier {
            Modifier::Type(ty) => Some(*ty),
            _ => None,
        });
        let forms = if modifiers.len() <= MAX_SLOTS { opcode.forms() } else { &[] };
        let needed = signature(&modifiers);
        let forms =
            forms.iter().filter(|form| needed & !form.signature == 0 && form.takes_modifiers(&modifiers)).collect();
        let mut mnemonic = Self { text: text.into(), opcode, types: types.collect(), forms, modifiers, vector_len: 1 };
        let vector_len = mnemonic.qualifiers().find_map(Qualifier::vector_len);
        mnemonic.vector_len = vector_len.unwrap_or(1);
        mnemonic
    }

    /// The spelling of the opcode, known or not.
    pub fn stem(&self) -> &str {
        match self.opcode {
            Opcode::Unknown => self.text.split('.').next().unwrap_or_default(),
            opcode => opcode.name(),
        }
    }

    pub fn qualifiers(&self) -> impl Iterator<Item = Qualifier> + Clone {
        self.modifiers.iter().filter_map(|modifier| match modifier {
            Modifier::Qualifier(qualifier) => Some(*qualifier),
            _ => None,
        })
    }

    pub fn has(&self, qualifier: Qualifier) -> bool {
        self.qualifiers().any(|own| own == qualifier)
    }

    pub fn vector_len(&self) -> u32 {
        self.vector_len
    }

    pub fn shape(&self) -> Option<Shape> {
        self.modifiers.iter().find_map(|modifier| match modifier {
            Modifier::Shape(shape) => Some(*shape),
            _ => None,
        })
    }

    /// The forms that take these modifiers and operands of this number and shape.
    #[inline]
    pub fn forms_for(&self, operands: Operands<'_>) -> impl Iterator<Item = &'static Form> {
        self.forms.iter().copied().filter(move |form| form.takes_operands(self, operands))
    }
}

impl fmt::Display for Mnemonic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.stem())?;
        self.modifiers.iter().try_for_each(|modifier| modifier.fmt(f))
    }
}
