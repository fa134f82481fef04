//! The table of `run --stats`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use lanescope_check::{Counter, Counts};
use lanescope_debuginfo::demangle;
use lanescope_engine::WARP;

use crate::own_line;

/// How many lines are shown for each measure.
const WORST: usize = 3;
const HEADINGS: [&str; 6] = ["", "instructions", "lane use", "requests", "sectors/request", "bank conflicts"];

/// For each kernel's symbol: its number of launches, and the counts of each source line.
#[derive(Default)]
pub struct Statistics(BTreeMap<String, (u64, BTreeMap<String, Counts>)>);

impl Statistics {
    pub fn add(&mut self, symbol: &str, launches: u64, counter: &Counter) {
        let (all, lines) = self.0.entry(symbol.into()).or_default();
        *all += launches;
        counter.by_label(own_line).into_iter().for_each(|(line, counts)| *lines.entry(line).or_default() += counts);
    }
}

fn row(label: &str, Counts { instructions, lanes, requests, sectors, conflicts, .. }: Counts) -> [String; 6] {
    let lane_use = format!("{:.1}%", 100.0 * lanes as f64 / (WARP as u64 * instructions).max(1) as f64);
    let sectors = if requests == 0 { "-".into() } else { format!("{:.2}", sectors as f64 / requests as f64) };
    [label.into(), instructions.to_string(), lane_use, requests.to_string(), sectors, conflicts.to_string()]
}

impl Display for Statistics {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (symbol, (launches, lines)) in self.0.iter().filter(|(_, (launches, _))| *launches > 0) {
            let plural = if *launches == 1 { "" } else { "es" };
            writeln!(f, "lanescope: {}, {launches} launch{plural}", demangle(symbol))?;
            let mut total = Counts::default();
            let mut worst = Vec::new();
            lines.values().for_each(|&counts| total += counts);
            let measures: [fn(&Counts) -> u64; 4] = [
                |counts| counts.conflicts,
                |counts| counts.excess_sectors,
                // Idle lanes.
                |counts| WARP as u64 * counts.instructions - counts.lanes,
                |counts| counts.instructions,
            ];
            for measure in measures {
                let mut ranked: Vec<_> = lines.iter().filter(|(_, counts)| measure(counts) > 0).collect();
                ranked.sort_by_key(|(_, counts)| Reverse(measure(counts)));
                ranked.truncate(WORST);
                ranked.retain(|line| !worst.contains(line));
                worst.extend(ranked);
            }
            let rows = worst.into_iter().map(|(line, &counts)| row(line, counts));
            let rows: Vec<_> = [HEADINGS.map(String::from), row("all", total)].into_iter().chain(rows).collect();
            let widths: [usize; 6] =
                std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
            for row in rows {
                write!(f, "  {:1$}", row[0], widths[0])?;
                row.iter().zip(widths).skip(1).try_for_each(|(cell, width)| write!(f, "  {cell:>width$}"))?;
                writeln!(f)?;
            }
        }
        Ok(())
    }
}
