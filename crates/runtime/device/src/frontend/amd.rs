//! The AMD front end: a code object as a [`CodeModule`], with the hidden arguments and the printf buffer of its launches.

use std::sync::Arc;

use lanescope_amd::{CodeObject, Dispatch};
use lanescope_engine::{Allocation, Channel, Kind};
use lanescope_ir::{Entry, Mode, Parameter};
use lanescope_print::amd::{Buffer, Formats};
use lanescope_print::{Decoder, Detail, Record, Sink};

use super::hostcall::{HostcallBuffer, allocate_unchecked, damaged_packet};
use crate::code_module::{CodeModule, HostCallResult, LowerOptions, Lowered, ModuleHost, VariableLocation};
use crate::settings::ProcessSettings;
use crate::{Code, Error, Gpu, Result, Shape, gpu};

/// A printf buffer starts with two 32-bit words: the bytes used, and the capacity.
const PRINTF_HEADER_SIZE: u64 = 8;

struct AmdModule {
    object: CodeObject,
    entries: Vec<Entry>,
    formats: Formats,
}

impl From<lanescope_amd::Error> for Error {
    fn from(error: lanescope_amd::Error) -> Self {
        let code =
            if matches!(error, lanescope_amd::Error::Corrupt(_)) { Code::InvalidImage } else { Code::NoKernelImage };
        code.because(error.to_string())
    }
}

pub fn parse(image: &[u8]) -> Result<Box<dyn CodeModule>> {
    Ok(Box::new(AmdModule::parse(image)?))
}

impl AmdModule {
    fn parse(image: &[u8]) -> Result<Self> {
        let object = CodeObject::parse(image)?;
        let entry = |kernel: &lanescope_amd::Kernel| {
            let parameters = kernel.parameters().map(|(offsets, _)| Parameter {
                name: String::new(),
                offset: offsets.start,
                size: offsets.len() as u32,
            });
            Entry {
                name: kernel.name.clone(),
                parameters: parameters.collect(),
                parameter_size: kernel.parameters().last().map_or(0, |(offsets, _)| offsets.end),
                max_threads: Some(kernel.max_threads),
                required_block: None,
                required_cluster: None,
                needs_clusters: false,
                max_cluster: None,
            }
        };
        let formats = Formats::from_code_object(object.file()).map_err(|reason| Code::InvalidImage.because(reason))?;
        Ok(AmdModule { entries: object.kernels().iter().map(entry).collect(), formats, object })
    }

    fn descriptor(&self, name: &str) -> Result<&lanescope_amd::Kernel> {
        Ok(self.object.kernels().iter().find(|kernel| kernel.name == name).ok_or(Code::InvalidFunction)?)
    }
}

impl CodeModule for AmdModule {
    fn kernels(&self) -> &[Entry] {
        &self.entries
    }

    fn variable(&self, name: &str) -> Option<VariableLocation> {
        Some(VariableLocation { allocation: 0, offsets: Some(self.object.variable(name)?) })
    }

    /// The whole code object is loaded into one allocation, which holds all its variables.
    fn instantiate(&self, context: &dyn ModuleHost, _library_id: u64) -> Result<Vec<Arc<Allocation>>> {
        if ProcessSettings::get().log_request.is_some() {
            context.output().report("lanescope: warning: log points and --trap-nan do not apply to AMD's code\n");
        }
        let image = context.allocate_variable(self.object.size(), Kind::Variable, "code object")?;
        self.object.load(image.address(), |offset, bytes| _ = image.write(offset, bytes));
        Ok(vec![image])
    }

    fn lower(&self, kernel: &str, variables: &[Arc<Allocation>], options: LowerOptions) -> Result<Lowered> {
        let mode = options.mode;
        if mode == Mode::Debug {
            return Err(Code::NotSupported.because("AMD kernels cannot be debugged"));
        }
        let lowered = self.object.lower(self.descriptor(kernel)?, variables[0].address(), mode == Mode::Count);
        Ok(Lowered {
            code: lowered.kernel,
            needs_whole_warps: lowered.is_lockstep,
            extra_shared: 0,
            target: Gpu::AMD.architecture,
            gpu: Gpu::AMD,
            shared_limit: gpu::AMD_SHARED_PER_BLOCK,
            max_registers: None,
            blocks_are_clusters: false,
            usage: None,
        })
    }

    fn prepare_launch(
        &self,
        context: &dyn ModuleHost,
        kernel: &str,
        shape: Shape,
        arguments: &mut Vec<u8>,
    ) -> Result<Option<Arc<Allocation>>> {
        let kernel = self.descriptor(kernel)?;
        let hostcall_buffer = if kernel.takes_hostcall_buffer() { hostcall_buffer(context)?.address() } else { 0 };
        let allocate = || {
            let capacity = context.freeze_printf_limit().min(u32::MAX.into());
            allocate_unchecked(
                context.device_memory(),
                PRINTF_HEADER_SIZE + capacity,
                "printf buffer",
                [(0, capacity << 32)],
            )
        };
        let prints = kernel.takes_printf_buffer() && self.formats.iter().next().is_some();
        let buffer = prints.then(allocate).transpose()?;
        let dispatch = Dispatch {
            grid: shape.grid,
            block: shape.block,
            dynamic_shared: shape.dynamic_shared as u32,
            printf_buffer: buffer.as_ref().map_or(0, |buffer| buffer.address()),
            hostcall_buffer,
        };
        kernel.complete(arguments, dispatch);
        Ok(buffer)
    }

    fn finish_launch(&self, context: &dyn ModuleHost, buffer: &Allocation) {
        let mut used = 0u32;
        let mut sink = OutputSink(context);
        let _ = buffer.read(0, bytemuck::bytes_of_mut(&mut used));
        let mut bytes = vec![0; buffer.size().min(PRINTF_HEADER_SIZE + u64::from(used)) as usize];
        let _ = buffer.read(0, &mut bytes);
        context.device_memory().free(buffer.address());
        if let Err(damage) = Buffer::new(self.formats.clone()).feed(&bytes, true, &mut sink) {
            sink.warning(0, &damage.to_string());
        }
    }

    fn host_call(&self, context: &dyn ModuleHost, function: &str, arguments: &[u64]) -> Option<HostCallResult> {
        let (lanescope_amd::HOSTCALL, &[packets]) = (function, arguments) else { return None };
        let buffer = hostcall_buffer(context).map_err(|_| damaged_packet("it has no buffer"));
        Some(buffer.and_then(|buffer| buffer.serve(packets, &mut OutputSink(context))).map(|()| 0))
    }
}

/// The device's one hostcall buffer, which is allocated on first use.
fn hostcall_buffer(context: &dyn ModuleHost) -> Result<&HostcallBuffer> {
    let buffer = context.front_ends().hostcall_buffer.get_or_init(|| HostcallBuffer::new(context.device_memory()));
    buffer.as_ref().map_err(Error::clone)
}

/// Writes printf records to the device's output. AMD's records do not say which thread wrote them, so only the filter
/// by category applies.
struct OutputSink<'a>(&'a dyn ModuleHost);

impl Sink for OutputSink<'_> {
    fn record(&mut self, record: &Record) {
        if record.detail.category().is_none_or(|category| self.0.settings().filter.passes_category(category)) {
            self.0.output().write(
                if matches!(record.detail, Detail::Error) { Channel::Error } else { Channel::Output },
                record.text,
            );
        }
    }

    fn warning(&mut self, _: u64, message: &str) {
        self.0.output().write(Channel::Error, format!("lanescope: warning: printf: {message}\n").as_bytes());
    }
}
