//! Allocates and initialises the variables of NVIDIA's modules.

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_engine::{Allocation, Kind};
use parking_lot::Mutex;

use crate::code_module::ModuleHost;
use crate::{Code, Result};

/// Stores bytes at an offset in the allocation with an index.
pub type Writer<'a> = &'a mut dyn FnMut(usize, u64, &[u8]);

/// An allocation that a module needs.
pub struct Request<'a> {
    pub name: &'a str,
    pub size: u64,
    pub kind: Kind,
}

/// A module's `__managed__` variables, by their index. All contexts share them.
#[derive(Default)]
pub struct ManagedVariables(Mutex<HashMap<usize, Arc<Allocation>>>);

impl ManagedVariables {
    /// Allocates each of `requests` in `context`, and has `initialize` fill them, given their addresses.
    pub fn instantiate<'a>(
        &self,
        context: &dyn ModuleHost,
        library_id: u64,
        requests: impl Iterator<Item = Request<'a>>,
        initialize: impl FnOnce(&[u64], Writer) -> Result<()>,
    ) -> Result<Vec<Arc<Allocation>>> {
        let mut managed = self.0.lock();
        let allocate = |(index, Request { name, size, kind })| match managed.get(&index) {
            Some(shared) => Ok(Arc::clone(shared)),
            None if kind == Kind::Managed => context.allocate_managed_variable(library_id, size, name),
            None => context.allocate_variable(size, kind, name),
        };
        let variables = requests.enumerate().map(allocate).collect::<Result<Vec<_>>>()?;
        let mut fits = true;
        // A managed variable that another context has initialised keeps its value.
        initialize(&addresses(&variables), &mut |index, offset, bytes| {
            fits &= managed.contains_key(&index) || variables[index].write(offset, bytes).is_ok();
        })?;
        if !fits {
            return Err(Code::InvalidPtx.because("an initialiser is larger than its variable"));
        }
        managed.extend(variables.iter().cloned().enumerate().filter(|(_, variable)| variable.kind() == Kind::Managed));
        Ok(variables)
    }
}

pub fn addresses(variables: &[Arc<Allocation>]) -> Vec<u64> {
    variables.iter().map(|variable| variable.address()).collect()
}
