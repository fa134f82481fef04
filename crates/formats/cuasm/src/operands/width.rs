//! How many registers an operand takes. Where the text does not say, the answer is a lower bound.

use lanescope_sass::{Syntax, Value};

use super::table::Widths;
use super::{has_suffix, modifiers};

/// The modifiers that make an operand wider than one register. A 256-bit access names two quads.
const SIZES: [(u16, &[&str]); 2] = [
    (2, &[".64", ".U64", ".S64", ".F64", ".F32x2", ".F16x4", ".BF16x4"]),
    (4, &[".128", ".256", ".F32x4", ".F16x8", ".BF16x8"]),
];
/// The bits that a register holds for a whole warp.
const WARP_BITS: u32 = 32 * 32;

fn size_of_type(modifier: &str) -> u16 {
    SIZES.iter().find(|(_, names)| names.contains(&modifier)).map_or(1, |&(size, _)| size)
}

fn size(syntax: &Syntax) -> u16 {
    modifiers(syntax).map(size_of_type).max().unwrap_or(1)
}

/// The width of operand `index`, where predicates and addresses do not count. `position` is its place in the shape.
pub fn of_data(widths: Widths, syntax: &Syntax, index: usize, position: usize) -> u16 {
    let has = |wanted: &[&str]| modifiers(syntax).any(|modifier| wanted.contains(&modifier));
    let pair_if = |is_pair: bool| 1 + u16::from(is_pair);
    let float = || pair_if(has(&[".F64"]));
    let integer = || pair_if(has(&[".S64", ".U64"]));
    match (widths, index) {
        (Widths::Fixed(_), _) if has(&[".32"]) => 1,
        (Widths::Fixed(widths), _) => widths.get(index).copied().unwrap_or(1),
        (Widths::Sized, _) => size(syntax),
        (Widths::SizedAt(sized), _) if index == sized => size(syntax),
        (Widths::Multiply, 0) => pair_if(has(&[".WIDE"])),
        (Widths::Multiply, 3) => pair_if(has(&[".WIDE", ".HI"])),
        (Widths::FloatToFloat, _) => {
            modifiers(syntax).filter(|name| name.ends_with(char::is_numeric)).nth(index).map_or(1, size_of_type)
        }
        (Widths::FloatToInteger, 0) | (Widths::IntegerToFloat, 1) => integer(),
        (Widths::FloatToInteger, 1) | (Widths::IntegerToFloat, 0) => float(),
        (Widths::Packed, _) => pair_if(index == 0 || has_suffix(syntax, position, ".F32x2")),
        (Widths::Matrices, 0) if has(&[".U4TO8"]) => 2,
        (Widths::Matrices, _) if has(&[".4"]) => 4,
        (Widths::Matrices, _) => pair_if(has(&[".2"])),
        (Widths::Mma, 0..4) => fragment(syntax, index).unwrap_or(1),
        (Widths::WarpgroupMma, _) => warpgroup_fragment(syntax, index, position).unwrap_or(1),
        (Widths::TensorMemory, _) => tensor_memory(syntax),
        (Widths::Barrier, 0) => pair_if(has(&[".ARRIVE", ".64"])),
        (Widths::Barrier, _) => size(syntax),
        (Widths::Texture, 0 | 1) => texels(syntax, index),
        _ => 1,
    }
}

/// The width of the register at `position`, which is inside the brackets that follow the word `space`.
pub fn of_address(syntax: &Syntax, space: &str, position: usize) -> u16 {
    // `.E` makes an address 64 bits wide. The first address of `LDGSTS` is in shared memory.
    let is_extended = syntax.has(".E") && syntax.mnemonic != "LDGSTS" && !has_suffix(syntax, position, ".U32");
    1 + u16::from(space == "desc" || is_extended || has_suffix(syntax, position, ".64"))
}

/// M, N and K, from a modifier such as `.16816` or `.64x128x16`.
fn matrix_shape(syntax: &Syntax) -> Option<[u32; 3]> {
    let shape = modifiers(syntax).map(|name| &name[1..]).find(|name| name.starts_with(char::is_numeric))?;
    let sizes: Vec<_> = match shape.split_once('8') {
        _ if shape.contains('x') => shape.split('x').collect(),
        Some(("", rest)) => vec!["8", "8", rest.get(1..)?],
        Some((m, k)) => vec![m, "8", k],
        None => return None,
    };
    sizes.iter().map(|size| size.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The bits of an element of the accumulator.
fn accumulator_bits(syntax: &Syntax) -> u32 {
    match modifiers(syntax).find(|name| [".F16", ".F32"].contains(name)) {
        _ if syntax.mnemonic == "DMMA" => 64,
        Some(".F16") => 16,
        _ => 32,
    }
}

/// The registers of the fragment D, A, B or C, for an `index` from 0 to 3.
fn fragment(syntax: &Syntax, index: usize) -> Option<u16> {
    // Volta's shape is computed in steps, each on pairs of registers.
    if modifiers(syntax).any(|name| name.starts_with(".STEP")) {
        return Some(2);
    }
    let [m, n, k] = matrix_shape(syntax)?;
    let element_bits = match syntax.mnemonic {
        "BMMA" => 1,
        "OMMA" => 4,
        "IMMA" if syntax.has(".U4") || syntax.has(".S4") => 4,
        "IMMA" | "QMMA" => 8,
        "HMMA" if syntax.has(".TF32") => 32,
        "HMMA" => 16,
        _ => 64,
    };
    let bits = match index {
        1 if syntax.has(".SP") => m * k * element_bits / 2,
        1 => m * k * element_bits,
        2 => k * n * element_bits,
        _ => m * n * accumulator_bits(syntax),
    };
    Some((bits / WARP_BITS).max(1) as u16)
}

/// Four warps share the accumulator. A is a quad if it is in registers, and then comes before B's descriptor.
fn warpgroup_fragment(syntax: &Syntax, index: usize, position: usize) -> Option<u16> {
    let [m, n, _] = matrix_shape(syntax)?;
    let descriptor = syntax.shape.iter().position(|&letter| letter == b'[')?;
    match syntax.shape[descriptor..].iter().position(|&letter| letter == b'R') {
        _ if index > 0 && position < descriptor => Some(4),
        Some(addend) if position > descriptor + addend => None,
        _ => Some((m * n * accumulator_bits(syntax) / (4 * WARP_BITS)) as u16),
    }
}

fn tensor_memory(syntax: &Syntax) -> u16 {
    let repeats = modifiers(syntax).find_map(|name| name.strip_prefix(".x")?.parse().ok()).unwrap_or(1);
    let each = [(".16dp128bit", 2), (".16dp256bit", 4)].into_iter().find(|(shape, _)| syntax.has(shape));
    repeats * each.map_or(1, |(_, registers)| registers)
}

/// The second result takes the first two of the channels that the final mask selects, and the first takes the rest.
fn texels(syntax: &Syntax, index: usize) -> u16 {
    let ends_in_mask = syntax.shape.last() == Some(&b'#');
    let channels = match syntax.atoms.last().map(|atom| atom.value) {
        Some(Value::Hex(mask)) if ends_in_mask => mask.count_ones() as u16,
        _ => 4,
    };
    let registers = if syntax.has(".F16") { channels.div_ceil(2) } else { channels };
    let is_split = syntax.letters().zip(&syntax.atoms).find(|((letter, _), _)| *letter == b'R');
    let is_split = is_split.is_some_and(|(_, atom)| atom.value != Value::Last);
    let in_second = if is_split && registers == 2 { 1 } else { registers.min(2) };
    if index == 1 { in_second } else { registers - in_second }.max(1)
}
