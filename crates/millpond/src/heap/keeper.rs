//! The thread that returns memory while the program makes no call. It exists only while there is
//! something to return or to watch, and never during `fork`.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::gate::{self, Need};
use super::{HEAP, process, round, small};
use crate::os::NoFiles;
use crate::os::process::keeping_errno;
use crate::os::thread::{self, MainThreadWatch, Thread};

const ENDED: u32 = 0;
const RUNNING: u32 = 1;
const TOLD_TO_END: u32 = 2;

static STATE: AtomicU32 = AtomicU32::new(ENDED);
static CONTROL: Mutex<Control> = Mutex::new(Control { thread: None, main_thread: None });

/// The last thread of a process runs `exit`, and needs the program's descriptors to flush its
/// output. So the keeper leaves the descriptor table only while the main thread outlives it.
static MAIN_THREAD_LIVES: AtomicBool = AtomicBool::new(false);

/// Whoever holds this decides whether the keeper runs.
pub struct Control {
    thread: Option<Thread>,
    main_thread: Option<MainThreadWatch>,
}

pub fn is_running() -> bool {
    STATE.load(SeqCst) != ENDED
}

/// Has the keeper make its round now.
pub fn wake() {
    thread::wake(&STATE);
}

/// False if it should be tried again later.
pub fn start() -> bool {
    let Ok(mut control) = CONTROL.try_lock() else { return false };
    if is_running() || process::is_exiting() || !process::is_known() {
        return true;
    }
    if let Some(ended) = control.thread.take() {
        ended.join();
    }
    round::restart();
    STATE.store(RUNNING, SeqCst);
    control.thread = Thread::spawn(run);
    if control.thread.is_none() {
        // Nobody would come for the cache later.
        STATE.store(ENDED, SeqCst);
        HEAP.trim();
    }
    small::choose_when_to_return();
    true
}

/// Ends the keeper, and lets none start while the result is held. `None` in a child of a raw
/// `clone`, which has only the memory of one.
pub fn stop() -> Option<MutexGuard<'static, Control>> {
    if !process::is_known() {
        return None;
    }
    let mut control = CONTROL.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(thread) = control.thread.take() {
        let _ = STATE.compare_exchange(RUNNING, TOLD_TO_END, SeqCst, SeqCst);
        wake();
        thread.join();
    }
    Some(control)
}

/// Trims a cache that grew while the keeper was ending or kept from starting.
pub fn return_what_nobody_will() {
    keeping_errno(|| {
        // Through the lock, either we see a `free`, or that thread sees that the keeper has ended.
        drop(HEAP.lock());
        if HEAP.cached() > round::WORTH_A_KEEPER && !is_running() {
            HEAP.trim();
        }
    });
}

impl Control {
    pub fn watch_main_thread(&mut self) {
        unsafe extern "C" fn main_thread_ended(_: *mut c_void) {
            MAIN_THREAD_LIVES.store(false, SeqCst);
            drop(stop());
        }
        self.main_thread = MainThreadWatch::new(main_thread_ended);
        MAIN_THREAD_LIVES.store(self.main_thread.is_some(), SeqCst);
    }

    pub fn forget_main_thread(&mut self) {
        self.main_thread = None;
    }
}

fn run() {
    let may_open_files = MAIN_THREAD_LIVES.load(Relaxed) && thread::leave_descriptor_table();
    let _no_files = (!may_open_files).then(NoFiles::on_this_thread);
    while STATE.load(SeqCst) == RUNNING && !process::is_exiting() {
        let Some(pause) = round::make(may_open_files) else { break };
        if !may_open_files {
            gate::request(Need::Round);
        }
        thread::sleep(&STATE, RUNNING, pause);
    }
    let told = STATE.swap(ENDED, SeqCst) == TOLD_TO_END;
    small::choose_when_to_return();
    if process::is_exiting() {
        return;
    }
    // From here on nobody comes for what is cached, or was freed during the last round.
    small::purge();
    if told {
        HEAP.trim();
    } else {
        return_what_nobody_will();
    }
}
