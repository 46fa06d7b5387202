//! Small objects are mimalloc's, in arenas that we map. It tells us of each 64 KiB slice that it
//! starts or stops using, so the slices count toward the limit and go back by our rules.

use std::ffi::{c_int, c_long, c_ulonglong, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use libmimalloc_sys as mi;

use super::gate::{self, Need, Supply};
use super::{HEAP, keeper, process};
use crate::os::process::keeping_errno;
use crate::os::{self, FRAME, GIB, Home, KIB, MIB, MapError, Os, Pages, Sparse};
use crate::placement::{Offset, Span};

const SLICE: usize = 64 * KIB;
/// mimalloc's rules for an arena: its alignment, the unit of its size, and the largest.
const ARENA_ALIGN: usize = 256 * MIB;
const ARENA_UNIT: usize = 32 * MIB;
const LARGEST_ARENA: usize = 16 * GIB;
/// When addresses run out, a few arenas are mapped only this far, and refuse to be used beyond.
const SCRAP: usize = 4 * MIB;
const MOST_SCRAPS: usize = 8;
/// Free slices for the calls that were already past the gate when it closed, one each.
const MARGIN: usize = 24 * MIB;

/// A heap below this size keeps its free slices, and never needs the keeper.
const MODEST: usize = 16 * MIB;
/// Huge pages cost some 8 MiB. They come with size, or once allocation dominates the program: so
/// many heartbeats, each a thousand visits to mimalloc's slow path, in so little time.
const HUGE_FROM: usize = 32 * MIB;
const BUSY_HEARTBEATS: usize = 16;
const BUSY_WITHIN_MS: usize = 100;
/// Growth is reported to the large heap in steps of this size.
const GROWTH_STEP: usize = 4 * MIB;
/// Without the keeper, slices are returned as they are freed. After this much it is called in.
const RETURNED_AT_ONCE: usize = MIB;
const NEVER_MS: c_long = 1 << 30;

/// A word for each frame: a bit for each slice in use, and `SPLIT`.
static FRAMES: Sparse<{ Home::MAX_SMALL / FRAME / 4096 }, 4096> = Sparse::new();
const ALL_SLICES: u64 = u32::MAX as u64;
/// Part of the frame was returned, so it is advised small.
const SPLIT: u64 = 1 << 32;

static ZONE: OnceLock<Span> = OnceLock::new();
static ARENAS: Mutex<Arenas> = Mutex::new(Arenas { used: 0, scraps: 0, first: None, huge: false });
static CAPACITY: AtomicUsize = AtomicUsize::new(0);
static HEARTBEATS: AtomicUsize = AtomicUsize::new(0);
static HEARTBEATS_TIMED_MS: AtomicUsize = AtomicUsize::new(0);
static BUSY: AtomicBool = AtomicBool::new(false);
static GROWTH: AtomicUsize = AtomicUsize::new(0);
static RELEASED: AtomicUsize = AtomicUsize::new(0);
static RELEASED_WITHOUT_KEEPER: AtomicUsize = AtomicUsize::new(0);
static REFUSED: AtomicUsize = AtomicUsize::new(0);
static RETURNS_AT_ONCE: AtomicBool = AtomicBool::new(false);

pub struct Arenas {
    /// How much of the zone has been handed out.
    used: usize,
    scraps: usize,
    /// The arena that starts with small pages.
    first: Option<Span>,
    huge: bool,
}

pub fn start(zone: Span) {
    ZONE.get_or_init(|| zone);
    // SAFETY: these calls have no preconditions, and the hooks live as long as mimalloc does.
    unsafe {
        mi::mi_process_init();
        mi::mi_option_set(mi::mi_option_disallow_os_alloc, 1);
        mi::mi_option_set(mi::mi_option_page_commit_on_demand, 0);
        mi::mi_option_set(mi::mi_option_arena_purge_min_size, (SLICE / KIB) as c_long);
        mi::mi_option_set(mi::mi_option_arena_purge_mult, 1);
        mi::mi_option_set(mi::mi_option_purge_delay, NEVER_MS);
        mi::mi_register_deferred_free(Some(on_heartbeat), ptr::null_mut());
        mi::mi_register_error(Some(on_error), ptr::null_mut());
    }
}

/// Empty until [`start`].
pub fn zone() -> Span {
    ZONE.get().copied().unwrap_or_default()
}

pub fn lock() -> MutexGuard<'static, Arenas> {
    ARENAS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Rises while the program allocates small objects.
pub fn activity() -> usize {
    HEARTBEATS.load(Relaxed)
}

pub fn released() -> usize {
    RELEASED.load(Relaxed)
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

/// Does what the hooks asked for. Everyone waits here while an arena is being added.
pub fn look_after() {
    let mut arenas = lock();
    if is_running_out() {
        arenas.add(ARENA_UNIT);
    }
    let busy = HEAP.ledger.small() > HUGE_FROM || BUSY.load(Relaxed);
    let promoted = if busy && !arenas.huge { arenas.first } else { None };
    arenas.huge |= busy;
    drop(arenas);
    if let Some(arena) = promoted.filter(|_| HEAP.os.has_huge_pages()) {
        HEAP.os.advise(arena, Pages::Huge);
        let in_use = |frame: &Span| slices_in_use(*frame) != 0;
        arena.pieces(FRAME).filter(in_use).for_each(|frame| HEAP.os.collapse(frame));
    }
    HEAP.make_room(GROWTH.swap(0, Relaxed));
    HEAP.fit_cache_under_limit();
    choose_when_to_return();
}

/// Adds an arena after mimalloc found no place for a page. False if that would not help.
pub fn grow() -> bool {
    let mut arenas = lock();
    let least = if arenas.scraps < MOST_SCRAPS { SCRAP } else { ARENA_UNIT };
    HEAP.ledger.room() >= SCRAP && arenas.add(least)
}

/// Free slices may wait for reuse only if there are few, or if the keeper will come for them.
pub fn choose_when_to_return() {
    loop {
        let wanted = || !is_modest() && !keeper::is_running();
        let at_once = wanted();
        RETURNS_AT_ONCE.store(at_once, Relaxed);
        // SAFETY: options are atomic words, which mimalloc reads anew each time.
        unsafe { mi::mi_option_set(mi::mi_option_purge_delay, if at_once { 0 } else { NEVER_MS }) };
        // The keeper may have come or gone meanwhile, and set the option before us.
        if at_once == wanted() {
            return;
        }
    }
}

pub fn supply() -> Supply {
    if is_running_out() {
        Supply::RunningOut
    } else if HEAP.ledger.limit().is_some() || os::process::has_address_limit() {
        Supply::Limited
    } else {
        Supply::Unlimited
    }
}

fn is_running_out() -> bool {
    HEAP.ledger.small() + MARGIN > CAPACITY.load(Relaxed)
}

impl Arenas {
    /// Maps at least `least` bytes, and no more than that unless a whole unit can be had.
    fn add(&mut self, least: usize) -> bool {
        const ATTEMPTS: usize = 64;
        let units = if os::process::has_address_limit() { 1 } else { 2 };
        let wanted = (CAPACITY.load(Relaxed) / 4).clamp(units * ARENA_UNIT, LARGEST_ARENA);
        let (mut len, mut trimmed) = (wanted / ARENA_UNIT * ARENA_UNIT, false);
        for _ in 0..ATTEMPTS {
            let arena = Span::at(zone().start + self.used, len);
            if !zone().contains(arena) {
                return false;
            }
            match HEAP.os.map(arena) {
                Ok(()) => return self.adopt(arena),
                Err(MapError::Occupied) => self.used += len.next_multiple_of(ARENA_ALIGN),
                Err(MapError::NoMemory) if !trimmed => {
                    HEAP.trim();
                    trimmed = true;
                }
                Err(MapError::NoMemory) if len == least => return false,
                Err(MapError::NoMemory) => len = (len / 2 / ARENA_UNIT * ARENA_UNIT).max(least),
            }
        }
        false
    }

    fn adopt(&mut self, arena: Span) -> bool {
        let huge = self.first.is_some() && HEAP.os.has_huge_pages();
        HEAP.os.advise(arena, if huge { Pages::Huge } else { Pages::Small });
        let start = ptr::with_exposed_provenance_mut(arena.start.0);
        let (committed, pinned, zero, any_node, exclusive) = (false, false, true, -1, false);
        let (hook, end) =
            (Some(on_commit as mi::mi_commit_fun_t), ptr::without_provenance_mut(arena.end.0));
        // SAFETY: the arena was just mapped, and once mimalloc has it, it is never unmapped.
        let adopted = unsafe {
            mi::mi_manage_memory(
                start,
                arena.len().max(ARENA_UNIT),
                committed,
                pinned,
                zero,
                any_node,
                exclusive,
                hook,
                end,
                ptr::null_mut(),
            )
        };
        if adopted {
            self.first.get_or_insert(arena);
            self.scraps += usize::from(arena.len() < ARENA_UNIT);
            self.used += arena.len().next_multiple_of(ARENA_ALIGN);
            CAPACITY.fetch_add(arena.len(), Relaxed);
        } else {
            HEAP.os.unmap(arena);
        }
        adopted
    }
}

/// The index of the frame that `part` lies in, and the bits of its slices.
fn locate(part: Span) -> (usize, u64) {
    let slices = (1 << (part.len() / SLICE)) - 1;
    ((part.start - zone().start) / FRAME, slices << (part.start.0 % FRAME / SLICE))
}

fn slices_in_use(part: Span) -> usize {
    let (frame, slices) = locate(part);
    FRAMES.get(frame).map_or(0, |word| (word.load(Relaxed) & slices).count_ones() as usize)
}

fn bytes_in_use(span: Span) -> usize {
    span.pieces(FRAME).map(slices_in_use).sum::<usize>() * SLICE
}

/// Runs inside mimalloc, which owns the slices meanwhile and may hold its own locks.
unsafe extern "C" fn on_commit(
    commit: bool,
    start: *mut c_void,
    len: usize,
    is_zero: *mut bool,
    mapped_end: *mut c_void,
) -> bool {
    let span = Span::at(Offset(start.addr()), len).outer(SLICE);
    if span.end.0 > mapped_end.addr() {
        return false;
    }
    // SAFETY: mimalloc passes null or a flag of its own.
    if let Some(is_zero) = unsafe { is_zero.as_mut() } {
        *is_zero = bytes_in_use(span) == 0;
    }
    keeping_errno(|| if commit { start_using(span) } else { stop_using(span) })
}

fn start_using(span: Span) -> bool {
    let added = span.len() - bytes_in_use(span);
    if !span.pieces(FRAME).all(|part| FRAMES.get_or_create(locate(part).0).is_some()) {
        return false;
    }
    if !HEAP.ledger.charge_small(added) {
        REFUSED.store(added, Relaxed);
        gate::request(Need::Small);
        return false;
    }
    HEAP.ledger.note_peak();
    for part in span.pieces(FRAME) {
        let (frame, slices) = locate(part);
        let Some(word) = FRAMES.get(frame) else { continue };
        if word.fetch_or(slices, Relaxed) | slices == ALL_SLICES | SPLIT {
            word.fetch_and(!SPLIT, Relaxed);
            advise(part.outer(FRAME), Pages::Huge);
        }
    }
    if GROWTH.fetch_add(added, Relaxed) + added >= GROWTH_STEP || is_running_out() {
        gate::request(Need::Small);
    }
    true
}

fn stop_using(span: Span) -> bool {
    let removed = bytes_in_use(span);
    if process::is_exiting() || !HEAP.os.discard(span) {
        return false;
    }
    for part in span.pieces(FRAME) {
        let (frame, slices) = locate(part);
        let Some(word) = FRAMES.get(frame) else { continue };
        let left = word.fetch_and(!slices, Relaxed) & !slices;
        if left == SPLIT {
            word.fetch_and(!SPLIT, Relaxed);
            advise(part.outer(FRAME), Pages::Huge);
        } else if left != 0 && left & SPLIT == 0 {
            // Otherwise khugepaged fills it again.
            word.fetch_or(SPLIT, Relaxed);
            advise(part.outer(FRAME), Pages::Small);
        }
    }
    HEAP.ledger.refund_small(removed);
    RELEASED.fetch_add(removed, Relaxed);
    if RETURNS_AT_ONCE.load(Relaxed)
        && RELEASED_WITHOUT_KEEPER.fetch_add(removed, Relaxed) + removed >= RETURNED_AT_ONCE
    {
        RELEASED_WITHOUT_KEEPER.store(0, Relaxed);
        gate::request(Need::Keeper);
    }
    true
}

fn advise(frame: Span, pages: Pages) {
    if HEAP.os.has_huge_pages() && HEAP.may_leave_holes() {
        HEAP.spend_mappings();
        HEAP.os.advise(frame, pages);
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

/// mimalloc gives up only after it has returned its free slices and tried again.
unsafe extern "C" fn on_error(error: c_int, _: *mut c_void) {
    let refused = REFUSED.swap(0, Relaxed);
    if error == libc::ENOMEM && refused > HEAP.ledger.room() {
        process::report_refusal(refused);
    }
}
