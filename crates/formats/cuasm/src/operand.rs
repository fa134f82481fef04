//! The relocations that are written as an operand, such as `32@lo(table)`.

use lanescope_sass::Field;

/// The part of an address that an operand's expression takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Low,
    High,
    Whole,
}

impl Part {
    pub const ALL: [(Part, &str); 3] = [(Part::Low, "32@lo"), (Part::High, "32@hi"), (Part::Whole, "`")];
}

/// The relocations of operands. A row has the part of the address, whether it is of a function's descriptor, the first
/// bit and the length of the field, and the relocation type.
const KINDS: [(Part, bool, u32, u32, u32); 11] = [
    (Part::Low, false, 32, 32, 0x38),
    (Part::High, false, 32, 32, 0x39),
    (Part::Low, true, 32, 32, 0x3e),
    (Part::High, true, 32, 32, 0x3f),
    (Part::Whole, false, 32, 32, 0x37),
    (Part::Whole, true, 32, 32, 0x3d),
    (Part::Whole, false, 32, 24, 0x3c),
    (Part::Whole, false, 32, 16, 0x3b),
    (Part::Whole, false, 40, 24, 0x4a),
    (Part::Whole, false, 34, 47, 0x3a),
    (Part::Whole, false, 16, 55, 0x4b),
];

/// The type of relocation that fills `field`.
pub fn kind(part: Part, is_descriptor: bool, field: &Field) -> Option<u32> {
    let first = field.mask().trailing_zeros();
    let length = field.mask().count_ones();
    // A call's field has a sign that its relocation leaves out, and a wide move's has two halves.
    let fits = |bits: u32| length == bits || length == bits + 1 || part != Part::Whole && length > bits;
    KINDS.iter().find_map(|&(row_part, row_is_descriptor, row_first, bits, kind)| {
        let is_match = (row_part, row_is_descriptor, row_first) == (part, is_descriptor, first) && fits(bits);
        is_match.then_some(kind)
    })
}

/// How a relocation of this type is written.
pub fn spelling(kind: u32) -> Option<(Part, bool)> {
    KINDS.iter().find_map(|&(part, is_descriptor, .., row_kind)| (row_kind == kind).then_some((part, is_descriptor)))
}

/// Whether compilers put such a relocation in a section with addends.
pub fn wants_addends(target: u32, addend: i64) -> bool {
    target >= 90 || addend != 0
}
