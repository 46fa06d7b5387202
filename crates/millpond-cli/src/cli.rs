//! The command line, and how failures are reported.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use millpond::{Settings, Size};

use crate::why::{self, Target};
use crate::{library, run};

/// Keeps the memory of tensor programs flat, and says why when it is not.
#[derive(Parser)]
#[command(name = "millpond", version)]
struct Cli {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command, and its children, on millpond's allocator
    #[command(after_help = "Examples:\n  millpond run -- python train.py\n  \
                            millpond run --limit 80% --stats -- ./server --port 8000")]
    Run {
        /// Fail allocations past this much heap in any one process: 512M, 8GiB, 80%
        /// [variable: MILLPOND_LIMIT]
        #[arg(long, value_name = "SIZE", value_parser = Settings::parse_limit, allow_hyphen_values = true)]
        limit: Option<Size>,
        /// Print a summary on standard error at exit [variable: MILLPOND_STATS]
        #[arg(long)]
        stats: bool,
        /// The command and its arguments
        #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Run a command on its own allocator, and say where its memory goes and why
    #[command(after_help = "Examples:\n  millpond why -- python train.py\n  \
                            millpond why -o serve.millpond -- millpond run -- ./server\n  \
                            millpond why --pid 4242")]
    Why {
        /// Where to write the recording [default: PROGRAM-NUMBER.millpond]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Record every allocation instead of samples; slower
        #[arg(long, conflicts_with = "pid")]
        exact: bool,
        /// Watch a running process from outside, without stacks, until it ends or until Ctrl-C
        #[arg(long, conflicts_with = "command")]
        pid: Option<u32>,
        /// The command and its arguments
        #[arg(value_name = "CMD", required_unless_present = "pid", trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print the verdict on a recording of `why`, which may still be running
    #[command(after_help = "Examples:\n  millpond report serve.millpond\n  \
                            millpond report serve.millpond --json")]
    Report {
        /// The recording
        file: PathBuf,
        /// Print JSON, with every finding and whole stacks
        #[arg(long)]
        json: bool,
    },
    /// Print the path of the allocator's library, for LD_PRELOAD
    #[command(after_help = "Example, for a Dockerfile or a service unit:\n  \
                            millpond lib --install /usr/local/lib")]
    Lib {
        /// Write the library to DIR/libmillpond.so, a path that stays the same across versions
        #[arg(long, value_name = "DIR")]
        install: Option<PathBuf>,
    },
}

pub struct Failure {
    pub status: u8,
    pub message: String,
}

/// A failure of millpond itself. The status is the one that `env` and `timeout` use.
impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { status: 125, message }
    }
}

pub fn say(message: impl Display) {
    // A closed standard error is no reason not to run the command.
    let _ = writeln!(std::io::stderr(), "millpond: {message}");
}

pub fn main() -> u8 {
    let outcome = match Cli::parse().action {
        Action::Run { limit, stats, command } => Err(run::become_command(limit, stats, &command)),
        Action::Why { output, exact, pid, command } => {
            why::why(output, pid.map_or(Target::Command { words: command, exact }, Target::Process))
        }
        Action::Report { file, json } => why::report(&file, json),
        Action::Lib { install } => print_library(install).map(|()| 0),
    };
    outcome.unwrap_or_else(|failure| {
        say(failure.message);
        failure.status
    })
}

fn print_library(install: Option<PathBuf>) -> Result<(), Failure> {
    let path = match install {
        Some(directory) => library::install(&directory)?,
        None => {
            let cached = library::ALLOCATOR.cached()?;
            if cached.temporary {
                say("this copy is in a temporary folder, which others could take over once it is \
                     cleaned. For lasting use, run `millpond lib --install DIR`.");
            }
            cached.path
        }
    };
    let line = [path.as_os_str().as_bytes(), b"\n"].concat();
    Ok(std::io::stdout()
        .write_all(&line)
        .map_err(|error| format!("cannot print the path: {error}"))?)
}
