use std::fmt;

use super::PoolStats;
use crate::Size;
use crate::backend::DeviceError;

/// Why a call on a pool failed. The pool and its buffers are as they were, unless the device is lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolError {
    /// The budget has no room, even without the cache and after waiting for work.
    OverBudget {
        /// In bytes.
        requested: usize,
        /// The pool at that time.
        stats: Box<PoolStats>,
    },
    /// The driver has no room, even without the cache and after waiting for work.
    Refused {
        /// In bytes.
        requested: usize,
        /// What the driver said.
        cause: DeviceError,
        /// The pool at that time.
        stats: Box<PoolStats>,
    },
    /// No buffer of this device can be that large.
    TooLarge {
        /// In bytes.
        requested: usize,
        /// In bytes.
        largest: usize,
    },
    /// A transfer does not lie inside its buffer.
    OutOfBounds {
        /// Where it starts.
        offset: usize,
        /// Its bytes.
        len: usize,
        /// The buffer's bytes.
        size: usize,
    },
    /// A transfer is not in whole units of the device's.
    Misaligned {
        /// Where it starts.
        offset: usize,
        /// Its bytes.
        len: usize,
        /// In bytes.
        unit: usize,
    },
    /// The buffer is from another pool than the queue.
    ForeignBuffer,
    /// The pool has 64 queues already.
    TooManyQueues,
    /// The device is lost, or a call to its driver failed.
    Device(DeviceError),
}

impl From<DeviceError> for PoolError {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}

impl fmt::Display for PoolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::OverBudget { requested, ref stats } => write!(
                f,
                "refused {}: the pool has {stats}. Drop buffers, or raise the budget",
                Size(requested)
            ),
            Self::Refused { requested, ref cause, ref stats } => {
                write!(f, "refused {}: {cause}. The pool has {stats}", Size(requested))
            }
            Self::TooLarge { requested, largest } => write!(
                f,
                "refused {}: this device's largest buffer is {}. Split it",
                Size(requested),
                Size(largest)
            ),
            Self::OutOfBounds { offset, len, size } => {
                write!(f, "{len} bytes at offset {offset} do not fit in a buffer of {size}")
            }
            Self::Misaligned { offset, len, unit } => write!(
                f,
                "cannot transfer {len} bytes at offset {offset}: this device needs multiples of {unit}"
            ),
            Self::ForeignBuffer => f.write_str("the buffer is from another pool than this queue"),
            Self::TooManyQueues => {
                f.write_str("a pool has at most 64 queues. Register each once, and clone it")
            }
            Self::Device(ref error) => error.fmt(f),
        }
    }
}

impl std::error::Error for PoolError {}
