//! The command line, and how failures are reported.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use millpond::{Settings, Size};
use millpond_report::explain::Budget;

use crate::why::{self, Target, Views};
use crate::{check, compare, library, report, run, units};

pub const COMMAND_FAILED: u8 = 4;

/// Keeps the memory of tensor programs flat, and says why when it is not.
#[derive(Parser)]
#[command(name = "millpond", version)]
#[command(
    after_help = "Examples:\n  millpond why -- python train.py       is it a leak, and where?\n  \
                        millpond run -- python train.py       keep its memory flat\n  \
                        millpond help check                   more on one command"
)]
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
        #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Run a command on its own allocator, and say where its memory goes and why
    #[command(after_help = "Examples:\n  millpond why -- python train.py\n  \
                            millpond why -o serve.millpond -- millpond run -- ./server\n  \
                            millpond why --live -- python serve.py\n  \
                            millpond why --pid 4242")]
    Why {
        /// Where to write the recording [default: PROGRAM-NUMBER.millpond]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Record every allocation instead of samples; slower
        #[arg(long, conflicts_with = "pid")]
        exact: bool,
        /// Show the curve, the split and the growing lines below the command's output
        #[arg(long)]
        live: bool,
        /// Give a verdict only if a process is killed; otherwise keep no recording but that of -o
        #[arg(short, long, conflicts_with = "pid")]
        quiet: bool,
        /// Serve Prometheus metrics: 9464 for this machine alone, or 0.0.0.0:9464
        #[arg(long, value_name = "ADDR")]
        metrics: Option<String>,
        /// Watch a running process from outside, without stacks, until it ends or until Ctrl-C
        #[arg(long, conflicts_with = "command")]
        pid: Option<u32>,
        /// The command and its arguments
        #[arg(value_name = "CMD", required_unless_present = "pid", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Show a recording of `why`, which may still be running: as text, as a page, or for other tools
    #[command(after_help = "Examples:\n  millpond report serve.millpond\n  \
                            millpond report serve.millpond --html serve.html\n  \
                            millpond report after.millpond --against before.millpond\n  \
                            millpond report train-rank*.millpond\n  \
                            millpond report serve.millpond --folded - --measure growth | flamegraph.pl")]
    Report(report::Options),
    /// Run a command, and fail if its memory breaks a budget; without one, if anything grows
    #[command(after_help = "Examples:\n  millpond check -- python soak.py\n  \
                            millpond check --max-peak 2GiB -- pytest\n  \
                            millpond check --max-growth 1MiB/min --warmup 5min -- ./soak\n\n\
                            Exit status:\n  0  passed\n  1  the budget is broken\n  \
                            3  the run is too short to judge\n  4  the command failed")]
    Check {
        /// The most resident memory, of all its processes together: 512M, 8GiB, 80%
        #[arg(long, value_name = "SIZE", value_parser = units::size, allow_hyphen_values = true)]
        max_peak: Option<u64>,
        /// The fastest growth that had not ended with the run: 10MiB/min, 1G/h, 0
        #[arg(long, value_name = "SIZE/min", value_parser = units::rate, allow_hyphen_values = true)]
        max_growth: Option<f64>,
        /// Judge growth only after this much of the run: 30s, 5min
        #[arg(long, value_name = "TIME", value_parser = units::time, allow_hyphen_values = true)]
        warmup: Option<Duration>,
        /// Where to write the recording, which is then kept after a pass too
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// The command and its arguments
        #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Run a command on each installed allocator in turn, and say which to use
    #[command(after_help = "Examples:\n  millpond compare -- python train.py\n  \
                            millpond compare --runs 9 --with ./libmine.so --plot result.svg -- ./bench")]
    Compare(compare::Options),
    /// Print a script that completes millpond's commands in a shell
    #[command(after_help = "Examples:\n  source <(millpond completions bash)\n  \
                            millpond completions fish > ~/.config/fish/completions/millpond.fish")]
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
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
    tell(format_args!("millpond: {message}\n"));
}

/// On standard error, in one write.
pub fn tell(text: impl Display) {
    // That it is closed is no reason not to run the command.
    let _ = std::io::stderr().write_all(text.to_string().as_bytes());
}

/// On standard output.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<(), String> {
    let mut output = std::io::stdout();
    match output.write_all(bytes.as_ref()).and_then(|()| output.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot print: {error}"))
        }
        _ => Ok(()),
    }
}

pub fn main() -> u8 {
    // Not an option of the parser's, which would offer it in completions.
    if std::env::args_os().skip(1).eq([compare::PROBE]) {
        return print(compare::malloc_provider()).is_err().into();
    }
    let outcome = match Cli::parse().action {
        Action::Run { limit, stats, command } => Err(run::become_command(limit, stats, &command)),
        Action::Why { output, exact, live, quiet, metrics, pid, command } => {
            let target = pid.map_or(Target::Command { words: command, exact }, Target::Process);
            why::why(output, quiet, target, Views { live, metrics })
        }
        Action::Report(options) => report::report(options),
        Action::Check { max_peak: peak, max_growth: growth, warmup, output, command } => {
            let target = Target::Command { words: command, exact: false };
            check::check(Budget { peak, growth }, warmup.unwrap_or_default(), output, target)
        }
        Action::Compare(options) => compare::compare(options),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "millpond", &mut script);
            print(script).map(|()| 0).map_err(Failure::from)
        }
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
    Ok(print([path.as_os_str().as_bytes(), b"\n"].concat())?)
}
