//! Finds a CUDA runtime, or one function, by the symbol tables of an object's file.

use std::collections::BTreeMap;
use std::fs::File;

use object::NativeEndian as NE;
use object::elf::{FileHeader64, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, Sym};

use crate::Object;
use crate::patch::Jump;

/// The functions of one loaded object whose names could be the runtime's.
pub struct Runtime {
    functions: BTreeMap<Vec<u8>, Function>,
}

struct Function {
    address: usize,
    size: usize,
}

fn contents(object: &Object) -> Option<memmap2::Mmap> {
    let file = File::open(&object.path).ok()?;
    #[allow(unsafe_code)]
    // SAFETY: the process has this file mapped as code already, so it cannot survive a change to it anyway.
    unsafe { memmap2::Mmap::map(&file) }.ok()
}

/// The address of the symbol that `object` exports as `name`.
pub fn export(object: &Object, name: &str) -> Option<usize> {
    let bytes = &*contents(object)?;
    let table = FileHeader64::<NE>::parse(bytes).ok()?.sections(NE, bytes).ok()?.symbols(NE, bytes, SHT_DYNSYM).ok()?;
    let symbol = table.iter().find(|symbol| symbol.name(NE, table.strings()) == Ok(name.as_bytes()))?;
    Some(object.bias.wrapping_add(symbol.st_value(NE) as usize))
}

impl Runtime {
    /// The runtime that `object` defines, if it has a readable file that names one.
    pub fn inside(object: &Object) -> Option<Self> {
        let bytes = &*contents(object)?;
        let sections = FileHeader64::<NE>::parse(bytes).ok()?.sections(NE, bytes).ok()?;
        // A static runtime is named in the full table only; a shared one, opened by its path, in the dynamic table.
        let mut tables = [SHT_SYMTAB, SHT_DYNSYM].into_iter().filter_map(|kind| sections.symbols(NE, bytes, kind).ok());
        let table = tables.find(|table| !table.is_empty())?;
        let functions: BTreeMap<_, _> = table
            .iter()
            .filter(|symbol| symbol.st_type() == STT_FUNC && !symbol.is_undefined(NE))
            .filter_map(|symbol| Some((symbol.name(NE, table.strings()).ok()?, symbol)))
            .filter(|(name, _)| name.starts_with(b"cuda") || name.starts_with(b"__cuda"))
            .map(|(name, symbol)| {
                let address = object.bias.wrapping_add(symbol.st_value(NE) as usize);
                (name.to_vec(), Function { address, size: symbol.st_size(NE) as usize })
            })
            .collect();
        let runtime = Self { functions };
        (runtime.defines("__cudaRegisterFatBinary") && runtime.defines("cudaGetExportTable")).then_some(runtime)
    }

    /// The shared library that has the same interface.
    pub fn soname(&self) -> &'static str {
        // CUDA 13 removed this function.
        if self.defines("cudaThreadSynchronize") { "libcudart.so.12" } else { "libcudart.so.13" }
    }

    /// One jump for each function that `other` has too.
    pub fn jumps_to(&self, other: &Runtime) -> Vec<Jump> {
        let jump = |(name, from): (_, &Function)| {
            Some(Jump { from: from.address, function_size: from.size, to: other.functions.get(name)?.address })
        };
        self.functions.iter().filter_map(jump).collect()
    }

    fn defines(&self, name: &str) -> bool {
        self.functions.contains_key(name.as_bytes())
    }
}
