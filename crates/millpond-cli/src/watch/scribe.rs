//! The thread that names frames and writes the recording, so that neither holds up the program.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use millpond_record::{Moment, Process, Recorder, Recording, Run, Site, wire};
use millpond_report::Measured;
use millpond_report::explain::{History, Verdict};

use super::door::Question;
use super::sites::RawFrame;
use super::symbols::Symbols;
use crate::cli::say;

pub type Unnamed = Measured<RawFrame<Arc<str>>>;

pub enum Note {
    Run(Run),
    Site(Site, Vec<RawFrame<Arc<str>>>),
    Moment(Moment, Vec<Process>),
    Answer(Question, [Vec<Unnamed>; 2]),
}

/// Also says whether all of the recording is in the file.
pub fn write(
    path: Option<&Path>,
    run: Run,
    notes: Receiver<Note>,
    observe: &mut dyn FnMut(&Recording),
) -> (Recording, bool) {
    let mut saved = true;
    let mut give_up = |error| {
        let path = path.expect("only a file can fail");
        say(format_args!(
            "cannot write {path:?}: {error}. The recording stops; the program goes on."
        ));
        saved = false;
    };
    let created =
        path.and_then(|path| Recorder::create(path, run.clone()).map_err(&mut give_up).ok());
    let mut recorder = created.unwrap_or_default();
    recorder.set_run(run);
    let mut symbols = Symbols::new();
    for note in notes {
        match note {
            Note::Run(run) => recorder.set_run(run),
            Note::Moment(moment, processes) => {
                recorder.add_processes(processes);
                recorder.add_moment(moment);
            }
            Note::Site(site, stack) => {
                recorder.add_site(site, symbols.name_all(&stack));
                continue;
            }
            Note::Answer(question, lists) => {
                answer(question, lists, &mut symbols, recorder.so_far());
                continue;
            }
        }
        recorder.flush().unwrap_or_else(&mut give_up);
        observe(recorder.so_far());
    }
    (recorder.finish(), saved)
}

fn answer(
    Question { kind, mut asker, .. }: Question,
    lists: [Vec<Unnamed>; 2],
    symbols: &mut Symbols,
    so_far: &Recording,
) {
    let mut name = |Measured { section, is_exact, bytes, stacks }: Unnamed| {
        let stack =
            |(frames, bytes): (Vec<_>, _)| (symbols.name_all(&frames).cloned().collect(), bytes);
        Measured { section, is_exact, bytes, stacks: stacks.into_iter().map(stack).collect() }
    };
    let [peaks, kept] = lists.map(|list| Vec::from_iter(list.into_iter().map(&mut name)));
    let verdict = (kind == wire::ASK_RANKING).then(|| Verdict::of(&History::new(so_far), false));
    let answer = millpond_report::answer(&peaks, &kept, verdict.as_ref());
    // An asker that has gone or stopped is not waited for.
    let _ = asker.set_write_timeout(Some(Duration::from_secs(1)));
    let _ = asker.write_all(answer.as_bytes());
}
