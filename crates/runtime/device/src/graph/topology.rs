//! A graph that can still be edited: its nodes, its edges, and what it keeps alive.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Executable, GraphId, Graphs, NodeId, NodeType, Operation};
use crate::{Code, Condition, Error, Result};

/// A `cudaUserObject_t`: a resource of the program's, which is dropped when no graph or queued work refers to it.
pub type UserObject = Arc<dyn Any + Send + Sync>;

pub struct Graph {
    id: GraphId,
    registry: Weak<Graphs>,
    /// The nodes, in order of creation, since ids increase.
    pub(super) nodes: Mutex<BTreeMap<NodeId, Node>>,
    /// The conditional handles, shared with the bodies of the graph's conditional nodes.
    pub(super) conditions: Arc<Mutex<Vec<Arc<Condition>>>>,
    /// How many conditional nodes enclose the graph.
    pub(super) depth: u32,
    /// The user objects, by the keys that they were retained under.
    objects: Mutex<BTreeMap<u64, Retained>>,
    /// The addresses of its free nodes.
    freed: Mutex<BTreeSet<u64>>,
    /// The executable that was last instantiated from the graph.
    pub(super) instance: Mutex<Weak<Executable>>,
}

#[derive(Clone)]
pub(super) struct Node {
    pub operation: Operation,
    pub dependencies: Vec<NodeId>,
    /// The node that this one is a clone of.
    original: Option<NodeId>,
}

/// Node `to` depends on node `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: NodeId,
    pub to: NodeId,
}

#[derive(Clone)]
struct Retained {
    object: UserObject,
    references: u64,
}

impl Graph {
    pub(super) fn new(id: GraphId, registry: Weak<Graphs>) -> Graph {
        Graph {
            id,
            registry,
            nodes: Mutex::default(),
            conditions: Arc::default(),
            depth: 0,
            objects: Mutex::default(),
            freed: Mutex::default(),
            instance: Mutex::default(),
        }
    }

    pub fn id(&self) -> GraphId {
        self.id
    }

    pub(super) fn registry(&self) -> Result<Arc<Graphs>> {
        Ok(self.registry.upgrade().ok_or(Code::Deinitialized)?)
    }

    /// Fails for a kernel node that could not be launched.
    pub fn add_node(&self, dependencies: Vec<NodeId>, operation: Operation) -> Result<NodeId> {
        self.add_checked_node(dependencies, operation.checked()?)
    }

    pub(super) fn add_checked_node(&self, dependencies: Vec<NodeId>, operation: Operation) -> Result<NodeId> {
        let mut nodes = self.nodes.lock();
        let distinct: BTreeSet<_> = dependencies.iter().collect();
        Code::InvalidValue.unless(distinct.len() == dependencies.len())?;
        Code::InvalidValue.unless(dependencies.iter().all(|dependency| nodes.contains_key(dependency)))?;
        if let Operation::Free(address) = operation
            && !self.freed.lock().insert(address)
        {
            return Err(Code::InvalidValue.because(format!("double free: the graph frees {address:#x} already")));
        }
        let node = self.registry()?.new_node_id(self.id);
        nodes.insert(node, Node { operation, dependencies, original: None });
        Ok(node)
    }

    pub fn remove_node(&self, node: NodeId) -> Result<()> {
        self.check_no_memory_nodes("lose a node")?;
        let mut nodes = self.nodes.lock();
        nodes.remove(&node).ok_or(Code::InvalidValue)?;
        nodes.values_mut().for_each(|other| other.dependencies.retain(|&dependency| dependency != node));
        self.registry()?.forget_node(node);
        Ok(())
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.nodes.lock().keys().copied().collect()
    }

    /// The nodes that have no dependencies.
    pub fn roots(&self) -> Vec<NodeId> {
        self.nodes.lock().iter().filter(|(_, node)| node.dependencies.is_empty()).map(|(&root, _)| root).collect()
    }

    pub fn node_type(&self, node: NodeId) -> Result<NodeType> {
        self.with_node(node, |node| Ok(node.operation.node_type()))
    }

    /// Gives a node the parameters of another operation of its type.
    pub fn set_parameters(&self, node: NodeId, operation: Operation) -> Result<()> {
        self.with_node(node, |node| node.operation.set_parameters(operation))
    }

    pub fn dependencies(&self, node: NodeId) -> Result<Vec<NodeId>> {
        self.with_node(node, |node| Ok(node.dependencies.clone()))
    }

    pub fn dependents(&self, node: NodeId) -> Vec<NodeId> {
        self.edges().into_iter().filter(|edge| edge.from == node).map(|edge| edge.to).collect()
    }

    pub fn edges(&self) -> Vec<Edge> {
        let nodes = self.nodes.lock();
        nodes.iter().flat_map(|(&to, node)| node.dependencies.iter().map(move |&from| Edge { from, to })).collect()
    }

    /// Adds edges that do not exist yet. A cycle is found only when the graph is instantiated.
    pub fn add_edges(&self, edges: &[Edge]) -> Result<()> {
        let mut nodes = self.nodes.lock();
        for &Edge { from, to } in edges {
            Code::InvalidValue.unless(from != to && nodes.contains_key(&from))?;
            let dependencies = &mut nodes.get_mut(&to).ok_or(Code::InvalidValue)?.dependencies;
            Code::InvalidValue.unless(!dependencies.contains(&from))?;
            dependencies.push(from);
        }
        Ok(())
    }

    pub fn remove_edges(&self, edges: &[Edge]) -> Result<()> {
        self.check_no_memory_nodes("lose an edge")?;
        let mut nodes = self.nodes.lock();
        for &Edge { from, to } in edges {
            let dependencies = &mut nodes.get_mut(&to).ok_or(Code::InvalidValue)?.dependencies;
            Code::InvalidValue.unless(dependencies.contains(&from))?;
            dependencies.retain(|&other| other != from);
        }
        Ok(())
    }

    /// Clones the graph. Each node of the clone has a new id.
    pub fn duplicate(&self) -> Result<GraphId> {
        self.check_no_memory_nodes("be cloned")?;
        let originals = self.nodes.lock().clone();
        if originals.values().any(|node| matches!(node.operation, Operation::Conditional(_))) {
            return Err(Code::NotSupported.because("a graph with conditional nodes cannot be cloned"));
        }
        let registry = self.registry()?;
        let clone = registry.create();
        *clone.objects.lock() = self.objects.lock().clone();
        let renamed: BTreeMap<NodeId, NodeId> =
            originals.keys().map(|&original| (original, registry.new_node_id(clone.id))).collect();
        clone.nodes.lock().extend(originals.into_iter().map(|(original, node)| {
            let dependencies = node.dependencies.iter().map(|dependency| renamed[dependency]).collect();
            (renamed[&original], Node { dependencies, original: Some(original), ..node })
        }));
        Ok(clone.id)
    }

    /// This graph's node that was cloned from `original`.
    pub fn clone_of(&self, original: NodeId) -> Result<NodeId> {
        let nodes = self.nodes.lock();
        let (&clone, _) = nodes.iter().find(|(_, node)| node.original == Some(original)).ok_or(Code::InvalidValue)?;
        Ok(clone)
    }

    /// Lets the graph's conditional nodes, and those of their bodies, test `condition`.
    pub fn add_condition(&self, condition: Condition) {
        self.conditions.lock().push(condition.into());
    }

    /// Takes `count` references to `object`. The caller chooses a `key` that identifies the object.
    pub fn retain(&self, key: u64, object: UserObject, count: u32) {
        self.objects.lock().entry(key).or_insert(Retained { object, references: 0 }).references += u64::from(count);
    }

    pub fn release(&self, key: u64, count: u32) -> Result<()> {
        let mut objects = self.objects.lock();
        let retained = objects.get_mut(&key).ok_or(Code::InvalidValue)?;
        retained.references = retained.references.checked_sub(count.into()).ok_or(Code::InvalidValue)?;
        objects.retain(|_, retained| retained.references > 0);
        Ok(())
    }

    pub(super) fn user_objects(&self) -> Vec<UserObject> {
        self.objects.lock().values().map(|retained| Arc::clone(&retained.object)).collect()
    }

    /// Fails if the graph allocates or frees memory, since such a graph cannot do `what`.
    pub(super) fn check_no_memory_nodes(&self, what: &str) -> Result<()> {
        if self.nodes.lock().values().any(|node| node.operation.has_memory_nodes()) {
            let error = Code::NotSupported.because(format!("a graph that allocates or frees memory cannot {what}"));
            return Err(Error { is_limitation: false, ..error });
        }
        Ok(())
    }

    fn with_node<T>(&self, node: NodeId, action: impl FnOnce(&mut Node) -> Result<T>) -> Result<T> {
        action(self.nodes.lock().get_mut(&node).ok_or(Code::InvalidValue)?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Some(registry) = self.registry.upgrade() {
            self.nodes.get_mut().keys().for_each(|&node| registry.forget_node(node));
        }
    }
}
