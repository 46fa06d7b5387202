//! `millpond._native`. Its documentation is in `python/millpond`.

mod opencl;
mod preloaded;

use millpond::Size;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::opencl::{Pool, load_opencl, stop_releasing};
    #[pymodule_export]
    use super::preloaded::{ask, has_watcher, section, stats, trim};
    #[pymodule_export]
    use super::{format_size, parse_size, step};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

/// Marks one step of the program's loop, so that `millpond why` gives growth in bytes a step.
///
/// Without `why` or `check`, this does nothing.
#[pyfunction]
#[pyo3(signature = (label=None))]
fn step(label: Option<&Bound<PyAny>>) -> PyResult<()> {
    match label {
        Some(label) => millpond::step_as(&label.str()?.to_string_lossy()),
        None => millpond::step(),
    }
    Ok(())
}

/// From bytes, or from text such as `1.5 GiB`.
#[pyfunction]
fn parse_size(size: &Bound<PyAny>) -> PyResult<usize> {
    let parsed = size.str()?.to_string_lossy().parse();
    parsed
        .map(|Size(bytes)| bytes)
        .map_err(|error| PyValueError::new_err(format!("{size:?}: {error}")))
}

#[pyfunction]
fn format_size(bytes: usize) -> String {
    Size(bytes).to_string()
}
