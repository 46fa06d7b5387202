//! The library that `millpond why` preloads. It stands in front of the program's own allocator,
//! samples what passes, and sends that to the watcher.
//!
//! Nothing here allocates, takes a lock, starts a thread or keeps a descriptor open.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

mod hooks;
mod lifecycle;
mod link;
mod observe;
mod pace;
mod provider;
mod sampled;
mod stack;
mod tables;
mod thread;
