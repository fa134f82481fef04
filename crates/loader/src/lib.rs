//! Redirects a statically linked CUDA runtime, nvcc's default, to ours.
//!
//! Its functions are local symbols, which preloading cannot replace. The dynamic linker shows this `LD_AUDIT` module
//! each object before the object's constructors run, and the module overwrites every public runtime function in it
//! with a jump to the preloaded `libcudart.so` of the same major version.

mod audit;
mod patch;
mod symbols;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use symbols::Runtime;

/// An object that the dynamic linker has mapped and not yet started.
struct Object {
    path: PathBuf,
    /// What to add to the addresses in its file.
    bias: usize,
}

impl Object {
    /// The soname of this object, if it is one of our runtime libraries: they lie beside the core library.
    fn forwarder(&self) -> Option<&str> {
        let name = self.path.file_name()?.to_str()?;
        (name.starts_with("libcudart.so.") && self.path.with_file_name("liblanescope.so").exists()).then_some(name)
    }
}

/// Redirects whatever the arrival of `new` makes possible. The executable arrives before the preloaded libraries.
fn on_load(new: &Object, earlier: &[Object]) {
    if new.forwarder().is_some() {
        for client in earlier.iter().filter(|object| object.forwarder().is_none()) {
            redirect(client, std::slice::from_ref(new));
        }
    } else if !earlier.is_empty() {
        redirect(new, earlier);
    }
}

fn redirect(client: &Object, candidates: &[Object]) {
    let Some(theirs) = Runtime::inside(client) else { return };
    let forwarder = candidates.iter().find(|object| object.forwarder() == Some(theirs.soname()));
    let Some(ours) = forwarder.and_then(Runtime::inside) else { return };
    if let Err(error) = patch::write_jumps(&theirs.jumps_to(&ours)) {
        complain(&client.path, &error);
    }
}

fn complain(path: &Path, error: &io::Error) {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let _ = writeln!(
        io::stderr(),
        "lanescope: error: cannot redirect the CUDA runtime inside {}: {error}\n  \
         = help: link it with `nvcc -cudart shared`",
        path.display()
    );
}
