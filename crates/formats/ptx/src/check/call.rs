//! Checks a call's results and arguments against the callee's parameters.

use super::scope::Symbol;
use super::{Checker, Result, error};
use crate::diagnostic::quoted;
use crate::tree::node::{OperandKind, RawOperand};
use crate::{Operands, Span, Variables};

impl<'m> Checker<'m> {
    pub(super) fn call(&self, operands: Operands<'m>) -> Result {
        let mut parts = operands.raw().peekable();
        let is_list = |part: &RawOperand<'m>| matches!(part.node.kind, OperandKind::List(_));
        let results = parts.next_if(is_list);
        let target = parts.next();
        let arguments = parts.next_if(is_list);
        let Some(named) = parts.next().or(target) else { return Ok(()) };
        let Some(Symbol::Function(callee) | Symbol::Prototype(callee)) = self.scopes.get(named.text()) else {
            return Ok(());
        };
        self.check_passed(named.node.span, "result", results, callee.returns())?;
        self.check_passed(named.node.span, "argument", arguments, callee.params())
    }

    fn check_passed(
        &self,
        callee: Span,
        noun: &str,
        list: Option<RawOperand<'m>>,
        parameters: Variables<'m>,
    ) -> Result {
        let given = list.map_or(0, |list| list.parts.len());
        let wanted = parameters.len();
        // A last parameter of open size takes a variadic function's extra arguments, if there are any.
        let may_omit_last = || parameters.clone().nth(given).is_some_and(|last| last.size() == 0);
        if given != wanted && !(given + 1 == wanted && may_omit_last()) {
            let name = quoted(&self.module.text()[callee]);
            let plural = if wanted == 1 { "" } else { "s" };
            return error(callee, format!("{name} has {wanted} {noun}{plural}, and this call has {given}"));
        }
        for (actual, formal) in list.into_iter().flat_map(|list| list.parts.raw()).zip(parameters) {
            if let Some(Symbol::Variable(variable)) = self.scopes.get(actual.text())
                && variable.vector_len() == 1
                && formal.size() != 0
                && variable.size() != formal.size()
            {
                let name = quoted(actual.text());
                let size = variable.size();
                let wanted = formal.size();
                return error(actual.node.span, format!("{name} has {size} bytes, and the {noun} has {wanted}"));
            }
        }
        Ok(())
    }
}
