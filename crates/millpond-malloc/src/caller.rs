//! Tells the dynamic loader's calls from the program's, by the return address.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use millpond::raw::Caller;

/// Until the constructor has run, every call is the loader's.
static LOADER_START: AtomicUsize = AtomicUsize::new(0);
static LOADER_LEN: AtomicUsize = AtomicUsize::new(usize::MAX);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ReturnAddress(usize);

impl ReturnAddress {
    pub fn caller(self) -> Caller {
        let inside = self.0.wrapping_sub(LOADER_START.load(Relaxed)) < LOADER_LEN.load(Relaxed);
        if inside { Caller::Loader } else { Caller::Program }
    }
}

/// The start of `struct r_debug` in `link.h`. Unlike `AT_BASE`, it also knows a loader that was
/// run as a command.
#[repr(C)]
struct LoaderState {
    _before: [usize; 4],
    base: *const libc::Elf64_Ehdr,
}

pub fn find_loader() {
    // SAFETY: glibc's loader defines the symbol. Its base is its ELF header, with its program
    // headers mapped too.
    let (start, segments) = unsafe {
        let state = libc::dlsym(libc::RTLD_NEXT, c"_r_debug".as_ptr()).cast::<LoaderState>();
        let start = state.as_ref().map_or(std::ptr::null(), |state| state.base);
        let segments = start.as_ref().map_or(&[][..], |header| {
            let first = start.byte_add(header.e_phoff as usize).cast::<libc::Elf64_Phdr>();
            std::slice::from_raw_parts(first, header.e_phnum.into())
        });
        (start.addr(), segments)
    };
    let len = segments.iter().map(|segment| segment.p_vaddr + segment.p_memsz).max();
    LOADER_START.store(start, Relaxed);
    LOADER_LEN.store(len.unwrap_or(0) as usize, Relaxed);
}

/// Defines `$name`, which takes two words and jumps to `$target` with its own return address as a
/// third. Called last in an exported function, which the optimiser makes a jump, that is the
/// address in the exported function's caller; `the_loader_may_free_large_blocks` tests it.
macro_rules! passing_return_address {
    ($name:ident($($type:ty),*) $(-> $result:ty)? => $target:ident) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name($(_: $type),*) $(-> $result)? {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym $target);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x2, x30", "b {}", sym $target);
        }
    };
}
pub(crate) use passing_return_address;
