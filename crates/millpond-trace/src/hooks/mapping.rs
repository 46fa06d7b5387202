//! `mmap` and its relatives. A system call dwarfs a stack, so every one is recorded.

use std::ffi::{c_int, c_void};

use millpond_interpose::symbols;
use millpond_record::wire::{Event, Owner, StackKey};

use crate::{link, stack, thread};

type Address = *mut c_void;

symbols! {
    fn look_up_symbols;
    MMAP = Next(c"mmap"): unsafe extern "C" fn(Address, usize, c_int, c_int, c_int, i64) -> Address;
    MUNMAP = Next(c"munmap"): unsafe extern "C" fn(Address, usize) -> c_int;
    MREMAP = Next(c"mremap"): unsafe extern "C" fn(Address, usize, usize, c_int, ...) -> Address;
    DLCLOSE = Next(c"dlclose"): unsafe extern "C-unwind" fn(*mut c_void) -> c_int;
}

fn mapped(start: Address, len: usize, program: fn(StackKey) -> Owner) -> Address {
    if start != libc::MAP_FAILED {
        thread::current().enter(|| {
            link::connect_once();
            if link::is_connected() {
                let allocator =
                    thread::current().taking_arena.get() || stack::is_called_by_allocator();
                let owner = if allocator { Owner::Allocator } else { program(stack::here()) };
                link::send(&Event::Mapped { start: start.addr() as u64, len: len as u64, owner });
            }
        });
    }
    start
}

fn unmapping(start: Address, len: usize) {
    let event = Event::Unmapping { start: start.addr() as u64, len: len as u64 };
    thread::current().enter(|| link::send(&event));
}

// An allocator maps memory inside `malloc`, where `dlsym` could wait for the loader's lock. Until
// the constructor has looked the next functions up, these make the system calls themselves.

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    hint: Address,
    len: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Address {
    // SAFETY: the caller's own call, passed on.
    let start = unsafe {
        match MMAP.known() {
            Some(next) => next(hint, len, protection, flags, file, offset),
            None => {
                let [protection, flags, file] = [protection, flags, file].map(i64::from);
                libc::syscall(libc::SYS_mmap, hint, len, protection, flags, file, offset) as _
            }
        }
    };
    let is_own = flags & libc::MAP_ANONYMOUS != 0 && flags & libc::MAP_SHARED == 0;
    mapped(start, len, if is_own { Owner::Program } else { Owner::File })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    hint: Address,
    len: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Address {
    // SAFETY: the two are one function on 64-bit systems.
    unsafe { mmap(hint, len, protection, flags, file, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: Address, len: usize) -> c_int {
    unmapping(start, len);
    // SAFETY: the caller's own call, passed on.
    unsafe {
        match MUNMAP.known() {
            Some(next) => next(start, len),
            None => libc::syscall(libc::SYS_munmap, start, len) as _,
        }
    }
}

/// C passes the optional fifth argument in the same register as a declared one.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: Address,
    old_len: usize,
    len: usize,
    flags: c_int,
    target: Address,
) -> Address {
    let target = if flags & !libc::MREMAP_MAYMOVE == 0 { std::ptr::null_mut() } else { target };
    let leaves = flags & libc::MREMAP_DONTUNMAP == 0;
    if leaves {
        unmapping(old, old_len);
    }
    // SAFETY: the caller's own call, passed on.
    let start = unsafe {
        match MREMAP.known() {
            Some(next) => next(old, old_len, len, flags, target),
            None => {
                libc::syscall(libc::SYS_mremap, old, old_len, len, i64::from(flags), target) as _
            }
        }
    };
    if start == libc::MAP_FAILED && leaves {
        mapped(old, old_len, Owner::Program);
    }
    mapped(start, len, Owner::Program)
}

/// Another library may now come to lie at this one's addresses.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dlclose(library: *mut c_void) -> c_int {
    // SAFETY: the caller's own call, passed on.
    let result = unsafe { DLCLOSE.get()(library) };
    stack::modules::forget_if_unloaded();
    result
}
