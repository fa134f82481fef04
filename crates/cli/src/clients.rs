//! What Numba, CuPy, Triton, cuda.core and tinygrad need to be told.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use crate::{cache, libraries};

const FILES: [(&str, &str); 2] =
    [("ptxas", include_str!("../clients/ptxas")), ("sitecustomize.py", include_str!("../clients/sitecustomize.py"))];

/// `driver` is the folder of our `libcuda.so`. What these packages cache here is PTX, so the user's own settings are
/// overridden to keep it apart from their cubins.
pub fn environment(driver: &Path) -> Result<[(&'static str, OsString); 8]> {
    let helpers = cache::folder(&format!("lanescope-clients-{}", cache::hash(FILES)), |folder| {
        FILES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        Ok(fs::set_permissions(folder.join("ptxas"), Permissions::from_mode(0o755))?)
    })?;
    let caches = cache::root()?.join("clients");
    Ok([
        libraries::prepend("PYTHONPATH", helpers.as_ref()),
        ("CUPY_CACHE_DIR", caches.join("cupy").into()),
        ("NUMBA_CACHE_DIR", caches.join("numba").into()),
        ("TRITON_CACHE_DIR", caches.join("triton").into()),
        ("TRITON_LIBCUDA_PATH", driver.into()),
        ("TRITON_PTXAS_PATH", helpers.join("ptxas").into()),
        ("TRITON_PTXAS_BLACKWELL_PATH", helpers.join("ptxas").into()),
        ("LANESCOPE_CLIENTS", caches.into()),
    ])
}
