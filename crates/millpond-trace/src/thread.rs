//! What each thread keeps. Rust's own thread-locals can call `malloc`; static TLS cannot.

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use millpond_record::wire::{Tally, Totals};

use crate::stack::trail::Trail;
use crate::tables::{TABLES, mix};
use crate::{link, pace};

/// It starts as zeros.
pub struct Thread {
    tally: Cell<Option<Tally<'static>>>,
    /// The index of `tally`.
    taken: Cell<usize>,
    /// It has had its chance of a tally of its own, and now uses the common one.
    shares_tally: Cell<bool>,
    /// Inside the tracer, so that a signal handler's calls pass unseen.
    busy: Cell<bool>,
    /// Inside the call by which Python maps an arena.
    pub taking_arena: Cell<bool>,
    /// The block that is being reported was resized without a copy.
    pub resizing: Cell<bool>,
    /// Inside the allocator's `malloc_usable_size`, where tcmalloc's first call allocates.
    pub measuring: Cell<bool>,
    pub is_main: Cell<bool>,
    random: Cell<u64>,
    /// Stack addresses that are known to be readable.
    pub readable: Cell<(usize, usize)>,
    pub trail: Trail,
    /// For each class, the bytes until the next sample.
    pub left: [Cell<i32>; pace::CLASSES],
    /// For each class, the logarithm of the interval that `left` was drawn from, or zero.
    pub shift: [Cell<u8>; pace::CLASSES],
}

const COMMON_TALLY: usize = 0;

global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    ".balign 64",
    ".globl millpond_thread",
    ".hidden millpond_thread",
    "millpond_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

/// Its destructor gives a thread's tally back.
static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

#[inline(always)]
pub fn current() -> &'static Thread {
    let thread: *const Thread;
    // SAFETY: this is the initial-exec sequence for the variable above. `Thread` is not `Sync`, so
    // the reference stays on the thread that it lives as long as.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, qword ptr fs:0",
            "add {0}, qword ptr [rip + millpond_thread@GOTTPOFF]",
            out(reg) thread,
            options(pure, nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "mrs {0}, tpidr_el0",
            "adrp {1}, :gottprel:millpond_thread",
            "ldr {1}, [{1}, :gottprel_lo12:millpond_thread]",
            "add {0}, {0}, {1}",
            out(reg) thread,
            out(reg) _,
            options(pure, nomem, nostack),
        );
        &*thread
    }
}

pub fn watch_for_ends() {
    unsafe extern "C" fn at_end(_: *mut c_void) {
        let thread = current();
        if thread.tally.take().is_some() {
            TABLES.tally_taken[thread.taken.get()].store(false, Release);
        }
    }
    let mut key = 0;
    // SAFETY: both arguments are valid.
    if unsafe { libc::pthread_key_create(&mut key, Some(at_end)) } == 0 {
        let _ = KEY.set(key);
    }
}

impl Thread {
    #[inline(always)]
    pub fn count(&self, totals: Totals) {
        match self.tally.get().filter(|_| link::is_connected()) {
            Some(tally) => tally.add(totals, true),
            None => self.count_without_tally(totals.calls, totals.bytes, totals.live),
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn count_without_tally(&self, calls: u64, bytes: u64, live: i64) {
        if !link::has_tried() {
            self.enter(link::connect_once);
        }
        if !link::is_connected() {
            return;
        }
        link::ring().tally(COMMON_TALLY).add(Totals { calls, bytes, live }, false);
        // glibc frees a thread's buffers after its destructors have run, so a free takes no tally.
        let Some(&key) = KEY.get().filter(|_| calls > 0) else { return };
        if self.shares_tally.replace(true) {
            return;
        }
        let mut others = TABLES.tally_taken.iter().enumerate().skip(COMMON_TALLY + 1);
        let free = others.find(|(_, taken)| !taken.load(Relaxed) && !taken.swap(true, Acquire));
        if let Some((index, _)) = free {
            self.taken.set(index);
            self.tally.set(Some(link::ring().tally(index)));
            // SAFETY: the key is live, and the value is never read.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        }
    }

    /// After `fork`, when the tables have been cleared.
    pub fn start_again(&self) {
        self.is_main.set(true);
        self.tally.set(None);
        self.shares_tally.set(false);
    }

    /// Does `work` unless the thread is in the tracer already, and keeps `errno`.
    #[inline]
    pub fn enter(&self, work: impl FnOnce()) {
        if self.busy.replace(true) {
            return;
        }
        // SAFETY: libc gives each thread a place for `errno`.
        unsafe {
            let errno = libc::__errno_location();
            let saved = *errno;
            work();
            *errno = saved;
        }
        self.busy.set(false);
    }

    pub fn random_below(&self, bound: u32) -> u32 {
        self.random.set(self.random.get().wrapping_add(0xa076_1d64_78bd_642f));
        let seed = std::ptr::from_ref(self).addr() as u64 ^ link::now_ms() << 40;
        (((mix(seed, self.random.get()) >> 32) * u64::from(bound)) >> 32) as u32
    }
}
