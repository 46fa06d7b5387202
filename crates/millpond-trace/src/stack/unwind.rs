//! Walks the native stack without frame pointers, and never reads an address that could fault.

use std::arch::asm;
use std::ops::Range;

use super::rules;
use crate::thread::{self, Thread};

/// No page is smaller.
const PAGE: usize = 4096;
const ROOM: usize = 10 << 10;
/// A longer step than this is taken for a wrong table.
const MAX_FRAME: usize = 8 << 20;
/// Above this, AArch64 keeps a signature in return addresses.
const ADDRESS_MASK: usize = (1 << 48) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step {
    /// Inside the calling instruction.
    pub address: usize,
    /// Where on the stack the return address lies.
    pub slot: usize,
}

/// A part of the stack that this thread is running on.
pub struct Readable(Range<usize>);

#[inline(always)]
pub fn readable() -> Readable {
    let local = 0u8;
    let stack = std::hint::black_box(&raw const local).addr();
    Readable(stack..readable_from(thread::current(), stack))
}

/// Whether the stack has room for the tracer's deepest calls, as far as its guard page shows.
#[inline(always)]
pub fn has_room() -> bool {
    #[cold]
    fn probe(thread: &Thread, wanted: usize) -> bool {
        let (mut start, end) = thread.readable.get();
        while start > wanted && is_readable(start - PAGE) {
            start -= PAGE;
        }
        thread.readable.set((start, end));
        start <= wanted
    }
    let (thread, wanted) = (thread::current(), readable().0.start.saturating_sub(ROOM));
    thread.readable.get().0 <= wanted || probe(thread, wanted)
}

impl Step {
    #[inline(always)]
    pub fn is_still_there(self, readable: &Readable) -> bool {
        let slot = std::ptr::with_exposed_provenance::<usize>(self.slot);
        // SAFETY: the word is readable, and `walk` has checked its alignment.
        readable.0.contains(&self.slot)
            && unsafe { slot.read_volatile() } & ADDRESS_MASK == self.address + 1
    }
}

/// Gives `visit` each call outside this library, while it says to.
#[inline(always)]
pub fn walk(mut visit: impl FnMut(Step) -> bool) {
    let (mut address, mut stack, mut frame): (usize, usize, usize);
    // SAFETY: it only copies registers. The outputs are named, so none is the frame pointer.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
            out("rax") address, out("rcx") stack, out("rdx") frame, options(nomem));
        #[cfg(target_arch = "aarch64")]
        asm!("adr x9, .", "mov x10, sp", "mov x11, x29",
            out("x9") address, out("x10") stack, out("x11") frame, options(nomem));
    }
    let (thread, ours) = (thread::current(), millpond_interpose::this_library());
    let mut readable_end = readable_from(thread, stack);
    while let Some(rule) = rules::at(address) {
        let base = if rule.from_frame_pointer { frame } else { stack };
        let callers = base.wrapping_add(rule.distance as usize);
        if callers <= stack || callers - stack > MAX_FRAME {
            return;
        }
        if callers > readable_end {
            let Some(end) = extend(thread, callers) else { return };
            readable_end = end;
        }
        let read = |offset: i16| {
            let place = callers.wrapping_add_signed(offset.into());
            // SAFETY: all of this frame is readable, and the word lies within it.
            (place >= stack && place <= callers - 8 && place.is_multiple_of(8)).then(|| unsafe {
                std::ptr::with_exposed_provenance::<usize>(place).read_volatile()
            })
        };
        let returns_to = read(rule.return_address).unwrap_or(0) & ADDRESS_MASK;
        if returns_to < PAGE {
            return;
        }
        frame = read(rule.frame_pointer).unwrap_or(frame);
        (address, stack) = (returns_to - 1, callers);
        let slot = callers.wrapping_add_signed(rule.return_address.into());
        if !ours.contains(&address) && !visit(Step { address, slot }) {
            return;
        }
    }
}

/// The end of what is known to be readable above the stack pointer. Threads change stacks, for
/// signals and coroutines, so their bounds are learned and not asked for.
#[inline(always)]
fn readable_from(thread: &Thread, stack: usize) -> usize {
    let (start, end) = thread.readable.get();
    if (start..end).contains(&stack) { end } else { start_at(thread, stack) }
}

#[cold]
fn start_at(thread: &Thread, stack: usize) -> usize {
    let ((old_start, old_end), page) = (thread.readable.get(), stack / PAGE * PAGE);
    thread.readable.set((page, page + PAGE));
    // Usually the same stack has only grown.
    if old_start.wrapping_sub(page) < 16 * PAGE && extend(thread, old_start).is_some() {
        thread.readable.set((page, old_end));
    }
    thread.readable.get().1
}

#[cold]
fn extend(thread: &Thread, wanted: usize) -> Option<usize> {
    let (start, mut end) = thread.readable.get();
    while end < wanted && is_readable(end) {
        end += PAGE;
    }
    thread.readable.set((start, end));
    (end >= wanted).then_some(end)
}

/// The kernel reads the new mask before it refuses the invalid operation.
fn is_readable(address: usize) -> bool {
    // SAFETY: the call fails either way, and changes nothing.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, -1i64, address, 0usize, 8usize);
        *libc::__errno_location() == libc::EINVAL
    }
}
