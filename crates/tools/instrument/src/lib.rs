//! Adds log points, assertions and NaN reports to PTX. What it adds calls only `vprintf` and `__assertfail`, and the
//! rest of the text keeps every byte, except for the sums that ptxas would have fused.
//!
//! ```
//! use lanescope_instrument::{Point, Request};
//! use lanescope_ptx::Module;
//!
//! let module = Module::parse(".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u32 n) {\n ret;\n}\n");
//! let request = Request { points: vec![Point::log("k: n is {n} if threadIdx.x == 0")?], traps_nan: false };
//! let (instrumented, placements) = request.apply(&module)?;
//! assert_eq!(placements[0].sites, 1);
//! assert!(instrumented.text().contains("vprintf") && instrumented.check().is_empty());
//! # Ok::<(), String>(())
//! ```

mod code;
mod evaluate;
mod expression;
mod fusion;
mod names;
mod nan;
mod object;
mod placement;
mod point;
mod print;
mod site;
mod types;

use lanescope_debuginfo::{Function, Program};
use lanescope_ptx::{self as ptx, Module, StatementKind, Visible};
use serde::{Deserialize, Serialize};

use code::{Additions, Code};
use evaluate::Evaluator;
use fusion::Fuser;
pub use placement::{Miss, Placement};
use point::Action;
pub use point::Point;
use site::Site;
use types::TypeTable;

/// An error is a message for the user.
type Result<T> = std::result::Result<T, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub points: Vec<Point>,
    /// Whether each thread reports its first instruction that makes a NaN from non-NaN operands, or an infinity from
    /// finite ones.
    pub traps_nan: bool,
}

impl Request {
    pub fn is_empty(&self) -> bool {
        self.points.is_empty() && !self.traps_nan
    }

    /// The rewritten module, and what became of each point. A point that cannot be placed is left out.
    pub fn apply(&self, module: &Module) -> Result<(Module, Vec<Placement>)> {
        if module.has_errors() || module.address_size() != 64 {
            return Err("only valid PTX with 64-bit addresses can be instrumented".into());
        }
        let mut program = Program::read(module, lanescope_debuginfo::read_source);
        let mut rewrite = Rewrite {
            request: self,
            types: TypeTable::new(std::mem::take(&mut program.types)),
            program: &program,
            additions: Additions::new(module),
            visible: Visible::default(),
            placements: vec![Placement::default(); self.points.len()],
        };
        for statement in module.statements() {
            match statement.kind() {
                StatementKind::Function(source) => {
                    let first = source.instructions().next().map(|instruction| instruction.span().start);
                    first.and_then(|at| program.function_at(at)).inspect(|function| rewrite.function(source, function));
                }
                _ => rewrite.visible.pass(statement),
            }
        }
        for (point, placement) in self.points.iter().zip(&mut rewrite.placements) {
            let is_missed = placement.sites == 0 && placement.refusals.is_empty();
            placement.miss = is_missed.then(|| site::explain_miss(&point.place, &program, module));
        }
        Ok((rewrite.additions.finish()?, rewrite.placements))
    }
}

struct Rewrite<'a, 'm> {
    request: &'a Request,
    program: &'a Program,
    types: TypeTable,
    additions: Additions<'m>,
    visible: Visible<'m>,
    placements: Vec<Placement>,
}

impl<'m> Rewrite<'_, 'm> {
    fn function(&mut self, source: ptx::Function<'m>, function: &Function) {
        let mut sites = site::find(&self.request.points, self.program, source, function).into_iter().peekable();
        let mut fuser = (self.request.traps_nan || sites.peek().is_some()).then(|| Fuser::new(source));
        self.visible.enter(source);
        for statement in source.body() {
            while let Some(site) = sites.next_if(|site| site.anchor == statement.span()) {
                match self.code_for(&site, function) {
                    Ok(code) => {
                        self.additions.editor.insert_before(statement, code);
                        self.placements[site.point].sites += 1;
                    }
                    Err(reason) => self.placements[site.point].refuse(reason),
                }
            }
            if let (Some(instruction), Some(fuser)) = (statement.instruction(), &mut fuser)
                && let Some(operation) = fuser.rewrite(instruction, &mut self.additions.editor)
                && self.request.traps_nan
            {
                let line = site::describe(self.program, function, instruction);
                nan::watch(instruction, operation, &line, &mut self.additions);
            }
            self.visible.pass(statement);
        }
        self.visible.leave();
    }

    fn code_for(&mut self, site: &Site, function: &Function) -> Result<String> {
        let point = &self.request.points[site.point];
        let code = Code::new(&mut self.additions);
        let program = self.program;
        let visible = &self.visible;
        let mut evaluator = Evaluator { code, types: &mut self.types, program, visible, function, site };
        let end = evaluator.code.label();
        if let Some(condition) = &point.condition {
            let holds = evaluator.condition(condition)?;
            let negation = if matches!(point.action, Action::Log(_)) { "!" } else { "" };
            evaluator.code.line(format!("@{negation}{holds} bra {end};"));
        }
        match &point.action {
            Action::Log(pieces) => evaluator.print(pieces)?,
            Action::Assert(text) => evaluator.fail(text),
        }
        evaluator.code.line(format!("{end}:"));
        Ok(evaluator.code.finish())
    }
}
