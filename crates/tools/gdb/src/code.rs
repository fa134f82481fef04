//! What depends on the format of a module's code. The rest of the stub knows only offsets in that code.

use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow};
use lanescope_debug_protocol::ModuleCode;
use lanescope_debuginfo::{Image, Program};
use lanescope_ptx as ptx;

/// A parsed [`ModuleCode`].
pub enum Code {
    Ptx(ptx::Module),
}

impl Code {
    pub fn parse(code: ModuleCode) -> Code {
        match code {
            ModuleCode::Ptx(text) => Code::Ptx(ptx::Module::parse(text)),
        }
    }

    pub fn is_same_as(&self, other: &ModuleCode) -> bool {
        match (self, other) {
            (Code::Ptx(module), ModuleCode::Ptx(text)) => module.text() == text,
        }
    }

    pub fn debug_information(&self) -> Program {
        match self {
            Code::Ptx(module) => Program::read(module, lanescope_debuginfo::read_source),
        }
    }

    /// Writes the code as text, to `stem` with an extension, and makes that file the source of `program`.
    pub fn use_as_source(&self, program: &mut Program, stem: &Path) -> Result<()> {
        match self {
            Code::Ptx(module) => {
                let path = stem.with_extension("ptx");
                fs::write(&path, module.text())?;
                program.use_ptx_as_source(module, path.display().to_string());
            }
        }
        Ok(())
    }

    /// The symbol file of the module with this `number`.
    pub fn image(&self, program: &Program, number: u32) -> Result<Image> {
        match self {
            Code::Ptx(module) => Image::of(module, program, number).map_err(|error| anyhow!(error)),
        }
    }

    /// The name under which the function `symbol` holds its return value, if it has one.
    pub fn result_name(&self, symbol: &str) -> Option<&str> {
        match self {
            Code::Ptx(module) => Some(module.function(symbol)?.returns().next()?.name()),
        }
    }
}
