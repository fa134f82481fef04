//! The fixed latencies of each target, from the tables that a [survey](super::LatencySurvey) of ptxas's code writes.
//!
//! A table has a matrix for each register file. Its first row has the file's prefix and the producers. Each further row
//! has a consumer, and the cycles that it needs after each producer. Parentheses mark a lower bound.

use std::fmt;
use std::sync::OnceLock;

use foldhash::HashMap;

use super::Instruction;
use crate::operands::{File, Operand, Register, Role, Unit};

/// More cycles than any fixed latency.
pub const MAX_LATENCY: u8 = 32;

const TABLES: [(&[u32], &str); 6] = [
    (&[75], include_str!("../../latencies/sm_75.txt")),
    (&[80], include_str!("../../latencies/sm_80.txt")),
    (&[86, 87, 88, 89], include_str!("../../latencies/sm_86.txt")),
    (&[90], include_str!("../../latencies/sm_90.txt")),
    (&[100, 101, 103, 110], include_str!("../../latencies/sm_100.txt")),
    (&[120, 121], include_str!("../../latencies/sm_120.txt")),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Producer {
    Unit(Unit),
    /// The upper register of a 64-bit product.
    WideHigh,
    /// A matrix multiplication, whose time depends on how many registers its factors take.
    Mma(u16),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Consumer {
    Source(Unit),
    Address(Unit),
    Addend(Unit),
    /// The upper register of a 64-bit addend.
    WideHigh,
    Guard,
}

/// A cell of a table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pairing {
    pub file: File,
    pub producer: Producer,
    pub consumer: Consumer,
}

pub struct Latencies {
    /// The cycles for the names of a file, a producer and a consumer.
    cells: HashMap<[&'static str; 3], u8>,
}

impl Pairing {
    /// Classifies the read of `register`, as part of `operand`. Returns `None` if an instruction is unknown.
    pub(super) fn of(
        writer: &Instruction,
        reader: &Instruction,
        operand: &Operand,
        register: Register,
    ) -> Option<Self> {
        let is_high = register.file == File::General && register.number % 2 == 1;
        let producer = match writer.operands.unit? {
            Unit::Wide if is_high && writer.syntax.has(".WIDE") => Producer::WideHigh,
            Unit::Mma => {
                Producer::Mma(writer.sources().filter(|own| own.role == Role::Source).map(|own| own.count).sum())
            }
            unit => Producer::Unit(unit),
        };
        let consumer = match (operand.role, reader.operands.unit?) {
            (Role::Guard, _) => Consumer::Guard,
            (Role::Addend, Unit::Wide) if is_high => Consumer::WideHigh,
            (Role::Addend, unit) => Consumer::Addend(unit),
            (Role::Address, unit) => Consumer::Address(unit),
            (Role::Source | Role::Result, unit) => Consumer::Source(unit),
        };
        Some(Pairing { file: register.file, producer, consumer })
    }
}

impl fmt::Display for Producer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Producer::Unit(unit) => write!(f, "{unit:?}"),
            Producer::WideHigh => f.write_str("Wide.high"),
            Producer::Mma(registers) => write!(f, "Mma.{registers}"),
        }
    }
}

impl fmt::Display for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Consumer::Source(unit) => write!(f, "{unit:?}"),
            Consumer::Address(unit) => write!(f, "{unit:?}.address"),
            Consumer::Addend(unit) => write!(f, "{unit:?}.addend"),
            Consumer::WideHigh => f.write_str("Wide.addend.high"),
            Consumer::Guard => f.write_str("guard"),
        }
    }
}

impl Latencies {
    pub fn of(target: u32) -> Option<&'static Self> {
        static PARSED: [OnceLock<Latencies>; TABLES.len()] = [const { OnceLock::new() }; TABLES.len()];
        let index = TABLES.iter().position(|(targets, _)| targets.contains(&target))?;
        Some(PARSED[index].get_or_init(|| Latencies::parse(TABLES[index].1).expect("the tests read every table")))
    }

    fn parse(text: &'static str) -> Option<Self> {
        let mut cells = HashMap::default();
        for matrix in text.split("\n\n").skip(1) {
            let mut rows = matrix.lines().map(str::split_whitespace);
            let mut producers = rows.next()?;
            let file = producers.next()?;
            for mut row in rows {
                let consumer = row.next()?;
                for (producer, cycles) in producers.clone().zip(row) {
                    cells.insert([file, producer, consumer], cycles.trim_matches(['(', ')']).parse().ok()?);
                }
            }
        }
        Some(Latencies { cells })
    }

    /// The least stall that a pairing needs. It is 0 where nothing is known.
    pub fn least(&self, Pairing { file, producer, consumer }: Pairing) -> u8 {
        self.cells.get(&[file.prefix(), &producer.to_string(), &consumer.to_string()]).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_is_read() {
        let pairing =
            Pairing { file: File::General, producer: Producer::Unit(Unit::Fma), consumer: Consumer::Source(Unit::Alu) };
        for (targets, _) in TABLES {
            assert_eq!(Latencies::of(targets[0]).unwrap().least(pairing), 5);
        }
    }
}
