//! What ptxas has given each kernel, as its cubin records it. PTX alone says nothing of registers.

use std::collections::HashMap;

use lanescope_cubin::elf::attribute::{MIN_STACK_SIZE, NUM_BARRIERS, REGCOUNT};
use lanescope_cubin::elf::{Attribute, Cubin, Section};
use lanescope_cubin::{EntryKind, Fatbin, Format};

use crate::Gpu;
use crate::code_module::Usage;

/// In a cubin that has the section `.nv.shared.reserved.0`, each kernel's shared memory starts with the system's.
const RESERVED_SHARED: u64 = 1 << 10;

/// Each kernel's usage, by its name. `image` holds PTX for `ptx_target`, which is going to run on `gpu`.
///
/// The map is empty if the image has no cubin that can be read. The PTX runs all the same.
pub fn of_kernels(image: &[u8], ptx_target: u32, gpu: Gpu) -> HashMap<String, Usage> {
    best_cubin(image, ptx_target, gpu.architecture).map(|cubin| of_cubin(&cubin)).unwrap_or_default()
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

pub fn of_cubin(cubin: &Cubin) -> HashMap<String, Usage> {
    let sections: HashMap<&[u8], &Section> =
        cubin.sections.iter().map(|section| (cubin.section_name(section), section)).collect();
    let section = |prefix: &str, name: &[u8]| sections.get(&[prefix.as_bytes(), name].concat()[..]).copied();
    // The records of the whole file each hold a symbol's index and a number.
    let numbers = |wanted: u8| -> HashMap<usize, u32> {
        let records = section(".nv.info", b"").into_iter().flat_map(Section::attributes);
        let pairs = records.filter(|record| record.code == wanted).filter_map(Attribute::array);
        pairs.map(|[symbol, number]| (symbol as usize, number)).collect()
    };
    let stack_sizes = numbers(MIN_STACK_SIZE);
    let names = cubin.symbol_names();
    let reserved = section(".nv.shared.", b"reserved.0").map_or(0, |_| RESERVED_SHARED);
    let usage = |(symbol, registers): (usize, u32)| {
        let name = *names.get(symbol)?;
        let mut own_records = section(".nv.info.", name).into_iter().flat_map(Section::attributes);
        let barriers = own_records.find(|record| record.code == NUM_BARRIERS);
        // The old ABI counts barriers in the flags of the code's section.
        let old_barriers = section(".text.", name).map_or(0, |code| (code.flags >> 20 & 0x1f) as u32);
        let usage = Usage {
            registers,
            local: stack_sizes.get(&symbol).copied().filter(|&size| size != u32::MAX),
            shared: section(".nv.shared.", name)
                .map_or(0, |shared| shared.present_size().saturating_sub(reserved) as u32),
            barriers: barriers.and_then(|record| record.value.first()).map_or(old_barriers, |&count| count.into()),
        };
        Some((String::from_utf8_lossy(name).into_owned(), usage))
    };
    numbers(REGCOUNT).into_iter().filter_map(usage).collect()
}
