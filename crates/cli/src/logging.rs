//! The options that add code to kernels, and the account of where it went.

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

/// What has become of the points, in all modules so far.
pub struct Ledger {
    pub request: Request,
    placements: Vec<Placement>,
}

impl Logging {
    pub fn ledger(&self) -> Ledger {
        let points = [&self.log[..], &self.assert].concat();
        Ledger {
            placements: vec![Placement::default(); points.len()],
            request: Request { points, traps_nan: self.trap_nan },
        }
    }
}

impl Ledger {
    /// How the library in a program learns of the request.
    pub fn environment(&self) -> Result<Option<(&'static str, String)>> {
        let request = serde_json::to_string(&self.request)?;
        Ok((!self.request.is_empty()).then_some((lanescope_device::LOG_VARIABLE, request)))
    }

    /// Says at once why a point is left out, so that the user need not wait for a long run.
    pub fn add(&mut self, placements: Vec<Placement>) {
        for ((point, total), placement) in self.request.points.iter().zip(&mut self.placements).zip(placements) {
            for reason in total.add(placement) {
                crate::output::say(format_args!("warning: {point} is left out: {reason}"));
            }
        }
    }

    /// Fails unless every point is somewhere.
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

    /// For a command that has just one module, which is called `name`.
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
