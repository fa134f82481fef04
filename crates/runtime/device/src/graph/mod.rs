//! Graphs: operations with an order among them, built by hand or captured from streams, and replayed.
//!
//! - An [`Operation`] is anything that can be submitted to a stream. [`Captures::submit`] either queues it or, if the
//!   stream is being captured, makes it a node of a [`Graph`].
//! - [`Graphs`] finds graphs and their nodes by id.
//! - An [`Executable`] is a snapshot of a graph. Launching it queues the operation of each node again.
//!
//! This module is a layer above streams, which know nothing of it: a call of a [`Stream`](crate::Stream)'s own method is
//! never captured. Keep one [`Graphs`] and one [`Captures`] beside each [`Device`](crate::Device).

mod capture;
mod conditional;
mod executable;
mod operation;
mod registry;
mod topology;

pub use capture::{CaptureInfo, CaptureMode, Captures, HostThread};
pub use conditional::{Choice, Conditional, ConditionalKind};
pub use executable::{Executable, UnfreedMemory, UpdateFailure, UpdateRefusal};
pub use operation::{Launch, NodeType, Operation};
pub use registry::{GraphId, Graphs, NodeId};
pub use topology::{Edge, Graph, UserObject};
