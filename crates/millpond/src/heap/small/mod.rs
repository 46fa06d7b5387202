//! Small objects are mimalloc's, in arenas that we map. It tells us of each 64 KiB slice that it
//! starts or stops using, so the slices count toward the limit and go back by our rules.

mod arenas;
mod slices;

use std::ffi::{c_long, c_ulonglong, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub use arenas::{Arenas, capacity, grow_beyond, lock};
use libmimalloc_sys as mi;
pub use slices::released;

use super::gate::{self, Need};
use super::{HEAP, keeper};
use crate::os::{KIB, MIB, Os};
use crate::placement::Span;

const SLICE: usize = 64 * KIB;
/// A heap below this size keeps its free slices, and never needs the keeper.
const MODEST: usize = 16 * MIB;
/// Huge pages cost some 8 MiB. They come with size, or once allocation dominates the program: so
/// many heartbeats, each a thousand visits to mimalloc's slow path, in so little time.
const HUGE_FROM: usize = 32 * MIB;
const BUSY_HEARTBEATS: usize = 16;
const BUSY_WITHIN_MS: usize = 100;
const NEVER_MS: c_long = 1 << 30;

static ZONE: OnceLock<Span> = OnceLock::new();
static HEARTBEATS: AtomicUsize = AtomicUsize::new(0);
static HEARTBEATS_TIMED_MS: AtomicUsize = AtomicUsize::new(0);
static BUSY: AtomicBool = AtomicBool::new(false);

pub fn start(zone: Span) {
    ZONE.get_or_init(|| zone);
    // SAFETY: these calls have no preconditions, and the hooks live as long as mimalloc does.
    unsafe {
        // Its variables could otherwise put objects outside our arenas, or refuse them all.
        mi::mi_option_set(mi::mi_option_reserve_os_memory, 0);
        mi::mi_option_set(mi::mi_option_reserve_huge_os_pages, 0);
        mi::mi_option_set(mi::mi_option_disallow_arena_alloc, 0);
        mi::mi_process_init();
        mi::mi_option_set(mi::mi_option_disallow_os_alloc, 1);
        mi::mi_option_set(mi::mi_option_page_commit_on_demand, 0);
        mi::mi_option_set(mi::mi_option_arena_purge_min_size, (SLICE / KIB) as c_long);
        mi::mi_option_set(mi::mi_option_arena_purge_mult, 1);
        mi::mi_option_set(mi::mi_option_purge_delay, NEVER_MS);
        mi::mi_register_deferred_free(Some(on_heartbeat), ptr::null_mut());
        mi::mi_register_error(Some(slices::on_error), ptr::null_mut());
    }
}

/// Empty until [`start`].
pub fn zone() -> Span {
    ZONE.get().copied().unwrap_or_default()
}

/// Rises while the program allocates small objects.
pub fn activity() -> usize {
    HEARTBEATS.load(Relaxed)
}

pub fn is_modest() -> bool {
    HEAP.ledger.small() <= MODEST
}

/// Returns the slices that no object uses.
pub fn purge() {
    // SAFETY: no preconditions.
    unsafe { mi::mi_arenas_purge() }
}

/// Like [`purge`], but first frees the empty pages that the calling thread keeps at hand.
pub fn collect() {
    // SAFETY: no preconditions.
    unsafe { mi::mi_collect(true) }
    purge();
}

/// Does what the hooks asked for.
pub fn look_after() {
    arenas::top_up(HEAP.ledger.small() > HUGE_FROM || BUSY.load(Relaxed));
    HEAP.make_room(slices::take_growth());
    HEAP.fit_cache_under_limit();
    choose_when_to_return();
}

/// Free slices may wait for reuse only if there are few, or if the keeper will come for them.
pub fn choose_when_to_return() {
    loop {
        let wanted = || !is_modest() && !keeper::is_running();
        let at_once = wanted();
        slices::RETURNED_AS_FREED.store(at_once, Relaxed);
        // SAFETY: options are atomic words, which mimalloc reads anew each time.
        unsafe { mi::mi_option_set(mi::mi_option_purge_delay, if at_once { 0 } else { NEVER_MS }) };
        // The keeper may have come or gone meanwhile, and set the option before us.
        if at_once == wanted() {
            return;
        }
    }
}

unsafe extern "C" fn on_heartbeat(_: bool, _: c_ulonglong, _: *mut c_void) {
    if HEARTBEATS.fetch_add(1, Relaxed).is_multiple_of(BUSY_HEARTBEATS) && !BUSY.load(Relaxed) {
        let now = HEAP.os.now().as_millis() as usize;
        if now < HEARTBEATS_TIMED_MS.swap(now, Relaxed) + BUSY_WITHIN_MS {
            BUSY.store(true, Relaxed);
            gate::request(Need::Small);
        }
    }
}
