//! The operations that a stream runs at once, or that a graph keeps as nodes.

use std::sync::Arc;

use lanescope_device::{Code, Context, Event, GraphAllocation, Kernel, Result, Shape, Stream, Timing};

use super::{Choice, Conditional, Executable};
use crate::interrupt;
use crate::pointers::UserData;
use crate::state::THREAD;
use crate::transfer::{Memcpy, Memset};

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub shape: Shape,
    pub arguments: Vec<u8>,
    /// A node runs where it was made, whatever the stream of its graph.
    pub context: Option<Arc<Context>>,
}

#[derive(Clone)]
pub enum Operation {
    Launch(Launch),
    Memcpy(Memcpy),
    Memset(Memset),
    Host(extern "C" fn(UserData), UserData),
    Child(Arc<Executable>),
    Empty,
    Wait(Arc<Event>),
    Record(Arc<Event>),
    Allocate(Arc<GraphAllocation>),
    Free(u64),
    Conditional(Arc<Conditional>),
    Choice(Arc<Choice>),
}

/// Queues a call into the program. If that called CUDA, it could wait for itself.
pub fn call_back(stream: &Stream, callback: impl FnOnce(u32) + Send + 'static) -> Result<()> {
    stream.call_back(|status| {
        THREAD.with(|thread| {
            thread.in_callback.set(true);
            callback(status.err().map_or(0, |error| error.code as u32));
            thread.in_callback.set(false);
        });
    })
}

impl Operation {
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
    pub fn checked(self) -> Result<Operation> {
        if let Operation::Launch(Launch { kernel, shape, arguments, context: Some(context) }) = &self {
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
    pub fn ordinal(&self) -> Option<i32> {
        let Operation::Launch(launch) = self else { return None };
        launch.context.as_ref().map(|context| context.ordinal())
    }

    pub fn perform(self, stream: &Stream) -> Result<()> {
        match self {
            Operation::Launch(Launch { kernel, shape, arguments, context }) => {
                interrupt::watch();
                stream.within(context.as_ref().unwrap_or(stream.context()), |it| it.launch(&kernel, shape, arguments))
            }
            Operation::Memcpy(transfer) => transfer.run(stream, Timing::Asynchronous),
            Operation::Memset(fill) => fill.run(stream, Timing::Asynchronous),
            Operation::Host(function, data) => call_back(stream, move |status| {
                if status == 0 {
                    function(data)
                }
            }),
            Operation::Child(child) => child.launch(stream),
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
            Operation::Memcpy(transfer) => transfer.run(stream, Timing::Replayed),
            Operation::Record(event) => stream.within(event.context(), |stream| stream.record(event)),
            other => other.clone().perform(stream),
        }
    }

    /// `CUgraphNodeType`
    pub fn kind(&self) -> u32 {
        match self {
            Operation::Launch(_) => 0,
            Operation::Memcpy(_) => 1,
            Operation::Memset(_) => 2,
            Operation::Host(..) => 3,
            Operation::Child(_) => 4,
            Operation::Empty => 5,
            Operation::Wait(_) => 6,
            Operation::Record(_) => 7,
            Operation::Allocate(_) => 10,
            Operation::Free(_) => 11,
            Operation::Conditional(_) | Operation::Choice(_) => 13,
        }
    }

    /// Takes the parameters of another operation of the same kind. A kernel node keeps its attributes.
    pub fn set_parameters(&mut self, mut other: Operation) -> Result<()> {
        if self.kind() != other.kind() {
            return Err(Code::InvalidValue.because("the node is of another type"));
        }
        if let (Operation::Launch(old), Operation::Launch(new)) = (&*self, &mut other) {
            let Shape { grid, block, dynamic_shared, .. } = new.shape;
            new.shape = Shape { grid, block, dynamic_shared, ..old.shape };
            new.kernel = new.kernel.with_portability(old.kernel.portability()).into();
        }
        *self = other.checked()?;
        Ok(())
    }
}
