//! `millpond why`.

use std::ffi::OsString;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use millpond::Size;
use millpond_record::{Ending, Mode, Recording, Run};
use millpond_report::explain::{History, Verdict};

use crate::alarm::Alarm;
use crate::cli::{Failure, say, tell};
use crate::live::Live;
use crate::metrics::{self, Metrics};
use crate::subject::Subject;
use crate::watch::{self, Door};
use crate::{destination, rank};

pub enum Target {
    Command { words: Vec<OsString>, exact: bool },
    Process(u32),
}

/// Ways to see a run while it goes.
#[derive(Default)]
pub struct Views {
    pub live: bool,
    pub metrics: Option<String>,
}

pub struct Watched {
    pub subject: Subject,
    pub recording: Recording,
    /// Its file, if all of it is there.
    pub path: Option<PathBuf>,
}

/// Returns the status to exit with.
pub fn why(
    output: Option<PathBuf>,
    quiet: bool,
    target: Target,
    views: Views,
) -> Result<u8, Failure> {
    let is_wanted = output.is_some();
    let Watched { subject, recording, path } = record(output, target, views)?;
    let went_well = |run: &Run| run.ending() == Ending::Exited && run.interruptions.is_empty();
    if !(quiet && recording.run.as_ref().is_some_and(went_well)) {
        let verdict = Verdict::of(&History::new(&recording), false);
        tell(format_args!("\nmillpond: {}", millpond_report::text(&verdict, None)));
        path.inspect(|path| say_how_to_open(path));
    } else if let Some(path) = path.filter(|_| !is_wanted) {
        let _ = std::fs::remove_file(path);
    }
    subject.pass_on_interrupt();
    Ok(subject.status())
}

pub fn record(output: Option<PathBuf>, target: Target, views: Views) -> Result<Watched, Failure> {
    reserve_standard_streams();
    console::set_colors_enabled(console::colors_enabled_stderr());
    let (command, mode) = match &target {
        Target::Command { words, exact } => {
            let words = words.iter().map(|word| word.to_string_lossy().into_owned());
            (words.collect(), if *exact { Mode::Exact } else { Mode::Sampled })
        }
        Target::Process(id) => (watch::command_of(*id)?, Mode::Outside),
    };
    let (listener, rank) =
        (views.metrics.as_deref().map(metrics::listen).transpose()?, rank::own());
    let (path, placeholder) = destination::choose(output, &command[0], rank)?;
    let memory_limit = "100%".parse().map_or(0, |Size(bytes)| bytes as u64);
    let run = Run { command, mode: mode.into(), memory_limit, rank, ..Run::default() };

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
    placeholder.into_iter().for_each(|mut file| file.disable_cleanup(true));
    let (mut live, mut metrics) = (views.live.then(Live::start), listener.map(Metrics::serve));
    let mut alarm = Alarm::default();
    let show = &mut |so_far: &Recording| {
        alarm.consider(so_far);
        live.iter_mut().for_each(|live| live.show(so_far));
        metrics.iter_mut().for_each(|metrics| metrics.update(so_far));
    };
    let watch = AssertUnwindSafe(|| watch::watch(&mut subject, door, run, Some(&path), show));
    // Such as for want of a thread. Whoever started us still waits for the command and its status.
    let Ok((recording, saved)) = catch_unwind(watch) else {
        subject.see_out();
        let message = "watching failed, so the command ran on without it.".into();
        return Err(Failure { status: subject.status(), message });
    };
    Ok(Watched { subject, recording, path: saved.then_some(path) })
}

pub fn say_how_to_open(path: &Path) {
    let [path, page] = [path, &destination::page_for(path)]
        .map(|path| quoted(&millpond_report::printable(&path.to_string_lossy())).into_owned());
    tell(format_args!(
        "\nTo see this again:     millpond report {path}\n\
         To open it as a page:  millpond report {path} --html {page}\n"
    ));
}

pub fn quoted(word: &str) -> std::borrow::Cow<'_, str> {
    shlex::try_quote(word).unwrap_or(word.into())
}

/// Or the recording could become standard error. The command still finds them closed.
fn reserve_standard_streams() {
    let nothing = std::iter::from_fn(|| File::open("/dev/null").ok());
    let standard = nothing.take_while(|file| std::os::fd::AsRawFd::as_raw_fd(file) <= 2);
    standard.for_each(std::mem::forget);
}
