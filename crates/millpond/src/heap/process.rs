//! The heap's life in its process: start, upkeep between calls, `fork` and exit.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{MutexGuard, Once};

use super::gate::{self, Need};
use super::large::Locked;
use super::{HEAP, keeper, round, small};
use crate::os::{self, Home, Os};
use crate::{Settings, Size};

static STARTED: Once = Once::new();
static ID: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

/// Who is calling. The dynamic loader allocates under locks that starting a thread needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Program,
    Loader,
}

pub fn start() {
    STARTED.call_once(|| {
        ID.store(os::process::id(), Relaxed);
        let home = Home::choose();
        HEAP.os.settle(home.large);
        small::start(home.small);
        // After mimalloc's, so that ours run first: the keeper's end calls into mimalloc.
        os::process::around_fork(before_fork, after_fork, after_fork_in_child);
        gate::request(Need::Small);
    });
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
    os::process::at_exit_or_unload(at_unload);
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
    }
}

/// Also runs when a library that holds this crate is unloaded, whose code must not run on.
extern "C" fn at_unload() {
    begin_exit();
    if let Some(mut control) = keeper::stop() {
        control.forget_main_thread();
    }
}

/// Runs `work` in a process without the keeper, for calls that the kernel grants only then.
pub fn without_keeper<T>(work: impl FnOnce() -> T) -> T {
    let _stopped = keeper::stop();
    work()
}

/// Follows every use of the large heap.
#[inline]
pub fn after_large(caller: Caller) {
    let new_trials = HEAP.take_unwatched_trials();
    if new_trials {
        round::note_new_trials();
        keeper::wake();
    }
    if (new_trials || HEAP.cached() > round::WORTH_A_KEEPER) && !is_exiting() {
        if !keeper::is_running() {
            gate::request(Need::Keeper);
        }
        if round::is_due() {
            gate::request(Need::Round);
        }
    }
    attend(caller);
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
        gate::open(small::zone(), small::may_refuse());
    }
    if !gate::is_open() {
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

/// Every lock of ours, in the order in which they nest.
type AllLocks = (
    Option<MutexGuard<'static, keeper::Control>>,
    MutexGuard<'static, round::Rounds>,
    MutexGuard<'static, small::Arenas>,
    Locked<'static>,
);

struct HeldAcrossFork(Cell<Option<AllLocks>>);

// SAFETY: only the thread that holds the heap's lock touches it, and that thread, or its copy in
// the child, is the one that releases the locks.
unsafe impl Sync for HeldAcrossFork {}

static HELD: HeldAcrossFork = HeldAcrossFork(Cell::new(None));

/// The keeper returns the cache as it ends, so neither side is left with copy-on-write frames.
/// Extents that other threads have taken just now stay taken in the child, which is harmless.
extern "C" fn before_fork() {
    let locks =
        os::process::keeping_errno(|| (keeper::stop(), round::lock(), small::lock(), HEAP.lock()));
    HELD.0.set(Some(locks));
}

extern "C" fn after_fork() {
    // Python warns if it finds a second thread just after `fork`.
    gate::take_needs();
    drop(HELD.0.take());
}

extern "C" fn after_fork_in_child() {
    let control = HELD.0.take().and_then(|(control, ..)| control);
    gate::take_needs();
    if let Some(mut control) = control {
        ID.store(os::process::id(), Relaxed);
        control.watch_main_thread();
    }
}
