//! A form is one way to write an instruction: slots for modifiers, and a fixed list of operands.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Mnemonic;
use super::target::Requirement;
use crate::tree::node::{OperandKind, RawOperand};
use crate::{Modifier, Operands, Qualifier, Type};

/// The most slots that a form can have: one for each bit of a mask.
pub(crate) const MAX_SLOTS: usize = 32;

/// One pattern of modifiers and operands. The forms of one row of the table share their parts through `Arc`s.
#[derive(Clone, Default)]
pub(crate) struct Form {
    pub slots: Vec<Arc<Slot>>,
    pub operands: Vec<Arc<Spec>>,
    pub requirements: Vec<Arc<Requirement>>,
    /// The [`signature`] of every choice in every slot.
    pub signature: u128,
}

/// A place for one of several modifiers.
pub(crate) struct Slot {
    pub choices: Vec<Choice>,
    pub optional: bool,
    /// Whether this slot's modifier must come before those of all other kinds of slot, in the text as in the form.
    pub leading: bool,
}

pub(crate) struct Choice {
    pub modifier: Modifier,
    pub requirement: Option<Requirement>,
}

/// What an operand must be.
pub(crate) enum Spec {
    Value(Value),
    Vector(Value, Count),
    Pair(Box<Spec>, Box<Spec>),
    Address {
        unified: bool,
    },
    Indexed(Vec<Spec>),
    /// A call's results or arguments.
    List,
    Symbol(Role),
}

/// What a name that is not a value must refer to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Label,
    BranchTargets,
    Function,
    /// A prototype, a list of call targets or a table of functions.
    Callees,
    /// A variable of this opaque type, or a register with a handle to one.
    Handle(Type),
}

/// A register or constant.
#[derive(Default)]
pub(crate) struct Value {
    /// `None` if only a constant will do.
    pub ty: Option<TypeRef>,
    pub written: bool,
    pub register_only: bool,
    pub may_be_wider: bool,
    pub may_be_inverted: bool,
    pub may_be_negated: bool,
    pub may_be_address: bool,
    pub may_be_special: bool,
    pub may_be_sink: bool,
    pub selector: Option<Selector>,
    /// The constants allowed, as ranges with steps, or any if there are none.
    pub constants: Vec<(RangeInclusive<i64>, i64)>,
}

#[derive(Clone, Copy)]
pub(crate) enum TypeRef {
    Fixed(Type),
    /// The instruction's type at this index.
    Nth(usize),
    /// Twice as wide as the instruction's first type.
    Wide,
}

/// The suffix by which a video instruction picks parts of a register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Selector {
    Part,
    Halves,
    HalfMask,
    Bytes,
    ByteMask,
}

/// The length of a vector operand.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Fixed(u32),
    /// The `N` of `.vN`. Without that qualifier the operand is a scalar.
    Vector {
        lone_in_braces: bool,
    },
    /// The `N` of `.xN` times a fraction, rounded up.
    Repeat(u32, u32),
    /// The `N` of `.Nd`, minus this number.
    Dimensions(u32),
    /// The number of elements in a matrix, divided by the second field. The first holds the matrix's two dimensions, as
    /// indices into `[m, n, k]`.
    Fragment([usize; 2], u32),
}

impl Slot {
    pub fn choice(&self, modifier: &Modifier) -> Option<&Choice> {
        self.choices.iter().find(|choice| choice.modifier == *modifier)
    }
}

/// The ordered sequence that `modifier` belongs to, if any. Order matters among types, among state spaces and among
/// matrix layouts. Other modifiers form a set.
fn sequence(modifier: &Modifier) -> Option<usize> {
    match modifier {
        Modifier::Type(_) => Some(0),
        Modifier::Qualifier(qualifier) if qualifier.space().is_some() => Some(1),
        Modifier::Qualifier(Qualifier::Row | Qualifier::Col) => Some(2),
        _ => None,
    }
}

/// A Bloom filter with one bit for each modifier. A form whose signature lacks one of the bits cannot accept all the
/// modifiers.
pub(super) fn signature<'a>(modifiers: impl IntoIterator<Item = &'a Modifier>) -> u128 {
    let bit = |modifier: &Modifier| match modifier {
        Modifier::Type(ty) => *ty as u32 % 63,
        Modifier::Qualifier(qualifier) => 64 + *qualifier as u32 % 64,
        Modifier::Shape(_) | Modifier::Unknown(_) => 63,
    };
    modifiers.into_iter().fold(0, |mask, modifier| mask | 1 << bit(modifier))
}

/// The flags that ptxas lets an instruction have twice. The manual's own examples do it.
const REPEATABLE: [Qualifier; 9] = {
    use Qualifier::{Approx, Cc, NaN, Relu, Sat, Satfinite, Shiftamt, Sync, Uni};
    [Approx, Cc, NaN, Relu, Sat, Satfinite, Shiftamt, Sync, Uni]
};

impl Form {
    /// Gives each modifier a slot, reporting the choice that it makes. Returns a mask of the required slots that
    /// stay empty, or `None` if a modifier finds no slot.
    pub fn place<'a, 'm>(
        &'a self,
        modifiers: impl IntoIterator<Item = &'m Modifier>,
        mut placed: impl FnMut(&'a Choice),
    ) -> Option<u32> {
        let mut filled = 0_u32;
        let mut next = [0; 3];
        let mut seen = [false; REPEATABLE.len()];
        for modifier in modifiers {
            if let Some(flag) = REPEATABLE.iter().position(|&flag| *modifier == Modifier::Qualifier(flag))
                && std::mem::replace(&mut seen[flag], true)
            {
                continue;
            }
            let sequence = sequence(modifier);
            let mut free = (sequence.map_or(0, |sequence| next[sequence])..self.slots.len())
                .filter(|index| filled & (1 << index) == 0);
            let (index, choice) = free.find_map(|index| Some((index, self.slots[index].choice(modifier)?)))?;
            if self.slots[index].leading && filled >> index != 0 {
                return None;
            }
            filled |= 1 << index;
            if let Some(sequence) = sequence {
                next[sequence] = index + 1;
            }
            placed(choice);
        }
        let required = self.slots.iter().rev().fold(0, |mask, slot| mask << 1 | u32::from(!slot.optional));
        Some(required & !filled)
    }

    pub fn takes_modifiers(&self, modifiers: &[Modifier]) -> bool {
        self.place(modifiers, |_| ()) == Some(0)
    }

    /// Whether the operands are of the right number and shape. What names refer to is not known here.
    #[inline]
    pub fn takes_operands(&self, mnemonic: &Mnemonic, operands: Operands<'_>) -> bool {
        all_fit(self.operands.iter().map(Arc::as_ref), mnemonic, operands)
    }
}

#[inline]
fn all_fit<'a>(mut specs: impl Iterator<Item = &'a Spec>, mnemonic: &Mnemonic, operands: Operands<'_>) -> bool {
    for operand in operands.raw() {
        if !specs.next().is_some_and(|spec| spec.fits(mnemonic, operand)) {
            return false;
        }
    }
    specs.next().is_none()
}

impl Spec {
    #[inline]
    pub fn fits(&self, mnemonic: &Mnemonic, operand: RawOperand<'_>) -> bool {
        match (self, operand.node.kind) {
            (Self::Value(value), kind) => value.fits(kind),
            (Self::Address { unified: allowed }, OperandKind::Address { unified, .. }) => *allowed || !unified,
            _ => self.fits_compound(mnemonic, operand),
        }
    }

    fn fits_compound(&self, mnemonic: &Mnemonic, RawOperand { node, parts }: RawOperand<'_>) -> bool {
        match (self, node.kind) {
            (Self::Vector(_, Count::Vector { lone_in_braces: false }), OperandKind::Vector(1)) => false,
            (Self::Vector(value, count), OperandKind::Vector(_)) => {
                parts.len() == count.of(mnemonic) as usize && parts.raw().all(|part| value.fits(part.node.kind))
            }
            // A name may be that of a vector register.
            (Self::Vector(value, count), kind) => match count {
                Count::Vector { .. } if mnemonic.vector_len() == 1 => kind != OperandKind::Sink && value.fits(kind),
                _ => matches!(kind, OperandKind::Name { .. }) && count.of(mnemonic) > 1,
            },
            (Self::Pair(first, second), OperandKind::Pair(_)) => {
                all_fit([&**first, &**second].into_iter(), mnemonic, parts)
            }
            (Self::Indexed(specs), OperandKind::Indexed(_) | OperandKind::Address { nodes: 1, unified: false }) => {
                all_fit(specs.iter(), mnemonic, parts)
            }
            (Self::Address { .. }, OperandKind::Element(_))
            | (Self::List, OperandKind::List(_))
            | (Self::Symbol(_), OperandKind::Name { .. }) => true,
            _ => false,
        }
    }
}

impl Value {
    #[inline]
    fn fits(&self, kind: OperandKind) -> bool {
        match kind {
            OperandKind::Name { .. } => self.ty.is_some(),
            OperandKind::Int(_) => !self.written && !self.register_only,
            OperandKind::F32(_) | OperandKind::F64(_) => self.ty.is_some() && !self.written && !self.register_only,
            OperandKind::Sum => self.ty.is_some() && !self.written,
            OperandKind::Element(_) => self.may_be_address,
            OperandKind::Sink => self.may_be_sink,
            _ => false,
        }
    }
}

impl Count {
    pub fn of(self, mnemonic: &Mnemonic) -> u32 {
        let number = |strip: fn(&str) -> Option<&str>| {
            mnemonic.qualifiers().find_map(|qualifier| strip(qualifier.name())?.parse().ok()).unwrap_or(1)
        };
        match self {
            Self::Fixed(count) => count,
            Self::Vector { .. } => mnemonic.vector_len(),
            Self::Repeat(times, over) => (times * number(|name| name.strip_prefix('x'))).div_ceil(over),
            Self::Dimensions(less) => number(|name| name.strip_suffix('d')) - less,
            Self::Fragment(dimensions, per_register) => mnemonic.shape().map_or(0, |shape| {
                dimensions.map(|index| u32::from([shape.m, shape.n, shape.k][index])).iter().product::<u32>()
                    / per_register
            }),
        }
    }
}
