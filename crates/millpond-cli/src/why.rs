//! `millpond why` and `millpond report`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use millpond::Size;
use millpond_record::{Mode, Run};
use millpond_report::explain::explain;

use crate::cli::{Failure, say};
use crate::destination;
use crate::subject::Subject;
use crate::watch::{self, Door};

pub enum Target {
    Command { words: Vec<OsString>, exact: bool },
    Process(u32),
}

/// Returns the status to exit with.
pub fn why(output: Option<PathBuf>, target: Target) -> Result<u8, Failure> {
    reserve_standard_streams();
    let (command, mode) = match &target {
        Target::Command { words, exact } => {
            let words = words.iter().map(|word| word.to_string_lossy().into_owned());
            (words.collect(), if *exact { Mode::Exact } else { Mode::Sampled })
        }
        Target::Process(id) => (watch::command_of(*id)?, Mode::Outside),
    };
    let path = destination::choose(output, &command[0])?;
    let memory_limit = "100%".parse().map_or(0, |Size(bytes)| bytes as u64);
    let run = Run { command, mode: mode.into(), memory_limit, ..Run::default() };

    let (mut subject, door) = match target {
        Target::Command { words, exact } => {
            let door =
                Door::open().map_err(|error| format!("cannot listen for tracers: {error}"))?;
            (Subject::launch(&words, &door.address(exact))?, Some(door))
        }
        Target::Process(id) => {
            say(format_args!("watching process {id} until it ends, or until Ctrl-C."));
            (Subject::attach(id), None)
        }
    };
    let (recording, saved) = watch::watch(&mut subject, door, run, &path);

    let verdict = millpond_report::text(&explain(&recording, false));
    let _ = write!(std::io::stderr(), "\nmillpond: {verdict}");
    if saved {
        let path = millpond_report::printable(&path.to_string_lossy());
        let _ =
            writeln!(std::io::stderr(), "\nTo see this again: millpond report {}", quoted(&path));
    }
    Ok(subject.pass_on_status())
}

fn quoted(word: &str) -> std::borrow::Cow<'_, str> {
    shlex::try_quote(word).unwrap_or(word.into())
}

/// Or the recording could become standard error. The command still finds them closed.
fn reserve_standard_streams() {
    let nothing = std::iter::from_fn(|| File::open("/dev/null").ok());
    let standard = nothing.take_while(|file| std::os::fd::AsRawFd::as_raw_fd(file) <= 2);
    standard.for_each(std::mem::forget);
}

pub fn report(path: &Path, json: bool) -> Result<u8, Failure> {
    let file = File::open(path).map_err(millpond_record::ReadError::Io);
    let (recording, cut) = file
        .and_then(millpond_record::read)
        .map_err(|error| format!("cannot read {path:?}: {error}."))?;
    let print = if json { millpond_report::json } else { millpond_report::text };
    match std::io::stdout().write_all(print(&explain(&recording, cut)).as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot print the report: {error}").into())
        }
        _ => Ok(0),
    }
}
