//! Checks the declarations of variables and functions, and their directives.

use rustc_hash::FxHashSet;

use super::scope::Symbol;
use super::{Checker, Result, error};
use crate::diagnostic::quoted;
use crate::{Directive, Function, Linkage, Space, Span, Type, TypeKind, Variable, Variables};

impl<'m> Checker<'m> {
    pub(super) fn variable(&mut self, variable: Variable<'m>, is_parameter: bool) {
        match self.scopes.get(variable.name()) {
            Some(Symbol::Variable(earlier))
                if self.function.is_none() && (is_extern(earlier) || is_extern(variable)) =>
            {
                // A definition stays bound, so that a second one is noticed.
                if is_extern(earlier) {
                    self.scopes.declare(variable.name(), variable.span(), Symbol::Variable(variable));
                }
                self.report(self.check_redeclaration(earlier, variable));
            }
            _ => self.declare(variable.span(), Symbol::Variable(variable)),
        }
        self.report(self.check_declaration(variable, is_parameter));
        for relocation in variable.initializer().into_iter().flat_map(|data| &data.node.relocations) {
            let span = relocation.symbol;
            let name = &self.module.text()[relocation.symbol];
            match self.scopes.get(name) {
                None => self.undeclared(span, name),
                _ if relocation.size < 4 && relocation.byte.is_none() => {
                    self.report(error(span, format!("an address does not fit in a {}", variable.ty())));
                }
                Some(Symbol::Variable(target)) if !matches!(target.space(), Space::Global | Space::Const) => {
                    self.report(error(
                        span,
                        "an initialiser can only take the address of a .global or .const variable",
                    ));
                }
                _ => {}
            }
        }
    }

    /// Compares two declarations of one variable, of which one or both are `.extern`. ptxas lets their state spaces and
    /// alignments differ.
    fn check_redeclaration(&self, earlier: Variable<'m>, variable: Variable<'m>) -> Result {
        let problem = if !same_type(earlier, variable) {
            "does not have the type of its declaration"
        } else if variable.linkage() == Linkage::Internal {
            "must be .visible, .weak or .common, since it is .extern"
        } else {
            return Ok(());
        };
        let line = self.module.line(earlier.span());
        error(variable.span(), format!("{} {problem} on line {line}", quoted(variable.name())))
    }

    fn check_declaration(&self, variable: Variable<'m>, is_parameter: bool) -> Result {
        use Space::{Const, Global, Local, Param, Reg};
        let span = variable.span();
        let space = variable.space();
        let ty = variable.ty();
        let linkage = variable.linkage();
        let is_extern = is_extern(variable);
        let is_initialised = variable.initializer().is_some();
        let in_kernel = self.function.is_some_and(Function::is_entry);
        let problem = match space {
            _ if !is_declarable(ty) => &format!("cannot be a {ty}; use .b{}", ty.bits().max(8)),
            _ if variable.vector_len() > 4 || ty.bits() * variable.vector_len() > 128 => {
                "is too long a vector: the limit is 4 elements and 128 bits"
            }
            _ if ty == Type::Pred && space != Reg => "is a predicate, so it must be in .reg",
            _ if ty == Type::Pred && variable.vector_len() > 1 => "is a predicate, so it cannot be a vector",
            Reg if !variable.dimensions().is_empty() => "is an array, so it cannot be in .reg",
            Reg if is_parameter && in_kernel => "is a kernel's parameter, so it must be in .param",
            _ if is_parameter && !matches!(space, Reg | Param) => "is a parameter, so it must be in .param or .reg",
            Param | Reg | Local if self.function.is_none() && self.module.version().is_some_and(|v| v.major >= 3) => {
                &format!("is in {space}, so it must be declared in a function")
            }
            _ if is_initialised && is_extern => "is .extern, so it cannot have an initialiser",
            _ if is_initialised && !matches!(space, Global | Const) => {
                "must be .global or .const to have an initialiser"
            }
            _ if variable.dimensions().first() == Some(&0) && !is_extern && (!is_parameter || in_kernel) => {
                "has no size"
            }
            _ if linkage == Linkage::Common && space != Global => "is .common, so it must be in .global",
            _ if variable.is_managed() && space != Global => "is .managed, so it must be in .global",
            _ if variable.is_hidden() && !in_kernel => "is .hidden, so it must be a kernel's parameter",
            _ if variable.is_hidden() => return self.require_notation(span, "`.hidden`", "8.8"),
            _ if ty == Type::B128 => return self.require_notation(span, "`.b128`", "8.3/70"),
            _ if linkage == Linkage::Common => return self.require_notation(span, "`.common`", "5.0/20"),
            _ if variable.is_managed() => return self.require_notation(span, "`.managed`", "4.0/30"),
            _ => return Ok(()),
        };
        error(span, format!("{} {problem}", quoted(variable.name())))
    }

    pub(super) fn function(&mut self, function: Function<'m>) {
        let outcome = self.declare_function(function);
        self.report(outcome);
        self.report(self.directives(function));
        let depth = self.scopes.depth();
        let outer = self.function.replace(function);
        self.scopes.open();
        function.returns().chain(function.params()).for_each(|parameter| self.variable(parameter, true));
        self.inputs.extend(function.params().map(Variable::span));
        self.body(function);
        self.scopes.close_to(depth);
        self.function = outer;
    }

    fn declare_function(&mut self, function: Function<'m>) -> Result {
        let span = function.node.name;
        let name = function.name();
        match self.scopes.get(name) {
            Some(Symbol::Function(earlier)) if !(earlier.has_body() && function.has_body()) => {
                if function.has_body() {
                    self.scopes.declare(name, span, Symbol::Function(function));
                }
                if !same_signature(earlier, function) {
                    let line = self.module.line(earlier.span());
                    return error(span, format!("{} does not match its declaration on line {line}", quoted(name)));
                }
            }
            _ => self.declare(span, Symbol::Function(function)),
        }
        if function.has_body() && function.linkage() == Linkage::Extern {
            return error(span, format!("{} is .extern, so it cannot have a body", quoted(name)));
        }
        Ok(())
    }

    pub(super) fn directives(&self, function: Function<'m>) -> Result {
        for (directive, span, values) in &function.node.directives {
            let (for_kernel, most_values, requirement) = rules(*directive);
            if for_kernel.is_some_and(|for_kernel| for_kernel != function.is_entry()) {
                let only = if function.is_entry() { ".func" } else { ".entry" };
                return error(*span, format!("`{directive}` applies only to {only}"));
            }
            if !(most_values.min(1)..=most_values).contains(&values.len()) {
                return error(*span, format!("`{directive}` cannot take {} numbers", values.len()));
            }
            self.require_notation(*span, &format!("`{directive}`"), requirement)?;
        }
        for [a, b] in
            [[Directive::Maxntid, Directive::Reqntid], [Directive::Maxclusterrank, Directive::Reqnctapercluster]]
        {
            if function.directive(a).is_some() && function.directive(b).is_some() {
                return error(function.node.name, format!("a kernel cannot have both `{a}` and `{b}`"));
            }
        }
        Ok(())
    }

    pub(super) fn alias(&self, span: Span, alias: &str, function: &str) -> Result {
        let find = |name| match self.scopes.get(name) {
            Some(Symbol::Function(function)) if !function.is_entry() => Ok(function),
            _ => error(span, format!("{} is not a declared device function", quoted(name))),
        };
        let alias = find(alias)?;
        let function = find(function)?;
        if alias.has_body() || !same_signature(alias, function) {
            return error(span, "an alias must have no body, and the same parameters as its function");
        }
        self.require_notation(span, "`.alias`", "6.3/30")
    }

    pub(super) fn undefined_functions(&mut self) {
        let module = self.module;
        let definitions = module.functions().filter(|function| function.has_body()).map(Function::name);
        let defined: FxHashSet<_> = definitions.chain(module.aliases().map(|(alias, _)| alias)).collect();
        for function in module.functions().filter(|function| function.linkage() != Linkage::Extern) {
            if !defined.contains(function.name()) && !self.unparsed_names.contains(function.name()) {
                let message = format!("{} is never defined, and is not .extern", quoted(function.name()));
                self.report(error(function.node.name, message));
            }
        }
    }
}

/// Returns whether `directive` is only for kernels (`Some(true)`) or only for device functions (`Some(false)`), the
/// most numbers that it takes, and the version and target that it requires.
fn rules(directive: Directive) -> (Option<bool>, usize, &'static str) {
    match directive {
        Directive::Maxnreg | Directive::Maxnctapersm => (Some(true), 1, "1.3"),
        Directive::Maxntid => (Some(true), 3, "1.3"),
        Directive::Reqntid => (Some(true), 3, "2.1"),
        Directive::Minnctapersm => (Some(true), 1, "2.0"),
        Directive::Reqnctapercluster => (Some(true), 3, "7.8/90"),
        Directive::Explicitcluster => (Some(true), 0, "7.8/90"),
        Directive::Maxclusterrank => (Some(true), 1, "7.8/90"),
        Directive::Blocksareclusters => (Some(true), 0, "9.0/90"),
        Directive::Minperctamemory => (Some(true), 1, "9.4/80"),
        Directive::Noreturn => (Some(false), 0, "6.4/30"),
        Directive::AbiPreserve | Directive::AbiPreserveControl => (Some(false), 1, "9.0/80"),
        Directive::Language => (None, usize::MAX, "9.3"),
    }
}

/// Whether variables can have this type. The others exist only as instruction types.
pub(super) fn is_declarable(ty: Type) -> bool {
    match ty.kind() {
        TypeKind::Pred | TypeKind::Opaque => true,
        TypeKind::Float => matches!(ty, Type::F16 | Type::F16x2 | Type::F32 | Type::F64),
        _ => ty.lanes() == 1 && (8..=128).contains(&ty.bits()),
    }
}

fn is_extern(variable: Variable<'_>) -> bool {
    variable.linkage() == Linkage::Extern
}

/// An open first dimension, as in `x[]`, matches any length.
fn same_type(a: Variable<'_>, b: Variable<'_>) -> bool {
    let same_dimensions = match (a.dimensions(), b.dimensions()) {
        ([0, a @ ..], [_, b @ ..]) | ([_, a @ ..], [0, b @ ..]) | (a, b) => a == b,
    };
    a.ty() == b.ty() && a.vector_len() == b.vector_len() && same_dimensions
}

fn same_signature(a: Function<'_>, b: Function<'_>) -> bool {
    let sizes =
        |variables: Variables<'_>| variables.map(|variable| (variable.space(), variable.size())).collect::<Vec<_>>();
    a.is_entry() == b.is_entry() && sizes(a.params()) == sizes(b.params()) && sizes(a.returns()) == sizes(b.returns())
}
