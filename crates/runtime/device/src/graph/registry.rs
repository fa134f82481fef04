//! The ids of graphs and nodes, and finding a graph by either.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use super::topology::Graph;
use crate::{Code, Result, unique_id};

/// A `CUgraph`. The default is null. Ids are never reused, so a stale one is an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct GraphId(u64);

/// A `CUgraphNode`. The default is null. A later node has a greater id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct NodeId(u64);

/// Programs hold ids as pointers, so an id is aligned, and far from the small numbers that a stray value tends to be.
fn fresh_id() -> u64 {
    const FIRST: u64 = 0x4c54 << 32;
    FIRST + 16 * unique_id()
}

/// The graphs that a program has created and not destroyed.
#[derive(Default)]
pub struct Graphs {
    graphs: RwLock<BTreeMap<GraphId, Arc<Graph>>>,
    /// The graph of each node.
    owners: RwLock<BTreeMap<NodeId, GraphId>>,
}

impl Graphs {
    /// Adds an empty graph.
    pub fn create(self: &Arc<Self>) -> Arc<Graph> {
        self.add(Graph::new)
    }

    pub(super) fn add(self: &Arc<Self>, make: impl FnOnce(GraphId, Weak<Graphs>) -> Graph) -> Arc<Graph> {
        let id = GraphId(fresh_id());
        let graph = Arc::new(make(id, Arc::downgrade(self)));
        self.graphs.write().insert(id, Arc::clone(&graph));
        graph
    }

    pub fn get(&self, id: GraphId) -> Result<Arc<Graph>> {
        Ok(self.graphs.read().get(&id).cloned().ok_or(Code::InvalidValue)?)
    }

    pub fn graph_of(&self, node: NodeId) -> Result<Arc<Graph>> {
        let owner = self.owners.read().get(&node).copied().ok_or(Code::InvalidValue)?;
        self.get(owner)
    }

    pub fn destroy(&self, id: GraphId) -> Result<()> {
        // Dropping a graph destroys the bodies of its conditional nodes, so the lock is released first.
        let graph = self.graphs.write().remove(&id);
        Code::InvalidValue.unless(graph.is_some())
    }

    pub(super) fn new_node_id(&self, owner: GraphId) -> NodeId {
        let node = NodeId(fresh_id());
        self.owners.write().insert(node, owner);
        node
    }

    pub(super) fn forget_node(&self, node: NodeId) {
        self.owners.write().remove(&node);
    }
}
