//! Wraps nvJitLink. The real library only turns LTO-IR into PTX, and our linker joins that with the other inputs.

use std::ffi::CString;

use lanescope_cubin::as_compiled;
use lanescope_device::{Error, link, ptx_in, ptx_of};
use parking_lot::Mutex;

use super::{Status, command_line, fetch, has_option, options, with_list};
use crate::handles::{Handle, Table};
use crate::pointers::{Address, In, Out, Text};
use crate::verdict::print_error_once;

/// `nvJitLinkResult`
const INVALID_INPUT: u32 = 3;
const INTERNAL_ERROR: u32 = 6;

/// `nvJitLinkInputType`
const NVJITLINK_INPUT_CUBIN: u32 = 1;
const NVJITLINK_INPUT_PTX: u32 = 2;
const NVJITLINK_INPUT_FATBIN: u32 = 4;
const NVJITLINK_INPUT_OBJECT: u32 = 5;
const NVJITLINK_INPUT_LIBRARY: u32 = 6;
const NVJITLINK_INPUT_ANY: u32 = 10;

/// Links in progress, keyed by the real library's handles. A link whose options ask for PTX is not tracked, and goes to
/// the real library unchanged.
static LINKS: Table<Mutex<Link>> = Table::new(lanescope_device::Code::InvalidHandle);

#[derive(Default)]
struct Link {
    /// The options that the real library was given.
    options: Vec<CString>,
    ptx_files: Vec<String>,
    /// The inputs that went to the real library, each with its `nvJitLinkInputType`.
    lto_inputs: Vec<(u32, Vec<u8>)>,
    output: Option<String>,
}

fn refuse(error: Error) -> u32 {
    error.explanation.inspect(|explanation| print_error_once(format!("nvJitLink: {explanation}")));
    INVALID_INPUT
}

/// Keeps the PTX of an input. If the input has none, `pass_on` gives it to the real linker.
fn add(handle: Handle, kind: u32, image: Option<&[u8]>, name: Text, pass_on: impl FnOnce() -> Status) -> Status {
    let (Ok(link), Some(image)) = (LINKS.get(handle), image) else { return pass_on() };
    let ptx_files = match kind {
        // Lanescope has its own device runtime.
        NVJITLINK_INPUT_LIBRARY if name.get().is_ok_and(|name| name.ends_with("libcudadevrt.a")) => Some(Vec::new()),
        NVJITLINK_INPUT_CUBIN | NVJITLINK_INPUT_PTX => Some(vec![ptx_of(image).map_err(refuse)?]),
        NVJITLINK_INPUT_ANY if str::from_utf8(image).is_ok() => Some(vec![ptx_of(image).map_err(refuse)?]),
        NVJITLINK_INPUT_FATBIN | NVJITLINK_INPUT_OBJECT | NVJITLINK_INPUT_LIBRARY | NVJITLINK_INPUT_ANY => {
            ptx_in(image).ok()
        }
        _ => None,
    };
    let mut link = link.lock();
    let Some(ptx_files) = ptx_files else {
        return pass_on().map(|()| link.lto_inputs.push((kind, image.to_vec())));
    };
    link.ptx_files.extend(ptx_files);
    Ok(())
}

fn compile_lto(handle: Handle) -> Status<String> {
    real::nvJitLinkComplete(handle)?;
    ptx_of(&fetch(handle, real::nvJitLinkGetLinkedPtxSize, real::nvJitLinkGetLinkedPtx)?).map_err(refuse)
}

fn create(handle: Out<Handle>, options: &[CString]) -> Status {
    with_list(options, |count, list| real::nvJitLinkCreate(handle, count, list))
}

impl Link {
    /// Compiles the LTO inputs again, as only a part of a program. The optimiser does not see calls from PTX, and
    /// would otherwise drop the functions that only PTX calls.
    #[allow(unsafe_code)]
    fn compile_lto_relocatable(&self) -> Status<String> {
        let mut slot = [Handle::NULL];
        // SAFETY: the library reads and writes one handle.
        let second = unsafe { Out::of(&mut slot) };
        create(second, &[&self.options[..], &[c"-Xnvvm=--device-c".into()]].concat())?;
        let handle = second.input().get().map_err(refuse)?;
        let add = |(kind, image): &(u32, Vec<u8>)| {
            // SAFETY: the size is that of the image.
            real::nvJitLinkAddData(handle, *kind, unsafe { In::of(image) }, image.len(), Text::of(c"input"))
        };
        let text = self.lto_inputs.iter().try_for_each(add).and_then(|()| compile_lto(handle));
        real::nvJitLinkDestroy(second).and(text)
    }

    fn complete(&mut self, handle: Handle) -> Status {
        if !self.lto_inputs.is_empty() {
            // The program's own link is always completed, since the program reads its logs.
            let whole = compile_lto(handle)?;
            self.ptx_files.insert(0, if self.ptx_files.is_empty() { whole } else { self.compile_lto_relocatable()? });
        }
        let linked = link(std::mem::take(&mut self.ptx_files)).map_err(refuse)?;
        self.output = Some(as_compiled(linked, &command_line(&self.options)) + "\0");
        Ok(())
    }
}

fn with_output(link: &Mutex<Link>, action: impl FnOnce(&str) -> lanescope_device::Result<()>) -> Status {
    action(link.lock().output.as_ref().ok_or(INVALID_INPUT)?).map_err(refuse)
}

wrappers! {
    library "libnvJitLink", failure INTERNAL_ERROR;
    real {
        fn nvJitLinkCreate(handle: Out<Handle>, count: u32, options: In<Text>);
        fn nvJitLinkDestroy(handle: Out<Handle>);
        fn nvJitLinkAddData(handle: Handle, kind: u32, data: In<u8>, size: usize, name: Text);
        fn nvJitLinkAddFile(handle: Handle, kind: u32, path: Text);
        fn nvJitLinkComplete(handle: Handle);
        fn nvJitLinkGetLinkedPtxSize(handle: Handle, size: Out<usize>);
        fn nvJitLinkGetLinkedPtx(handle: Handle, text: Out<u8>);
        fn nvJitLinkGetLinkedCubinSize(handle: Handle, size: Out<usize>);
        fn nvJitLinkGetLinkedCubin(handle: Handle, image: Out<u8>);
    }

    fn nvJitLinkCreate(handle: Out<Handle>, count: u32, list: In<Text>) {
        let Some(mut options) = options(list, count).filter(|options| !has_option(options, &["ptx"])) else {
            return real::nvJitLinkCreate(handle, count, list);
        };
        if has_option(&options, &["lto"]) {
            options.push(c"-ptx".into());
            options.extend((!has_option(&options, &["lineinfo", "g"])).then(|| c"-lineinfo".into()));
        }
        create(handle, &options)?;
        LINKS.add_as(handle.input().get().map_err(refuse)?, Mutex::new(Link { options, ..Link::default() }));
        Ok(())
    }

    fn nvJitLinkDestroy(handle: Out<Handle>) {
        drop(handle.input().get().and_then(|handle| LINKS.remove(handle)));
        real::nvJitLinkDestroy(handle)
    }

    fn nvJitLinkAddData(handle: Handle, kind: u32, data: Address, size: usize, name: Text) {
        add(handle, kind, data.bytes(size).ok(), name, || real::nvJitLinkAddData(handle, kind, data.pointer(), size, name))
    }

    fn nvJitLinkAddFile(handle: Handle, kind: u32, path: Text) {
        let image = path.path().ok().and_then(|path| std::fs::read(path).ok());
        add(handle, kind, image.as_deref(), path, || real::nvJitLinkAddFile(handle, kind, path))
    }

    fn nvJitLinkComplete(handle: Handle) {
        let Ok(link) = LINKS.get(handle) else { return real::nvJitLinkComplete(handle) };
        link.lock().complete(handle)
    }

    fn nvJitLinkGetLinkedCubinSize(handle: Handle, size: Out<usize>) {
        let Ok(link) = LINKS.get(handle) else { return real::nvJitLinkGetLinkedCubinSize(handle, size) };
        with_output(&link, |text| size.set(text.len()))
    }

    fn nvJitLinkGetLinkedCubin(handle: Handle, image: Out<u8>) {
        let Ok(link) = LINKS.get(handle) else { return real::nvJitLinkGetLinkedCubin(handle, image) };
        with_output(&link, |text| image.set_all(text.as_bytes()))
    }
}
