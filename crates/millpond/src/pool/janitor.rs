//! One thread for all pools. It releases idle memory, and tells `millpond why` their figures.
//!
//! It ends with the last pool, and before the process's exit tears down any driver.

use std::any::TypeId;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::shared::Shared;
use super::timeline::Tick;
use crate::backend::Backend;
use crate::tracer;

const REPORT_EVERY: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Called now and then. It says how soon to call again, or `None` once its pool has gone.
type Chore = Box<dyn FnMut() -> Option<Duration> + Send>;

struct Staff {
    new_chores: Vec<Chore>,
    backends: Vec<TypeId>,
    thread: Option<JoinHandle<()>>,
    is_working: bool,
    is_exiting: bool,
}

static STAFF: Mutex<Staff> = Mutex::new(Staff {
    new_chores: Vec::new(),
    backends: Vec::new(),
    thread: None,
    is_working: false,
    is_exiting: false,
});
static NEWS: Condvar = Condvar::new();
/// A forked child has no janitor, and may have inherited the lock as held.
static EMPLOYER: AtomicU32 = AtomicU32::new(0);

thread_local!(static IS_JANITOR: Cell<bool> = const { Cell::new(false) });

unsafe extern "C" {
    safe fn atexit(run: extern "C" fn()) -> std::ffi::c_int;
}

fn staff() -> Option<MutexGuard<'static, Staff>> {
    let (own, employer) = (std::process::id(), EMPLOYER.load(Relaxed));
    (own == employer).then(|| STAFF.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn employ<B: Backend>(pool: &Arc<Shared<B>>, idle: Duration) {
    if idle == Duration::MAX && tracer::find().is_none() {
        return;
    }
    static FIRST: Once = Once::new();
    FIRST.call_once(|| EMPLOYER.store(std::process::id(), Relaxed));
    let Some(mut staff) = staff().filter(|staff| !staff.is_exiting) else { return };
    // Handlers run in reverse, so ours must be newer than those of each driver.
    if !staff.backends.contains(&TypeId::of::<B>()) {
        staff.backends.push(TypeId::of::<B>());
        atexit(dismiss);
    }
    staff.new_chores.push(chore(Arc::downgrade(pool), idle));
    NEWS.notify_all();
    if !staff.is_working {
        let ended = staff.thread.take();
        // Without a thread the pool still works, within its budget.
        staff.thread = std::thread::Builder::new().name("millpond-pools".into()).spawn(work).ok();
        staff.is_working = staff.thread.is_some();
        drop(staff);
        let _ = ended.map(JoinHandle::join);
    }
}

fn chore<B: Backend>(pool: Weak<Shared<B>>, idle: Duration) -> Chore {
    let (mut since, mut tick_then) = (Instant::now(), Tick::START);
    let reporter = tracer::PoolReporter::new();
    Box::new(move || {
        let pool = pool.upgrade()?;
        // The program's next call reports a failure.
        let _ = pool.poll();
        if since.elapsed() >= idle {
            let _ = pool.release_older(tick_then);
            (since, tick_then) = (Instant::now(), pool.lock().now);
        }
        let Some(reporter) = &reporter else { return Some(idle.saturating_sub(since.elapsed())) };
        let (began, stats) = (Instant::now(), pool.lock().stats());
        reporter.report(&pool.properties.name, &stats);
        Some(REPORT_EVERY.max(began.elapsed() * 100))
    })
}

fn work() {
    IS_JANITOR.set(true);
    let (mut chores, mut pause) = (Vec::new(), Duration::ZERO);
    while let Some(staff) = staff() {
        let is_quiet = |staff: &mut Staff| staff.new_chores.is_empty() && !staff.is_exiting;
        let (mut staff, _) =
            NEWS.wait_timeout_while(staff, pause, is_quiet).unwrap_or_else(PoisonError::into_inner);
        chores.append(&mut staff.new_chores);
        if chores.is_empty() || staff.is_exiting {
            staff.is_working = false;
            return;
        }
        drop(staff);
        pause = LONGEST_PAUSE;
        chores.retain_mut(|chore| {
            // One back end's panic must not end the care of the others.
            let next = catch_unwind(AssertUnwindSafe(chore)).ok().flatten();
            next.inspect(|&next| pause = pause.min(next).max(Duration::from_millis(1))).is_some()
        });
    }
}

extern "C" fn dismiss() {
    let Some(mut staff) = staff() else { return };
    staff.is_exiting = true;
    let thread = staff.thread.take();
    NEWS.notify_all();
    drop(staff);
    // On Windows the thread may have been ended already, by force.
    if let Some(thread) = thread.filter(|_| cfg!(unix) && !IS_JANITOR.get()) {
        let _ = thread.join();
    }
}
