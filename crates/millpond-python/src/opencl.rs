//! `millpond::Pool` as an allocator for pyopencl.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Once};

use millpond::backend::OpenCl;
use millpond::{Buffer, PoolError, PoolOptions, Queue};
use opencl3::command_queue::{CommandQueue, retain_command_queue};
use opencl3::context::{Context, context::retain_context};
use opencl3::device::Device;
use opencl3::error_codes::ClError;
use opencl3::memory::{CL_MEM_MAP_COUNT, ClMem, get_mem_object_info};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};

/// A forked child has neither the driver's threads nor those that may hold the pool's lock.
static FORKS: AtomicUsize = AtomicUsize::new(0);
/// The driver frees everything at the process's end faster than we would, buffer by buffer.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

#[pyfunction]
pub fn stop_releasing() {
    IS_EXITING.store(true, Relaxed);
}

/// The first call into OpenCL chooses the library, by the environment.
#[pyfunction]
pub fn load_opencl() {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Relaxed);
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handler only counts, and Python never unloads a module.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
    let _ = opencl3::platform::get_platforms();
}

fn raise(error: impl Into<PoolError>) -> PyErr {
    match error.into() {
        error @ (PoolError::OverBudget { .. }
        | PoolError::Refused { .. }
        | PoolError::TooLarge { .. }) => PyMemoryError::new_err(format!("millpond {error}")),
        error => PyRuntimeError::new_err(format!("millpond: {error}")),
    }
}

/// It lasts as long as the pool or any of its buffers.
struct Core {
    queue: ManuallyDrop<Queue<OpenCl>>,
    forks: usize,
}

impl Core {
    fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    fn queue(&self) -> PyResult<&Queue<OpenCl>> {
        let advice = "millpond: this pool was made before a fork, which OpenCL does not survive. \
                      Start workers with multiprocessing's \"spawn\", or make the pool in them.";
        if self.is_inherited() { Err(PyRuntimeError::new_err(advice)) } else { Ok(&self.queue) }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if self.is_inherited() || IS_EXITING.load(Relaxed) {
            return;
        }
        // SAFETY: OpenCL keeps a memory object for the commands that use it, this pool makes no
        // uploads, and the queue is not used again.
        unsafe { ManuallyDrop::take(&mut self.queue).pool().abandon() };
    }
}

fn is_mapped(handle: usize) -> bool {
    get_mem_object_info(handle as _, CL_MEM_MAP_COUNT).is_ok_and(|count| u32::from(count) > 0)
}

/// Kept in a pyopencl buffer's attributes, so that the memory returns when that goes.
#[pyclass(frozen, module = "millpond._native")]
struct Lease {
    buffer: ManuallyDrop<Buffer<OpenCl>>,
    handle: usize,
    core: Arc<Core>,
    has_dependants: AtomicBool,
}

#[pymethods]
impl Lease {
    /// Such as a sub-buffer or an image, which keeps the memory object alive and not this.
    fn note_dependant(&self) {
        self.has_dependants.store(true, Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.core.is_inherited() {
            return;
        }
        // SAFETY: it is not used again.
        let buffer = unsafe { ManuallyDrop::take(&mut self.buffer) };
        if *self.has_dependants.get_mut() || is_mapped(self.handle) {
            // SAFETY: OpenCL keeps a memory object for the commands that use it.
            unsafe { buffer.give_up() };
        }
    }
}

#[pyclass(frozen, subclass, module = "millpond._native")]
pub struct Pool {
    core: Arc<Core>,
    /// A subclass of pyopencl's `Buffer`, and its `from_int_ptr`.
    class: Py<PyType>,
    wrap: Py<PyAny>,
}

/// `queue` is a `pyopencl.CommandQueue`.
fn retained(queue: &Bound<PyAny>) -> PyResult<CommandQueue> {
    let handle = queue.getattr("int_ptr")?.extract::<usize>()? as _;
    // SAFETY: the Python object keeps the handle alive.
    unsafe { retain_command_queue(handle) }.map_err(ClError).map_err(raise)?;
    Ok(CommandQueue::new(handle, 0))
}

fn backend_of(queue: &CommandQueue) -> Result<OpenCl, PoolError> {
    let (context, device) = (queue.context()?, Device::new(queue.device()?));
    // SAFETY: the queue keeps it alive.
    unsafe { retain_context(context) }.map_err(ClError)?;
    let context = Context::new(context, &[device.id()]);
    // pyopencl's buffers can be sliced, and sub-buffers cannot.
    Ok(OpenCl::on_device(context.into(), device)?.without_sharing())
}

#[pymethods]
impl Pool {
    #[new]
    fn new(queue: &Bound<PyAny>, limit: Option<usize>, class: Bound<PyType>) -> PyResult<Self> {
        let (queue, mut options) = (retained(queue)?, PoolOptions::new().any_queue());
        if let Some(limit) = limit {
            options = options.budget(limit);
        }
        let pool = millpond::Pool::with_options(backend_of(&queue).map_err(raise)?, options);
        let core = Core {
            queue: ManuallyDrop::new(pool.queue(queue).map_err(raise)?),
            forks: FORKS.load(Relaxed),
        };
        let wrap = class.getattr("from_int_ptr")?.unbind();
        Ok(Self { core: core.into(), class: class.unbind(), wrap })
    }

    fn __call__<'py>(&self, py: Python<'py>, size: isize) -> PyResult<Bound<'py, PyAny>> {
        let queue = self.core.queue()?;
        let size = usize::try_from(size)
            .map_err(|_| PyValueError::new_err(format!("cannot allocate {size} bytes")))?;
        let buffer = match queue.reuse(size) {
            Some(buffer) => buffer,
            None => self.allocate_slowly(py, size)?,
        };
        // SAFETY: the pool takes every buffer to be used on all its queues, and the lease lasts as
        // long as Python's object.
        let handle = unsafe { queue.place(&buffer) }.map_err(raise)?.memory.get() as usize;
        let lease = Lease {
            buffer: ManuallyDrop::new(buffer),
            handle,
            core: self.core.clone(),
            has_dependants: false.into(),
        };
        let object = self.wrap.bind(py).call1((handle,))?;
        object.setattr(intern!(py, "__class__"), &self.class)?;
        object.setattr(intern!(py, "_lease"), lease)?;
        Ok(object)
    }

    fn _register(&self, queue: &Bound<PyAny>) -> PyResult<()> {
        self.core.queue()?.pool().queue(retained(queue)?).map(drop).map_err(raise)
    }

    /// Releases the cached buffers that no work is using, and says how many bytes that was.
    fn trim(&self, py: Python) -> PyResult<usize> {
        let pool = self.core.queue()?.pool();
        py.detach(|| pool.trim()).map_err(raise)
    }

    /// Waits for the work of all its queues.
    fn finish(&self, py: Python) -> PyResult<()> {
        let pool = self.core.queue()?.pool();
        py.detach(|| pool.finish()).map_err(raise)
    }

    /// The pool's figures. Sizes are bytes.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let pool = self.core.queue()?.pool();
        let stats = pool.stats();
        [
            ("limit", stats.budget),
            ("reserved", stats.reserved),
            ("live", stats.live),
            ("cached", stats.cached),
            ("in_flight", stats.in_flight),
            ("peak_live", stats.peak_live),
            ("peak_reserved", stats.peak_reserved),
            ("buffers", stats.buffers),
            ("hits", stats.hits as usize),
            ("misses", stats.misses as usize),
            ("waits", stats.waits as usize),
        ]
        .into_py_dict(py)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.class)?;
        visit.call(&self.wrap)
    }
}

impl Pool {
    /// The work that it waits for may need another Python thread.
    #[cold]
    fn allocate_slowly(&self, py: Python, size: usize) -> PyResult<Buffer<OpenCl>> {
        let allocate = || py.detach(|| self.core.queue.allocate(size));
        match allocate() {
            // Arrays in reference cycles are garbage that Python has no reason to hurry about.
            Err(PoolError::OverBudget { .. } | PoolError::Refused { .. }) => {
                py.import("gc")?.call_method0("collect")?;
                allocate().map_err(raise)
            }
            result => result.map_err(raise),
        }
    }
}
