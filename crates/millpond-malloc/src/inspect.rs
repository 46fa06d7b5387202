//! glibc's functions that tune and inspect the heap.

use std::ffi::c_int;
use std::fmt::Write;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayString;
use millpond::raw;

#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    c_int::from(raw::keeping_errno(raw::trim) > 0)
}

/// The options tune glibc's heap, which is not in use. Two of them together are a promise, though: that
/// freed memory stays where it is.
#[unsafe(no_mangle)]
extern "C" fn mallopt(option: c_int, value: c_int) -> c_int {
    static ASKED: AtomicU8 = AtomicU8::new(0);
    let half = match (option, value) {
        (libc::M_TRIM_THRESHOLD, -1) => 1,
        (libc::M_MMAP_MAX, 0) => 2,
        _ => 0,
    };
    if ASKED.fetch_or(half, Relaxed) | half == 3 {
        raw::keep_all_pages();
    }
    1
}

/// Large blocks are part of the arena, not separate mappings, so `hblks` and `hblkhd` are zero.
macro_rules! mallinfo {
    ($name:ident, $field:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> libc::$name {
            let (stats, field) = (raw::stats(), $field);
            libc::$name {
                arena: field(stats.live + stats.cached),
                uordblks: field(stats.live),
                fordblks: field(stats.cached),
                keepcost: field(stats.cached),
                ordblks: 0,
                smblks: 0,
                hblks: 0,
                hblkhd: 0,
                usmblks: 0,
                fsmblks: 0,
            }
        }
    };
}

mallinfo!(mallinfo2, std::convert::identity);
mallinfo!(mallinfo, |bytes| c_int::try_from(bytes).unwrap_or(c_int::MAX));

#[unsafe(no_mangle)]
extern "C" fn malloc_stats() {
    crate::lifecycle::print_summary();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int {
    if options != 0 {
        raw::set_errno(libc::EINVAL);
        return -1;
    }
    let stats = raw::stats();
    let mut xml = ArrayString::<256>::new();
    // It fits: the two numbers have at most 20 digits each.
    let _ = write!(
        xml,
        "<malloc version=\"1\">\n<total type=\"rest\" count=\"0\" size=\"{}\"/>\n\
         <system type=\"current\" size=\"{}\"/>\n</malloc>\n",
        stats.cached,
        stats.live + stats.cached,
    );
    // SAFETY: the caller passes an open stream.
    let written = unsafe { libc::fwrite(xml.as_ptr().cast(), 1, xml.len(), stream) };
    if written == xml.len() { 0 } else { -1 }
}
