//! The values by which kernels steer the conditional nodes of a graph.

use std::sync::Arc;

use lanescope_check::Origin;
use lanescope_engine::{Allocation, Kind};

use crate::{Code, Context, Result, Stream};

const NAME: &str = "condition of a graph";

pub struct Condition {
    context: Arc<Context>,
    value: Arc<Allocation>,
    /// What it is set to when its graph is launched.
    default: Option<u32>,
}

impl Condition {
    pub fn new(context: Arc<Context>, default: Option<u32>) -> Result<Condition> {
        let value = context.allocate_internal(4, Kind::Variable, NAME)?;
        Ok(Condition { context, value, default })
    }

    /// What kernels know it by.
    pub fn handle(&self) -> u64 {
        self.value.address()
    }

    pub fn reset(&self, stream: &Stream) -> Result<()> {
        let Some(default) = self.default else { return Ok(()) };
        let value = Arc::clone(&self.value);
        stream.enqueue_instant(move |_| _ = value.write(0, &default.to_ne_bytes())).map(drop)
    }

    /// Waits for the work in `stream`, which may set it.
    pub fn value_after(&self, stream: &Stream) -> Result<u32> {
        let mut bytes = [0; 4];
        stream.synchronize()?;
        self.value.read(0, &mut bytes).map_err(|_| Code::Unknown)?;
        Ok(u32::from_ne_bytes(bytes))
    }
}

impl Drop for Condition {
    fn drop(&mut self) {
        self.context.device.free(self.handle(), Origin::System, None);
    }
}

impl Context {
    /// Says whether `handle` is that of a condition.
    pub(crate) fn set_condition(&self, handle: u64, value: u32) -> bool {
        let condition = self.device.memory.find(handle).filter(|it| it.extent().name.as_deref() == Some(NAME));
        condition.is_some_and(|it| it.address() == handle && it.write(0, &value.to_ne_bytes()).is_ok())
    }
}
