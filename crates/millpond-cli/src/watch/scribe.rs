//! The thread that names frames and writes the recording, so that neither holds up the program.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use millpond_record::{Frame, Moment, Process, Recorder, Recording, Run, Site};

use super::sites::RawFrame;
use super::symbols::Symbols;
use crate::cli::say;

pub enum Note {
    Run(Run),
    Site(Site, Vec<RawFrame<Arc<str>>>),
    Moment(Moment, Vec<Process>),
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
    let symbols = Symbols::new();
    let mut named: HashMap<_, Vec<Frame>> = HashMap::new();
    for note in notes {
        match note {
            Note::Run(run) => recorder.set_run(run),
            Note::Moment(moment, processes) => {
                recorder.add_processes(processes);
                recorder.add_moment(moment);
            }
            Note::Site(site, stack) => {
                for frame in &stack {
                    named.entry(frame.clone()).or_insert_with(|| symbols.name(frame));
                }
                recorder.add_site(site, stack.iter().flat_map(|frame| &named[frame]));
                continue;
            }
        }
        recorder.flush().unwrap_or_else(&mut give_up);
        observe(recorder.so_far());
    }
    (recorder.finish(), saved)
}
