//! The allocator that the program would use without us.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use millpond_interpose::symbols;

use crate::stack::modules::{self, Module};
use crate::thread;

symbols! {
    fn look_up_symbols;
    pub CALLOC = Next(c"calloc"): unsafe extern "C" fn(usize, usize) -> *mut u8;
    pub REALLOC = Next(c"realloc"): unsafe extern "C" fn(*mut u8, usize) -> *mut u8;
    pub FREE = Next(c"free"): unsafe extern "C" fn(*mut u8);
    pub MEMALIGN = Next(c"memalign"): unsafe extern "C" fn(usize, usize) -> *mut u8;
    pub ALIGNED_ALLOC = Next(c"aligned_alloc"): unsafe extern "C" fn(usize, usize) -> *mut u8;
    pub POSIX_MEMALIGN = Next(c"posix_memalign"): unsafe extern "C" fn(*mut *mut u8, usize, usize) -> c_int;
    pub VALLOC = Next(c"valloc"): unsafe extern "C" fn(usize) -> *mut u8;
    pub PVALLOC = Next(c"pvalloc"): unsafe extern "C" fn(usize) -> *mut u8;
    USABLE_SIZE = Next(c"malloc_usable_size"): unsafe extern "C" fn(*mut u8) -> usize;
    pub MALLOC = Next(c"malloc"): unsafe extern "C" fn(usize) -> *mut u8;
}

const UNKNOWN: u8 = 0;
const GLIBC: u8 = 1;
const ANSWERS: u8 = 2;
/// It has no `malloc_usable_size`, and glibc's would misread its blocks.
const SILENT: u8 = 3;

static KIND: AtomicU8 = AtomicU8::new(UNKNOWN);
static MODULE: OnceLock<Module> = OnceLock::new();

/// False only inside the search, where glibc before 2.34 allocates, and can do without.
#[inline(always)]
pub fn is_ready() -> bool {
    KIND.load(Acquire) != UNKNOWN || find()
}

/// The first allocation comes before any thread is started.
#[cold]
#[inline(never)]
extern "C" fn find() -> bool {
    static SEARCHING: AtomicBool = AtomicBool::new(false);
    if SEARCHING.swap(true, Relaxed) {
        return false;
    }
    look_up_symbols();
    let module = modules::search(MALLOC.get() as usize);
    let defines = |function| module.as_ref().is_some_and(|module| module.range.contains(&function));
    let kind = if defines(libc::gnu_get_libc_version as *const () as usize) {
        GLIBC
    } else if defines(USABLE_SIZE.get() as usize) {
        ANSWERS
    } else {
        SILENT
    };
    if let Some(module) = module {
        let _ = MODULE.set(module);
    }
    KIND.store(kind, Release);
    true
}

pub fn path() -> &'static [u8] {
    MODULE.get().map_or(b"", |module| module.path.to_bytes())
}

/// Whether the instruction at `address` is the allocator's. glibc's own calls never reach a hook.
pub fn is_caller(address: usize) -> bool {
    KIND.load(Relaxed) != GLIBC
        && MODULE.get().is_some_and(|module| module.range.contains(&address))
}

/// What a block takes from its allocator.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// Zero if the allocator cannot say.
    pub size: usize,
    pub own_mapping: bool,
}

/// # Safety
/// `block` is live, and from this allocator.
#[inline(always)]
pub unsafe fn footprint(block: *mut u8) -> Footprint {
    const IS_MAPPED: usize = 2;
    const FLAGS: usize = 7;
    match KIND.load(Relaxed) {
        GLIBC => {
            // SAFETY: glibc keeps a chunk's size and flags in the word before it.
            let header = unsafe { block.cast::<usize>().sub(1).read_volatile() };
            Footprint { size: header & !FLAGS, own_mapping: header & IS_MAPPED != 0 }
        }
        ANSWERS if !thread::current().measuring.replace(true) => {
            // SAFETY: the caller's promise.
            let size = unsafe { USABLE_SIZE.get()(block) };
            thread::current().measuring.set(false);
            Footprint { size, own_mapping: false }
        }
        _ => Footprint { size: 0, own_mapping: false },
    }
}
