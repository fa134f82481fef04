//! The PTX front end: finding the PTX in an image, linking it, and running it as a [`CodeModule`].

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_debuginfo::demangle;
use lanescope_engine::{Allocation, Kind};
use lanescope_ir::{Entry, Mode};
use lanescope_lower::{Module, Storage, Variable};
use lanescope_ptx::Directive;
use parking_lot::Mutex;

use super::{logging, usage};
use crate::code_module::{CodeModule, Lowered, ModuleHost, Usage, VariableLocation};
use crate::settings::ProcessSettings;
use crate::{Code, Error, Gpu, Library, Result, gpu};

/// The parts of the device runtime that need no help from the host. `nested` serves the rest.
const DEVICE_RUNTIME: &str = include_str!("device_runtime.ptx");
/// How the names of the device runtime's functions start.
pub const DEVICE_RUNTIME_PREFIX: &str = "__cudaCDP2";

struct PtxModule {
    module: Module,
    settings: &'static ProcessSettings,
    /// What the image's cubin says of each kernel, by the kernel's name.
    usage: HashMap<String, Usage>,
    /// The `__managed__` variables, by their index. All contexts share them.
    managed: Mutex<HashMap<usize, Arc<Allocation>>>,
}

impl Library {
    /// A library that calls `read` when it is first used. `read` returns the PTX, and the fatbin or cubin that has the
    /// machine code for it.
    pub fn deferred(read: impl FnOnce() -> Result<(String, Vec<u8>)> + Send + 'static) -> Arc<Self> {
        Self::new(|| {
            let (ptx, image) = read()?;
            PtxModule::parse(ptx, &image, ProcessSettings::get())
        })
    }
}

impl PtxModule {
    fn parse(ptx: String, image: &[u8], settings: &'static ProcessSettings) -> Result<Self> {
        let module = Module::parse(logging::instrument(ptx, settings)?).map_err(invalid_ptx)?;
        let target = module.target().map_or(0, |target| target.sm);
        let usage = usage::of_kernels(image, target, Gpu::for_code(target, settings.chosen_gpu));
        Ok(Self { module, settings, usage, managed: Mutex::default() })
    }
}

impl CodeModule for PtxModule {
    fn kernels(&self) -> &[Entry] {
        self.module.kernels()
    }

    fn kernel(&self, name: &str) -> Option<&Entry> {
        self.module.kernel(name)
    }

    fn kernel_at(&self, pointer: u64) -> Result<&Entry> {
        Ok(self.module.kernel_at(pointer).ok_or(Code::InvalidFunction)?)
    }

    fn variable(&self, name: &str) -> Option<VariableLocation> {
        let allocation = self.module.variables().iter().position(|variable| variable.name == name)?;
        Some(VariableLocation { allocation, offsets: None })
    }

    fn assembly(&self) -> &str {
        self.module.text()
    }

    /// Each variable gets its own allocation, in the module's order.
    fn instantiate(&self, context: &dyn ModuleHost, library_id: u64) -> Result<Vec<Arc<Allocation>>> {
        let mut managed = self.managed.lock();
        let allocate = |(index, variable): (usize, &Variable)| {
            if let Some(shared) = managed.get(&index) {
                return Ok(Arc::clone(shared));
            }
            let Variable { size, name, .. } = variable;
            match variable.storage {
                Storage::Global => context.allocate_variable(*size, Kind::Variable, name),
                Storage::Constant => context.allocate_variable(*size, Kind::Constant, name),
                Storage::Managed => context.allocate_managed_variable(library_id, *size, name),
            }
        };
        let variables = self.module.variables().iter().enumerate().map(allocate).collect::<Result<Vec<_>>>()?;
        let mut fits = true;
        // A managed variable that another context has initialised keeps its value.
        let write = |index, offset, bytes: &[u8]| {
            fits &= managed.contains_key(&index) || variables[index].write(offset, bytes).is_ok();
        };
        self.module.initialize(&addresses(&variables), write).map_err(invalid_ptx)?;
        if !fits {
            return Err(Code::InvalidPtx.because("an initialiser is larger than its variable"));
        }
        managed.extend(variables.iter().cloned().enumerate().filter(|(_, variable)| variable.kind() == Kind::Managed));
        Ok(variables)
    }

    fn lower(&self, kernel: &str, variables: &[Arc<Allocation>], mode: Mode) -> Result<Lowered> {
        let module = &self.module;
        let chosen = self.settings.chosen_gpu;
        let target = module.target().map_or(self.settings.gpu().architecture, |target| target.sm);
        let gpu = Gpu::for_code(target, chosen);
        if let Some(target) = module.target().filter(|target| chosen.is_some() && !target.runs_on(gpu.architecture)) {
            let reason = format!("`{}` was compiled for {target}, and the device is {gpu}", demangle(kernel));
            return Err(Error { is_limitation: false, ..Code::NoKernelImage.because(reason) });
        }
        let code = module.lower(kernel, &addresses(variables), mode, gpu.architecture).map_err(invalid_ptx)?;
        let function = module.ptx().function(kernel);
        let directive = |directive| function.and_then(|function| function.directive(directive));
        Ok(Lowered {
            code,
            needs_whole_warps: false,
            target,
            gpu,
            shared_limit: gpu::SHARED_PER_BLOCK,
            max_registers: directive(Directive::Maxnreg).and_then(<[u32]>::first).copied(),
            blocks_are_clusters: directive(Directive::Blocksareclusters).is_some(),
            usage: self.usage.get(kernel).copied(),
        })
    }
}

fn addresses(variables: &[Arc<Allocation>]) -> Vec<u64> {
    variables.iter().map(|variable| variable.address()).collect()
}

/// The PTX in a fatbin, a cubin or a text.
pub fn ptx_of(image: &[u8]) -> Result<String> {
    join(lanescope_cubin::best_ptx(image, Gpu::current().architecture)?)
}

/// Links the PTX texts of one image, unless there is only one.
pub fn join(texts: Vec<String>) -> Result<String> {
    <[String; 1]>::try_from(texts).map_or_else(link, |[only]| Ok(only))
}

/// The PTX of each fatbin in an object or an archive.
pub fn ptx_in(file: &[u8]) -> Result<Vec<String>> {
    let all: Vec<_> =
        lanescope_cubin::runnable_ptx(file, Gpu::current().architecture).collect::<std::result::Result<_, _>>()?;
    if all.is_empty() { Err(lanescope_cubin::Error::NoPtx.into()) } else { Ok(all.concat()) }
}

/// Links the PTX of several files. NVIDIA's device runtime talks to NVIDIA's driver, so it is replaced by ours.
pub fn link(mut files: Vec<String>) -> Result<String> {
    let mentions_runtime = |text: &str| text.contains(DEVICE_RUNTIME_PREFIX) || text.contains("cudaCG");
    let defines_runtime = |line: &str| line.starts_with(".visible .func") && mentions_runtime(line);
    let mut needs_runtime = false;
    files.retain(|file| {
        let is_mentioned = mentions_runtime(file);
        let is_runtime = is_mentioned && file.lines().any(defines_runtime);
        needs_runtime |= is_mentioned && !is_runtime;
        !is_runtime
    });
    files.extend(needs_runtime.then(|| DEVICE_RUNTIME.into()));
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

fn invalid_ptx(error: lanescope_lower::Error) -> Error {
    Code::InvalidPtx.because(format!("the PTX is not valid\n{}", error.to_string().trim_end()))
}
