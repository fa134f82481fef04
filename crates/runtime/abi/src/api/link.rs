//! The driver's linker. Its output is PTX in place of a cubin, which every function that loads code accepts.

use lanescope_device::{Code, Result, link, ptx_in, ptx_of};
use parking_lot::Mutex;

use super::module::read_file;
use super::registration::FatbinWrapper;
use crate::handles::{Handle, Table};
use crate::pointers::{Address, Out, Text};
use crate::sys::*;

static LINKERS: Table<Mutex<Linker>> = Table::new(Code::InvalidHandle);

#[derive(Default)]
struct Linker {
    files: Vec<String>,
    /// The results of `cuLinkComplete`, which the program may use until it destroys the linker.
    outputs: Vec<String>,
}

fn add(linker: Handle, kind: u32, image: &[u8]) -> Result<()> {
    let files = match kind {
        ..=CU_JIT_INPUT_FATBINARY => vec![ptx_of(image)?],
        CU_JIT_INPUT_OBJECT | CU_JIT_INPUT_LIBRARY => ptx_in(image)?,
        _ => return Err(Code::NotSupported.because("NVVM's IR cannot be linked")),
    };
    LINKERS.get(linker).map(|linker| linker.lock().files.extend(files))
}

entry_points! {
    /// The options are ignored, since they tune NVIDIA's compiler.
    #[role(Load)]
    fn cuLinkCreate | cuLinkCreate_v2(call, _count: u32, _options: Address, _values: Address, linker: Out<Handle>) {
        call.context()?;
        linker.set_with(|| Ok(LINKERS.add(Mutex::default())))
    }

    #[role(Load)]
    fn cuLinkAddData | cuLinkAddData_v2(_, linker: Handle, kind: u32, data: Address, size: usize) {
        match FatbinWrapper::at(data) {
            Some(wrapper) => add(linker, kind, wrapper.image.image()?),
            None => add(linker, kind, data.bytes(size)?),
        }
    }

    #[role(Load)]
    fn cuLinkAddFile | cuLinkAddFile_v2(_, linker: Handle, kind: u32, path: Text) {
        add(linker, kind, &read_file(path)?)
    }

    #[role(Load)]
    fn cuLinkComplete(_, linker: Handle, image: Out<*const u8>, size: Out<usize>) {
        let linker = LINKERS.get(linker)?;
        let mut linker = linker.lock();
        let output = link(linker.files.clone())? + "\0";
        size.set_optional(output.len());
        image.set(output.as_ptr()).map(|()| linker.outputs.push(output))
    }

    #[role(Load)]
    fn cuLinkDestroy(_, linker: Handle) {
        LINKERS.remove(linker).map(drop)
    }
}
