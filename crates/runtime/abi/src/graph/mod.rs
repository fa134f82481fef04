//! Graphs: operations with an order among them, built by hand or captured from streams, and replayed.

pub mod capture;
mod conditional;
mod executable;
mod operation;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

pub use conditional::{Choice, Conditional};
pub use executable::Executable;
use lanescope_device::{Code, Condition, Error, Result};
pub use operation::{Launch, Operation, call_back};
use parking_lot::Mutex;

use crate::handles::{Handle, Table};
use crate::pointers::UserData;

pub static GRAPHS: Table<Graph> = Table::new(Code::InvalidValue);
/// The graph of each node.
static OWNERS: Table<Handle> = Table::new(Code::InvalidValue);

#[derive(Default)]
pub struct Graph {
    /// The nodes, in order of creation, since handles increase.
    pub nodes: Mutex<BTreeMap<Handle, Node>>,
    /// The conditional handles, shared with the bodies of the graph's conditional nodes.
    pub conditions: Arc<Mutex<Vec<Arc<Condition>>>>,
    /// How many conditional nodes enclose the graph.
    pub depth: u32,
    /// The user objects, each with the number of references that the graph holds.
    pub objects: Mutex<BTreeMap<Handle, (Arc<UserObject>, u64)>>,
    /// The addresses of its free nodes.
    freed: Mutex<BTreeSet<u64>>,
    /// The executable that was last instantiated from the graph.
    pub instance: Mutex<Weak<Executable>>,
}

/// A `cudaUserObject_t`: an object of the program's, whose destructor runs when nothing refers to it.
pub struct UserObject {
    pub destroy: extern "C" fn(UserData),
    pub data: UserData,
}

impl Drop for UserObject {
    fn drop(&mut self) {
        (self.destroy)(self.data);
    }
}

#[derive(Clone)]
pub struct Node {
    pub operation: Operation,
    pub dependencies: Vec<Handle>,
    /// The node that this one is a clone of.
    pub original: Option<Handle>,
}

pub fn graph_of(node: Handle) -> Result<Arc<Graph>> {
    GRAPHS.get(*OWNERS.get(node)?)
}

pub fn add_node(graph: Handle, dependencies: Vec<Handle>, operation: Operation) -> Result<Handle> {
    let owner = GRAPHS.get(graph)?;
    let mut nodes = owner.nodes.lock();
    let mut distinct = dependencies.clone();
    distinct.sort_unstable();
    Code::InvalidValue
        .unless(distinct.is_sorted_by(|a, b| a < b) && distinct.iter().all(|it| nodes.contains_key(it)))?;
    if let Operation::Free(address) = operation
        && !owner.freed.lock().insert(address)
    {
        return Err(Code::InvalidValue.because(format!("double free: the graph frees {address:#x} already")));
    }
    let handle = OWNERS.add(graph);
    nodes.insert(handle, Node { operation, dependencies, original: None });
    Ok(handle)
}

pub fn remove_node(node: Handle) -> Result<()> {
    let graph = graph_of(node)?;
    graph.check_no_memory_nodes("lose a node")?;
    let mut nodes = graph.nodes.lock();
    nodes.remove(&node);
    nodes.values_mut().for_each(|other| other.dependencies.retain(|&dependency| dependency != node));
    OWNERS.remove(node).map(drop)
}

pub fn duplicate(graph: Handle) -> Result<Handle> {
    GRAPHS.get(graph)?.check_no_memory_nodes("be cloned")?;
    let originals = GRAPHS.get(graph)?.nodes.lock().clone();
    let clone = Arc::<Graph>::default();
    if originals.values().any(|node| matches!(node.operation, Operation::Conditional(_))) {
        return Err(Code::NotSupported.because("a graph with conditional nodes cannot be cloned"));
    }
    *clone.objects.lock() = GRAPHS.get(graph)?.objects.lock().clone();
    let handle = GRAPHS.add(Arc::clone(&clone));
    let renamed: BTreeMap<Handle, Handle> = originals.keys().map(|&original| (original, OWNERS.add(handle))).collect();
    clone.nodes.lock().extend(originals.into_iter().map(|(original, node)| {
        let dependencies = node.dependencies.iter().map(|dependency| renamed[dependency]).collect();
        (renamed[&original], Node { dependencies, original: Some(original), ..node })
    }));
    Ok(handle)
}

impl Graph {
    /// Fails if the graph allocates or frees memory, since such a graph cannot do `what`.
    pub fn check_no_memory_nodes(&self, what: &str) -> Result<()> {
        if self.nodes.lock().values().any(|node| node.operation.has_memory_nodes()) {
            let error = Code::NotSupported.because(format!("a graph that allocates or frees memory cannot {what}"));
            return Err(Error { is_limitation: false, ..error });
        }
        Ok(())
    }

    /// The dependencies, as pairs of the earlier node and the later.
    pub fn edges(&self) -> Vec<(Handle, Handle)> {
        let nodes = self.nodes.lock();
        nodes.iter().flat_map(|(&to, node)| node.dependencies.iter().map(move |&from| (from, to))).collect()
    }

    pub fn with_node<T>(&self, node: Handle, action: impl FnOnce(&mut Node) -> Result<T>) -> Result<T> {
        action(self.nodes.lock().get_mut(&node).ok_or(Code::InvalidValue)?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.nodes.get_mut().keys().for_each(|&node| drop(OWNERS.remove(node)));
    }
}
