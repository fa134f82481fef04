//! Semantic analysis: the checks that the parser cannot make from one statement alone.
//!
//! One pass over the statements resolves names in nested scopes, and checks each instruction against the forms of the
//! instruction table. The reference is ptxas. Control flow and data flow are not analysed.

mod call;
mod declaration;
mod instruction;
mod scope;
mod value;
mod visible;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::diagnostic::{self, MAX_SUGGESTIONS, closest, quoted};
use crate::isa::Requirement;
use crate::{
    Diagnostic, DiagnosticKind, Function, Lexer, MAX_DIAGNOSTICS, Module, Names, Severity, Span, Statement,
    StatementKind, Target, TargetScope, TokenKind, Version,
};
use scope::{Scopes, Symbol};
pub use visible::{Declared, Visible};

const TARGET_OPTIONS: [&str; 4] = ["texmode_unified", "texmode_independent", "debug", "map_f64_to_f32"];

/// The first target with `.f64`. Earlier targets accept the type only under `map_f64_to_f32`.
const DOUBLE_PRECISION: Target = Target { sm: 13, scope: TargetScope::Portable };

type Result<T = ()> = std::result::Result<T, Box<Diagnostic>>;

fn error<T>(span: Span, message: impl Into<String>) -> Result<T> {
    Err(Box::new(Diagnostic::new(DiagnosticKind::Semantic, span, message)))
}

impl Module {
    /// Checks names, operand types, declarations, calls, and what the version and target allow.
    /// Returns every problem in the order of the text, those found while parsing included.
    ///
    /// ```
    /// let module = lanescope_ptx::Module::parse(
    ///     ".version 7.0
    ///      .target sm_70
    ///      .entry k() {
    ///          .reg .f32 %f<2>;
    ///          tanh.approx.f32 %f0, %f1;
    ///          neg.f32 %f2, %f0;
    ///      }",
    /// );
    /// let problems: Vec<_> = module.check().iter().map(ToString::to_string).collect();
    /// assert_eq!(
    ///     problems,
    ///     [
    ///         "5:10: error: `tanh.approx.f32` needs sm_75 or later, and the target is sm_70",
    ///         "6:18: error: `%f2` is not declared"
    ///     ]
    /// );
    /// ```
    pub fn check(&self) -> Vec<Diagnostic> {
        let mut checker = Checker {
            module: self,
            scopes: Scopes::default(),
            function: None,
            maps_doubles: false,
            inputs: FxHashSet::default(),
            files: FxHashSet::default(),
            unparsed_names: FxHashSet::default(),
            diagnostics: self.diagnostics().to_vec(),
        };
        self.statements().for_each(|statement| checker.statement(statement));
        checker.undefined_functions();
        diagnostic::locate(&mut checker.diagnostics, self.text());
        checker.diagnostics
    }
}

struct Checker<'m> {
    module: &'m Module,
    scopes: Scopes<'m>,
    function: Option<Function<'m>>,
    /// Whether `.target` has `map_f64_to_f32`.
    maps_doubles: bool,
    /// Where the input parameters of functions are declared.
    inputs: FxHashSet<Span>,
    files: FxHashSet<u32>,
    /// Names in directives that did not parse. They may have been declared there, so their uses are not errors.
    unparsed_names: FxHashSet<&'m str>,
    diagnostics: Vec<Diagnostic>,
}

impl<'m> Checker<'m> {
    fn report(&mut self, outcome: Result) {
        match (outcome, self.diagnostics.len().cmp(&MAX_DIAGNOSTICS)) {
            (Err(diagnostic), std::cmp::Ordering::Less) => self.diagnostics.push(*diagnostic),
            (Err(diagnostic), std::cmp::Ordering::Equal) => {
                let message = "too many errors; the rest are not reported";
                self.diagnostics.push(Diagnostic::new(DiagnosticKind::Semantic, diagnostic.span, message));
            }
            _ => {}
        }
    }

    fn statement(&mut self, statement: Statement<'m>) {
        let span = statement.span();
        let outcome = match statement.kind() {
            StatementKind::Instruction(instruction) => self.instruction(instruction),
            StatementKind::Variables(variables) => {
                return variables.for_each(|variable| self.variable(variable, false));
            }
            StatementKind::Function(function) => return self.function(function),
            StatementKind::BranchTargets { targets, .. } => return self.check_target_list(targets, true),
            StatementKind::CallTargets { targets, .. } => return self.check_target_list(targets, false),
            StatementKind::Target(names) => return self.target(names),
            StatementKind::CallPrototype(prototype) => self.directives(prototype),
            StatementKind::Alias { alias, function } => self.alias(span, alias, function),
            StatementKind::AddressSize(_) => self.require_notation(span, "`.address_size`", "2.3"),
            StatementKind::Loc(loc) if loc.inlined_at.is_some() => self.require_notation(span, "`inlined_at`", "7.2"),
            StatementKind::IntermediateLoc(_) | StatementKind::IntermediateSource => {
                self.require_notation(span, "intermediate source", "9.4")
            }
            StatementKind::File(file) if !self.files.insert(file.index) => {
                error(span, format!("there is already a file number {}", file.index))
            }
            StatementKind::Unknown if statement.text().starts_with('.') => {
                let names = Lexer::within(self.module.text(), span).filter(|token| token.kind == TokenKind::Name);
                return self.unparsed_names.extend(names.map(|token| &self.module.text()[token.span]));
            }
            _ => return,
        };
        self.report(outcome);
    }

    /// Checks a function's body, whose outermost scope is already open.
    fn body(&mut self, function: Function<'m>) {
        // A label can be used before it is defined, so each block's labels are declared as it opens.
        let mut labels: FxHashMap<Span, Vec<_>> = FxHashMap::default();
        let mut blocks = vec![function.span()];
        for statement in function.body() {
            let label = match statement.kind() {
                StatementKind::Label(label) => (label, Symbol::Label),
                StatementKind::BranchTargets { label, .. } => (label, Symbol::BranchTargets),
                StatementKind::CallTargets { label, .. } => (label, Symbol::CallTargets),
                StatementKind::CallPrototype(prototype) => (prototype.name(), Symbol::Prototype(prototype)),
                StatementKind::Open => {
                    blocks.push(statement.span());
                    continue;
                }
                StatementKind::Close => {
                    blocks.pop();
                    continue;
                }
                _ => continue,
            };
            let start = statement.span().start as usize;
            let name = Span::new(start, start + label.0.len());
            labels.entry(blocks[blocks.len() - 1]).or_default().push((name, label.1));
        }
        let mut declare_labels = |checker: &mut Self, block| {
            labels.remove(&block).into_iter().flatten().for_each(|(name, symbol)| checker.declare(name, symbol));
        };
        declare_labels(self, function.span());
        for statement in function.body() {
            match statement.kind() {
                StatementKind::Open => {
                    self.scopes.open();
                    declare_labels(self, statement.span());
                }
                StatementKind::Close => self.scopes.close_to(self.scopes.depth() - 1),
                _ => self.statement(statement),
            }
        }
    }

    fn declare(&mut self, name: Span, symbol: Symbol<'m>) {
        let text = &self.module.text()[name];
        if let Some(other) = self.scopes.declare(text, name, symbol) {
            let help = format!("the first is on line {}", self.module.line(other.min(name)));
            let duplicate = error(other.max(name), format!("{} is defined twice", quoted(text)));
            self.report(duplicate.map_err(|diagnostic| diagnostic.with_help(help).into()));
        }
    }

    fn undeclared(&mut self, span: Span, name: &str) {
        let stem = crate::Variable::split_index(name).map_or(name, |(stem, _)| stem);
        if self.unparsed_names.contains(name) || self.unparsed_names.contains(stem) {
            return;
        }
        let help = match self.scopes.family_len(stem) {
            Some(len) if stem != name => Some(format!("the declaration is {stem}<{len}>, which counts from 0")),
            _ if self.diagnostics.len() >= MAX_SUGGESTIONS => None,
            _ => closest(name, self.scopes.names_like(&name[stem.len()..])).map(|name| format!("did you mean {name}?")),
        };
        let diagnostic = Diagnostic::new(DiagnosticKind::Semantic, span, format!("{} is not declared", quoted(name)));
        // A newer version may have special registers that the table lacks.
        let may_be_new = self.is_newer_than_table() && name.starts_with('%') && stem == name;
        let severity = if may_be_new { Severity::Warning } else { Severity::Error };
        self.report(Err(Diagnostic { severity, ..diagnostic.with_help(help) }.into()));
    }

    fn is_newer_than_table(&self) -> bool {
        self.module.version().is_some_and(|version| version > Version::LATEST)
    }

    /// Checks the members of a `.branchtargets` or `.calltargets` list.
    fn check_target_list(&mut self, names: Names<'m>, are_labels: bool) {
        for (&span, name) in names.spans.clone().zip(names) {
            let (stem, count) = name.split_once('<').unwrap_or((name, ""));
            let members: Box<dyn Iterator<Item = String>> = match count.trim_end_matches('>').trim().parse::<u32>() {
                Ok(count) => Box::new((0..count).map(|index| format!("{}{index}", stem.trim()))),
                Err(_) => Box::new([stem.to_owned()].into_iter()),
            };
            for member in members {
                match (self.scopes.get(&member), are_labels) {
                    (Some(Symbol::Label), true) | (Some(Symbol::Function(_)), false) => continue,
                    (None, _) => self.undeclared(span, &member),
                    (_, true) => self.report(error(span, format!("{} is not a label", quoted(&member)))),
                    (_, false) => self.report(error(span, format!("{} is not a function", quoted(&member)))),
                }
                break;
            }
        }
    }

    fn target(&mut self, names: Names<'m>) {
        for (&span, name) in names.spans.clone().zip(names) {
            self.maps_doubles |= name == "map_f64_to_f32";
            let outcome = match Target::parse(name).and_then(Target::introduced) {
                Some(version) => self.require(span, &quoted(name), &Requirement { version, ..Requirement::default() }),
                None if TARGET_OPTIONS.contains(&name) || self.is_newer_than_table() => Ok(()),
                None => error(span, format!("unknown target {}", quoted(name))),
            };
            self.report(outcome);
        }
    }

    fn unmet_reason(&self, requirement: &Requirement) -> Option<String> {
        let is_waived = self.maps_doubles && requirement.targets == [DOUBLE_PRECISION];
        requirement.unmet_reason(self.module.version(), self.module.target().filter(|_| !is_waived))
    }

    fn require(&self, span: Span, what: &str, requirement: &Requirement) -> Result {
        self.unmet_reason(requirement).map_or(Ok(()), |reason| error(span, format!("{what} {reason}")))
    }

    /// Checks that the module's version and target meet `requirement`, which is in the instruction table's notation.
    fn require_notation(&self, span: Span, what: &str, requirement: &str) -> Result {
        self.require(span, what, &Requirement::parse(requirement).expect("the requirement is well formed"))
    }
}
