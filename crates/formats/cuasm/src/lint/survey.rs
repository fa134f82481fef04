//! Derives a table of [latencies](super::latencies) from the distances that ptxas leaves.
//!
//! The least distance seen is only an upper bound on a latency, since other work may always have come between. It is
//! taken for the latency if ptxas also leaves exactly that distance with nothing but padding between. Any other cell
//! gets the least distance of its row and its column.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use lanescope_cubin::elf::Cubin;

use super::latencies::Pairing;
use super::stalls::{Dependency, dependencies};
use super::{Instruction, functions};
use crate::operands::Unit;

/// How often a distance must be seen with nothing but padding in it. Once may be a coincidence.
const WITNESSES: u32 = 2;
/// The stall that `-G` gives to every instruction, whatever it needs.
const MAX_STALL: u8 = 15;

/// The distances seen in cubins for one target. It displays as a table.
#[derive(Default)]
pub struct LatencySurvey {
    least: BTreeMap<Pairing, Distance>,
    instructions: usize,
}

#[derive(Clone, Copy)]
struct Distance {
    cycles: u8,
    witnesses: u32,
}

/// Whether ptxas has stalled for this dependency alone.
fn is_witness(code: &[Instruction], dependency: &Dependency) -> bool {
    let Some([producer, between @ ..]) = code.get(dependency.producer..dependency.consumer) else { return false };
    let is_padding =
        |own: &Instruction| own.syntax.mnemonic == "NOP" || own.syntax.mnemonic == "UIADD3" && own.writes.is_empty();
    // The instructions of these classes run on several units, so one does not speak for the rest.
    let is_mixed = matches!(code[dependency.consumer].operands.unit, Some(Unit::Other | Unit::WideConversion));
    dependency.is_alone
        && !is_mixed
        && between.iter().all(is_padding)
        && between.last().unwrap_or(producer).control.stall < MAX_STALL
}

impl LatencySurvey {
    pub fn add(&mut self, cubin: &Cubin) {
        for (_, function) in functions(cubin, 0..cubin.sections.len()) {
            self.instructions += function.code.len();
            dependencies(&function, |dependency| {
                let seen = Distance { cycles: dependency.cycles, witnesses: 0 };
                let least = self.least.entry(dependency.pairing).or_insert(seen);
                if seen.cycles < least.cycles {
                    *least = seen;
                }
                least.witnesses += u32::from(seen.cycles == least.cycles && is_witness(&function.code, &dependency));
            });
        }
    }

    fn cell(&self, pairing: Pairing) -> String {
        if let Some(distance) = self.least.get(&pairing).filter(|distance| distance.witnesses >= WITNESSES) {
            return distance.cycles.to_string();
        }
        let is_related = |other: &Pairing| {
            other.file == pairing.file && (other.producer == pairing.producer || other.consumer == pairing.consumer)
        };
        let related = self.least.iter().filter(|(other, _)| is_related(other));
        format!("({})", related.map(|(_, distance)| distance.cycles).min().unwrap_or(0))
    }
}

impl fmt::Display for LatencySurvey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let count = self.instructions;
        writeln!(
            f,
            "# Written by `lanescope-sass-learn latencies`, from {count} instructions. See ../src/lint/survey.rs."
        )?;
        for file in self.least.keys().map(|pairing| pairing.file).collect::<BTreeSet<_>>() {
            let seen = self.least.keys().filter(|pairing| pairing.file == file);
            let producers: BTreeSet<_> = seen.clone().map(|pairing| pairing.producer).collect();
            write!(f, "\n{:20}", file.prefix())?;
            producers.iter().try_for_each(|producer| write!(f, " {:>4}", producer.to_string()))?;
            for consumer in seen.map(|pairing| pairing.consumer).collect::<BTreeSet<_>>() {
                write!(f, "\n{:20}", consumer.to_string())?;
                for &producer in &producers {
                    let width = producer.to_string().len().max(4);
                    write!(f, " {:>width$}", self.cell(Pairing { file, producer, consumer }))?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
