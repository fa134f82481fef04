//! Reports what [`lint`] finds in the cubin at its place in the text.

use lanescope_cubin::elf::Cubin;
use lanescope_sass::{SIZE, Syntax};

use crate::diagnostic::{Problem, Report, Severity};
use crate::lint::{Warning, lint};
use crate::parse::Body;

pub fn report(cubin: &Cubin, sections: impl Iterator<Item = usize>, bodies: &[Body], report: &mut Report) {
    for (section, warnings) in lint(cubin, sections) {
        let body = &bodies[section];
        // Code that is given as data has no line of its own.
        let text_of = |instruction: usize| {
            let found = body.instructions.binary_search_by_key(&(instruction as u64 * SIZE), |line| line.offset);
            found.map_or(body.heading, |index| body.instructions[index].text)
        };
        for Warning { instruction, atom, message, cause, fix } in warnings {
            if !report.has_room_for(Severity::Warning) {
                return;
            }
            let text = text_of(instruction);
            let column = atom.and_then(|atom| Some(Syntax::parse(text).ok()?.atoms.get(atom)?.at));
            let mut problem = Problem::new(&text[column.unwrap_or(0)..], message);
            if let Some(cause) = cause {
                let text = text_of(cause.instruction);
                problem =
                    problem.help(format!("`{}` on line {} {}", text.trim_ascii(), report.line_of(text), cause.action));
            }
            report.add(Severity::Warning, problem.help(fix));
        }
    }
}
