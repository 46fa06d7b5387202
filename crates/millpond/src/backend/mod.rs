//! What a [`Pool`](crate::Pool) needs from a device, and the devices that come with it.

#[cfg(any(test, feature = "conformance"))]
pub mod conformance;
mod host;
#[cfg(feature = "opencl")]
mod opencl;
#[cfg(feature = "opencl")]
mod opencl_host;
#[cfg(any(test, feature = "conformance"))]
mod simulated;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::fmt;
use std::time::Duration;

pub use host::{Host, HostMemory};
#[cfg(feature = "opencl")]
pub use opencl::OpenCl;
#[cfg(any(test, feature = "conformance"))]
pub use simulated::*;

#[cfg(feature = "wgpu")]
pub use self::wgpu::{Wgpu, WgpuMemory, WgpuQueue};

/// A device's memory and its queues. `docs/backends.md` walks through one.
///
/// The pool calls these from any thread, and holds no lock meanwhile. Dropping a
/// [`Buffer`](crate::Buffer) calls none of them, though it may drop a `Memory`.
pub trait Backend: Send + Sync + 'static {
    /// One allocation of the driver's. Dropping it releases it, and no work is using it then.
    type Memory: Send + Sync + 'static;
    /// Where work is put.
    type Queue: Send + Sync + 'static;
    /// A point in a queue.
    type Fence: Send + Sync + 'static;

    /// Asked once.
    fn properties(&self) -> Properties;

    /// Whether each command ends before the next begins.
    fn is_in_order(&self, _queue: &Self::Queue) -> bool {
        true
    }

    /// `len` is a multiple of the alignment, above zero and at most the largest.
    fn allocate(&self, len: usize) -> Result<Self::Memory, DeviceError>;

    /// Sends the queue's work to the device. The fence completes after *all* of it, with no further
    /// call.
    fn submit(&self, queue: &Self::Queue) -> Result<Self::Fence, DeviceError>;

    /// Says whether the fence has completed within `patience`, which may be zero or
    /// [`Duration::MAX`].
    fn wait(&self, fence: &Self::Fence, patience: Duration) -> Result<bool, DeviceError>;

    /// Puts an upload after the queue's earlier work and before its later work. So do `read` and
    /// `copy`. None of the three gets an empty range.
    ///
    /// # Safety
    /// The range is inside the memory, and the host has no reference to it. If the back end
    /// [borrows uploads](Properties::borrows_uploads), `data` lasts until a later fence completes.
    unsafe fn write(
        &self,
        queue: &Self::Queue,
        to: Place<Self>,
        data: &[u8],
    ) -> Result<(), DeviceError>;

    /// Returns when `into` has been filled.
    ///
    /// # Safety
    /// The range is inside the memory, and the host is not writing to it.
    unsafe fn read(
        &self,
        queue: &Self::Queue,
        from: Place<Self>,
        into: &mut [u8],
    ) -> Result<(), DeviceError>;

    /// # Safety
    /// As for `read` and `write`. The ranges do not overlap.
    unsafe fn copy(
        &self,
        queue: &Self::Queue,
        from: Place<Self>,
        to: Place<Self>,
        len: usize,
    ) -> Result<(), DeviceError>;
}

/// A position in a driver's allocation.
pub struct Place<'a, B: Backend + ?Sized> {
    /// The allocation, which other buffers may share.
    pub memory: &'a B::Memory,
    /// Bytes from its start.
    pub offset: usize,
}

impl<B: Backend> Place<'_, B> {
    pub(crate) fn plus(&self, bytes: usize) -> Self {
        Self { memory: self.memory, offset: self.offset + bytes }
    }
}

/// What the pool must know of a device. Start from `..Properties::default()`.
#[derive(Clone, Debug)]
pub struct Properties {
    /// For messages, and for `millpond why`.
    pub name: String,
    /// The device's memory in bytes, if it is known.
    pub memory: Option<usize>,
    /// That memory is the machine's own.
    pub shares_host_memory: bool,
    /// The largest allocation.
    pub largest: usize,
    /// A power of two. Buffers start on multiples of it, and take multiples of it.
    pub alignment: usize,
    /// Offsets and lengths of transfers must be multiples of this, which divides the alignment.
    pub transfer_unit: usize,
    /// Several buffers may lie in one allocation.
    pub sub_allocates: bool,
    /// `write` reads its data later, so the pool stages a copy.
    pub borrows_uploads: bool,
    /// All work has ended by the time that its call returns.
    pub is_synchronous: bool,
}

impl Default for Properties {
    fn default() -> Self {
        Self {
            name: "device".into(),
            memory: None,
            shares_host_memory: false,
            largest: usize::MAX,
            alignment: 256,
            transfer_unit: 1,
            sub_allocates: false,
            borrows_uploads: false,
            is_synchronous: false,
        }
    }
}

/// A failure of the driver's, in its own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceError {
    /// The pool gives up its cache and tries again.
    OutOfMemory(String),
    /// No work runs any more, nor ever will.
    Lost(String),
    /// This call failed.
    Other(String),
}

impl fmt::Display for DeviceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(words) => write!(f, "the driver is out of memory ({words})"),
            Self::Lost(words) => {
                write!(f, "the device was lost ({words}). Open it again, with a new pool")
            }
            Self::Other(words) => write!(f, "the driver failed ({words})"),
        }
    }
}

impl std::error::Error for DeviceError {}
