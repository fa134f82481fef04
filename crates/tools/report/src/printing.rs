//! A `printf` that works here, and would not on a GPU.

use std::slice;

use lanescope_engine::Place;

use crate::text::Body;
use crate::{Finding, Kind, LaunchContext, location};

#[derive(Clone, Copy, Debug)]
pub enum PrintHazard {
    /// The argument with this number, counted from 1, is missing or too narrow.
    MissingArgument(i32),
    /// A conversion reads 32 bits of a 64-bit argument, or the reverse.
    WrongSize {
        number: i32,
        wanted_bits: u32,
    },
    TooManyArguments(i32),
    /// A launch has printed more than the buffer holds, which is this many bytes.
    FullBuffer(u64),
}

impl PrintHazard {
    pub fn warning(self, launch: LaunchContext, place: &Place) -> String {
        let (headline, label, help) = match self {
            PrintHazard::MissingArgument(number) => (
                format!(
                    "printf reads past its arguments: number {number} is missing, or narrower than the format says"
                ),
                "a GPU would print garbage here",
                "LANESCOPE_PRINTF from <lanescope/print.h> checks formats at compile time",
            ),
            PrintHazard::WrongSize { number, wanted_bits } => (
                format!(
                    "printf's argument {number} has {} bits, and the format reads {wanted_bits}",
                    if wanted_bits == 32 { 64 } else { 32 }
                ),
                "a GPU would print wrong values here",
                "LANESCOPE_PRINTF from <lanescope/print.h> checks formats at compile time",
            ),
            PrintHazard::TooManyArguments(count) => (
                format!("printf has {count} arguments, and a GPU takes 32"),
                "a GPU would not print the later ones right",
                "split the call, or print through the ring of <lanescope/print.h>",
            ),
            PrintHazard::FullBuffer(size) => (
                format!("one launch has printed more than the {size} bytes of the printf buffer"),
                "a GPU would overwrite the oldest output, and say nothing",
                "raise cudaLimitPrintfFifoSize, or print through the ring of <lanescope/print.h>",
            ),
        };
        let locations = location::of_kernel(slice::from_ref(place), launch.ptx, label);
        let mut details = Finding { locations, help: vec![help.into()], ..Finding::new(Kind::Unchecked, "") };
        details.add_launch(launch.kernel, launch.grid, launch.block, launch.language());
        details.add_launch_line(launch.launcher);
        format!("lanescope: warning: {headline}\n{}", Body(&details))
    }
}
