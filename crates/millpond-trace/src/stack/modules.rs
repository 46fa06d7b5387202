//! The program and its libraries.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use millpond_interpose::symbols;
use millpond_record::wire::Event;

use crate::link;
use crate::tables::{self, announce_once, mix};

#[derive(Clone)]
pub struct Module {
    pub range: Range<usize>,
    bias: usize,
    /// Empty for the program. It lasts as long as the module.
    pub path: &'static CStr,
    /// The address of `.eh_frame_hdr`, or zero.
    pub unwind_index: usize,
}

/// `struct dl_find_object`.
#[repr(C)]
struct Found {
    flags: u64,
    start: usize,
    end: usize,
    /// The start of its `link_map`.
    entry: *const Entry,
    unwind_index: usize,
    reserved: [u64; 8],
}

#[repr(C)]
struct Entry {
    bias: usize,
    path: *const c_char,
}

symbols! {
    FIND_OBJECT = First(c"_dl_find_object"): unsafe extern "C" fn(usize, *mut Found) -> c_int;
}

/// If its segments lie apart, `_dl_find_object` gives only one of them.
static PROGRAM: OnceLock<Option<Module>> = OnceLock::new();

pub fn look_up_symbols() {
    FIND_OBJECT.look_up();
    // SAFETY: no preconditions.
    PROGRAM.get_or_init(|| search(unsafe { libc::getauxval(libc::AT_ENTRY) } as usize));
}

/// How many libraries had been unloaded when we last looked.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// Part of every key that is made from addresses.
pub fn epoch() -> u64 {
    mix(1, EPOCH.load(Relaxed) << 1)
}

pub fn forget_if_unloaded() {
    each(|module| {
        if EPOCH.swap(module.dlpi_subs, Relaxed) != module.dlpi_subs {
            tables::forget_rules();
        }
        true
    });
}

/// From glibc 2.35 this takes no lock.
pub fn find(address: usize) -> Option<Module> {
    if let Some(program) =
        PROGRAM.get().into_iter().flatten().find(|it| it.range.contains(&address))
    {
        return Some(program.clone());
    }
    let Some(find_object) = FIND_OBJECT.known() else { return search(address) };
    let mut found = MaybeUninit::zeroed();
    // SAFETY: when the call succeeds it has filled `found`, whose entry is the loader's own.
    unsafe {
        (find_object(address, found.as_mut_ptr()) == 0).then(|| {
            let Found { start, end, entry, unwind_index, .. } = found.assume_init();
            let path = CStr::from_ptr((*entry).path);
            Module { range: start..end, bias: (*entry).bias, path, unwind_index }
        })
    }
}

pub fn search(address: usize) -> Option<Module> {
    let mut found = None;
    each(|module| {
        // SAFETY: the loader gives a module's program headers and a C string.
        let (segments, path) = unsafe {
            let segments = std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
            (segments, CStr::from_ptr(module.dlpi_name))
        };
        let bias = module.dlpi_addr as usize;
        let of_kind = |kind| {
            segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
                let start = bias.wrapping_add(segment.p_vaddr as usize);
                start..start + segment.p_memsz as usize
            })
        };
        let whole = of_kind(libc::PT_LOAD).reduce(|first, later| first.start..later.end);
        found = whole.filter(|range| range.contains(&address)).map(|range| {
            let unwind_index = of_kind(libc::PT_GNU_EH_FRAME).next().map_or(0, |index| index.start);
            Module { range, bias, path, unwind_index }
        });
        found.is_some()
    });
    found
}

/// Visits modules until `visit` says that it is done.
fn each<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&libc::dl_phdr_info) -> bool>(
        module: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and our own argument.
        unsafe { (*visit.cast::<F>())(&*module).into() }
    }
    // SAFETY: `call` is made for the type of `visit`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

#[inline(never)]
pub fn announce(address: usize) {
    let Some(Module { range, bias, path, .. }) = find(address) else { return };
    announce_once(mix(!epoch(), range.start as u64), || {
        let link_to = if path.is_empty() { c"/proc/self/exe" } else { c"/proc/self/cwd" };
        let (mut path, mut buffer) = (path.to_bytes(), [0; 1024]);
        if !path.starts_with(b"/") {
            let len =
                rustix::fs::readlinkat_raw(rustix::fs::CWD, link_to, &mut buffer).unwrap_or(0);
            let mut rest = &mut buffer[len..];
            if !path.is_empty() {
                let _ = rest.write_all(b"/").and_then(|()| rest.write_all(path));
            }
            let unused = rest.len();
            path = &buffer[..buffer.len() - unused];
        }
        let [start, end, bias] = [range.start, range.end, bias].map(|address| address as u64);
        link::send(&Event::Module { start, end, bias, path });
    });
}
