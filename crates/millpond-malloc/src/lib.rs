//! The library that `millpond run` preloads: glibc's malloc interface and C++'s operators.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

mod address_limits;
mod alterations;
mod caller;
mod fork_handlers;
mod inspect;
mod interface;
mod lifecycle;
mod lone_thread;
mod malloc;

millpond_interpose::export_operators!(millpond::raw::allocate_or, malloc::release);
