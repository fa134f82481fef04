//! Writes decoded records as text or JSON, and saves tensors.

use std::fs;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::Path;

use anyhow::{Context, Result};
use lanescope_print::{Detail, Element, Filter, Number, Prefixer, Record, Sink, Tensor};

use super::{Decode, json};
use crate::array::Array;

pub struct Printer<'a> {
    options: &'a Decode,
    filter: Filter,
    out: BufWriter<StdoutLock<'static>>,
    prefixer: Prefixer,
    line: Vec<u8>,
    saved: usize,
    /// The first failure, which the next `flush` reports.
    outcome: Result<()>,
}

impl<'a> Printer<'a> {
    pub fn new(options: &'a Decode) -> Result<Self> {
        if let Some(folder) = &options.tensors {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let filter = options.print_options.filter();
        let out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        Ok(Printer { options, filter, out, prefixer: Prefixer::default(), line: Vec::new(), saved: 0, outcome: Ok(()) })
    }

    pub fn flush(&mut self) -> Result<()> {
        std::mem::replace(&mut self.outcome, Ok(()))?;
        Ok(self.out.flush()?)
    }

    fn print(&mut self, record: &Record) -> Result<()> {
        let file = match (&record.detail, &self.options.tensors) {
            (Detail::Tensor(tensor), Some(folder)) => {
                let path = folder.join(format!("{:04}-{}.npy", self.saved, file_name(tensor.name)));
                self.saved += 1;
                save(tensor, &path).with_context(|| format!("cannot write {}", path.display()))?;
                Some(path)
            }
            _ => None,
        };
        self.line.clear();
        match record.detail {
            _ if self.options.json => json::write(record, file.as_deref(), &mut self.line)?,
            Detail::Error => return self.write_error(record.text),
            Detail::Dropped(_) => {}
            _ if self.options.print_options.prefix => self.prefixer.write(record.origin, record.text, &mut self.line),
            _ => return Ok(self.out.write_all(record.text)?),
        }
        self.out.write_all(&self.line)?;
        if let Detail::Dropped(_) = record.detail {
            self.write_error(&[b"lanescope: warning: ", record.text, b"\n"].concat())?;
        }
        Ok(())
    }

    /// Writes to stderr after flushing stdout, so that the two stay in order on one terminal.
    fn write_error(&mut self, text: &[u8]) -> Result<()> {
        self.out.flush()?;
        Ok(io::stderr().write_all(text)?)
    }
}

impl Sink for Printer<'_> {
    fn record(&mut self, record: &Record) {
        let passes = |category| self.filter.passes_category(category) && self.filter.passes_origin(record.origin);
        if self.outcome.is_ok() && record.detail.category().is_none_or(passes) {
            self.outcome = self.print(record);
        }
    }

    fn warning(&mut self, offset: u64, message: &str) {
        if self.outcome.is_ok() {
            self.outcome = self.write_error(format!("lanescope: warning: at byte {offset}: {message}\n").as_bytes());
        }
    }
}

/// A safe file name for a tensor. The name comes from the dump, so it must not be able to choose the folder.
fn file_name(name: &[u8]) -> String {
    String::from_utf8_lossy(name).chars().take(48).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect()
}

/// Saves a tensor as `.npy`. If its data does not fill its shape, it is saved flat. Types that NumPy lacks become
/// float32, which holds them exactly.
fn save(tensor: &Tensor, path: &Path) -> Result<()> {
    let count = tensor.values().len() as u64;
    let is_shaped = !tensor.shape.is_empty() && tensor.capacity() == count;
    let shape = if is_shaped { tensor.shape } else { &[count] };
    let (name, data) = match tensor.element {
        Element::Bf16 | Element::E5m2 | Element::E4m3 | Element::E8m0 | Element::HiFloat8 => {
            let widen = |value| if let Number::Float(value) = value { value as f32 } else { f32::NAN };
            (Element::F32.name(), tensor.values().flat_map(|value| widen(value).to_le_bytes()).collect())
        }
        element => (element.name(), tensor.data[..count as usize * element.size()].to_vec()),
    };
    Array::new(&name, shape, data)?.save(path)
}
