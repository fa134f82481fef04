//! Diagnoses an instruction that matches no form, by finding the smallest change that would make it match one.

use super::form::{Count, Form, MAX_SLOTS, Role, Spec, Value};
use super::mnemonic::{MAX_OPCODE_WORDS, Mnemonic};
use crate::diagnostic::{closest, either, quoted};
use crate::tree::node::OperandKind;
use crate::{Diagnostic, DiagnosticKind, Lexer, Modifier, Opcode, Operands, Span};

fn mismatch(span: Span, message: String) -> Diagnostic {
    Diagnostic::new(DiagnosticKind::Instruction, span, message)
}

/// Lists alternatives without repeats, unless there are none or too many to read.
fn listed(words: impl IntoIterator<Item = String>) -> Option<String> {
    let mut distinct = Vec::new();
    for word in words {
        if !distinct.contains(&word) {
            distinct.push(word);
        }
    }
    (1..=20).contains(&distinct.len()).then(|| either(distinct))
}

impl Mnemonic {
    pub fn unknown_opcode(&self, span: Span, explain: bool) -> Diagnostic {
        // An opcode may have several words, so take the longest prefix of the text that is close to an opcode.
        let ends = self.text.match_indices('.').map(|(end, _)| end).chain([self.text.len()]).take(MAX_OPCODE_WORDS);
        let similar = ends.filter_map(|end| closest(&self.text[..end], Opcode::ALL.iter().map(|opcode| opcode.name())));
        let help = explain.then(|| similar.last()).flatten().map(|name| format!("did you mean {name}?"));
        mismatch(span, format!("unknown instruction {}", quoted(&self.text))).with_help(help)
    }

    /// Explains why this mnemonic, at `span` of `text`, matches no form with `operands`. Without `explain`, the search
    /// for the modifier at fault is skipped.
    #[cold]
    pub fn mismatch(&self, text: &str, span: Span, operands: Operands<'_>, explain: bool) -> Diagnostic {
        if !self.forms.is_empty() {
            return self.diagnose_operands(span, operands);
        }
        let explained =
            (explain && self.modifiers.len() <= MAX_SLOTS).then(|| self.diagnose_modifiers(text, span)).flatten();
        explained
            .unwrap_or_else(|| mismatch(span, format!("{} is not a form of `{}`", quoted(&self.text), self.stem())))
    }

    fn diagnose_modifiers(&self, text: &str, span: Span) -> Option<Diagnostic> {
        let name = self.opcode.name();
        let forms = self.opcode.forms();
        let span_of = |index: usize| {
            let mut words = Lexer::within(text, span).filter(|token| text[token.span].starts_with('.'));
            words.nth(name.matches('.').count() + index).map_or(span, |token| token.span)
        };
        let vocabulary = || forms.iter().flat_map(|form| &form.slots).flat_map(|slot| &slot.choices);
        let foreign = self.modifiers.iter().position(|own| !vocabulary().any(|choice| choice.modifier == *own));
        if let Some(index) = foreign {
            let word = self.modifiers[index].to_string();
            let fitting = self.completions(Some(index)).0;
            let similar = closest(&word, fitting.iter().cloned())
                .or_else(|| closest(&word, vocabulary().map(|choice| choice.modifier.to_string())));
            let help = similar.or_else(|| listed(fitting)).map(|words| format!("did you mean {words}?"));
            return Some(
                mismatch(span_of(index), format!("`{name}` has no qualifier {}", quoted(&word))).with_help(help),
            );
        }
        let whole = quoted(&self.text);
        if let Some(reordered) = self.reordered() {
            let message = format!("the qualifiers of {whole} are in the wrong order");
            return Some(mismatch(span, message).with_help(format!("did you mean {reordered}?")));
        }
        if let missing @ [_, ..] = &self.completions(None).0[..] {
            let help = listed(missing.iter().cloned()).map(|words| format!("add {words}"));
            return Some(mismatch(span, format!("{whole} lacks a qualifier")).with_help(help));
        }
        // Blame a type only if no qualifier can be blamed.
        let mut suspects: Vec<_> = (0..self.modifiers.len()).rev().collect();
        suspects.sort_by_key(|&index| matches!(self.modifiers[index], Modifier::Type(_)));
        for index in suspects {
            let help = match self.completions(Some(index)) {
                (_, true) => Some("remove it".into()),
                (fitting, _) if fitting.is_empty() => continue,
                (fitting, _) => listed(fitting).map(|words| format!("did you mean {words}?")),
            };
            let message = format!("`{}` does not go with the rest of {whole}", self.modifiers[index]);
            return Some(mismatch(span_of(index), message).with_help(help));
        }
        None
    }

    /// This mnemonic with one qualifier moved to the front, if that makes it fit.
    fn reordered(&self) -> Option<String> {
        (1..self.modifiers.len()).find_map(|index| {
            let mut modifiers = self.modifiers.to_vec();
            modifiers[..=index].rotate_right(1);
            let leads = |form: &Form| {
                form.slots.first().is_some_and(|slot| slot.leading && slot.choice(&modifiers[0]).is_some())
            };
            let fits = self.opcode.forms().iter().any(|form| leads(form) && form.takes_modifiers(&modifiers));
            fits.then(|| modifiers.iter().fold(self.opcode.name().to_owned(), |text, word| format!("{text}{word}")))
        })
    }

    /// Leaves out the modifier at index `without`. Returns the words that would then complete a form, and whether some
    /// form is already complete.
    fn completions(&self, without: Option<usize>) -> (Vec<String>, bool) {
        let mut words = Vec::new();
        let mut complete = false;
        for form in self.opcode.forms() {
            let rest = self.modifiers.iter().enumerate().filter(|&(index, _)| Some(index) != without);
            match form.place(rest.map(|(_, modifier)| modifier), |_| ()) {
                Some(0) => complete = true,
                Some(missing) if missing.is_power_of_two() => {
                    let choices = form.slots[missing.ilog2() as usize].choices.iter().map(|choice| &choice.modifier);
                    let mut modifiers = self.modifiers.to_vec();
                    let fits = |choice: &&Modifier| {
                        without.is_none_or(|index| {
                            modifiers[index] = (*choice).clone();
                            form.takes_modifiers(&modifiers)
                        })
                    };
                    words.extend(choices.filter(fits).map(Modifier::to_string));
                }
                _ => {}
            }
        }
        (words, complete)
    }

    fn diagnose_operands(&self, span: Span, operands: Operands<'_>) -> Diagnostic {
        let whole = quoted(&self.text);
        let count = operands.len();
        let failures = self.forms.iter().filter(|form| form.operands.len() == count).filter_map(|form| {
            let mut pairs = form.operands.iter().zip(operands.raw()).enumerate();
            pairs.find(|(_, (spec, operand))| !spec.fits(self, *operand))
        });
        let Some((index, (_, operand))) = failures.clone().max_by_key(|(index, _)| *index) else {
            let mut counts: Vec<_> = self.forms.iter().map(|form| form.operands.len()).collect();
            counts.sort_unstable();
            counts.dedup();
            let noun = if counts == [1] { "operand" } else { "operands" };
            return mismatch(span, format!("{whole} takes {} {noun}, not {count}", either(counts)));
        };
        let specs = failures.filter(|(other, _)| *other == index).map(|(_, (spec, _))| self.describe(spec));
        let found = match operand.node.kind {
            OperandKind::Vector(_) => format!("this one has {}", operand.parts.len()).into(),
            _ => None,
        };
        let message = format!("operand {} of {whole} must be {}", index + 1, listed(specs).unwrap_or_default());
        mismatch(operand.node.span, message).with_help(found)
    }

    fn describe(&self, spec: &Spec) -> String {
        let value = |value: &Value| match value.ty {
            None => "integer constant",
            _ if value.written || value.register_only => "register",
            _ => "value",
        };
        match spec {
            Spec::Value(Value { ty: None, .. }) => "an integer constant".into(),
            Spec::Value(Value { written: false, register_only: false, .. }) => "a register or constant".into(),
            Spec::Value(_) => "a register".into(),
            Spec::Vector(element, count) => match (count, count.of(self)) {
                (Count::Vector { .. }, 1) => format!("a single {}", value(element)),
                (_, 1) => format!("a vector of 1 {}", value(element)),
                (_, length) => format!("a vector of {length} {}s", value(element)),
            },
            Spec::Pair(first, _) => format!("{} followed by `|` and a predicate", self.describe(first)),
            Spec::Address { .. } => "an address in brackets".into(),
            Spec::Indexed(parts) => {
                format!("[{}]", parts.iter().map(|part| self.describe(part)).collect::<Vec<_>>().join(", "))
            }
            Spec::List => "a list in parentheses".into(),
            Spec::Symbol(role) => role.description().into(),
        }
    }
}

impl Role {
    pub fn description(self) -> &'static str {
        match self {
            Self::Label => "a label",
            Self::BranchTargets => "a `.branchtargets` list",
            Self::Function => "a function",
            Self::Callees => "a `.callprototype`, a `.calltargets` list or a table of functions",
            Self::Handle(crate::Type::Texref) => "a texture",
            Self::Handle(crate::Type::Surfref) => "a surface",
            Self::Handle(_) => "a sampler",
        }
    }
}
