//! The heap's life in its process: start, upkeep between calls, `fork` and exit.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use super::gate::{self, Need};
use super::{HEAP, fork, keeper, round, small, tracer};
use crate::os::{self, Home, Os};
use crate::{Settings, Size};

static HOME: OnceLock<Home> = OnceLock::new();
static ID: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
static STUCK: AtomicBool = AtomicBool::new(false);

/// Who is calling. The dynamic loader allocates under locks that starting a thread needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Program,
    Loader,
}

pub fn start() -> Home {
    *HOME.get_or_init(|| {
        become_known();
        let home = Home::choose();
        HEAP.os.settle(home.large);
        small::start(home.small);
        // After mimalloc's, so that ours run first: the keeper's end calls into mimalloc.
        os::process::around_fork(fork::before, fork::after_in_parent, fork::after_in_child);
        gate::request(Need::Small);
        home
    })
}

/// Comes once, when the environment can be read.
pub fn configure(settings: Settings) {
    start();
    HEAP.ledger.set_limit(settings.limit.map_or(0, |limit| limit.0));
    gate::request(Need::Small);
    if !settings.moves {
        HEAP.os.forbid_moves();
    }
    if let Some(mut control) = keeper::stop() {
        control.watch_main_thread();
    }
}

/// For a program that has asked glibc never to return memory, and may count on that for RDMA.
pub fn keep_all_pages() {
    HEAP.os.keep_all_pages();
}

pub fn become_known() {
    ID.store(os::process::id(), Relaxed);
}

/// False in a child of `vfork` or of a raw `clone`, where no fork handler has run.
pub fn is_known() -> bool {
    ID.load(Relaxed) == os::process::id()
}

pub fn is_exiting() -> bool {
    EXITING.load(Relaxed)
}

/// From now on nothing is released: the kernel does that faster, all at once.
pub fn begin_exit() {
    if is_known() {
        EXITING.store(true, Relaxed);
        let stays_locked = |_| {
            let is_locked = HEAP.is_locked();
            if is_locked {
                os::thread::pause(Duration::from_millis(1));
            }
            is_locked
        };
        STUCK.store(is_stuck() || (0..200).all(stays_locked), Relaxed);
    }
}

/// A signal handler has called `exit` while its own thread held the heap's lock.
pub fn is_stuck() -> bool {
    STUCK.load(Relaxed)
}

/// For exit, and for when a library that holds this crate is unloaded, whose code must not run on.
pub extern "C" fn at_unload() {
    begin_exit();
    if let Some(mut control) = (!is_stuck()).then(keeper::stop).flatten() {
        control.forget_main_thread();
    }
}

/// Runs `work` in a process without the keeper, for calls that the kernel grants only then.
pub fn without_keeper<T>(work: impl FnOnce() -> T) -> T {
    let stopped = keeper::stop();
    let result = work();
    if stopped.is_some() {
        drop(stopped);
        keeper::return_what_nobody_will();
    }
    result
}

/// Follows every use of the large heap.
#[inline]
pub fn after_large(caller: Caller) {
    let new_trials = HEAP.take_unwatched_trials();
    if new_trials {
        round::note_new_trials();
        keeper::wake();
    }
    let has_work = new_trials || HEAP.cached() > round::WORTH_A_KEEPER;
    if has_work && !keeper::is_running() && !is_exiting() {
        gate::request(Need::Keeper);
    }
    attend(caller);
    round::catch_up();
}

/// Meets the needs that closed the gate, if it is closed.
#[inline]
pub fn attend(caller: Caller) {
    #[cold]
    fn meet_needs(caller: Caller) {
        start();
        let needs = gate::take_needs();
        small::look_after();
        if needs.has(Need::Keeper) && (caller == Caller::Loader || !keeper::start()) {
            gate::request(Need::Keeper);
        }
        if needs.has(Need::Round) && !is_exiting() {
            round::make(true);
        }
        if tracer::is_present() {
            gate::open_to_none();
        } else {
            gate::open(small::zone());
        }
    }
    if !gate::is_open() && !is_stuck() {
        os::process::keeping_errno(|| meet_needs(caller));
    }
}

/// Says that the limit refused `bytes`; at most once a second, since callers often retry.
pub fn report_refusal(bytes: usize) {
    static NEXT_MS: AtomicU64 = AtomicU64::new(0);
    let now = HEAP.os.now().as_millis() as u64;
    let due = NEXT_MS.fetch_update(Relaxed, Relaxed, |next| (now >= next).then_some(now + 1000));
    if let (Ok(_), Some(limit)) = (due, HEAP.ledger.limit()) {
        os::process::say(format_args!(
            "refused {}: {} of the {} limit is in use. Raise --limit (MILLPOND_LIMIT), or use less.",
            Size(bytes),
            Size(HEAP.ledger.used()),
            Size(limit),
        ));
    }
}
