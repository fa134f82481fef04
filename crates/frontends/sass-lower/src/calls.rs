//! The call graph of a kernel, and the registers that cross each call.
//!
//! ptxas chooses a calling convention for each function that it can see all callers of. So no convention is assumed: a
//! callee takes every register that it or its own callees touch, and returns every one that they write. The return
//! address is ignored, since the engine keeps its own.

use std::rc::Rc;

use foldhash::HashMap;
use lanescope_ir::FunctionId;

use crate::flow::{Block, Callee, Code, Function};
use crate::module::{Module, SymbolId};
use crate::registers::Effects;

pub struct CallGraph<'m> {
    /// Indexed by IR id, so the kernel is first.
    pub functions: Vec<Function<'m>>,
    ids: HashMap<SymbolId, FunctionId>,
    /// The functions that a call through a pointer can reach.
    pub pointer_targets: Vec<FunctionId>,
    /// The same, for those that the module does not define.
    pub external_pointer_targets: Vec<SymbolId>,
}

impl<'m> CallGraph<'m> {
    pub fn of(module: &'m Module, kernel: SymbolId, addresses: &'m [u64], joins_guards: bool) -> Self {
        let mut graph = CallGraph {
            functions: Vec::new(),
            ids: HashMap::default(),
            pointer_targets: Vec::new(),
            external_pointer_targets: Vec::new(),
        };
        let mut sections = HashMap::default();
        let mut queue = Vec::new();
        let mut expanded = Vec::new();
        graph.enqueue(kernel, &mut queue);
        while let Some(&symbol) = queue.get(graph.functions.len()) {
            let section = module.section_of(symbol);
            let code = sections.entry(section).or_insert_with(|| Rc::new(Code::new(module, section, addresses)));
            let function = Function::decode(Rc::clone(code), symbol, joins_guards);
            for callee in function.blocks.iter().filter_map(Block::callee) {
                let candidates = match callee {
                    Callee::Direct(symbol) if module.code_offset(symbol).is_some() => {
                        graph.enqueue(symbol, &mut queue);
                        continue;
                    }
                    Callee::Direct(_) => continue,
                    Callee::Absolute if expanded.contains(&None) => continue,
                    Callee::Relative if expanded.contains(&Some(section)) => continue,
                    Callee::Absolute => module.address_taken_functions(),
                    Callee::Relative => functions_in(module, section),
                };
                expanded.push((callee == Callee::Relative).then_some(section));
                for symbol in candidates {
                    if module.code_offset(symbol).is_some() {
                        let id = graph.enqueue(symbol, &mut queue);
                        graph.pointer_targets.push(id);
                    } else {
                        graph.external_pointer_targets.push(symbol);
                    }
                }
            }
            graph.functions.push(function);
        }
        graph
    }

    fn enqueue(&mut self, symbol: SymbolId, queue: &mut Vec<SymbolId>) -> FunctionId {
        *self.ids.entry(symbol).or_insert_with(|| {
            queue.push(symbol);
            FunctionId::new(queue.len() - 1)
        })
    }

    /// The id of a function, unless the module does not define it.
    pub fn id(&self, symbol: SymbolId) -> Option<FunctionId> {
        self.ids.get(&symbol).copied()
    }

    /// The successors of each node. There is a node for each function, and a last one for a call through a pointer.
    fn edges(&self) -> Vec<Vec<usize>> {
        let node = |callee| match callee {
            Callee::Direct(symbol) => self.id(symbol).map(FunctionId::index),
            Callee::Relative | Callee::Absolute => Some(self.functions.len()),
        };
        let callees = |function: &Function| function.blocks.iter().filter_map(Block::callee).filter_map(node).collect();
        let pointer_targets = self.pointer_targets.iter().map(|id| id.index()).collect();
        self.functions.iter().map(callees).chain([pointer_targets]).collect()
    }

    /// Whether a function can be on the stack more than once.
    pub fn has_recursion(&self) -> bool {
        let edges = self.edges();
        let mut callers = vec![0; edges.len()];
        edges.iter().flatten().for_each(|&callee| callers[callee] += 1);
        let mut ready: Vec<usize> = (0..edges.len()).filter(|&node| callers[node] == 0).collect();
        while let Some(node) = ready.pop() {
            for &callee in &edges[node] {
                callers[callee] -= 1;
                ready.extend((callers[callee] == 0).then_some(callee));
            }
        }
        callers.iter().any(|&count| count > 0)
    }

    /// Completes the effects of each function's own instructions with those of its callees.
    pub fn signatures(&self, own: Vec<Effects>) -> Signatures {
        let mut edges = self.edges();
        // A caller cannot know which function a pointer names, so all that it could name share one signature.
        self.pointer_targets.iter().for_each(|id| edges[id.index()].push(self.functions.len()));
        let mut callers = vec![Vec::new(); edges.len()];
        for (caller, callees) in edges.iter().enumerate() {
            callees.iter().for_each(|&callee| callers[callee].push(caller));
        }
        let mut effects = own;
        effects.push(Effects::default());
        let mut work: Vec<usize> = (0..edges.len()).collect();
        while let Some(callee) = work.pop() {
            for &caller in &callers[callee] {
                let grown = effects[caller].union(effects[callee]);
                work.extend((std::mem::replace(&mut effects[caller], grown) != grown).then_some(caller));
            }
        }
        Signatures { of_pointers: effects.pop().unwrap_or_default(), of_functions: effects }
    }
}

/// The functions that share a section with a kernel, apart from ptxas's own subroutines, which have no pointers.
fn functions_in(module: &Module, section: usize) -> Vec<SymbolId> {
    let is_candidate = |&symbol: &SymbolId| {
        module.section_of(symbol) == section
            && module.symbols[symbol].is_function()
            && !module.is_kernel(symbol)
            && !module.name(symbol).starts_with("$__internal")
    };
    (0..module.symbols.len()).filter(is_candidate).collect()
}

/// A function's parameters are the slots that it touches, and its results are those that it writes.
#[derive(Default)]
pub struct Signatures {
    pub of_functions: Vec<Effects>,
    pub of_pointers: Effects,
}
