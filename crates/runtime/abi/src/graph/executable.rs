//! An executable graph. Its branches get streams of their own, so that the checker sees which nodes are unordered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lanescope_device::{Code, Condition, Context, Event, GraphAllocation, Result, Stream};
use parking_lot::Mutex;

use super::{Graph, Node, Operation, UserObject};
use crate::handles::Handle;

/// Further branches share these streams.
const MAX_BRANCHES: usize = 8;
pub(super) const MAX_NESTING: u32 = 64;

pub struct Executable {
    /// The nodes, in topological order.
    steps: Mutex<Vec<Step>>,
    /// The index in `steps` of each node.
    indices: BTreeMap<Handle, usize>,
    /// The streams of all branches but the first, which runs in the stream of the launch.
    branches: Vec<Stream>,
    /// Orders the branches against the stream of the launch, and each launch after the one before.
    ordering_event: Event,
    nesting: u32,
    /// The conditions that each launch resets. The body of a conditional node has none.
    conditions: Vec<Arc<Condition>>,
    objects: Mutex<Vec<Arc<UserObject>>>,
    /// Whether a launch frees what the one before has left allocated.
    pub frees_on_launch: bool,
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

/// The nodes in topological order, and otherwise in order of creation, each with the indices of its dependencies.
fn sorted(graph: &Graph, context: &Arc<Context>) -> Result<Vec<(Handle, Operation, Vec<usize>)>> {
    let nodes = graph.nodes.lock();
    let mut dependents = BTreeMap::<Handle, Vec<Handle>>::new();
    let mut missing = BTreeMap::new();
    for (&handle, Node { dependencies, .. }) in nodes.iter() {
        dependencies.iter().for_each(|&earlier| dependents.entry(earlier).or_default().push(handle));
        missing.insert(handle, dependencies.len());
    }
    let mut ready: BTreeSet<Handle> = missing.iter().filter(|&(_, &count)| count == 0).map(|(&it, _)| it).collect();
    let mut order = Vec::new();
    let mut indices = BTreeMap::new();
    while let Some(handle) = ready.pop_first() {
        let Node { operation, dependencies, .. } = &nodes[&handle];
        indices.insert(handle, order.len());
        let operation = match operation {
            Operation::Conditional(node) => Operation::Choice(node.instantiate(context)?.into()),
            other => other.clone(),
        };
        order.push((handle, operation, dependencies.iter().map(|earlier| indices[earlier]).collect()));
        for later in dependents.remove(&handle).unwrap_or_default() {
            if *missing.entry(later).and_modify(|count| *count -= 1).or_default() == 0 {
                ready.insert(later);
            }
        }
    }
    if order.len() == nodes.len() { Ok(order) } else { Err(Code::InvalidValue.because("the graph has a cycle")) }
}

fn objects_of(graph: &Graph) -> Vec<Arc<UserObject>> {
    graph.objects.lock().values().map(|(object, _)| Arc::clone(object)).collect()
}

fn nesting_of(operation: &Operation) -> u32 {
    match operation {
        Operation::Child(child) => child.nesting + 1,
        Operation::Choice(choice) => choice.bodies.iter().map(|body| body.nesting + 1).max().unwrap_or(0),
        _ => 0,
    }
}

/// `CUgraphExecUpdateResult`
const TOPOLOGY_CHANGED: u32 = 2;
const NODE_TYPE_CHANGED: u32 = 3;
const PARAMETERS_CHANGED: u32 = 5;
const NOT_SUPPORTED: u32 = 6;
const ATTRIBUTES_CHANGED: u32 = 8;

impl Step {
    /// The `CUgraphExecUpdateResult` that keeps the step from taking this operation and these dependencies, if any.
    fn update_failure(&self, operation: &Operation, dependencies: &[usize]) -> Option<u32> {
        match (&self.operation, operation) {
            (old, new) if old.kind() != new.kind() => Some(NODE_TYPE_CHANGED),
            (_, Operation::Choice(_)) => Some(NOT_SUPPORTED),
            _ if self.dependencies != dependencies => Some(TOPOLOGY_CHANGED),
            (old, new) if old.ordinal() != new.ordinal() => Some(PARAMETERS_CHANGED),
            (Operation::Launch(old), Operation::Launch(new)) => {
                (old.shape.is_cooperative != new.shape.is_cooperative).then_some(ATTRIBUTES_CHANGED)
            }
            (Operation::Child(old), Operation::Child(new)) if !Arc::ptr_eq(old, new) => old.update_failure(new),
            _ => None,
        }
    }
}

impl Executable {
    pub fn new(graph: &Graph, context: &Arc<Context>) -> Result<Executable> {
        let mut steps = Vec::<Step>::new();
        let mut indices = BTreeMap::new();
        let mut lasts = Vec::new();
        for (index, (node, operation, dependencies)) in sorted(graph, context)?.into_iter().enumerate() {
            let continued = lasts.iter().position(|last| dependencies.contains(last));
            let branch =
                continued.unwrap_or(if lasts.len() < MAX_BRANCHES { lasts.len() } else { index % MAX_BRANCHES });
            lasts.resize(lasts.len().max(branch + 1), index);
            lasts[branch] = index;
            for &earlier in &dependencies {
                if steps[earlier].branch != branch {
                    steps[earlier].done = Some(Event::new(Arc::clone(context), false));
                }
            }
            indices.insert(node, index);
            steps.push(Step { operation, is_enabled: true, dependencies, branch, done: None });
        }
        let nesting = steps.iter().map(|step| nesting_of(&step.operation)).max().unwrap_or(0);
        if nesting > MAX_NESTING {
            return Err(Code::NotSupported.because(format!("graphs can nest {MAX_NESTING} deep")));
        }
        let branches = lasts.iter().skip(1).map(|_| Stream::new(Arc::clone(context), false, 0)).collect();
        let conditions = if graph.depth == 0 { graph.conditions.lock().clone() } else { Vec::new() };
        Ok(Executable {
            steps: steps.into(),
            indices,
            branches,
            ordering_event: Event::new(Arc::clone(context), false),
            nesting,
            conditions,
            objects: objects_of(graph).into(),
            frees_on_launch: false,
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

    /// A launch by the program, as opposed to one as the node of another graph.
    pub fn launch_as_root(&self, stream: &Stream) -> Result<()> {
        for allocation in self.unfreed() {
            if !self.frees_on_launch {
                return Err(Code::InvalidValue.because(format!(
                    "the graph's last launch has left {:#x} allocated\n  = help: free it, or instantiate the graph \
                     with cudaGraphInstantiateFlagAutoFreeOnLaunch",
                    allocation.address()
                )));
            }
            stream.wait_for(&self.ordering_event).and_then(|()| stream.free(allocation.address()))?;
        }
        self.launch(stream)
    }

    pub(super) fn launch(&self, stream: &Stream) -> Result<()> {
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
        let conditions = self.conditions.clone();
        if objects.is_empty() && conditions.is_empty() { Ok(()) } else { stream.keep((objects, conditions)) }
    }

    /// Lets `action` see or change the operation of a node, and whether that is enabled.
    pub fn with_node<T>(&self, node: Handle, action: impl FnOnce(&mut Operation, &mut bool) -> Result<T>) -> Result<T> {
        let mut steps = self.steps.lock();
        let step = &mut steps[*self.indices.get(&node).ok_or(Code::InvalidValue)?];
        action(&mut step.operation, &mut step.is_enabled)
    }

    /// Why a child graph cannot be replaced by `newer`, if it cannot.
    pub fn update_failure(&self, newer: &Executable) -> Option<u32> {
        let newer: Vec<_> =
            newer.steps.lock().iter().map(|it| (it.operation.clone(), it.dependencies.clone())).collect();
        let steps = self.steps.lock();
        if steps.len() != newer.len() {
            return Some(TOPOLOGY_CHANGED);
        }
        steps
            .iter()
            .zip(&newer)
            .find_map(|(step, (operation, dependencies))| step.update_failure(operation, dependencies))
    }

    /// Takes the operations of a graph of the same shape. Otherwise it gives the `CUgraphExecUpdateResult`, and the
    /// node that differs.
    pub fn update(&self, graph: &Graph) -> Result<Option<(u32, Handle)>> {
        let mut steps = self.steps.lock();
        let newer = sorted(graph, self.ordering_event.context())?;
        if steps.len() != newer.len() {
            return Ok(Some((TOPOLOGY_CHANGED, Handle::NULL)));
        }
        for (step, (node, operation, dependencies)) in steps.iter().zip(&newer) {
            if let Some(result) = step.update_failure(operation, dependencies) {
                return Ok(Some((result, *node)));
            }
        }
        steps.iter_mut().zip(newer).for_each(|(step, (_, operation, _))| step.operation = operation);
        *self.objects.lock() = objects_of(graph);
        Ok(None)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        self.branches.iter().for_each(Stream::close);
    }
}
