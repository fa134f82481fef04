//! What a stream can do now, or a graph later.

use std::sync::Arc;

use lanescope_device::{Code, Event, Kernel, Result, Shape, Stream, Timing};

use super::{Choice, Conditional, Executable, Reservation, release};
use crate::interrupt;
use crate::pointers::UserData;
use crate::state::THREAD;
use crate::transfer::{Fill, Transfer};

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub shape: Shape,
    pub arguments: Vec<u8>,
}

#[derive(Clone)]
pub enum Operation {
    Launch(Launch),
    Copy(Transfer),
    Fill(Fill),
    Host(extern "C" fn(UserData), UserData),
    Child(Arc<Executable>),
    Empty,
    Wait(Arc<Event>),
    Record(Arc<Event>),
    Allocate(Arc<Reservation>),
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
    pub fn perform(self, stream: &Stream) -> Result<()> {
        match self {
            Operation::Launch(Launch { kernel, shape, arguments }) => {
                interrupt::watch();
                stream.launch(&kernel, shape, arguments)
            }
            Operation::Copy(transfer) => transfer.run(stream, Timing::Asynchronous),
            Operation::Fill(fill) => fill.run(stream, Timing::Asynchronous),
            Operation::Host(function, data) => call_back(stream, move |status| {
                if status == 0 {
                    function(data)
                }
            }),
            Operation::Child(child) => child.launch(stream),
            Operation::Empty => Ok(()),
            Operation::Wait(event) => stream.wait_for(&event),
            Operation::Record(event) => stream.record(&event),
            Operation::Allocate(reservation) => reservation.take(stream),
            Operation::Free(address) if release(address) => Ok(()),
            Operation::Free(address) => stream.free(address),
            Operation::Conditional(node) => node.instantiate(stream.context())?.launch(stream),
            Operation::Choice(choice) => choice.launch(stream),
        }
    }

    /// `CUgraphNodeType`
    pub fn kind(&self) -> u32 {
        match self {
            Operation::Launch(_) => 0,
            Operation::Copy(_) => 1,
            Operation::Fill(_) => 2,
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

    /// Becomes another of the same kind.
    pub fn replace(&mut self, other: Operation) -> Result<()> {
        Code::InvalidValue.unless(self.kind() == other.kind()).map(|()| *self = other)
    }
}
