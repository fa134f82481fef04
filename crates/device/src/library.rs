//! A library: device code that no context has loaded yet. It is decompressed and parsed when it is first needed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock, OnceLock};

use lanescope_engine::Allocation;
use lanescope_lower::{Entry, Module};
use parking_lot::Mutex;

use crate::amd::AmdCode;
use crate::kernel::Wishes;
use crate::usage::{self, Usage};
use crate::{Card, Code, Error, Result, logging, nested, unique_id};

pub(crate) enum Image {
    /// With what a cubin says of each kernel, by its name.
    Ptx(Box<Module>, HashMap<String, Usage>),
    Amd(Box<AmdCode>),
}

type Parse = Box<dyn FnOnce() -> Result<Image> + Send>;

pub struct Library {
    pub(crate) id: u64,
    image: LazyLock<Result<Image>, Parse>,
    /// The only device that can launch its kernels, if it was loaded into a context.
    pub ordinal: OnceLock<i32>,
    /// Its `__managed__` variables, by their index, which all contexts share.
    pub(crate) managed: Mutex<HashMap<usize, Arc<Allocation>>>,
    /// The attributes that the program has set, by kernel. They hold for launches from kernels too.
    pub(crate) wishes: Mutex<HashMap<String, Arc<Mutex<Wishes>>>>,
    /// The kinds of warning that have been given, each with its kernel or PTX line.
    pub(crate) warned: Mutex<HashSet<(usize, String)>>,
}

/// The PTX in a fatbin, a cubin or a text.
pub fn ptx_of(image: &[u8]) -> Result<String> {
    join(lanescope_cubin::best_ptx(image, Card::current().architecture)?)
}

/// One text of those that an image holds.
pub fn join(texts: Vec<String>) -> Result<String> {
    <[String; 1]>::try_from(texts).map_or_else(link, |[only]| Ok(only))
}

/// The PTX of each fatbin in an object or an archive.
pub fn ptx_in(file: &[u8]) -> Result<Vec<String>> {
    let all: Vec<_> =
        lanescope_cubin::runnable_ptx(file, Card::current().architecture).collect::<std::result::Result<_, _>>()?;
    if all.is_empty() { Err(lanescope_cubin::Error::NoPtx.into()) } else { Ok(all.concat()) }
}

/// The PTX of several files as one. NVIDIA's device runtime talks to its driver, so ours takes the place of that.
pub fn link(mut files: Vec<String>) -> Result<String> {
    let mentions_runtime = |text: &str| text.contains(nested::PREFIX) || text.contains("cudaCG");
    let defines_runtime = |line: &str| line.starts_with(".visible .func") && mentions_runtime(line);
    let mut needs_runtime = false;
    files.retain(|file| {
        let is_mentioned = mentions_runtime(file);
        let is_runtime = is_mentioned && file.lines().any(defines_runtime);
        needs_runtime |= is_mentioned && !is_runtime;
        !is_runtime
    });
    files.extend(needs_runtime.then(|| nested::RUNTIME.into()));
    lanescope_lower::link(files).map_err(invalid_ptx)
}

impl From<lanescope_cubin::Error> for Error {
    fn from(error: lanescope_cubin::Error) -> Self {
        match error {
            lanescope_cubin::Error::NoPtx => Code::NoKernelImage.because(
                "this code was compiled to machine code only, and has no PTX to run\n  \
                 = help: add `-gencode arch=compute_80,code=compute_80` to nvcc's flags or to NVCC_APPEND_FLAGS, and \
                 drop `-dlto`; a lone cubin keeps its PTX if built with `-lineinfo`",
            ),
            _ => Code::InvalidImage.because(error.to_string()),
        }
    }
}

impl Library {
    /// A library that calls `read` if it is ever used. That gives its PTX, and the fatbin or cubin that has its machine code.
    pub fn deferred(read: impl FnOnce() -> Result<(String, Vec<u8>)> + Send + 'static) -> Arc<Self> {
        Self::new(Box::new(|| {
            let (ptx, image) = read()?;
            let module = Module::parse(logging::instrument(ptx)?).map_err(invalid_ptx)?;
            let target = module.target().map_or(0, |target| target.sm);
            Ok(Image::Ptx(module.into(), usage::of_kernels(&image, target, Card::for_code(target))))
        }))
    }

    /// The same for an AMD code object or offload bundle.
    pub fn deferred_amd(read: impl FnOnce() -> Result<Vec<u8>> + Send + 'static) -> Arc<Self> {
        Self::new(Box::new(|| AmdCode::parse(&read()?).map(|code| Image::Amd(code.into()))))
    }

    fn new(parse: Parse) -> Arc<Self> {
        Arc::new(Self {
            id: unique_id(),
            image: LazyLock::new(parse),
            ordinal: OnceLock::new(),
            managed: Mutex::default(),
            wishes: Mutex::default(),
            warned: Mutex::default(),
        })
    }

    /// A library whose errors show now.
    pub fn load(image: &[u8]) -> Result<Arc<Self>> {
        let library = if lanescope_amd::is_code(image) {
            let image = image.to_vec();
            Self::deferred_amd(|| Ok(image))
        } else {
            let contents = (ptx_of(image)?, image.to_vec());
            Self::deferred(|| Ok(contents))
        };
        library.image()?;
        Ok(library)
    }

    pub(crate) fn image(&self) -> Result<&Image> {
        self.image.as_ref().map_err(Error::clone)
    }

    pub(crate) fn module(&self) -> Result<&Module> {
        if let Image::Ptx(module, _) = self.image()? { Ok(module) } else { Err(Code::NotSupported.into()) }
    }

    pub(crate) fn amd(&self) -> Option<&AmdCode> {
        if let Ok(Image::Amd(code)) = self.image() { Some(code) } else { None }
    }

    pub(crate) fn ptx(&self) -> &str {
        self.module().map_or("", Module::text)
    }

    pub fn kernel_names(&self) -> Result<Vec<&str>> {
        let entries = match self.image()? {
            Image::Ptx(module, _) => module.kernels(),
            Image::Amd(code) => &code.entries,
        };
        Ok(entries.iter().map(|kernel| kernel.name.as_str()).collect())
    }

    fn find_kernel(&self, name: &str) -> Result<Option<&Entry>> {
        Ok(match self.image()? {
            Image::Ptx(module, _) => module.kernel(name),
            Image::Amd(code) => code.entries.iter().find(|entry| entry.name == name),
        })
    }

    pub fn has_kernel(&self, name: &str) -> Result<bool> {
        Ok(self.find_kernel(name)?.is_some())
    }

    pub(crate) fn kernel(&self, name: &str) -> Result<&Entry> {
        let missing = || Code::InvalidFunction.because(format!("the program's device code has no kernel `{name}`"));
        self.find_kernel(name)?.ok_or_else(missing)
    }
}

impl AsRef<str> for Library {
    fn as_ref(&self) -> &str {
        self.ptx()
    }
}

pub(crate) fn invalid_ptx(error: lanescope_lower::Error) -> Error {
    Code::InvalidPtx.because(format!("the PTX is not valid\n{}", error.to_string().trim_end()))
}
