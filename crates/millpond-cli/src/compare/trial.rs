//! One run of the command on one allocator, watched from outside, so that no tracer slows it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::process::Stdio;

use millpond_record::{Ending, Mode, Recording, Run};
use millpond_report::explain::{History, Trial, Verdict};

use super::allocators::{self, Allocator};
use crate::cli::Failure;
use crate::subject::{Subject, children_usage};
use crate::{obstacle, watch};

const LAST_WORDS: i64 = 600;

pub enum Outcome {
    /// With an allocator that the program had loaded by itself.
    Measured(Trial, Option<&'static str>),
    /// The command ran, and not on the allocator.
    NoEffect(String),
    Failed(String),
    Interrupted,
}

/// What the largest process had loaded.
#[derive(Default)]
struct Sighting {
    process: u32,
    peak: u64,
    command: String,
    maps: String,
    obstacle: Option<obstacle::Obstacle>,
}

impl Sighting {
    fn renew(&mut self, recording: &Recording) {
        let Some(largest) = recording.processes.iter().max_by_key(|process| process.peak) else {
            return;
        };
        let is_same = (largest.index, &largest.command) == (self.process, &self.command);
        if largest.ended_ms.is_some() || is_same && largest.peak <= 2 * self.peak {
            return;
        }
        let (maps, program) =
            (watch::text(largest.id, "maps"), fs::read_link(format!("/proc/{}/exe", largest.id)));
        let obstacle = program.ok().and_then(|program| obstacle::find(program.as_os_str(), &[]));
        // The loader maps libc after the preloads.
        if obstacle.is_some() || maps.contains("/libc.so") || maps.contains("/libc-") {
            let (process, peak, command) = (largest.index, largest.peak, largest.command.clone());
            *self = Self { process, peak, command, maps, obstacle };
        }
    }
}

pub fn run(allocator: &Allocator, words: &[OsString]) -> Result<Outcome, Failure> {
    let cannot = |error| format!("cannot keep the command's output: {error}");
    let mut output = tempfile::tempfile().map_err(cannot)?;
    let mut command = allocator.command(&words[0]);
    let [out, err] = [output.try_clone(), output.try_clone()].map(|copy| copy.map_err(cannot));
    command.args(&words[1..]).stdin(Stdio::null()).stdout(out?).stderr(err?);

    let (faults_before, mut seen) = (children_usage().faults, Sighting::default());
    let mut subject = Subject::spawn(command)?;
    let run = Run { mode: Mode::Outside.into(), ..Run::default() };
    let (recording, _) =
        watch::watch(&mut subject, None, run, None, &mut |so_far| seen.renew(so_far));
    let history = History::new(&recording);
    let library = allocator.library.as_ref().and_then(|library| library.canonicalize().ok());
    let lacks = |library: &std::path::Path| {
        !seen.maps.is_empty() && !seen.maps.contains(&*library.to_string_lossy())
    };

    Ok(if subject.was_interrupted {
        Outcome::Interrupted
    } else if (history.run.ending(), history.run.status) != (Ending::Exited, 0) {
        let course = millpond_report::course(&Verdict::of(&history, false));
        Outcome::Failed(format!("The command {course}{}", last_words(&mut output).map_err(cannot)?))
    } else if let Some(obstacle) = seen.obstacle.as_ref().filter(|_| library.is_some()) {
        Outcome::NoEffect(format!("The preload cannot take effect: {obstacle}"))
    } else if library.as_deref().is_some_and(lacks) {
        Outcome::NoEffect(format!(
            "`{}` did not load it. Does something reset LD_PRELOAD?",
            seen.command
        ))
    } else {
        let trial = Trial::new(
            &history,
            subject.ran.as_secs_f64(),
            children_usage().faults - faults_before,
        );
        Outcome::Measured(trial, allocators::among(&seen.maps).filter(|_| library.is_none()))
    })
}

fn last_words(output: &mut File) -> io::Result<String> {
    let mut bytes = Vec::new();
    output.seek(SeekFrom::End(-LAST_WORDS)).or_else(|_| output.seek(SeekFrom::Start(0)))?;
    output.take(LAST_WORDS as u64).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let last = text.lines().rfind(|line| !line.trim().is_empty());
    Ok(last.map_or(String::new(), |line| format!(" Its last line was: {}", line.trim())))
}
