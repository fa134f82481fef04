//! The program's types as expressions see them, with those that expressions make.

use std::collections::HashMap;

use gimli::constants as dw;
use lanescope_debuginfo::{Kind, Member, Modifier, Record, TypeId, Types};
use lanescope_ptx::{self as ptx, TypeKind};

/// A type that arithmetic works on. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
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
const NAMES: [(&str, Scalar); 17] = [
    ("bool", Scalar::Bool),
    ("char", Scalar::Integer { size: 1, is_signed: true }),
    ("unsigned char", Scalar::Integer { size: 1, is_signed: false }),
    ("short", Scalar::Integer { size: 2, is_signed: true }),
    ("unsigned short", Scalar::Integer { size: 2, is_signed: false }),
    ("int", Scalar::INT),
    ("unsigned", Scalar::UNSIGNED),
    ("unsigned int", Scalar::UNSIGNED),
    ("long", Scalar::LONG),
    ("long long", Scalar::LONG),
    ("unsigned long", Scalar::ADDRESS),
    ("size_t", Scalar::ADDRESS),
    ("__half", Scalar::Float(2)),
    ("half", Scalar::Float(2)),
    ("__nv_bfloat16", Scalar::Bfloat),
    ("float", Scalar::Float(4)),
    ("double", Scalar::Float(8)),
];

impl Scalar {
    pub const INT: Self = Scalar::Integer { size: 4, is_signed: true };
    pub const UNSIGNED: Self = Scalar::Integer { size: 4, is_signed: false };
    pub const LONG: Self = Scalar::Integer { size: 8, is_signed: true };
    pub const ADDRESS: Self = Scalar::Integer { size: 8, is_signed: false };

    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| *known == name).map(|&(_, scalar)| scalar)
    }

    pub fn of_ptx(ty: ptx::Type) -> Self {
        let size = u64::from(ty.bytes());
        match (ty, ty.kind()) {
            (ptx::Type::Pred, _) => Scalar::Bool,
            (ptx::Type::F16 | ptx::Type::F32 | ptx::Type::F64, _) => Scalar::Float(size),
            (_, kind @ (TypeKind::Signed | TypeKind::Unsigned)) => {
                Scalar::Integer { size, is_signed: kind == TypeKind::Signed }
            }
            _ => Scalar::Bits(size),
        }
    }

    pub fn size(self) -> u64 {
        match self {
            Scalar::Bool => 1,
            Scalar::Bfloat => 2,
            Scalar::Integer { size, .. } | Scalar::Float(size) | Scalar::Bits(size) => size,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Scalar::Float(_) | Scalar::Bfloat)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Scalar::Integer { is_signed: true, .. } | Scalar::Bits(_))
    }

    /// The type in which C does arithmetic on `self` and `other`: the usual arithmetic conversions.
    pub fn common(self, other: Self) -> Self {
        let floats = [self, other].into_iter().filter(|ty| ty.is_float()).map(Self::size).max();
        let size = self.size().max(other.size()).max(4);
        let is_signed = [self, other].iter().all(|ty| ty.size() < size || ty.is_signed());
        floats.map_or(Scalar::Integer { size, is_signed }, |size| Scalar::Float(size.max(4)))
    }
}

/// A type, reduced to what decides the operations on its values.
pub enum Shape {
    Number(Scalar),
    Enum(Scalar, Vec<(String, i64)>),
    Pointer(TypeId),
    Reference(TypeId),
    Array { element: TypeId, count: u64 },
    Record(Vec<Member>),
    Opaque,
}

pub struct TypeTable {
    pub all: Types,
    scalars: HashMap<Scalar, TypeId>,
}

impl TypeTable {
    pub fn new(all: Types) -> Self {
        TypeTable { all, scalars: HashMap::new() }
    }

    pub fn scalar(&mut self, scalar: Scalar) -> TypeId {
        let name = NAMES.iter().find(|(_, known)| *known == scalar).map_or("", |(name, _)| name);
        let encoding = match scalar {
            Scalar::Bool => dw::DW_ATE_boolean,
            Scalar::Integer { is_signed: true, .. } => dw::DW_ATE_signed,
            Scalar::Integer { .. } => dw::DW_ATE_unsigned,
            Scalar::Float(_) | Scalar::Bfloat => dw::DW_ATE_float,
            Scalar::Bits(_) => dw::DW_ATE_lo_user,
        };
        *self.scalars.entry(scalar).or_insert_with(|| self.all.add(name, Kind::Base { size: scalar.size(), encoding }))
    }

    pub fn pointer(&mut self, target: TypeId) -> TypeId {
        self.all.add("", Kind::Modified(Modifier::Pointer, target))
    }

    /// An array type with these dimensions. With no `counts`, this is `element` itself.
    pub fn array(&mut self, element: TypeId, counts: &[u64]) -> TypeId {
        if counts.is_empty() { element } else { self.all.add("", Kind::Array { element, counts: counts.into() }) }
    }

    /// A record with the fields `x`, `y` and so on.
    pub fn vector(&mut self, scalar: Scalar, length: u32) -> TypeId {
        let ty = self.scalar(scalar);
        let size = scalar.size();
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
        if let Some(narrow @ (Scalar::Float(2) | Scalar::Bfloat)) =
            Scalar::named(&ty.name).filter(|_| ty.name != "half")
        {
            return Shape::Number(narrow);
        }
        match &ty.kind {
            &Kind::Base { size: size @ (1 | 2 | 4 | 8), encoding } => Shape::Number(match encoding {
                dw::DW_ATE_boolean if size == 1 => Scalar::Bool,
                dw::DW_ATE_float if size > 1 => Scalar::Float(size),
                dw::DW_ATE_lo_user => Scalar::Bits(size),
                _ => {
                    Scalar::Integer { size, is_signed: matches!(encoding, dw::DW_ATE_signed | dw::DW_ATE_signed_char) }
                }
            }),
            &Kind::Enum { size: size @ (1 | 2 | 4 | 8), ref values, is_scoped } => {
                let scope = if is_scoped { ty.shown_name() + "::" } else { String::new() };
                let scalar = Scalar::Integer { size, is_signed: values.iter().any(|&(_, value)| value < 0) };
                Shape::Enum(scalar, values.iter().map(|(name, value)| (format!("{scope}{name}"), *value)).collect())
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
