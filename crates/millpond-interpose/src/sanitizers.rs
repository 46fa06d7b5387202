//! A sanitizer must be first to define `malloc`, and fails at its start if we are. A sanitized child
//! that has inherited our preload therefore starts again without it.
//!
//! The only code of ours that runs before a sanitizer's is an indirect function's resolver, while
//! the loader relocates us. Nothing else has run by then, and libc cannot be called yet.

use std::arch::{asm, global_asm};
use std::mem::MaybeUninit;

macro_rules! resolver {
    ($jump:literal) => {
        global_asm!(
            ".weak __asan_init, __hwasan_init, __lsan_init, __msan_init, __tsan_init",
            ".pushsection .data.rel.ro.millpond_sanitizers,\"aw\"",
            ".balign 8",
            ".globl millpond_sanitizers, millpond_resolver",
            ".hidden millpond_sanitizers, millpond_resolver",
            "millpond_sanitizers: .quad __asan_init, __hwasan_init, __lsan_init, __msan_init, __tsan_init",
            ".popsection",
            ".text",
            ".type millpond_resolver, %gnu_indirect_function",
            concat!("millpond_resolver: ", $jump, " {resolve}"),
            resolve = sym resolve,
        );
    };
}

#[cfg(target_arch = "x86_64")]
resolver!("jmp");
#[cfg(target_arch = "aarch64")]
resolver!("b");

unsafe extern "C" {
    static millpond_sanitizers: [usize; 5];
    fn millpond_resolver();
    /// Points to the count of arguments, which they and the variables follow.
    static __libc_stack_end: *const *mut u8;
}

#[used]
#[unsafe(link_section = ".init_array")]
static RESOLVED_AT_LOAD: unsafe extern "C" fn() = millpond_resolver;

extern "C" fn resolve() -> extern "C" fn() {
    extern "C" fn nothing() {}
    // SAFETY: the loader has filled the table, and the kernel has laid out the stack. Reads are
    // volatile so that no loop becomes a call to libc.
    unsafe {
        let table = (&raw const millpond_sanitizers).cast::<usize>();
        if (0..5).any(|index| table.add(index).read_volatile() != 0) {
            let arguments = __libc_stack_end.add(1);
            let variables = arguments.add(__libc_stack_end.read().addr() + 1);
            let all = (0..).map(|index| variables.add(index).read_volatile());
            let mut preloads = all
                .take_while(|text| !text.is_null())
                .filter(|&text| starts_with(text, b"LD_PRELOAD="));
            if preloads.any(|text| blank_our_entries(text.add(b"LD_PRELOAD=".len()))) {
                start_again(arguments, variables);
            }
        }
    }
    nothing
}

/// # Safety
/// `text` is a C string.
unsafe fn starts_with(text: *const u8, start: &[u8]) -> bool {
    // SAFETY: it stops at the first difference, so at the zero at the latest.
    (0..start.len()).all(|index| unsafe { text.add(index).read_volatile() } == start[index])
}

/// # Safety
/// `list` is a writable C string.
unsafe fn blank_our_entries(list: *mut u8) -> bool {
    let (mut entry, mut is_ours, mut found) = (0, false, false);
    for index in 0.. {
        // SAFETY: the loop ends at the zero.
        unsafe {
            let byte = list.add(index).read_volatile();
            if index == entry || list.add(index - 1).read_volatile() == b'/' {
                is_ours = starts_with(list.add(index), b"libmillpond");
            }
            if matches!(byte, 0 | b':' | b' ') {
                (entry..index).filter(|_| is_ours).for_each(|at| list.add(at).write_volatile(b' '));
                (found, entry) = (found || is_ours, index + 1);
            }
            if byte == 0 {
                break;
            }
        }
    }
    found
}

/// # Safety
/// Both are lists of C strings that end in null.
#[inline(never)]
unsafe fn start_again(arguments: *const *mut u8, variables: *const *mut u8) {
    const LONGEST: usize = 4096;
    let mut path = MaybeUninit::<[u8; LONGEST + 1]>::uninit();
    let path = path.as_mut_ptr().cast::<u8>();
    // By its real path, which names the process.
    let link =
        [libc::AT_FDCWD as usize, c"/proc/self/exe".as_ptr() as usize, path as usize, LONGEST];
    // SAFETY: the buffer has room for the link and a zero.
    unsafe {
        let len = system_call(libc::SYS_readlinkat, link);
        if len <= LONGEST {
            path.add(len).write(0);
            system_call(
                libc::SYS_execve,
                [path as usize, arguments as usize, variables as usize, 0],
            );
        }
    }
}

/// # Safety
/// That of the call.
#[inline(always)]
unsafe fn system_call(number: libc::c_long, [a, b, c, d]: [usize; 4]) -> usize {
    let result;
    // SAFETY: the kernel's calling convention.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number as usize => result, in("rdi") a, in("rsi") b,
            in("rdx") c, in("r10") d, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, options(nostack));
    }
    result
}
