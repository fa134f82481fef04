//! The operations that a stream runs at once, or that a graph keeps as nodes.

use std::sync::Arc;

use super::{Choice, Conditional, Executable, Graph};
use crate::{
    Code, Context, Event, GraphAllocation, Kernel, Memcpy, Memset, Overlap, Result, Shape, Stream, StreamOp, Timing,
};

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub shape: Shape,
    pub arguments: Vec<u8>,
    pub overlap: Overlap,
    /// A node runs where it was made, whatever the stream of its graph.
    pub context: Option<Arc<Context>>,
}

#[derive(Clone)]
pub enum Operation {
    Launch(Launch),
    Memcpy(Memcpy),
    Memset(Memset),
    /// Any other work on device memory, such as a call of a library.
    StreamOp(Arc<dyn StreamOp>),
    /// A call into the program. It is skipped if the context has failed.
    Host(Arc<dyn Fn() + Send + Sync>),
    Child(Arc<Executable>),
    Empty,
    Wait(Arc<Event>),
    Record(Arc<Event>),
    Allocate(Arc<GraphAllocation>),
    Free(u64),
    /// Only in a [`Graph`].
    Conditional(Arc<Conditional>),
    /// What a conditional node becomes in an [`Executable`].
    Choice(Arc<Choice>),
}

/// `CUgraphNodeType`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeType {
    Kernel,
    Memcpy,
    Memset,
    Host,
    Graph,
    Empty,
    WaitEvent,
    EventRecord,
    MemAlloc,
    MemFree,
    Conditional,
}

impl Operation {
    /// A child node with a snapshot of `graph`, which the program goes on owning.
    pub fn cloned_child(graph: &Graph, context: &Arc<Context>) -> Result<Operation> {
        graph.check_no_memory_nodes("be cloned into a child node")?;
        Operation::moved_child(graph, context)
    }

    /// A child node with a snapshot of `graph`, which the program gives up. It may allocate and free memory.
    pub fn moved_child(graph: &Graph, context: &Arc<Context>) -> Result<Operation> {
        Ok(Operation::Child(Executable::new(graph, context)?.into()))
    }

    /// Makes a node of what was submitted to a stream of `context`.
    pub fn into_node(mut self, context: &Arc<Context>) -> Result<Operation> {
        match &mut self {
            Operation::Launch(launch) => launch.context = Some(Arc::clone(context)),
            Operation::Free(address) if !context.device().is_graph_memory(*address) => {
                let reason = format!("a graph can free only what a graph has allocated, and not {address:#x}");
                return Err(Code::InvalidValue.because(reason));
            }
            _ => {}
        }
        self.checked()
    }

    /// Fails for a kernel node that could not be launched.
    pub(super) fn checked(self) -> Result<Operation> {
        if let Operation::Launch(Launch { kernel, shape, arguments, context: Some(context), .. }) = &self {
            context.check_launch(kernel, *shape, arguments)?;
        }
        Ok(self)
    }

    pub(super) fn has_memory_nodes(&self) -> bool {
        match self {
            Operation::Allocate(_) | Operation::Free(_) => true,
            Operation::Child(child) => child.has_memory_nodes(),
            _ => false,
        }
    }

    /// The device of a kernel node.
    pub(super) fn ordinal(&self) -> Option<i32> {
        let Operation::Launch(launch) = self else { return None };
        launch.context.as_ref().map(|context| context.ordinal())
    }

    pub(super) fn perform(self, stream: &Stream) -> Result<()> {
        match self {
            Operation::Launch(Launch { kernel, shape, arguments, overlap, context }) => stream
                .within(context.as_ref().unwrap_or(stream.context()), |it| {
                    it.launch_overlapping(&kernel, shape, arguments, overlap)
                }),
            Operation::Memcpy(memcpy) => memcpy.run(stream, Timing::Asynchronous),
            Operation::Memset(memset) => memset.run(stream, Timing::Asynchronous),
            Operation::StreamOp(operation) => stream.enqueue_op(operation),
            Operation::Host(function) => stream.call_back(move |status| {
                if status.is_ok() {
                    function()
                }
            }),
            Operation::Child(child) => child.launch_nested(stream),
            Operation::Empty => Ok(()),
            Operation::Wait(event) => stream.wait_for(&event),
            Operation::Record(event) => stream.record(&event),
            Operation::Allocate(allocation) => allocation.allocate(stream),
            Operation::Free(address) => stream.free(address),
            // Instantiating has made a choice of each.
            Operation::Conditional(_) => Err(Code::IllegalState.into()),
            Operation::Choice(choice) => choice.launch(stream),
        }
    }

    /// Runs the operation as a node of an executable graph.
    pub(super) fn replay(&self, stream: &Stream) -> Result<()> {
        match self {
            Operation::Memcpy(memcpy) => memcpy.run(stream, Timing::Replayed),
            Operation::Record(event) => stream.within(event.context(), |stream| stream.record(event)),
            other => other.clone().perform(stream),
        }
    }

    pub(super) fn node_type(&self) -> NodeType {
        match self {
            // On a GPU, a library's work is done by kernels.
            Operation::Launch(_) | Operation::StreamOp(_) => NodeType::Kernel,
            Operation::Memcpy(_) => NodeType::Memcpy,
            Operation::Memset(_) => NodeType::Memset,
            Operation::Host(_) => NodeType::Host,
            Operation::Child(_) => NodeType::Graph,
            Operation::Empty => NodeType::Empty,
            Operation::Wait(_) => NodeType::WaitEvent,
            Operation::Record(_) => NodeType::EventRecord,
            Operation::Allocate(_) => NodeType::MemAlloc,
            Operation::Free(_) => NodeType::MemFree,
            Operation::Conditional(_) | Operation::Choice(_) => NodeType::Conditional,
        }
    }

    /// Takes the parameters of another operation of the same type. A kernel node keeps its attributes.
    pub(super) fn set_parameters(&mut self, mut other: Operation) -> Result<()> {
        if self.node_type() != other.node_type() {
            return Err(Code::InvalidValue.because("the node is of another type"));
        }
        if let (Operation::Launch(old), Operation::Launch(new)) = (&*self, &mut other) {
            let Shape { grid, block, dynamic_shared, .. } = new.shape;
            new.shape = Shape { grid, block, dynamic_shared, ..old.shape };
            new.overlap = old.overlap;
            new.kernel = new.kernel.with_portability(old.kernel.portability()).into();
        }
        *self = other.checked()?;
        Ok(())
    }
}
