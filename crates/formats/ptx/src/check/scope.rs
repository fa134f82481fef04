//! The symbol table: what each name means at a point in the text.

use rustc_hash::FxHashMap;

use crate::isa::SpecialRegister;
use crate::{Function, Span, Variable};

#[derive(Clone, Copy)]
pub(super) enum Symbol<'m> {
    Variable(Variable<'m>),
    Special(&'static SpecialRegister),
    Function(Function<'m>),
    Label,
    BranchTargets,
    CallTargets,
    Prototype(Function<'m>),
}

impl Symbol<'_> {
    fn range(self) -> Option<u32> {
        match self {
            Self::Variable(variable) => variable.range(),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
struct Binding<'m> {
    depth: usize,
    span: Span,
    symbol: Symbol<'m>,
}

/// Each name has a stack of bindings, so a look-up does not depend on how deeply blocks are nested.
#[derive(Default)]
pub(super) struct Scopes<'m> {
    /// Index 0 holds plain names. Index 1 holds families such as `%r<10>`, keyed by their stem.
    bindings: [FxHashMap<&'m str, Vec<Binding<'m>>>; 2],
    /// For each open block, the names that it declared and whether they are families.
    blocks: Vec<Vec<(&'m str, bool)>>,
}

impl<'m> Scopes<'m> {
    pub fn depth(&self) -> usize {
        self.blocks.len()
    }

    pub fn open(&mut self) {
        self.blocks.push(Vec::new());
    }

    pub fn close_to(&mut self, depth: usize) {
        for (name, is_family) in self.blocks.drain(depth..).flatten() {
            self.bindings[usize::from(is_family)].get_mut(name).and_then(Vec::pop);
        }
    }

    /// Binds `name`, and returns where the same block already defines it, if it does.
    pub fn declare(&mut self, name: &'m str, span: Span, symbol: Symbol<'m>) -> Option<Span> {
        let depth = self.depth();
        let is_family = symbol.range().is_some();
        let previous = if is_family { self.innermost(name, true) } else { self.binding(name) };
        self.bindings[usize::from(is_family)].entry(name).or_default().push(Binding { depth, span, symbol });
        if let Some(block) = self.blocks.last_mut() {
            block.push((name, is_family));
        }
        previous.filter(|previous| previous.depth == depth).map(|previous| previous.span)
    }

    pub fn get(&self, name: &str) -> Option<Symbol<'m>> {
        self.binding(name)
            .map(|binding| binding.symbol)
            .or_else(|| SpecialRegister::all().get(name).map(Symbol::Special))
    }

    pub fn family_len(&self, stem: &str) -> Option<u32> {
        self.innermost(stem, true)?.symbol.range()
    }

    /// Every visible name, with each family represented by its member that ends in `digits`.
    pub fn names_like(&self, digits: &str) -> impl Iterator<Item = String> {
        let visible =
            |kind: usize| self.bindings[kind].iter().filter(|(_, stack)| !stack.is_empty()).map(|(name, _)| name);
        let members = visible(1).map(move |stem| format!("{stem}{digits}")).filter(|name| self.binding(name).is_some());
        visible(0).map(|name| name.to_string()).chain(members).chain(SpecialRegister::all().keys().cloned())
    }

    fn innermost(&self, name: &str, is_family: bool) -> Option<Binding<'m>> {
        self.bindings[usize::from(is_family)].get(name)?.last().copied()
    }

    fn binding(&self, name: &str) -> Option<Binding<'m>> {
        let member = Variable::split_index(name).and_then(|(stem, index)| {
            let families = self.bindings[1].get(stem)?.iter().rev().take(crate::MAX_NESTING);
            families.copied().find(|family| Some(index) < family.symbol.range())
        });
        member.into_iter().chain(self.innermost(name, false)).max_by_key(|binding| binding.depth)
    }
}
