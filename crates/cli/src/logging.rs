//! The options for log points, assertions and NaN reports, and the record of where each point was placed.

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use lanescope_instrument::{Placement, Point, Request};
use lanescope_ptx::Module;

#[derive(Args)]
#[command(next_help_heading = "Log points")]
pub struct Logging {
    /// Print at FILE:LINE, a function's entry or ptx:LINE, as in 'sum.cu:42: x={p[i]:.3f} if i < 4'; may be repeated
    #[arg(long, value_name = "PLACE: TEXT", value_parser = Point::log)]
    log: Vec<Point>,
    /// Fail like a device assert unless the condition holds there, as in 'sum.cu:42: i < n'; may be repeated
    #[arg(long, value_name = "PLACE: CONDITION", value_parser = Point::assertion)]
    assert: Vec<Point>,
    /// Report each thread's first instruction that turns finite numbers into a NaN or an infinity
    #[arg(long)]
    trap_nan: bool,
}

/// The requested points, and where each has been placed in all the modules so far.
pub struct PlacementLog {
    pub request: Request,
    placements: Vec<Placement>,
}

impl Logging {
    pub fn placement_log(&self) -> PlacementLog {
        let points = [&self.log[..], &self.assert].concat();
        PlacementLog {
            placements: vec![Placement::default(); points.len()],
            request: Request { points, traps_nan: self.trap_nan },
        }
    }
}

impl PlacementLog {
    /// The variable that passes the request to the library.
    pub fn environment(&self) -> Result<Option<(&'static str, String)>> {
        let request = serde_json::to_string(&self.request)?;
        Ok((!self.request.is_empty()).then_some((lanescope_device::LOG_VARIABLE, request)))
    }

    /// Records one module's placements. Warns at once about a point that is left out, so that the user need not wait
    /// for a long run.
    pub fn add(&mut self, placements: Vec<Placement>) {
        for ((point, total), placement) in self.request.points.iter().zip(&mut self.placements).zip(placements) {
            for reason in total.add(placement) {
                crate::output::print_message(format_args!("warning: {point} is left out: {reason}"));
            }
        }
    }

    /// Fails unless every point was placed at least once.
    pub fn close(self) -> Result<()> {
        let unplaced = self.request.points.iter().zip(self.placements).filter(|(_, placement)| placement.sites == 0);
        let explain = |(point, Placement { refusals, miss, .. }): (&Point, Placement)| match miss {
            _ if !refusals.is_empty() => format!("{point} was left out everywhere"),
            Some(miss) => format!("{point} never matched: {}", miss.reason),
            None => format!("{point} never matched: the program used no PTX"),
        };
        let messages: Vec<_> = unplaced.map(explain).collect();
        ensure!(messages.is_empty(), messages.join("\nlanescope: error: "));
        Ok(())
    }

    /// Instruments a command's only module, which messages call `name`, and fails if a point was not placed.
    pub fn instrument(mut self, module: Module, name: &str) -> Result<Module> {
        if let Some(error) = module.errors().next() {
            bail!("{name} is not valid PTX\n{}", error.render(name, module.text()).to_string().trim_end());
        }
        if self.request.is_empty() {
            return Ok(module);
        }
        let (instrumented, placements) = self.request.apply(&module).map_err(|reason| anyhow!("{name}: {reason}"))?;
        self.add(placements);
        self.close().map(|()| instrumented)
    }
}
