//! nvJitLink. It only turns LTO-IR into PTX; our linker joins that with the other inputs.

use lanescope_device::{Error, link, ptx_in, ptx_of};
use parking_lot::Mutex;

use super::{Status, has_option, options};
use crate::entry::complain;
use crate::handles::{Handle, Table};
use crate::pointers::{Address, In, Out, Text};

/// `nvJitLinkResult`
const INVALID_INPUT: u32 = 3;
const INTERNAL_ERROR: u32 = 6;

/// `nvJitLinkInputType`
const CUBIN: u32 = 1;
const PTX: u32 = 2;
const FATBIN: u32 = 4;
const OBJECT: u32 = 5;
const LIBRARY: u32 = 6;
const ANY: u32 = 10;

/// By the real library's handles. A link that the program has asked for PTX from is not here, and is left alone.
static LINKS: Table<Mutex<Link>> = Table::new(lanescope_device::Code::InvalidHandle);

#[derive(Default)]
struct Link {
    files: Vec<String>,
    has_real_input: bool,
    output: Option<String>,
}

fn refuse(error: Error) -> u32 {
    error.explanation.inspect(|explanation| complain(format!("nvJitLink: {explanation}")));
    INVALID_INPUT
}

/// Keeps the PTX of an input, or if it has none, has `pass_on` give it to the real linker.
fn add(handle: Handle, kind: u32, image: Option<&[u8]>, name: Text, pass_on: impl FnOnce() -> Status) -> Status {
    let (Ok(link), Some(image)) = (LINKS.get(handle), image) else { return pass_on() };
    let files = match kind {
        // Ours takes the place of the device runtime.
        LIBRARY if name.get().is_ok_and(|name| name.ends_with("libcudadevrt.a")) => Some(Vec::new()),
        CUBIN | PTX => Some(vec![ptx_of(image).map_err(refuse)?]),
        ANY if str::from_utf8(image).is_ok() => Some(vec![ptx_of(image).map_err(refuse)?]),
        FATBIN | OBJECT | LIBRARY | ANY => ptx_in(image).ok(),
        _ => None,
    };
    let mut link = link.lock();
    link.has_real_input |= files.is_none();
    let Some(files) = files else { return pass_on() };
    link.files.extend(files);
    Ok(())
}

#[allow(unsafe_code)]
fn compiled(handle: Handle) -> Status<String> {
    let mut size = [0];
    real::nvJitLinkComplete(handle)?;
    // SAFETY: the library writes one size.
    real::nvJitLinkGetLinkedPtxSize(handle, unsafe { Out::of(&mut size) })?;
    let mut text = vec![0; size[0]];
    // SAFETY: the library writes as many bytes as it has said.
    real::nvJitLinkGetLinkedPtx(handle, unsafe { Out::of(&mut text) }).and_then(|()| ptx_of(&text).map_err(refuse))
}

fn with_output(link: &Mutex<Link>, action: impl FnOnce(&str) -> lanescope_device::Result<()>) -> Status {
    action(link.lock().output.as_ref().ok_or(INVALID_INPUT)?).map_err(refuse)
}

wrappers! {
    library "libnvJitLink", failure INTERNAL_ERROR;
    real {
        fn nvJitLinkCreate(handle: Out<Handle>, count: u32, options: In<Text>);
        fn nvJitLinkDestroy(handle: Out<Handle>);
        fn nvJitLinkAddData(handle: Handle, kind: u32, data: Address, size: usize, name: Text);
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
            options.push(Text::of(c"-ptx"));
            options.extend((!has_option(&options, &["lineinfo", "g"])).then_some(Text::of(c"-lineinfo")));
        }
        // SAFETY: the count is the length of the list.
        real::nvJitLinkCreate(handle, options.len() as u32, unsafe { In::of(&options) })?;
        LINKS.add_as(handle.input().get().map_err(refuse)?, Mutex::default());
        Ok(())
    }

    fn nvJitLinkDestroy(handle: Out<Handle>) {
        drop(handle.input().get().and_then(|handle| LINKS.remove(handle)));
        real::nvJitLinkDestroy(handle)
    }

    fn nvJitLinkAddData(handle: Handle, kind: u32, data: Address, size: usize, name: Text) {
        add(handle, kind, data.bytes(size).ok(), name, || real::nvJitLinkAddData(handle, kind, data, size, name))
    }

    fn nvJitLinkAddFile(handle: Handle, kind: u32, path: Text) {
        let image = path.path().ok().and_then(|path| std::fs::read(path).ok());
        add(handle, kind, image.as_deref(), path, || real::nvJitLinkAddFile(handle, kind, path))
    }

    fn nvJitLinkComplete(handle: Handle) {
        let Ok(state) = LINKS.get(handle) else { return real::nvJitLinkComplete(handle) };
        let mut state = state.lock();
        let compiled = state.has_real_input.then(|| compiled(handle)).transpose()?;
        state.output = Some(link(compiled.into_iter().chain(state.files.drain(..)).collect()).map_err(refuse)? + "\0");
        Ok(())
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
