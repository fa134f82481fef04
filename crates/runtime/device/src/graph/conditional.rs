//! Nodes that run a graph of their own, or one of several, or one again and again, as a kernel decides.

use std::sync::{Arc, Weak};

use super::executable::MAX_NESTING;
use super::{Executable, Graph, GraphId, Graphs};
use crate::{Code, Condition, Context, Result, Stream};

const MAX_CASES: u32 = 1 << 16;

/// `CUgraphConditionalNodeType`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionalKind {
    /// Runs the first body unless the condition is 0, and otherwise the second, if there is one.
    If,
    While,
    Switch,
}

/// A conditional node of a graph. The program can still add to its bodies, which are destroyed with it.
pub struct Conditional {
    condition: Arc<Condition>,
    kind: ConditionalKind,
    bodies: Vec<GraphId>,
    registry: Weak<Graphs>,
}

/// A conditional node of an executable graph.
pub struct Choice {
    condition: Arc<Condition>,
    kind: ConditionalKind,
    pub(super) bodies: Vec<Executable>,
}

impl Conditional {
    /// A node for `graph`, with `count` empty bodies. `condition` is the [handle](Condition::handle) of one of the
    /// graph's conditions.
    pub fn new(graph: &Graph, condition: u64, kind: ConditionalKind, count: u32) -> Result<Conditional> {
        let max_bodies = match kind {
            ConditionalKind::If => 2,
            ConditionalKind::While => 1,
            ConditionalKind::Switch => MAX_CASES,
        };
        Code::InvalidValue.unless((1..=max_bodies).contains(&count))?;
        if graph.depth == MAX_NESTING {
            return Err(Code::NotSupported.because(format!("graphs can nest {MAX_NESTING} deep")));
        }
        let conditions = graph.conditions.lock();
        let condition = conditions.iter().find(|it| it.handle() == condition).cloned().ok_or(Code::InvalidValue)?;
        let new_body = |id, registry| {
            let mut body = Graph::new(id, registry);
            // A body can use the handles of the graphs around it.
            body.conditions = Arc::clone(&graph.conditions);
            body.depth = graph.depth + 1;
            body
        };
        let registry = graph.registry()?;
        let bodies = (0..count).map(|_| registry.add(new_body).id()).collect();
        Ok(Conditional { condition, kind, bodies, registry: Arc::downgrade(&registry) })
    }

    /// The slice keeps its address for as long as the node exists.
    pub fn bodies(&self) -> &[GraphId] {
        &self.bodies
    }

    pub(super) fn instantiate(&self, registry: &Graphs, context: &Arc<Context>) -> Result<Choice> {
        let bodies = self.bodies.iter().map(|&body| Executable::new(&*registry.get(body)?, context));
        Ok(Choice { condition: Arc::clone(&self.condition), kind: self.kind, bodies: bodies.collect::<Result<_>>()? })
    }
}

impl Drop for Conditional {
    fn drop(&mut self) {
        if let Some(registry) = self.registry.upgrade() {
            for &body in self.bodies.iter() {
                let _ = registry.destroy(body);
            }
        }
    }
}

impl Choice {
    /// Runs the chosen bodies. The host waits for each value of the condition.
    pub(super) fn launch(&self, stream: &Stream) -> Result<()> {
        loop {
            let value = self.condition.value_after(stream)?;
            let index = if self.kind == ConditionalKind::Switch { value as usize } else { usize::from(value == 0) };
            let Some(body) = self.bodies.get(index) else { return Ok(()) };
            body.launch_nested(stream)?;
            if self.kind != ConditionalKind::While {
                return Ok(());
            }
        }
    }
}
