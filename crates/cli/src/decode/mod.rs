//! `lanescope decode`: a print stream, or a vendor's print buffer, as text.

mod json;
mod printer;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use lanescope_print::{Decoder, amd, ascend, stream};

use crate::input;
use crate::print_options::PrintOptions;
use printer::Printer;

const CHUNK: usize = 1 << 17;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(20);

/// Turn a print stream or a device's print buffer into text
#[derive(Args)]
#[command(after_help = "Examples:\n  lanescope decode --follow --thread 0 kernel.lsp\n  \
                        lanescope decode --tensors out area.bin\n  \
                        lanescope decode --format amd --code-object kernel.hsaco buffer.bin")]
pub struct Decode {
    /// The file, or `-` for standard input
    dump: PathBuf,
    /// What wrote it [default: `ascend` if it has Ascend's mark, `amd` with --code-object, or else `lanescope`]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// For `amd`: the code object, offload bundle or executable that has the formats
    #[arg(long, value_name = "FILE")]
    code_object: Option<PathBuf>,
    /// Write JSON Lines, an object for each record
    #[arg(long, conflicts_with = "prefix")]
    json: bool,
    /// Also save each tensor in DIR, as a .npy file
    #[arg(long, value_name = "DIR")]
    tensors: Option<PathBuf>,
    /// Wait for the stream to appear and to grow, until its ring is closed
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    print_options: PrintOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// The ring of <lanescope/print.h>
    Lanescope,
    /// Ascend's debug area
    Ascend,
    /// The printf buffer of OpenCL or of buffered HIP
    Amd,
    /// A log of AMD hostcall packets
    Hostcall,
}

impl Decode {
    pub fn execute(self) -> Result<ExitCode> {
        let unreadable = || format!("cannot read {}", self.dump.display());
        ensure!(
            !self.follow || self.format.is_none_or(|format| format == Format::Lanescope),
            "only a lanescope stream grows, and can be followed"
        );
        let mut input = self.open().with_context(unreadable)?;
        let mut start = Vec::new();
        let format = match self.format {
            Some(format) => format,
            None if self.follow => Format::Lanescope,
            None if self.code_object.is_some() => Format::Amd,
            None => {
                (&mut input).take(ascend::MARK_END as u64).read_to_end(&mut start).with_context(unreadable)?;
                let is_ascend = !start.starts_with(&stream::MAGIC) && ascend::has_mark(&start);
                if is_ascend { Format::Ascend } else { Format::Lanescope }
            }
        };
        let mut decoder = self.decoder(format)?;
        let is_unknown = start.len() >= 4 && format == Format::Lanescope && !start.starts_with(&stream::MAGIC[..4]);
        ensure!(
            !is_unknown,
            "{} is neither a lanescope stream nor an Ascend debug area\n  \
             = help: AMD's dumps have no mark, and need `--format amd` or `--format hostcall`",
            self.dump.display()
        );
        let mut printer = Printer::new(&self)?;
        self.decode_chunks(start, input, &mut *decoder, &mut printer).map(|()| ExitCode::SUCCESS)
    }

    fn decoder(&self, format: Format) -> Result<Box<dyn Decoder>> {
        ensure!(self.code_object.is_none() || format == Format::Amd, "--code-object goes with `--format amd`");
        ensure!(
            !self.print_options.needs_origins() || matches!(format, Format::Lanescope | Format::Ascend),
            "AMD's records name no block or thread, so --block, --thread and --prefix cannot apply"
        );
        let formats = |path: &Path| {
            let formats = amd::Formats::from_code_object(&input::read(path, input::LIMIT)?);
            formats.map_err(|cause| anyhow!("cannot read the formats in {}: {cause}", path.display()))
        };
        Ok(match format {
            Format::Lanescope => Box::<stream::Stream>::default(),
            Format::Ascend => Box::<ascend::Area>::default(),
            Format::Amd => {
                Box::new(amd::Buffer::new(self.code_object.as_deref().map(formats).transpose()?.unwrap_or_default()))
            }
            Format::Hostcall => Box::<amd::Trace>::default(),
        })
    }

    fn open(&self) -> io::Result<File> {
        if self.dump == Path::new("-") {
            return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
        }
        if self.follow && !self.dump.exists() {
            crate::output::print_message(format_args!("waiting for {}", self.dump.display()));
            while !self.dump.try_exists()? {
                thread::sleep(FOLLOW_INTERVAL);
            }
        }
        File::open(&self.dump)
    }

    /// Feeds the input to the decoder, holding only one chunk and any record that it cuts short. `pending` is what has
    /// been read already.
    fn decode_chunks(
        &self,
        mut pending: Vec<u8>,
        mut input: File,
        decoder: &mut dyn Decoder,
        printer: &mut Printer,
    ) -> Result<()> {
        // A pipe ends when its writer does.
        let follows = self.follow && input.metadata()?.is_file();
        let mut chunk = vec![0; CHUNK];
        let mut total = pending.len() as u64;
        loop {
            let count = input.read(&mut chunk).with_context(|| format!("cannot read {}", self.dump.display()))?;
            total += count as u64;
            if count == 0 && follows && !decoder.has_ended() {
                ensure!(
                    input.metadata()?.len() >= total,
                    "{} was overwritten while it was followed",
                    self.dump.display()
                );
                thread::sleep(FOLLOW_INTERVAL);
                continue;
            }
            pending.extend_from_slice(&chunk[..count]);
            let used = decoder.feed(&pending, count == 0, printer);
            printer.flush()?;
            pending.drain(..used.map_err(|damage| anyhow!("{} is {damage}", self.dump.display()))?);
            if count == 0 {
                return Ok(());
            }
        }
    }
}
