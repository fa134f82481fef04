//! An executable graph. Its branches get streams of their own, so that the checker sees which nodes are unordered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lanescope_check::Streams;
use parking_lot::Mutex;

use super::topology::Node;
use super::{Graph, NodeId, NodeType, Operation, UserObject};
use crate::{Code, Condition, Context, Event, GraphAllocation, Result, Stream};

/// Further branches share these streams, except under the checker, for which a shared stream would order them.
const MAX_BRANCHES: usize = 8;
pub(super) const MAX_NESTING: u32 = 64;

pub struct Executable {
    /// The nodes, in topological order.
    steps: Mutex<Vec<Step>>,
    /// The index in `steps` of each node.
    indices: BTreeMap<NodeId, usize>,
    /// The streams of all branches but the first, which runs in the stream of the launch.
    branches: Vec<Stream>,
    /// Orders the branches against the stream of the launch, and each launch after the one before.
    ordering_event: Event,
    nesting: u32,
    /// The conditions that each launch resets. The body of a conditional node has none.
    conditions: Vec<Arc<Condition>>,
    objects: Mutex<Vec<UserObject>>,
    unfreed_memory: UnfreedMemory,
}

/// What a launch does about memory that the launch before it has left allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnfreedMemory {
    Refuse,
    /// `cudaGraphInstantiateFlagAutoFreeOnLaunch`
    Free,
}

/// Why an executable cannot take the parameters of a graph, as in `CUgraphExecUpdateResult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateFailure {
    TopologyChanged,
    NodeTypeChanged,
    ParametersChanged,
    NotSupported,
    AttributesChanged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpdateRefusal {
    pub reason: UpdateFailure,
    /// The node of the new graph that differs, unless the number of nodes does.
    pub node: Option<NodeId>,
}

/// A node in a topological order.
struct SortedNode {
    id: NodeId,
    operation: Operation,
    /// Indices in that order.
    dependencies: Vec<usize>,
}

struct Step {
    operation: Operation,
    is_enabled: bool,
    dependencies: Vec<usize>,
    /// 0 is the stream of the launch.
    branch: usize,
    /// Recorded after the step, if a step of another branch waits for it.
    done: Option<Event>,
}

/// The nodes in topological order, and otherwise in order of creation.
fn sorted(graph: &Graph, context: &Arc<Context>) -> Result<Vec<SortedNode>> {
    let nodes = graph.nodes.lock();
    let mut dependents = BTreeMap::<NodeId, Vec<NodeId>>::new();
    let mut missing = BTreeMap::new();
    for (&id, Node { dependencies, .. }) in nodes.iter() {
        dependencies.iter().for_each(|&earlier| dependents.entry(earlier).or_default().push(id));
        missing.insert(id, dependencies.len());
    }
    let mut ready: BTreeSet<NodeId> = missing.iter().filter(|&(_, &count)| count == 0).map(|(&it, _)| it).collect();
    let mut order = Vec::new();
    let mut indices = BTreeMap::new();
    while let Some(id) = ready.pop_first() {
        let Node { operation, dependencies, .. } = &nodes[&id];
        indices.insert(id, order.len());
        let operation = match operation {
            Operation::Conditional(node) => Operation::Choice(node.instantiate(&*graph.registry()?, context)?.into()),
            other => other.clone(),
        };
        let dependencies = dependencies.iter().map(|earlier| indices[earlier]).collect();
        order.push(SortedNode { id, operation, dependencies });
        for later in dependents.remove(&id).unwrap_or_default() {
            if *missing.entry(later).and_modify(|count| *count -= 1).or_default() == 0 {
                ready.insert(later);
            }
        }
    }
    if order.len() == nodes.len() { Ok(order) } else { Err(Code::InvalidValue.because("the graph has a cycle")) }
}

fn nesting_of(operation: &Operation) -> u32 {
    match operation {
        Operation::Child(child) => child.nesting + 1,
        Operation::Choice(choice) => choice.bodies.iter().map(|body| body.nesting + 1).max().unwrap_or(0),
        _ => 0,
    }
}

impl Step {
    /// What keeps the step from taking this operation and these dependencies, if anything.
    fn update_failure(&self, operation: &Operation, dependencies: &[usize]) -> Option<UpdateFailure> {
        match (&self.operation, operation) {
            (old, new) if old.node_type() != new.node_type() => Some(UpdateFailure::NodeTypeChanged),
            (_, Operation::Choice(_)) => Some(UpdateFailure::NotSupported),
            _ if self.dependencies != dependencies => Some(UpdateFailure::TopologyChanged),
            (old, new) if old.ordinal() != new.ordinal() => Some(UpdateFailure::ParametersChanged),
            (Operation::Launch(old), Operation::Launch(new)) => {
                (old.shape.is_cooperative != new.shape.is_cooperative).then_some(UpdateFailure::AttributesChanged)
            }
            (Operation::Child(old), Operation::Child(new)) if !Arc::ptr_eq(old, new) => old.update_failure(new),
            _ => None,
        }
    }
}

impl Graph {
    pub fn instantiate(&self, context: &Arc<Context>, unfreed_memory: UnfreedMemory) -> Result<Arc<Executable>> {
        if self.instance.lock().strong_count() > 0 {
            self.check_no_memory_nodes("have two executables at once")?;
        }
        let mut executable = Executable::new(self, context)?;
        executable.unfreed_memory = unfreed_memory;
        let executable = Arc::new(executable);
        *self.instance.lock() = Arc::downgrade(&executable);
        Ok(executable)
    }
}

impl Executable {
    pub(super) fn new(graph: &Graph, context: &Arc<Context>) -> Result<Executable> {
        let mut steps = Vec::<Step>::new();
        let mut indices = BTreeMap::new();
        let mut lasts = Vec::new();
        let max_branches = if context.device.checker().is_some() { usize::MAX } else { MAX_BRANCHES };
        for (index, SortedNode { id, operation, dependencies }) in sorted(graph, context)?.into_iter().enumerate() {
            let continued = lasts.iter().position(|last| dependencies.contains(last));
            let branch =
                continued.unwrap_or(if lasts.len() < max_branches { lasts.len() } else { index % max_branches });
            lasts.resize(lasts.len().max(branch + 1), index);
            lasts[branch] = index;
            for &earlier in &dependencies {
                if steps[earlier].branch != branch {
                    steps[earlier].done = Some(Event::untimed(Arc::clone(context)));
                }
            }
            indices.insert(id, index);
            steps.push(Step { operation, is_enabled: true, dependencies, branch, done: None });
        }
        let nesting = steps.iter().map(|step| nesting_of(&step.operation)).max().unwrap_or(0);
        if nesting > MAX_NESTING {
            return Err(Code::NotSupported.because(format!("graphs can nest {MAX_NESTING} deep")));
        }
        let branches = lasts.iter().skip(1).map(|_| Stream::non_blocking(Arc::clone(context))).collect();
        let conditions = if graph.depth == 0 { graph.conditions.lock().clone() } else { Vec::new() };
        Ok(Executable {
            steps: steps.into(),
            indices,
            branches,
            ordering_event: Event::untimed(Arc::clone(context)),
            nesting,
            conditions,
            objects: graph.user_objects().into(),
            unfreed_memory: UnfreedMemory::Refuse,
        })
    }

    /// Whether any node, or any node of a nested graph, launches a kernel.
    pub fn has_launches(&self) -> bool {
        self.steps.lock().iter().any(|step| match &step.operation {
            Operation::Launch(_) => true,
            Operation::Child(child) => child.has_launches(),
            Operation::Choice(choice) => choice.bodies.iter().any(Executable::has_launches),
            _ => false,
        })
    }

    pub(super) fn has_memory_nodes(&self) -> bool {
        self.steps.lock().iter().any(|step| step.operation.has_memory_nodes())
    }

    /// The memory that the graph and its children have allocated, and that nothing has freed.
    fn unfreed(&self) -> Vec<Arc<GraphAllocation>> {
        let unfreed = |step: &Step| match &step.operation {
            Operation::Allocate(allocation) if allocation.is_allocated() => vec![Arc::clone(allocation)],
            Operation::Child(child) => child.unfreed(),
            _ => Vec::new(),
        };
        self.steps.lock().iter().flat_map(unfreed).collect()
    }

    pub fn launch(&self, stream: &Stream) -> Result<()> {
        for allocation in self.unfreed() {
            if self.unfreed_memory == UnfreedMemory::Refuse {
                return Err(Code::InvalidValue.because(format!(
                    "the graph's last launch has left {:#x} allocated\n  = help: free it, or instantiate the graph \
                     with cudaGraphInstantiateFlagAutoFreeOnLaunch",
                    allocation.address()
                )));
            }
            stream.wait_for(&self.ordering_event).and_then(|()| stream.free(allocation.address()))?;
        }
        let device = stream.context().device();
        device.with_streams(Streams::begin_graph_launch);
        let outcome = self.launch_nested(stream);
        device.with_streams(Streams::end_graph_launch);
        if device.settings().launch_blocking { outcome.and_then(|()| stream.synchronize()) } else { outcome }
    }

    /// Launches the graph as a node of another, whose own launch has dealt with unfreed memory.
    pub(super) fn launch_nested(&self, stream: &Stream) -> Result<()> {
        stream.within(self.ordering_event.context(), |stream| self.queue_steps(stream))
    }

    fn queue_steps(&self, stream: &Stream) -> Result<()> {
        let steps = self.steps.lock();
        stream.wait_for(&self.ordering_event)?;
        self.conditions.iter().try_for_each(|condition| condition.reset(stream))?;
        stream.record(&self.ordering_event)?;
        self.branches.iter().try_for_each(|branch| branch.wait_for(&self.ordering_event))?;
        for step in steps.iter() {
            let own = step.branch.checked_sub(1).map_or(stream, |branch| &self.branches[branch]);
            let foreign = step.dependencies.iter().map(|&index| &steps[index]).filter(|it| it.branch != step.branch);
            foreign.filter_map(|earlier| earlier.done.as_ref()).try_for_each(|done| own.wait_for(done))?;
            if step.is_enabled {
                step.operation.replay(own)?;
            }
            step.done.iter().try_for_each(|done| own.record(done))?;
        }
        self.branches.iter().try_for_each(|branch| {
            branch.record(&self.ordering_event).and_then(|()| stream.wait_for(&self.ordering_event))
        })?;
        stream.record(&self.ordering_event)?;
        let objects = self.objects.lock().clone();
        // A user object's destructor tells the host that the graph has ended, so the checker takes it for a callback.
        if !objects.is_empty() && stream.context().device().checker().is_some() {
            stream.call_back(|_| ())?;
        }
        let conditions = self.conditions.clone();
        if objects.is_empty() && conditions.is_empty() { Ok(()) } else { stream.keep((objects, conditions)) }
    }

    fn with_step<T>(&self, node: NodeId, action: impl FnOnce(&mut Step) -> Result<T>) -> Result<T> {
        action(&mut self.steps.lock()[*self.indices.get(&node).ok_or(Code::InvalidValue)?])
    }

    pub fn is_enabled(&self, node: NodeId) -> Result<bool> {
        self.with_step(node, |step| Ok(step.is_enabled))
    }

    /// A disabled node does nothing, and still orders other nodes.
    pub fn set_enabled(&self, node: NodeId, is_enabled: bool) -> Result<()> {
        self.with_step(node, |step| {
            let node_type = step.operation.node_type();
            Code::InvalidValue.unless(matches!(node_type, NodeType::Kernel | NodeType::Memcpy | NodeType::Memset))?;
            step.is_enabled = is_enabled;
            Ok(())
        })
    }

    /// Gives a node the parameters of another operation of its type, for later launches.
    pub fn set_parameters(&self, node: NodeId, new: Operation) -> Result<()> {
        self.with_step(node, |step| match (&step.operation, &new) {
            (old @ Operation::Launch(_), Operation::Launch(_)) if old.ordinal() != new.ordinal() => {
                Err(Code::InvalidValue.because("a kernel node of an executable cannot move to another device"))
            }
            (Operation::Child(old), Operation::Child(new)) if old.update_failure(new).is_some() => {
                Err(Code::InvalidValue.because("the new child graph must have the topology of the old"))
            }
            _ => step.operation.set_parameters(new),
        })
    }

    /// Why a child graph cannot be replaced by `newer`, if it cannot.
    fn update_failure(&self, newer: &Executable) -> Option<UpdateFailure> {
        let newer: Vec<_> =
            newer.steps.lock().iter().map(|it| (it.operation.clone(), it.dependencies.clone())).collect();
        let steps = self.steps.lock();
        if steps.len() != newer.len() {
            return Some(UpdateFailure::TopologyChanged);
        }
        steps
            .iter()
            .zip(&newer)
            .find_map(|(step, (operation, dependencies))| step.update_failure(operation, dependencies))
    }

    /// Takes the operations of a graph of the same topology, or changes nothing and says why not.
    pub fn update(&self, graph: &Graph) -> Result<Option<UpdateRefusal>> {
        let mut steps = self.steps.lock();
        let newer = sorted(graph, self.ordering_event.context())?;
        if steps.len() != newer.len() {
            return Ok(Some(UpdateRefusal { reason: UpdateFailure::TopologyChanged, node: None }));
        }
        for (step, node) in steps.iter().zip(&newer) {
            if let Some(reason) = step.update_failure(&node.operation, &node.dependencies) {
                return Ok(Some(UpdateRefusal { reason, node: Some(node.id) }));
            }
        }
        steps.iter_mut().zip(newer).for_each(|(step, node)| step.operation = node.operation);
        *self.objects.lock() = graph.user_objects();
        Ok(None)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        self.branches.iter().for_each(Stream::close);
    }
}
