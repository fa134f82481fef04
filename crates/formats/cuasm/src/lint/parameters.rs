//! A kernel's parameters are the last thing in constant bank 0, so it must read nothing after them.

use super::{Function, Warning};
use crate::attributes::EIATTR_PARAM_CBANK;

pub(super) fn check(function: &Function) -> Vec<Warning> {
    let declared = function.attributes.iter().find(|attribute| attribute.code == EIATTR_PARAM_CBANK);
    let (start, size) = match declared.and_then(|attribute| attribute.values.get(1)) {
        _ if !function.is_kernel => return Vec::new(),
        Some(&place) => (place & 0xffff, place >> 16),
        None => (first_parameter(function.target), 0),
    };
    let end = start + size;
    let each = function.code.iter().enumerate().filter_map(|(index, instruction)| {
        let constant = instruction.operands.constant.filter(|constant| constant.bank == 0)?;
        // ptxas reads a whole word to get a narrow parameter.
        let overhangs = constant.offset + i128::from(constant.size) > end.next_multiple_of(4).into();
        (overhangs || constant.offset >= end.into()).then(|| Warning {
            instruction: index,
            atom: Some(constant.atom),
            message: format!("c[0x0][{:#x}] reads past the end of the kernel's parameters", constant.offset),
            cause: None,
            fix: match size {
                0 => "this kernel has no parameters".to_owned(),
                _ => format!("they take {size} bytes, from {start:#x} to {:#x}; read within those", end - 1),
            },
        })
    });
    each.collect()
}

/// Where the parameters would start, for a kernel that has none and so does not say.
fn first_parameter(target: u32) -> u32 {
    match target {
        ..90 => 0x160,
        90..100 => 0x210,
        100.. => 0x380,
    }
}
