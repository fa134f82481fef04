//! The primary context: the one that the runtime uses, and that driver clients share with it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::context::check_flags;
use crate::{Code, Context, Device, Result};

pub struct Primary {
    device: Arc<Device>,
    ordinal: i32,
    /// The GPU's index among all of them, visible or not.
    pub index: u8,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Made when it is first needed, and again after a reset.
    context: Option<Arc<Context>>,
    retained: usize,
    used_by_runtime: bool,
    flags: u32,
}

impl Primary {
    pub fn new(device: Arc<Device>, ordinal: i32, index: u8) -> Self {
        Self { device, ordinal, index, state: Mutex::default() }
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    fn activate(&self, state: &mut State) -> Arc<Context> {
        Arc::clone(state.context.get_or_insert_with(|| Context::start(&self.device, self.ordinal, state.flags)))
    }

    /// The context as the driver sees it: after a reset there is none, until it is retained or the runtime uses it.
    pub fn context(&self) -> Result<Arc<Context>> {
        Ok(self.state.lock().context.clone().ok_or(Code::ContextDestroyed)?)
    }

    /// The context, which the runtime holds from now on.
    pub fn for_runtime(&self) -> Arc<Context> {
        let mut state = self.state.lock();
        state.used_by_runtime = true;
        self.activate(&mut state)
    }

    pub fn retain(&self) {
        let mut state = self.state.lock();
        state.retained += 1;
        self.activate(&mut state);
    }

    pub fn release(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.retained = state.retained.checked_sub(1).ok_or(Code::InvalidContext)?;
        let unused = state.retained == 0 && !state.used_by_runtime;
        drop(state);
        if unused {
            self.reset();
        }
        Ok(())
    }

    /// Destroys everything in the context, its sticky error included.
    pub fn reset(&self) {
        let context = self.state.lock().context.take();
        context.inspect(|context| context.destroy());
    }

    pub fn is_active(&self) -> bool {
        self.state.lock().context.is_some()
    }

    pub fn flags(&self) -> u32 {
        self.state.lock().flags
    }

    pub fn set_flags(&self, flags: u32) -> Result<()> {
        let mut state = self.state.lock();
        state.flags = check_flags(flags)?;
        state.context.as_ref().map_or(Ok(()), |context| context.set_flags(flags))
    }
}
