//! NVRTC. Its PTX gets line information, which points to a copy of the source.

use std::ffi::CString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Status, has_option, options};
use crate::handles::Handle;
use crate::pointers::{In, Out, Text};

const INTERNAL_ERROR: u32 = 11;

/// The source after a `#line` that names a lasting copy of it, unless the user has the file.
fn traceable(source: Text, name: Text) -> Option<CString> {
    let (source, name) = (source.get().ok()?.trim_start_matches('\u{feff}'), name.path().ok());
    if name.is_some_and(|name| name.is_file() && !name.to_string_lossy().ends_with(".cubin.cu")) {
        return None;
    }
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(source);
    let folder = PathBuf::from(env::var_os("LANESCOPE_CLIENTS")?).join(format!("nvrtc/{hash:016x}"));
    let file = name.and_then(Path::file_name).filter(|name| name.len() < 40).unwrap_or("kernel.cu".as_ref());
    let copy = folder.join(file);
    if !copy.exists() {
        fs::create_dir_all(folder).and_then(|()| fs::write(&copy, source)).ok()?;
    }
    let copy = copy.to_str().filter(|path| !path.contains(['"', '\\', '\n']))?;
    CString::new(format!("#line 1 \"{copy}\"\n{source}")).ok()
}

wrappers! {
    library "libnvrtc", failure INTERNAL_ERROR;
    real {
        fn nvrtcCreateProgram(program: Out<Handle>, source: Text, name: Text, count: u32, headers: In<Text>, names: In<Text>);
        fn nvrtcCompileProgram(program: Handle, count: u32, options: In<Text>);
        fn nvrtcGetPTXSize(program: Handle, size: Out<usize>);
        fn nvrtcGetPTX(program: Handle, text: Out<u8>);
    }

    fn nvrtcCreateProgram(program: Out<Handle>, source: Text, name: Text, count: u32, headers: In<Text>, names: In<Text>) {
        let traceable = traceable(source, name);
        // SAFETY: the library copies the source during the call.
        let source = traceable.as_deref().map_or(source, |text| unsafe { Text::borrowing(text) });
        real::nvrtcCreateProgram(program, source, name, count, headers, names)
    }

    fn nvrtcCompileProgram(program: Handle, count: u32, list: In<Text>) {
        const SETTLED: [&str; 4] = ["G", "device-debug", "lineinfo", "generate-line-info"];
        let lacks_lines = |options: &Vec<Text>| !has_option(options, &SETTLED);
        let Some(mut options) = options(list, count).filter(lacks_lines) else {
            return real::nvrtcCompileProgram(program, count, list);
        };
        options.push(Text::of(c"-lineinfo"));
        // SAFETY: the count is the length of the list.
        real::nvrtcCompileProgram(program, count + 1, unsafe { In::of(&options) })
    }

    fn nvrtcGetCUBINSize(program: Handle, size: Out<usize>) {
        real::nvrtcGetPTXSize(program, size)
    }

    fn nvrtcGetCUBIN(program: Handle, image: Out<u8>) {
        real::nvrtcGetPTX(program, image)
    }
}
