//! One launch's `printf`: filters, prefixes, and warnings of what would go wrong on a GPU.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lanescope_engine::{Channel, FaultKind, Thread};
use lanescope_print::nvidia::{self, Call, Misfit, Printed};
use lanescope_print::{Category, Origin, Prefixer};
use lanescope_report::PrintHazard;
use parking_lot::Mutex;

use crate::launch::RunningLaunch;
use crate::{Context, Limit};

#[derive(Default)]
pub struct Printer {
    /// The bytes of text so far, filtered or not.
    volume: AtomicU64,
    /// The prefix state of each thread block that is in the middle of a line.
    prefixers: Mutex<HashMap<[u32; 3], Prefixer>>,
}

impl Printer {
    pub fn print(
        &self,
        context: &Context,
        launch: &RunningLaunch,
        call: Call,
        thread: &mut Thread,
    ) -> Result<i32, FaultKind> {
        let mut text = Vec::with_capacity(128);
        let Printed { count, missing, misfit } =
            nvidia::vprintf(call, |address, buffer| thread.read_prefix(address, buffer), &mut text)?;
        let settings = context.device.settings();
        let origin = Origin { block: Some(thread.block), thread: Some(thread.thread) };
        if settings.filter.passes_category(Category::Print) && settings.filter.passes_origin(origin) {
            let source = settings.sources.then(|| lanescope_report::own_line(&thread.place()) + ": ");
            let prefixed = (settings.prefix || settings.sources)
                .then(|| self.prefixed(thread.block, origin, &source.unwrap_or_default(), &text));
            thread.emit(Channel::Output, prefixed.as_ref().unwrap_or(&text));
        }

        let fifo = context.freeze_limit(Limit::PrintfBuffer);
        let before = self.volume.fetch_add(text.len() as u64, Relaxed);
        let hazards = [
            // An argument of the wrong size shifts all the later arguments, so one warning is enough.
            misfit
                .map(|Misfit { number, wanted_bits }| PrintHazard::WrongSize { number, wanted_bits })
                .or(missing.map(PrintHazard::MissingArgument)),
            (count > nvidia::MAX_ARGUMENTS).then_some(PrintHazard::TooManyArguments(count)),
            (before <= fifo && fifo < before + text.len() as u64).then_some(PrintHazard::FullBuffer(fifo)),
        ];
        for (index, hazard) in hazards.into_iter().enumerate() {
            let Some(hazard) = hazard else { continue };
            // A full buffer is reported once for the kernel, whichever call fills it.
            let site = match hazard {
                PrintHazard::FullBuffer(_) => launch.kernel.name().to_owned(),
                _ => thread.assembly_line().to_string(),
            };
            if launch.kernel.library().warned.lock().insert((index, site)) {
                let warning = hazard.warning(launch.report_context(&context.device), &thread.place());
                thread.emit(Channel::Error, warning.as_bytes());
            }
        }
        Ok(count)
    }

    fn prefixed(&self, block: [u32; 3], origin: Origin, source: &str, text: &[u8]) -> Vec<u8> {
        let mut prefixer = self.prefixers.lock().remove(&block).unwrap_or_default();
        let mut out = Vec::new();
        prefixer.write_from(origin, source, text, &mut out);
        if !prefixer.is_at_line_start() {
            self.prefixers.lock().insert(block, prefixer);
        }
        out
    }
}
