//! The watcher. It joins the tracers' events to the kernel's figures, from outside the program.

mod door;
mod family;
mod files;
mod kernel;
mod layout;
mod ledger;
mod lineage;
mod pages;
mod pools;
mod process;
mod scribe;
mod sections;
mod sites;
mod survey;
mod surveyor;
mod symbols;
mod trace;

use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use millpond_record::{Mode, Recording, Run};
use rustix::time::{ClockId, clock_gettime};

pub use door::Door;
pub use kernel::{command_of, is_alive, text};

use crate::subject::Subject;
use door::{Caller, Question};
use family::Family;
use scribe::Note;
use surveyor::{Surveyor, timed};

const TICK_MS: u64 = 10;
/// A test waits for its answer, and the next one is likely to ask too.
const ATTENTIVE_MS: u64 = 100;
/// Looking for children reads a file for each thread. It gets one part in this many of a core, and is
/// done at least this often.
const CHILDREN_SHARE: u32 = 200;
const CHILDREN_MS: u64 = 200;

/// Milliseconds since the watching began.
#[derive(Clone, Copy)]
struct Clock {
    start: u64,
}

impl Clock {
    fn now_ms(self) -> u64 {
        let now = clock_gettime(ClockId::Monotonic);
        self.since_start(now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000)
    }

    fn since_start(self, monotonic_ms: u64) -> u64 {
        monotonic_ms.saturating_sub(self.start)
    }

    fn to_monotonic(self, ms: u64) -> u64 {
        self.start + ms
    }
}

/// Returns the recording, and whether all of it is in the file. `observe` gets it after each moment, on
/// another thread.
pub fn watch(
    subject: &mut Subject,
    door: Option<Door>,
    run: Run,
    path: Option<&Path>,
    observe: &mut (dyn FnMut(&Recording) + Send),
) -> (Recording, bool) {
    let clock = Clock { start: Clock { start: 0 }.now_ms() };
    let (notes, inbox) = mpsc::channel();
    let family = Family::new(subject.id, run.clone(), clock);
    let watcher = Watcher {
        family,
        door,
        questions: Vec::new(),
        attentive_until_ms: 0,
        notes,
        clock,
        told: run.clone(),
        moment_ms: 0,
    };
    std::thread::scope(|scope| {
        let scribe = scope.spawn(|| scribe::write(path, run, inbox, observe));
        watcher.follow(subject);
        scribe.join().expect("the scribe does not panic")
    })
}

struct Watcher {
    family: Family,
    door: Option<Door>,
    questions: Vec<Question>,
    attentive_until_ms: u64,
    notes: Sender<Note>,
    clock: Clock,
    /// What the scribe knows of the run.
    told: Run,
    moment_ms: u64,
}

impl Watcher {
    fn follow(mut self, subject: &mut Subject) {
        let exact = self.told.mode() == Mode::Exact;
        let mut surveyor = Surveyor::start(exact);
        let (mut tick_ms, mut children_ms, mut highest) = (0, 0, 0);
        let mut pause = Duration::from_millis(1);
        let (ending, status) = loop {
            if let Some(end) = subject.wait(pause) {
                break end;
            }
            self.admit_callers();
            let fullness = self.family.drain();
            self.answer_questions();
            let now_ms = self.clock.now_ms();
            pause = Duration::from_millis(match fullness {
                0.25.. => 0,
                0.01.. => 1,
                _ if now_ms < self.attentive_until_ms => 1,
                _ if exact => 2,
                _ => TICK_MS,
            });
            if now_ms < tick_ms + TICK_MS - 1 {
                continue;
            }
            tick_ms = now_ms;
            if now_ms >= children_ms {
                let ((), cost) = timed(|| self.family.look_for_children());
                children_ms = now_ms + CHILDREN_MS.min((cost * CHILDREN_SHARE).as_millis() as u64);
            }
            surveyor.advance(&mut self.family);
            let resident = self.family.rough_resident();
            let is_new_peak = resident > highest + highest / 32;
            let period_ms = (now_ms / 100).clamp(40, 250);
            if is_new_peak || now_ms >= self.moment_ms + period_ms {
                highest = highest.max(resident);
                self.record_moment();
            }
        };
        self.admit_callers();
        self.family.run.set_ending(ending);
        self.family.run.status = status;
        self.record_moment();
    }

    fn admit_callers(&mut self) {
        for caller in self.door.as_mut().map(Door::callers).unwrap_or_default() {
            match caller {
                Caller::Arrival(arrival) => self.family.admit(arrival),
                Caller::Question(question) => {
                    self.attentive_until_ms = self.clock.now_ms() + ATTENTIVE_MS;
                    self.questions.push(question);
                }
            }
        }
    }

    fn answer_questions(&mut self) {
        for question in std::mem::take(&mut self.questions) {
            match self.family.has_heard(&question) {
                Some(true) => {
                    let lists = self.family.answer(&question);
                    let note = Note::Answer(question, lists);
                    self.notes.send(note).expect("the scribe outlasts the watcher");
                }
                Some(false) => self.questions.push(question),
                None => {}
            }
        }
    }

    fn record_moment(&mut self) {
        let send = |note| self.notes.send(note).expect("the scribe outlasts the watcher");
        self.moment_ms = self.clock.now_ms().max(self.moment_ms + 1);
        let mut moment = self.family.moment(self.moment_ms);
        moment.rows = self.family.sites.take_rows(send);
        let processes = self.family.changed_processes(self.moment_ms);
        moment.layout = self.family.take_layout();
        send(Note::Moment(moment, processes));
        if self.told != self.family.run {
            self.told = self.family.run.clone();
            send(Note::Run(self.told.clone()));
        }
    }
}
