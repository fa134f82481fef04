//! What ptxas has given each kernel, as its cubin records it. PTX alone says nothing of registers.

use std::collections::HashMap;

use lanescope_cubin::elf::{Cubin, Section};
use lanescope_cubin::{EntryKind, Fatbin, Format};

use crate::Gpu;
use crate::code_module::Usage;

/// `EIATTR_*`
const MIN_STACK_SIZE: u8 = 0x12;
const REGCOUNT: u8 = 0x2f;
const NUM_BARRIERS: u8 = 0x4c;
/// `EIFMT_SVAL`: the record has a payload, and holds its size where the other formats hold their value.
const SIZED: u8 = 4;
/// In a cubin that has the section `.nv.shared.reserved.0`, each kernel's shared memory starts with the system's.
const RESERVED_SHARED: u64 = 1 << 10;

/// Each kernel's usage, by its name. `image` holds PTX for `ptx_target`, which is going to run on `gpu`.
///
/// The map is empty if the image has no cubin that can be read. The PTX runs all the same.
pub fn of_kernels(image: &[u8], ptx_target: u32, gpu: Gpu) -> HashMap<String, Usage> {
    best_cubin(image, ptx_target, gpu.architecture).map(|cubin| read(&cubin)).unwrap_or_default()
}

/// The cubin that a device of this `architecture` would run, or else the nearest.
fn best_cubin(image: &[u8], ptx_target: u32, architecture: u32) -> Option<Cubin> {
    if Format::of(image) != Format::Fatbin {
        return Cubin::read(image).ok();
    }
    let fatbin = Fatbin::parse(image).ok()?;
    // A cubin that is older than the PTX was compiled from other code.
    let cubins = fatbin.entries.iter().filter(|entry| entry.kind == EntryKind::Cubin && entry.target >= ptx_target);
    let runs = |target: u32| target / 10 == architecture / 10 && target <= architecture;
    let best = cubins.min_by_key(|entry| (!runs(entry.target), entry.target.abs_diff(architecture)))?;
    Cubin::read(&best.contents().ok()?).ok()
}

/// The attribute and the value of each record in an `.nv.info` section.
fn records(section: &Section) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = &section.data[..];
    std::iter::from_fn(move || {
        let (header @ &[format, attribute, low, high], after) = rest.split_first_chunk()?;
        let size = if format == SIZED { u16::from_le_bytes([low, high]).into() } else { 0 };
        let payload;
        (payload, rest) = after.split_at_checked(size)?;
        Some((attribute, if format == SIZED { payload } else { &header[2..] }))
    })
}

fn read(cubin: &Cubin) -> HashMap<String, Usage> {
    let sections: HashMap<&[u8], &Section> =
        cubin.sections.iter().map(|section| (cubin.section_name(section), section)).collect();
    let section = |prefix: &str, name: &[u8]| sections.get(&[prefix.as_bytes(), name].concat()[..]).copied();
    // The records of the whole file each hold a symbol's index and a number.
    let numbers = |wanted: u8| -> HashMap<usize, u32> {
        let records = section(".nv.info", b"").into_iter().flat_map(records);
        let pair = |(attribute, value): (u8, &[u8])| match *value.as_chunks().0 {
            [symbol, number] if attribute == wanted => {
                Some((u32::from_le_bytes(symbol) as usize, u32::from_le_bytes(number)))
            }
            _ => None,
        };
        records.filter_map(pair).collect()
    };
    let stack_sizes = numbers(MIN_STACK_SIZE);
    let names = cubin.symbol_names();
    let reserved = section(".nv.shared.", b"reserved.0").map_or(0, |_| RESERVED_SHARED);
    let usage = |(symbol, registers): (usize, u32)| {
        let name = *names.get(symbol)?;
        let mut own_records = section(".nv.info.", name).into_iter().flat_map(records);
        let barriers = own_records.find(|&(attribute, _)| attribute == NUM_BARRIERS);
        // The old ABI counts barriers in the flags of the code's section.
        let old_barriers = section(".text.", name).map_or(0, |code| (code.flags >> 20 & 0x1f) as u32);
        let usage = Usage {
            registers,
            local: stack_sizes.get(&symbol).copied().filter(|&size| size != u32::MAX),
            shared: section(".nv.shared.", name)
                .map_or(0, |shared| shared.present_size().saturating_sub(reserved) as u32),
            barriers: barriers.and_then(|(_, value)| value.first()).map_or(old_barriers, |&count| count.into()),
        };
        Some((String::from_utf8_lossy(name).into_owned(), usage))
    };
    numbers(REGCOUNT).into_iter().filter_map(usage).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_read_up_to_where_a_section_is_cut_off() {
        lanescope_fuzzing::fuzz(500, |random| {
            let mut section = Section::default();
            let mut written = Vec::new();
            for _ in 0..random.usize(..8) {
                let format = random.u8(1..=SIZED);
                let attribute = random.u8(..);
                let size = if format == SIZED { random.u8(..20) } else { 2 };
                let value: Vec<u8> = (0..size).map(|_| random.u8(..)).collect();
                section.data.extend([format, attribute]);
                section.data.extend(if format == SIZED { vec![size, 0] } else { Vec::new() });
                section.data.extend(&value);
                written.push((section.data.len(), attribute, value));
            }
            let length = random.usize(..=section.data.len());
            section.data.truncate(length);
            let whole = written.iter().filter(|(end, ..)| *end <= length);
            assert!(records(&section).eq(whole.map(|(_, attribute, value)| (*attribute, &value[..]))));
        });
    }
}
