//! Keeps the memory of tensor programs flat.
//!
//! [`Allocator`] keeps the pages of freed blocks and moves them to wherever the next block needs
//! them. Resident memory then follows the peak of live memory, and each page is faulted in once.
//! It needs 64-bit Linux; other programs get it through `millpond run`.
//!
//! [`Pool`] is for authors of runtimes, on any 64-bit system. It keeps a device's buffers under one
//! budget, and reuses them in the order of their queues. [`backend`] has the devices.
//! [`KvCache`] keeps a language model's keys and values in shared pages from such a pool.

mod size;

#[cfg(all(doctest, target_os = "linux"))]
#[doc = include_str!("../../../docs/library.md")]
struct ManualCompiles;

#[cfg(all(doctest, feature = "conformance", feature = "opencl", feature = "wgpu"))]
#[doc = include_str!("../../../docs/pool.md")]
#[doc = include_str!("../../../docs/backends.md")]
#[doc = include_str!("../../../docs/kv-cache.md")]
struct PoolManualCompiles;

pub use size::{Size, SizeError};

#[cfg(target_pointer_width = "64")]
pub mod backend;
#[cfg(target_pointer_width = "64")]
mod kv;
#[cfg(target_pointer_width = "64")]
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "the heap uses the rest")
)]
mod placement;
#[cfg(target_pointer_width = "64")]
mod pool;
#[cfg(target_pointer_width = "64")]
mod tracer;

#[cfg(target_pointer_width = "64")]
pub use {
    backend::Backend,
    kv::{Element, KvCache, KvError, KvPage, KvRoom, KvShape, KvUsage},
    pool::{Buffer, Pool, PoolError, PoolOptions, PoolStats, Queue, Step, Temporary},
    tracer::{step, step_as},
};

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod heap;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod os;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod settings;

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[doc(hidden)]
pub use heap::raw;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
pub use {
    heap::{Allocator, Stats},
    settings::{SettingError, Settings},
};
