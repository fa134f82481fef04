//! Warns where a result is read before its scoreboard has been waited for. Only straight-line code is analysed.

use lanescope_sass::{Syntax, Value};

use super::code::Assembled;
use super::resources::width;
use crate::diagnostic::{Problem, Report, Severity};

/// The instructions that, without a guard, do not fall through to the next one.
const TERMINATORS: [&str; 8] = ["BRA", "BRX", "BRXU", "JMP", "JMX", "EXIT", "RET", "CALL"];

#[derive(Clone, Copy)]
struct Pending<'a, 't> {
    scoreboard: u8,
    writer: &'a Assembled<'t>,
}

/// The position in the shape of the destination register: the first register, if only predicates come before it.
pub fn destination(syntax: &Syntax) -> Option<usize> {
    let position = syntax.shape.iter().position(|letter| !b"PQ,".contains(letter))?;
    let tests_it = syntax.mnemonic.contains("SETP")
        || ["FCHK", "BRX", "RET", "CALL", "WARPSYNC", "NANOSLEEP", "BAR"].contains(&syntax.mnemonic);
    (syntax.shape[position] == b'R' && !tests_it).then_some(position)
}

pub fn check(code: &[Assembled], report: &mut Report) {
    let mut pending = [None::<Pending>; 256];
    for instruction in code {
        let syntax = &instruction.syntax;
        let control = instruction.line.control;
        let waits = if syntax.mnemonic == "DEPBAR" { u8::MAX } else { control.waits };
        if waits != 0 {
            // Instructions of one kind finish in order, so a wait for one covers those before it.
            let awaited = pending.iter().flatten().filter(|result| waits >> result.scoreboard & 1 == 1);
            let mut awaited: Vec<_> =
                awaited.map(|result| (result.writer.syntax.mnemonic, result.writer.line.offset)).collect();
            awaited.dedup();
            let is_done = |result: &mut Pending| {
                awaited
                    .iter()
                    .any(|&(name, at)| name == result.writer.syntax.mnemonic && at >= result.writer.line.offset)
            };
            for slot in pending.iter_mut() {
                slot.take_if(is_done);
            }
        }
        let written = destination(syntax);
        for (register, _) in syntax.registers().filter(|&(_, position)| Some(position) != written) {
            // Under different guards, the writer and the reader may never both run.
            let is_hazard = |result: &mut Pending| {
                result.writer.syntax.guard.is_none()
                    || syntax.guard.is_none()
                    || result.writer.syntax.guard == syntax.guard
            };
            let Some(Pending { scoreboard, writer }) = pending[register as usize].take_if(is_hazard) else { continue };
            let at =
                syntax.atoms.iter().rfind(|atom| atom.value == Value::Register(register)).map_or(0, |atom| atom.at);
            let message = format!("R{register} is read without a wait for scoreboard {scoreboard}");
            let help = format!("`{}` writes it; put {scoreboard} in the B field here", writer.line.text.trim_ascii());
            report.add(Severity::Warning, Problem::new(&instruction.line.text[at..], message).help(help));
        }
        if let Some((register, position)) = syntax.registers().find(|&(_, position)| Some(position) == written) {
            let new = control
                .write
                .filter(|&scoreboard| scoreboard < 6)
                .map(|scoreboard| Pending { scoreboard, writer: instruction });
            pending
                .iter_mut()
                .skip(register as usize)
                .take(width(syntax, register, position) as usize)
                .for_each(|slot| *slot = new);
        }
        if syntax.guard.is_none() && TERMINATORS.contains(&syntax.mnemonic) {
            pending.fill(None);
        }
    }
}
