//! The real system. Mapping calls go through libc, where MPI and UCX expect to see them.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::{FRAME, KIB, MapError, MappingCount, Os, Pages, files, process};
use crate::placement::{Offset, Span};

/// From Linux 6.1; the libc crate lacks it on some targets.
pub const MADV_COLLAPSE: c_int = 25;
const MOST_PAGES_IN_A_FRAME: usize = FRAME / (4 * KIB);

/// Libraries that remember which pages stand behind an address, for RDMA, and learn of changes by
/// hooking libc. Some of their hooks mishandle `MREMAP_FIXED`.
const REGISTRATION_CACHES: [&str; 7] =
    ["libmpi", "libopen-pal", "libucm", "libucp", "libfabric", "libpsm", "libgasnet"];

pub struct Linux {
    zone_start: AtomicUsize,
    zone_end: AtomicUsize,
    page_size: AtomicUsize,
    /// 0 until asked; then 1 for no and 2 for yes.
    huge_pages: AtomicU8,
    moves_forbidden: AtomicBool,
    keeps_all_pages: AtomicBool,
    /// When the loaded libraries were last found harmless, in microseconds, and their size then.
    libraries_checked: AtomicU64,
    library_bytes: AtomicUsize,
}

impl Linux {
    pub const fn new() -> Self {
        Self {
            zone_start: AtomicUsize::new(0),
            zone_end: AtomicUsize::new(0),
            page_size: AtomicUsize::new(0),
            huge_pages: AtomicU8::new(0),
            moves_forbidden: AtomicBool::new(false),
            keeps_all_pages: AtomicBool::new(false),
            libraries_checked: AtomicU64::new(0),
            library_bytes: AtomicUsize::new(0),
        }
    }

    /// Comes before any other call.
    pub fn settle(&self, zone: Span) {
        self.page_size.store(process::page_size(), Relaxed);
        self.zone_start.store(zone.start.0, Relaxed);
        self.zone_end.store(zone.end.0, Relaxed);
    }

    pub fn forbid_moves(&self) {
        self.moves_forbidden.store(true, Relaxed);
    }

    pub fn keep_all_pages(&self) {
        self.forbid_moves();
        self.keeps_all_pages.store(true, Relaxed);
    }

    /// `dl_iterate_phdr` would be simpler, but it takes a lock under which callers' callbacks wait
    /// for Python's GIL, so inside `malloc` it can deadlock.
    fn libraries_are_harmless(&self) -> Option<bool> {
        let bytes = files::field("/proc/self/status", "VmLib");
        if bytes.is_some_and(|bytes| bytes == self.library_bytes.load(Acquire)) {
            return Some(true);
        }
        let found = files::lines("/proc/self/maps", |line| {
            let file = line.rsplit(|&byte| byte == b'/').next().unwrap_or(line);
            match REGISTRATION_CACHES.iter().any(|name| file.starts_with(name.as_bytes())) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        })?;
        match found {
            ControlFlow::Break(()) => self.forbid_moves(),
            ControlFlow::Continue(()) => self.library_bytes.store(bytes.unwrap_or(0), Release),
        }
        Some(found.is_continue())
    }
}

fn pointer(at: Offset) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(at.0)
}

fn madvise(span: Span, advice: c_int) -> bool {
    // SAFETY: advice that drops contents is given only for spans without live blocks; see `Os`.
    unsafe { libc::madvise(pointer(span.start), span.len(), advice) == 0 }
}

impl Os for Linux {
    fn zone(&self) -> Span {
        Span::between(Offset(self.zone_start.load(Relaxed)), Offset(self.zone_end.load(Relaxed)))
    }

    fn page_size(&self) -> usize {
        self.page_size.load(Relaxed)
    }

    fn now(&self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for writing.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    fn core(&self) -> usize {
        // SAFETY: no preconditions.
        unsafe { libc::sched_getcpu() as usize }
    }

    fn map(&self, frames: Span) -> Result<(), MapError> {
        // Without `MAP_NORESERVE`, so the kernel refuses the same absurd sizes as under glibc.
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED_NOREPLACE;
        let (wanted, access) = (pointer(frames.start), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: `MAP_FIXED_NOREPLACE` replaces nothing.
        let got = unsafe { libc::mmap(wanted, frames.len(), access, flags, -1, 0) };
        if got == libc::MAP_FAILED {
            let occupied = process::errno() == libc::EEXIST;
            return Err(if occupied { MapError::Occupied } else { MapError::NoMemory });
        }
        if got.expose_provenance() != frames.start.0 {
            // Kernels before 4.17 ignore the flag, and map elsewhere when the place is occupied.
            // SAFETY: this mapping was made just now, and nobody knows of it.
            unsafe { libc::munmap(got, frames.len()) };
            return Err(MapError::Occupied);
        }
        Ok(())
    }

    fn unmap(&self, frames: Span) -> bool {
        // SAFETY: the span has no live block; see `Os`.
        !self.keeps_all_pages() && unsafe { libc::munmap(pointer(frames.start), frames.len()) == 0 }
    }

    fn discard(&self, pages: Span) -> bool {
        if self.keeps_all_pages() {
            return false;
        }
        // Dropping part of a huge page only unmaps it: the cgroup is charged for the whole until
        // the kernel runs short. `MADV_FREE` splits it at once.
        if pages != pages.inner(FRAME) {
            madvise(pages, libc::MADV_FREE);
        }
        madvise(pages, libc::MADV_DONTNEED)
    }

    fn renew(&self, pages: Span) -> bool {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED;
        let (start, access) = (pointer(pages.start), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the span has no live block; see `Os`.
        unsafe { libc::mmap(start, pages.len(), access, flags, -1, 0) == start }
    }

    fn move_frame(&self, from: Offset, to: Offset) -> bool {
        // One frame a call: before Linux 6.17 a call cannot span mappings, and since then one that
        // does can fail halfway.
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: the caller has taken both frames; see `Os`.
        unsafe { libc::mremap(pointer(from), FRAME, FRAME, flags, pointer(to)) == pointer(to) }
    }

    fn zero(&self, bytes: Span) {
        // SAFETY: the span is mapped, and the caller has taken it; see `Os`.
        unsafe { pointer(bytes.start).write_bytes(0, bytes.len()) }
    }

    fn copy(&self, from: Span, to: Offset) {
        // SAFETY: both are mapped, and lie in different extents that the caller has taken.
        unsafe { pointer(to).copy_from_nonoverlapping(pointer(from.start), from.len()) }
    }

    fn keeps_all_pages(&self) -> bool {
        self.keeps_all_pages.load(Relaxed)
    }

    fn has_huge_pages(&self) -> bool {
        if self.huge_pages.load(Relaxed) == 0 {
            let size = files::number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
            let enabled = files::find("/sys/kernel/mm/transparent_hugepage/enabled", |line| {
                Some(!line.contains("[never]"))
            });
            // SAFETY: this request only reads a flag.
            let disabled =
                unsafe { libc::prctl(libc::PR_GET_THP_DISABLE, 0usize, 0usize, 0usize, 0usize) };
            let usable = size == Some(FRAME) && enabled == Some(true) && disabled != 1;
            self.huge_pages.store(1 + u8::from(usable), Relaxed);
        }
        self.huge_pages.load(Relaxed) == 2
    }

    fn advise(&self, frames: Span, pages: Pages) {
        madvise(
            frames,
            match pages {
                Pages::Small => libc::MADV_NOHUGEPAGE,
                Pages::Huge => libc::MADV_HUGEPAGE,
            },
        );
    }

    fn collapse(&self, frame: Span) {
        madvise(frame, MADV_COLLAPSE);
    }

    fn present(&self, pages: Span) -> usize {
        assert!(pages.len() <= FRAME);
        let mut flags = [0; MOST_PAGES_IN_A_FRAME];
        // SAFETY: `flags` has a byte for each page. After a failure they stay zero.
        unsafe { libc::mincore(pointer(pages.start), pages.len(), flags.as_mut_ptr()) };
        usize::from(flags.iter().map(|flag| u16::from(flag & 1)).sum::<u16>()) * self.page_size()
    }

    fn written(&self, frame: Span) -> usize {
        const MAPPED_EXCLUSIVELY: u64 = 1 << 56;
        let Some(file) = files::open("/proc/self/pagemap") else { return 0 };
        // In parts, since this may run on a small stack.
        let (page, mut entries) = (self.page_size(), [[0; 8]; 128]);
        let entries = &mut entries[..128.min(FRAME / page)];
        let firsts = (frame.start.0 / page..frame.end.0 / page).step_by(entries.len());
        let owned = |entry: &&[u8; 8]| u64::from_ne_bytes(**entry) & MAPPED_EXCLUSIVELY != 0;
        let counts = firsts.map(|first| {
            let read = rustix::io::pread(&file, entries.as_flattened_mut(), first as u64 * 8);
            entries[..read.unwrap_or(0) / 8].iter().filter(owned).count()
        });
        counts.sum::<usize>() * page
    }

    fn moves_are_safe(&self, max_age: Duration) -> bool {
        if self.moves_forbidden.load(Relaxed) {
            return false;
        }
        let now = self.now();
        if now < Duration::from_micros(self.libraries_checked.load(Relaxed)) + max_age {
            return true;
        }
        let harmless = self.libraries_are_harmless() == Some(true);
        if harmless {
            self.libraries_checked.store(now.as_micros() as u64, Relaxed);
        }
        harmless
    }

    fn mappings(&self) -> Option<MappingCount> {
        const DEFAULT_LIMIT: usize = 65_530;
        let mut used = 0;
        let _ = files::lines("/proc/self/maps", |_| {
            used += 1;
            ControlFlow::<()>::Continue(())
        })?;
        let limit = files::number("/proc/sys/vm/max_map_count").unwrap_or(DEFAULT_LIMIT);
        Some(MappingCount { used, limit })
    }
}
