//! Keeps the memory of tensor programs flat.
//!
//! [`Allocator`] keeps the pages of freed blocks and moves them to wherever the next block needs
//! them. Resident memory then follows the peak of live memory, and each page is faulted in once.
//! It needs 64-bit Linux; other programs get it through `millpond run`.

mod size;

#[cfg(all(doctest, target_os = "linux"))]
#[doc = include_str!("../../../docs/library.md")]
struct ManualCompiles;

pub use size::{Size, SizeError};

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod heap;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod os;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod placement;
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
