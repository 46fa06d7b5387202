//! The `millpond` command.

// Rust's own start-up ignores SIGPIPE and reopens closed standard streams. The command that we
// become must inherit both as they were.
#![cfg_attr(preload, no_main)]

#[cfg(preload)]
mod alarm;
#[cfg(preload)]
mod check;
#[cfg(preload)]
mod cli;
#[cfg(preload)]
mod compare;
#[cfg(preload)]
mod destination;
#[cfg(preload)]
mod elf;
#[cfg(preload)]
mod library;
#[cfg(preload)]
mod live;
#[cfg(preload)]
mod metrics;
#[cfg(preload)]
mod obstacle;
#[cfg(preload)]
mod rank;
#[cfg(preload)]
mod report;
#[cfg(preload)]
mod run;
#[cfg(preload)]
mod subject;
#[cfg(preload)]
mod units;
#[cfg(preload)]
mod watch;
#[cfg(preload)]
mod why;

#[cfg(preload)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    cli::main().into()
}

#[cfg(not(preload))]
fn main() -> std::process::ExitCode {
    eprintln!("millpond: this command works only on Linux with glibc, on x86-64 and AArch64.");
    std::process::ExitCode::from(125)
}
