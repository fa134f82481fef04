use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use lanescope_ptx::{Function, Module, Usage};
use serde::Serialize;

use super::Input;

/// The version of the JSON output. It changes when a field is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;

/// List a module's kernels: signatures, registers, shared memory, and what the engine cannot run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lanescope ptx info --json kernel.ptx")]
pub struct Info {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// A PTX module, or - for standard input
    file: Input,
}

#[derive(Serialize)]
struct Report<'m> {
    version: u32,
    ptx_version: Option<String>,
    target: Option<String>,
    address_size: u32,
    kernels: Vec<Kernel<'m>>,
}

#[derive(Serialize)]
struct Kernel<'m> {
    name: &'m str,
    signature: String,
    line: u32,
    parameters: Vec<Parameter<'m>>,
    registers: BTreeMap<&'static str, u64>,
    shared_bytes: u64,
    dynamic_shared: bool,
    unsupported: Vec<Unsupported>,
    /// Why the engine cannot load the kernel at all.
    load_error: Option<String>,
}

#[derive(Serialize)]
struct Unsupported {
    name: String,
    line: u32,
}

#[derive(Serialize)]
struct Parameter<'m> {
    name: &'m str,
    r#type: String,
    bytes: u64,
}

impl Info {
    pub fn execute(self) -> Result<bool> {
        let module = Module::parse(self.file.text()?);
        if !self.file.report(module.diagnostics(), module.text())? {
            return Ok(false);
        }
        let lowered = lanescope_lower::Module::parse(module.text().to_owned());
        let report = Report {
            version: FORMAT_VERSION,
            ptx_version: module.version().map(|version| version.to_string()),
            target: module.target().map(|target| target.to_string()),
            address_size: module.address_size(),
            kernels: module.kernels().map(|(kernel, usage)| Kernel::new(kernel, usage, &lowered)).collect(),
        };
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
        } else {
            report.write(&mut out)?;
        }
        out.flush()?;
        Ok(true)
    }
}

impl Report<'_> {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let [version, target] = [&self.ptx_version, &self.target].map(|text| text.as_deref().unwrap_or_default());
        let count = self.kernels.len();
        let plural = if self.kernels.len() == 1 { "" } else { "s" };
        writeln!(out, "PTX {version} for {target}, {}-bit addresses, {count} kernel{plural}", self.address_size)?;
        self.kernels.iter().try_for_each(|kernel| kernel.write(out))
    }
}

impl<'m> Kernel<'m> {
    fn new(
        kernel: Function<'m>,
        usage: Usage,
        lowered: &Result<lanescope_lower::Module, lanescope_lower::Error>,
    ) -> Self {
        let parameters = kernel.params().map(|parameter| {
            let dimensions: String = parameter.dimensions().iter().map(|length| format!("[{length}]")).collect();
            Parameter {
                name: parameter.name(),
                r#type: parameter.ty().name().to_owned() + &dimensions,
                bytes: parameter.size(),
            }
        });
        let parameters: Vec<_> = parameters.collect();
        let mut signature = lanescope_debuginfo::demangle(kernel.name());
        if signature == kernel.name() {
            signature +=
                &format!("({})", parameters.iter().map(|parameter| &*parameter.r#type).collect::<Vec<_>>().join(", "));
        }
        let found = lowered.as_ref().map_err(Clone::clone).and_then(|lowered| lowered.unsupported(kernel.name()));
        Self {
            name: kernel.name(),
            signature,
            line: kernel.module().line(kernel.span()),
            parameters,
            registers: usage.registers.into_iter().map(|(ty, count)| (ty.name(), count)).collect(),
            shared_bytes: usage.shared_bytes,
            dynamic_shared: usage.dynamic_shared,
            load_error: found.as_ref().err().map(ToString::to_string),
            unsupported: found
                .into_iter()
                .flatten()
                .map(|inst| Unsupported { name: inst.name, line: inst.line })
                .collect(),
        }
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let registers: Vec<_> = self.registers.iter().map(|(ty, count)| format!("{count} .{ty}")).collect();
        let dynamic = if self.dynamic_shared { ", plus dynamic" } else { "" };
        writeln!(out, "\n{}", self.signature)?;
        writeln!(out, "  symbol     {} (line {})", self.name, self.line)?;
        writeln!(out, "  registers  {}", if registers.is_empty() { "none".into() } else { registers.join(", ") })?;
        writeln!(out, "  shared     {} bytes{dynamic}", self.shared_bytes)?;
        let mut lines: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.unsupported.iter().for_each(|inst| lines.entry(&inst.name).or_default().push(inst.line));
        for (name, lines) in lines {
            let others = if lines.len() > 1 { format!(" and {} more", lines.len() - 1) } else { String::new() };
            writeln!(out, "  cannot run {name} (line {}{others})", lines[0])?;
        }
        self.load_error.iter().try_for_each(|error| writeln!(out, "  cannot load: {}", error.replace('\n', "\n    ")))
    }
}
