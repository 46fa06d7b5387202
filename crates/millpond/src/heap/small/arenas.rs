//! The address ranges that mimalloc may use.

use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use libmimalloc_sys as mi;

use super::slices::on_commit;
use super::zone;
use crate::heap::HEAP;
use crate::os::{self, FRAME, GIB, MIB, MapError, Os, Pages};
use crate::placement::Span;

/// mimalloc's rules for an arena: its alignment, the unit of its size, and the largest.
const ARENA_ALIGN: usize = 256 * MIB;
const ARENA_UNIT: usize = 32 * MIB;
const LARGEST_ARENA: usize = 16 * GIB;
/// When addresses run out, a few arenas are mapped only this far, and refuse to be used beyond.
const SCRAP: usize = 4 * MIB;
const MOST_SCRAPS: usize = 8;
/// Arenas are added this far ahead, since mimalloc returns all its free slices when it finds none.
const MARGIN: usize = 24 * MIB;

static ARENAS: Mutex<Arenas> = Mutex::new(Arenas { used: 0, scraps: 0, first: None, huge: false });
static CAPACITY: AtomicUsize = AtomicUsize::new(0);

pub struct Arenas {
    /// How much of the zone has been handed out.
    used: usize,
    scraps: usize,
    /// The arena that starts with small pages.
    first: Option<Span>,
    huge: bool,
}

pub fn lock() -> MutexGuard<'static, Arenas> {
    ARENAS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the margin, and gives the first arena huge pages once `huge` is true. Everyone waits here
/// while an arena is being added.
pub fn top_up(huge: bool) {
    let mut arenas = lock();
    if is_running_out() {
        arenas.add(ARENA_UNIT);
    }
    let promoted = if huge && !arenas.huge { arenas.first } else { None };
    arenas.huge |= huge;
    drop(arenas);
    if let Some(arena) = promoted.filter(|_| HEAP.os.has_huge_pages()) {
        HEAP.os.advise(arena, Pages::Huge);
        let in_use = |frame: &Span| HEAP.os.present(*frame) >= FRAME / 8;
        arena.pieces(FRAME).filter(in_use).for_each(|frame| HEAP.os.collapse(frame));
    }
}

pub fn capacity() -> usize {
    CAPACITY.load(Acquire)
}

/// mimalloc found no place for a page in arenas of this capacity. False if more cannot help.
pub fn grow_beyond(full: usize) -> bool {
    let mut arenas = lock();
    let least = if arenas.scraps < MOST_SCRAPS { SCRAP } else { ARENA_UNIT };
    // Hundreds of threads may have failed together, and one arena serves them all.
    capacity() > full || HEAP.ledger.room() >= SCRAP && arenas.add(least)
}

pub fn is_running_out() -> bool {
    HEAP.ledger.small() + MARGIN > capacity()
}

impl Arenas {
    /// Maps at least `least` bytes, and no more than that unless a whole unit can be had.
    fn add(&mut self, least: usize) -> bool {
        const ATTEMPTS: usize = 64;
        let units = if os::process::has_address_limit() { 1 } else { 2 };
        let wanted = (capacity() / 4).clamp(units * ARENA_UNIT, LARGEST_ARENA);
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
            CAPACITY.fetch_add(arena.len(), Release);
        } else {
            HEAP.os.unmap(arena);
        }
        adopted
    }
}
