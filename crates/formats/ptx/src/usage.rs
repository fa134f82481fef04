//! The registers and memory that kernels declare.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::tree::node::OperandKind;
use crate::{Function, Module, Space, Statement, Type, Variable};

/// What a kernel declares. ptxas may optimise some of it away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// How many virtual registers of each type the kernel's own body declares.
    pub registers: BTreeMap<Type, u64>,
    /// The bytes of shared memory, with padding, in the kernel and all that it calls or refers to.
    pub shared_bytes: u64,
    /// Whether the kernel also uses dynamic shared memory, whose size is given at launch.
    pub dynamic_shared: bool,
}

/// A function or variable of the module.
#[derive(Default)]
struct Item<'m> {
    shared: Vec<Variable<'m>>,
    refers_to: Vec<&'m str>,
}

impl Module {
    /// Each kernel that the module defines, with what it uses.
    ///
    /// ```
    /// let module = lanescope_ptx::Module::parse_fragment(
    ///     ".shared .f32 tile[64]; .shared .f32 unused[8];
    ///      .func helper() { .reg .u32 r; mov.u32 r, tile; }
    ///      .entry k() { call helper; }",
    /// );
    /// let (kernel, usage) = module.kernels().next().unwrap();
    /// assert_eq!((kernel.name(), usage.shared_bytes), ("k", 256));
    /// ```
    pub fn kernels(&self) -> impl Iterator<Item = (Function<'_>, Usage)> {
        let items = self.items();
        self.functions().filter(|function| function.is_entry() && function.has_body()).map(move |kernel| {
            let mut usage = Usage::default();
            for register in declared(kernel).filter(|variable| variable.space() == Space::Reg) {
                let count = u64::from(register.range().unwrap_or(1)) * u64::from(register.vector_len());
                *usage.registers.entry(register.ty()).or_default() += count;
            }
            let mut seen = FxHashSet::from_iter([kernel.name()]);
            let mut pending = vec![kernel.name()];
            let mut shared = Vec::new();
            while let Some(item) = pending.pop().map(|name| &items[name]) {
                shared.extend(&item.shared);
                pending.extend(item.refers_to.iter().filter(|name| items.contains_key(*name) && seen.insert(name)));
            }
            shared.sort_by_key(|variable: &Variable<'_>| variable.span());
            for variable in shared {
                usage.dynamic_shared |= variable.size() == 0;
                if variable.size() > 0 {
                    let start = usage.shared_bytes.checked_next_multiple_of(variable.align().into());
                    usage.shared_bytes = start.unwrap_or(u64::MAX).saturating_add(variable.size());
                }
            }
            (kernel, usage)
        })
    }

    fn items(&self) -> FxHashMap<&str, Item<'_>> {
        let is_shared = |variable: &Variable<'_>| variable.space() == Space::Shared;
        let mut items = FxHashMap::default();
        for variable in self.variables() {
            let relocations = variable.initializer().into_iter().flat_map(|data| data.relocations());
            let refers_to = relocations.map(|relocation| relocation.symbol).collect();
            items.insert(variable.name(), Item { shared: Vec::from_iter(Some(variable).filter(is_shared)), refers_to });
        }
        for (alias, function) in self.aliases() {
            items.insert(alias, Item { refers_to: vec![function], ..Item::default() });
        }
        for function in self.functions().filter(|function| function.has_body()) {
            let nodes = function.instructions().flat_map(|instruction| instruction.operands().nodes);
            let names = nodes.filter(|node| matches!(node.kind, OperandKind::Name { .. }));
            let mut names: FxHashSet<_> = names.map(|node| &self.text()[node.span]).collect();
            for hiding in declared(function).chain(function.params()) {
                names.remove(hiding.name());
            }
            let item =
                Item { shared: declared(function).filter(is_shared).collect(), refers_to: Vec::from_iter(names) };
            items.insert(function.name(), item);
        }
        items
    }
}

fn declared(function: Function<'_>) -> impl Iterator<Item = Variable<'_>> {
    function.body().filter_map(Statement::variables).flatten()
}
