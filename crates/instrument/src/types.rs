//! The program's types as expressions see them, with those that expressions make.

use std::collections::HashMap;

use gimli::constants as dw;
use lanescope_debuginfo::{Kind, Member, Modifier, Record, TypeId, Types};
use lanescope_ptx::{self as ptx, TypeKind};

/// A type that arithmetic works on. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Basic {
    Bool,
    Integer {
        size: u64,
        is_signed: bool,
    },
    Float(u64),
    Bfloat,
    /// PTX's `.b32` and the like: a signed integer, unless it is printed as a float.
    Bits(u64),
}

/// The name of each type that a cast can have. A type's first name is its usual one.
const NAMES: [(&str, Basic); 17] = [
    ("bool", Basic::Bool),
    ("char", Basic::Integer { size: 1, is_signed: true }),
    ("unsigned char", Basic::Integer { size: 1, is_signed: false }),
    ("short", Basic::Integer { size: 2, is_signed: true }),
    ("unsigned short", Basic::Integer { size: 2, is_signed: false }),
    ("int", Basic::INT),
    ("unsigned", Basic::UNSIGNED),
    ("unsigned int", Basic::UNSIGNED),
    ("long", Basic::LONG),
    ("long long", Basic::LONG),
    ("unsigned long", Basic::ADDRESS),
    ("size_t", Basic::ADDRESS),
    ("__half", Basic::Float(2)),
    ("half", Basic::Float(2)),
    ("__nv_bfloat16", Basic::Bfloat),
    ("float", Basic::Float(4)),
    ("double", Basic::Float(8)),
];

impl Basic {
    pub const INT: Self = Basic::Integer { size: 4, is_signed: true };
    pub const UNSIGNED: Self = Basic::Integer { size: 4, is_signed: false };
    pub const LONG: Self = Basic::Integer { size: 8, is_signed: true };
    pub const ADDRESS: Self = Basic::Integer { size: 8, is_signed: false };

    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| *known == name).map(|&(_, basic)| basic)
    }

    pub fn of_ptx(ty: ptx::Type) -> Self {
        let size = u64::from(ty.bytes());
        match (ty, ty.kind()) {
            (ptx::Type::Pred, _) => Basic::Bool,
            (ptx::Type::F16 | ptx::Type::F32 | ptx::Type::F64, _) => Basic::Float(size),
            (_, kind @ (TypeKind::Signed | TypeKind::Unsigned)) => {
                Basic::Integer { size, is_signed: kind == TypeKind::Signed }
            }
            _ => Basic::Bits(size),
        }
    }

    pub fn size(self) -> u64 {
        match self {
            Basic::Bool => 1,
            Basic::Bfloat => 2,
            Basic::Integer { size, .. } | Basic::Float(size) | Basic::Bits(size) => size,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Basic::Float(_) | Basic::Bfloat)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Basic::Integer { is_signed: true, .. } | Basic::Bits(_))
    }

    /// The type in which C does arithmetic on the two.
    pub fn common(self, other: Self) -> Self {
        let floats = [self, other].into_iter().filter(|it| it.is_float()).map(Self::size).max();
        let size = self.size().max(other.size()).max(4);
        let is_signed = [self, other].iter().all(|it| it.size() < size || it.is_signed());
        floats.map_or(Basic::Integer { size, is_signed }, |size| Basic::Float(size.max(4)))
    }
}

/// What can be done with a value.
pub enum Shape {
    Number(Basic),
    Enum(Basic, Vec<(String, i64)>),
    Pointer(TypeId),
    Reference(TypeId),
    Array { element: TypeId, count: u64 },
    Record(Vec<Member>),
    Opaque,
}

pub struct Catalogue {
    pub all: Types,
    basics: HashMap<Basic, TypeId>,
}

impl Catalogue {
    pub fn new(all: Types) -> Self {
        Catalogue { all, basics: HashMap::new() }
    }

    pub fn basic(&mut self, basic: Basic) -> TypeId {
        let name = NAMES.iter().find(|(_, known)| *known == basic).map_or("", |(name, _)| name);
        let encoding = match basic {
            Basic::Bool => dw::DW_ATE_boolean,
            Basic::Integer { is_signed: true, .. } => dw::DW_ATE_signed,
            Basic::Integer { .. } => dw::DW_ATE_unsigned,
            Basic::Float(_) | Basic::Bfloat => dw::DW_ATE_float,
            Basic::Bits(_) => dw::DW_ATE_lo_user,
        };
        *self.basics.entry(basic).or_insert_with(|| self.all.add(name, Kind::Base { size: basic.size(), encoding }))
    }

    pub fn pointer(&mut self, target: TypeId) -> TypeId {
        self.all.add("", Kind::Modified(Modifier::Pointer, target))
    }

    /// With no `counts`, this is the element itself.
    pub fn array(&mut self, element: TypeId, counts: &[u64]) -> TypeId {
        if counts.is_empty() { element } else { self.all.add("", Kind::Array { element, counts: counts.into() }) }
    }

    /// A record with the fields `x`, `y` and so on.
    pub fn vector(&mut self, basic: Basic, length: u32) -> TypeId {
        let ty = self.basic(basic);
        let size = basic.size();
        let member = |(index, name): (u64, &str)| Member {
            name: name.into(),
            ty,
            offset: index * size,
            bits: None,
            is_base: false,
        };
        let members = (0..length.into()).zip(["x", "y", "z", "w"]).map(member).collect();
        self.all.add("", Kind::Record(Record { size: Some(size * u64::from(length)), members, ..Record::default() }))
    }

    pub fn name(&self, id: TypeId) -> String {
        self.all[self.all.underlying(id)].shown_name()
    }

    pub fn shape(&mut self, id: TypeId) -> Shape {
        let ty = &self.all[self.all.underlying(id)];
        // CUDA's narrow floats are structs.
        if let Some(narrow @ (Basic::Float(2) | Basic::Bfloat)) = Basic::named(&ty.name).filter(|_| ty.name != "half") {
            return Shape::Number(narrow);
        }
        match &ty.kind {
            &Kind::Base { size: size @ (1 | 2 | 4 | 8), encoding } => Shape::Number(match encoding {
                dw::DW_ATE_boolean if size == 1 => Basic::Bool,
                dw::DW_ATE_float if size > 1 => Basic::Float(size),
                dw::DW_ATE_lo_user => Basic::Bits(size),
                _ => Basic::Integer { size, is_signed: matches!(encoding, dw::DW_ATE_signed | dw::DW_ATE_signed_char) },
            }),
            &Kind::Enum { size: size @ (1 | 2 | 4 | 8), ref values, is_scoped } => {
                let scope = if is_scoped { ty.shown_name() + "::" } else { String::new() };
                let basic = Basic::Integer { size, is_signed: values.iter().any(|&(_, value)| value < 0) };
                Shape::Enum(basic, values.iter().map(|(name, value)| (format!("{scope}{name}"), *value)).collect())
            }
            &Kind::Modified(Modifier::Pointer, target) => Shape::Pointer(target),
            &Kind::Modified(_, target) => Shape::Reference(target),
            &Kind::Array { element, ref counts } => {
                let (count, inner) =
                    counts.split_first().map_or((0, Vec::new()), |(&count, inner)| (count, inner.into()));
                Shape::Array { element: self.array(element, &inner), count }
            }
            Kind::Record(Record { size: Some(_), members, .. }) => Shape::Record(members.clone()),
            _ => Shape::Opaque,
        }
    }
}
