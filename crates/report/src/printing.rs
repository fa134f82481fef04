//! A `printf` that works here, and would not on a GPU.

use std::fmt::{self, Display, Formatter};
use std::slice;

use lanescope_engine::Place;

use crate::excerpt::Backtrace;
use crate::{Scene, write_launch};

#[derive(Clone, Copy, Debug)]
pub enum PrintHazard {
    /// With its number, from 1.
    MissingArgument(i32),
    TooManyArguments(i32),
    /// With the buffer's size.
    FullBuffer(u64),
}

pub struct PrintWarning<'a>(pub Scene<'a>, pub &'a Place, pub PrintHazard);

impl Display for PrintWarning<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let &Self(scene, place, hazard) = self;
        let (headline, label, help) = match hazard {
            PrintHazard::MissingArgument(number) => (
                format!(
                    "printf reads past its arguments: number {number} is missing, or narrower than the format says"
                ),
                "a GPU would print garbage here",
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
        writeln!(f, "lanescope: warning: {headline}")?;
        Backtrace { places: slice::from_ref(place), ptx: scene.ptx, label }.fmt(f)?;
        write_launch(f, scene)?;
        writeln!(f, "   = help: {help}")
    }
}
