//! Nodes that run a graph of their own, or one of several, or one again and again, as a kernel decides.

use std::sync::Arc;

use lanescope_device::{Code, Condition, Context, Result, Stream};

use super::executable::MAX_NESTING;
use super::{Executable, GRAPHS, Graph};
use crate::handles::Handle;

/// `CUgraphConditionalNodeType`
const IF: u32 = 0;
const WHILE: u32 = 1;
const SWITCH: u32 = 2;
const MAX_CASES: u32 = 1 << 16;

/// A conditional node of a graph. The program can still add to its bodies.
pub struct Conditional {
    condition: Arc<Condition>,
    kind: u32,
    pub bodies: Vec<Handle>,
}

/// A conditional node of an executable graph.
pub struct Choice {
    condition: Arc<Condition>,
    kind: u32,
    pub(super) bodies: Vec<Executable>,
}

impl Conditional {
    pub fn new(graph: &Graph, condition: u64, kind: u32, count: u32) -> Result<Conditional> {
        Code::InvalidValue.unless(matches!((kind, count), (IF, 1 | 2) | (WHILE, 1) | (SWITCH, 1..=MAX_CASES)))?;
        if graph.depth == MAX_NESTING {
            return Err(Code::NotSupported.because(format!("graphs can nest {MAX_NESTING} deep")));
        }
        let conditions = graph.conditions.lock();
        let condition = conditions.iter().find(|it| it.handle() == condition).cloned().ok_or(Code::InvalidValue)?;
        // A body can use the handles of the graphs around it.
        let body = || Graph {
            nodes: Default::default(),
            objects: Default::default(),
            freed: Default::default(),
            instance: Default::default(),
            conditions: Arc::clone(&graph.conditions),
            depth: graph.depth + 1,
        };
        Ok(Conditional { condition, kind, bodies: (0..count).map(|_| GRAPHS.add(body())).collect() })
    }

    pub(super) fn instantiate(&self, context: &Arc<Context>) -> Result<Choice> {
        let bodies = self.bodies.iter().map(|&body| Executable::new(&*GRAPHS.get(body)?, context));
        Ok(Choice { condition: Arc::clone(&self.condition), kind: self.kind, bodies: bodies.collect::<Result<_>>()? })
    }
}

impl Drop for Conditional {
    fn drop(&mut self) {
        self.bodies.iter().for_each(|&body| drop(GRAPHS.remove(body)));
    }
}

impl Choice {
    /// Runs the chosen bodies. The host waits for each value of the condition.
    pub(super) fn launch(&self, stream: &Stream) -> Result<()> {
        loop {
            let value = self.condition.value_after(stream)?;
            let index = if self.kind == SWITCH { value as usize } else { usize::from(value == 0) };
            let Some(body) = self.bodies.get(index) else { return Ok(()) };
            body.launch(stream)?;
            if self.kind != WHILE {
                return Ok(());
            }
        }
    }
}
