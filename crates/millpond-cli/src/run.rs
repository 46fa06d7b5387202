//! `millpond run`: sets the environment, and replaces this process with the command.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::{env, io, ptr};

use millpond::{Settings, Size};

use crate::cli::{Failure, say};
use crate::{library, obstacle};

/// Returns only if the command could not be started.
pub fn become_command(limit: Option<Size>, stats: bool, command: &[OsString]) -> Failure {
    if let Err(message) = prepare(limit, stats, &command[0]) {
        return message.into();
    }
    cannot_run(&command[0], &execute(command))
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> Failure {
    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    Failure { status, message: format!("cannot run {program:?}: {error}") }
}

/// The entries of `LD_PRELOAD`.
pub fn preloaded() -> Vec<PathBuf> {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = list.as_bytes().split(|byte| b": ".contains(byte));
    entries.filter(|entry| !entry.is_empty()).map(|entry| OsStr::from_bytes(entry).into()).collect()
}

fn prepare(limit: Option<Size>, stats: bool, program: &OsStr) -> Result<(), String> {
    if let Some(limit) = limit {
        set("MILLPOND_LIMIT", limit.0.to_string());
    }
    if stats {
        set("MILLPOND_STATS", "1");
    }
    if settings()?.stats {
        set("MILLPOND_COMMAND_PID", std::process::id().to_string());
    }

    let (ours, mut others): (Vec<_>, Vec<_>) =
        preloaded().into_iter().partition(|entry| library::is_allocator(entry));
    let is_first = others.is_empty();
    others.retain(|entry| !library::TRACER.is(entry));
    if let Some(obstacle) = obstacle::find(program, &others) {
        say(format_args!("the allocator cannot take effect: {obstacle}"));
        if obstacle.breaks_if_preloaded() {
            return Ok(());
        }
    }
    if ours.is_empty() {
        // Last, so that tools which wrap `malloc` still come first and call ours.
        let mut list = env::var_os("LD_PRELOAD").filter(|_| !is_first).unwrap_or_default();
        list.push(if is_first { "" } else { ":" });
        list.push(library::ALLOCATOR.cached()?.path);
        set("LD_PRELOAD", list);
    }
    Ok(())
}

/// The library would only complain of a bad variable, and run on without the limit.
fn settings() -> Result<Settings, String> {
    let variables: Vec<_> =
        env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"MILLPOND_")).collect();
    let mut first_fault = None;
    let settings = Settings::read(
        |wanted| {
            variables
                .iter()
                .find(|(name, _)| name.as_bytes() == wanted.to_bytes())
                .map(|(_, value)| value.as_bytes())
        },
        |fault| _ = first_fault.get_or_insert_with(|| fault.to_string()),
    );
    first_fault.map_or(Ok(settings), Err)
}

fn set(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: this process has one thread.
    unsafe { env::set_var(name, value) }
}

/// `Command::exec` would reset SIGPIPE, even where our parent chose to ignore it.
fn execute(command: &[OsString]) -> io::Error {
    let to_c =
        |word: &OsString| CString::new(word.clone().into_vec()).expect("arguments hold no zero");
    let words: Vec<_> = command.iter().map(to_c).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    // SAFETY: `pointers` is a list of C strings that ends in null.
    unsafe { libc::execvp(pointers[0], pointers.as_ptr()) };
    io::Error::last_os_error()
}
