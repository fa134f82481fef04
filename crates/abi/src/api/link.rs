//! The driver's linker. What it gives in place of a cubin is PTX, which every function that loads code takes.

use lanescope_device::{Code, Result, link, ptx_in, ptx_of};
use parking_lot::Mutex;

use super::module::read_file;
use super::registration::FatbinWrapper;
use crate::handles::{Handle, Table};
use crate::pointers::{Address, Out, Text};

static LINKERS: Table<Mutex<Linker>> = Table::new(Code::InvalidHandle);

#[derive(Default)]
struct Linker {
    files: Vec<String>,
    /// The program may use each until it destroys the linker.
    outputs: Vec<String>,
}

fn add(linker: Handle, kind: u32, image: &[u8]) -> Result<()> {
    const FATBIN: u32 = 2;
    const OBJECT: u32 = 3;
    const LIBRARY: u32 = 4;
    let files = match kind {
        ..=FATBIN => vec![ptx_of(image)?],
        OBJECT | LIBRARY => ptx_in(image)?,
        _ => return Err(Code::NotSupported.because("NVVM's IR cannot be linked")),
    };
    LINKERS.get(linker).map(|linker| linker.lock().files.extend(files))
}

entry_points! {
    /// The options tune NVIDIA's compiler.
    fn cuLinkCreate | cuLinkCreate_v2(call, _count: u32, _options: Address, _values: Address, linker: Out<Handle>) {
        call.context()?;
        linker.set_with(|| Ok(LINKERS.add(Mutex::default())))
    }

    fn cuLinkAddData | cuLinkAddData_v2(_, linker: Handle, kind: u32, data: Address, size: usize) {
        match FatbinWrapper::at(data) {
            Some(wrapper) => add(linker, kind, wrapper.image.image()?),
            None => add(linker, kind, data.bytes(size)?),
        }
    }

    fn cuLinkAddFile | cuLinkAddFile_v2(_, linker: Handle, kind: u32, path: Text) {
        add(linker, kind, &read_file(path)?)
    }

    fn cuLinkComplete(_, linker: Handle, image: Out<*const u8>, size: Out<usize>) {
        let linker = LINKERS.get(linker)?;
        let mut linker = linker.lock();
        let output = link(linker.files.clone())? + "\0";
        size.offer(output.len());
        image.set(output.as_ptr()).map(|()| linker.outputs.push(output))
    }

    fn cuLinkDestroy(_, linker: Handle) {
        LINKERS.remove(linker).map(drop)
    }
}
