//! `lanescope launch`: one kernel, with arguments from the command line and from `.npy` files.

mod argument;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use lanescope_debuginfo::{demangle, short_name};
use lanescope_ptx::{Function, Module};

use crate::driver::Driver;
use crate::libraries;
use crate::logging::Logging;
use crate::settings::Settings;
use argument::Argument;

/// Launch one kernel from a PTX file, with no toolkit and no host program
#[derive(Args)]
#[command(after_help = "Each ARG is one of:
  42, -1, 0xff, 2.5, 1e-3    a number
  x.npy                      an array that the kernel reads, or the bytes of a struct passed by value
  inout:y.npy                an array that is read, and saved again afterwards
  out:z.npy:f32:64x64        a zeroed array of this type and shape, saved afterwards

Example:
  lanescope launch saxpy.ptx saxpy --grid 4 --block 256 1024 2.5 x.npy inout:y.npy")]
pub struct Launch {
    /// PTX, or a fatbin or cubin that holds some
    file: PathBuf,
    /// The kernel's symbol, or its name in the source
    kernel: String,
    /// The number of blocks
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = dimensions)]
    grid: [u32; 3],
    /// The number of threads in each block
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = dimensions)]
    block: [u32; 3],
    /// The bytes of dynamic shared memory for each block
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    shared: u32,
    /// One for each of the kernel's parameters
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    arguments: Vec<OsString>,
    /// Run it on the first GPU, through NVIDIA's driver
    #[arg(long, conflicts_with = "Settings")]
    gpu: bool,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    settings: Settings,
}

fn dimensions(text: &str) -> Result<[u32; 3]> {
    let sizes = text.split([',', 'x']).map(|size| size.trim().parse()).collect::<Result<Vec<_>, _>>()?;
    ensure!(sizes.len() <= 3, "there are at most three dimensions");
    Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1)))
}

impl Launch {
    pub fn execute(self) -> Result<ExitCode> {
        let name = self.file.display().to_string();
        let image = fs::read(&self.file).with_context(|| format!("cannot read {name}"))?;
        let module = Module::parse(lanescope_cubin::best_ptx(&image, u32::MAX).context(name.clone())?);
        let module = self.logging.ledger().instrument(module, &name)?;
        let kernel = find_kernel(&module, &self.kernel)?;
        let mut arguments = self.read_arguments(kernel)?;

        let driver = match self.gpu {
            true => Driver::open(libraries::DRIVER.as_ref(), std::iter::empty()).map_err(|error| {
                anyhow!(
                    "--gpu takes an NVIDIA GPU and its driver: {error:#}\n  = help: without --gpu, it runs on the CPU"
                )
            })?,
            false => Driver::open(&libraries::unpack()?.join(libraries::DRIVER), self.settings.environment())?,
        };
        let function = driver.load(module.text(), kernel.name())?;
        let upload = |argument: &Argument| match argument {
            Argument::Value(bytes) => Ok(bytes.clone()),
            Argument::Array { array, .. } => Ok(driver.upload(&array.data)?.to_ne_bytes().to_vec()),
        };
        let values = arguments.iter().map(upload).collect::<Result<Vec<_>>>()?;
        driver.run(function, self.grid, self.block, self.shared, &values)?;
        for (argument, value) in arguments.iter_mut().zip(values) {
            if let Argument::Array { array, output: Some(path) } = argument {
                driver.download(u64::from_ne_bytes(value[..].try_into()?), &mut array.data)?;
                array.save(path)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn read_arguments(&self, kernel: Function) -> Result<Vec<Argument>> {
        let (name, wanted, given) = (demangle(kernel.name()), kernel.params().count(), self.arguments.len());
        ensure!(wanted == given, "`{name}` takes {wanted} arguments, not {given}");
        let read = |(index, (word, parameter)): (usize, (&OsString, _))| {
            Argument::read(word, parameter)
                .with_context(|| format!("argument {} of `{name}`, `{}`", index + 1, word.display()))
        };
        self.arguments.iter().zip(kernel.params()).enumerate().map(read).collect()
    }
}

/// The kernel with this symbol or, failing that, the only one that the source calls by this name.
fn find_kernel<'m>(module: &'m Module, name: &str) -> Result<Function<'m>> {
    let kernels: Vec<_> = module.functions().filter(|function| function.is_entry() && function.has_body()).collect();
    if let Some(&kernel) = kernels.iter().find(|kernel| kernel.name() == name) {
        return Ok(kernel);
    }
    let is_called = |kernel: &Function| {
        let short = short_name(kernel.name());
        [short.split('<').next().unwrap_or_default(), &short, &demangle(kernel.name())].contains(&name)
    };
    let list = |kernels: &[Function]| -> String {
        kernels.iter().map(|kernel| format!("\n  {}  {}", kernel.name(), demangle(kernel.name()))).collect()
    };
    match &kernels.iter().copied().filter(is_called).collect::<Vec<_>>()[..] {
        [kernel] => Ok(*kernel),
        [] if kernels.is_empty() => bail!("the file has no kernels"),
        [] => bail!("there is no kernel `{name}`; the file has:{}", list(&kernels)),
        several => bail!("`{name}` could be any of:{}", list(several)),
    }
}
