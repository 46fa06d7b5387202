//! Reads the kernel's text files through a buffer on the stack.

use std::ffi::CStr;
use std::fmt::{self, Write};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayString;
use rustix::fs::{Mode, OFlags};
use rustix::thread::gettid;

/// Small, because `malloc` may be called on a coroutine's stack.
const BUFFER: usize = 1024;

pub type Path = ArrayString<512>;

pub fn path(parts: fmt::Arguments) -> Option<Path> {
    let mut path = Path::new();
    path.write_fmt(parts).ok().map(|()| path)
}

/// While this lives, files cannot be opened on the thread that made it. One exists at most.
pub struct NoFiles(());

static THREAD_WITHOUT_FILES: AtomicI32 = AtomicI32::new(0);

impl NoFiles {
    pub fn on_this_thread() -> Self {
        THREAD_WITHOUT_FILES.store(gettid().as_raw_pid(), Relaxed);
        Self(())
    }
}

impl Drop for NoFiles {
    fn drop(&mut self) {
        THREAD_WITHOUT_FILES.store(0, Relaxed);
    }
}

pub fn open(path: &str) -> Option<OwnedFd> {
    let barred = THREAD_WITHOUT_FILES.load(Relaxed);
    if barred != 0 && barred == gettid().as_raw_pid() {
        return None;
    }
    let terminated = self::path(format_args!("{path}\0"))?;
    let path = CStr::from_bytes_with_nul(terminated.as_bytes()).ok()?;
    rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// Shows each line to `visit` until it breaks. A line longer than the buffer comes in parts.
/// `None` if the file cannot be read.
#[inline(never)]
pub fn lines<T>(
    path: &str,
    mut visit: impl FnMut(&[u8]) -> ControlFlow<T>,
) -> Option<ControlFlow<T>> {
    let file = open(path)?;
    let mut buffer = [0; BUFFER];
    let mut filled = 0;
    loop {
        let read = rustix::io::read(&file, &mut buffer[filled..]).ok()?;
        filled += read;
        let whole = match buffer[..filled].iter().rposition(|&byte| byte == b'\n') {
            Some(last) => last + 1,
            None if read == 0 || filled == BUFFER => filled,
            None => 0,
        };
        let mut found = buffer[..whole].split_inclusive(|&byte| byte == b'\n');
        let flow = found.try_for_each(|line| visit(line.trim_ascii_end()));
        if flow.is_break() || read == 0 {
            return Some(flow);
        }
        buffer.copy_within(whole..filled, 0);
        filled -= whole;
    }
}

/// The first thing that `find` makes of a line.
pub fn find<T>(path: &str, mut find: impl FnMut(&str) -> Option<T>) -> Option<T> {
    let visit = |line: &[u8]| {
        let found = str::from_utf8(line).ok().and_then(&mut find);
        found.map_or(ControlFlow::Continue(()), ControlFlow::Break)
    };
    lines(path, visit)?.break_value()
}

/// The number in a file that holds only that.
pub fn number(path: &str) -> Option<usize> {
    find(path, |line| line.parse().ok())
}

/// The value in a line such as `MemTotal:  24 kB` or `inactive_file 4096`, with `kB` applied.
pub fn field(path: &str, name: &str) -> Option<usize> {
    find(path, |line| {
        let mut words = line.strip_prefix(name)?.strip_prefix([':', ' '])?.split_ascii_whitespace();
        let value: usize = words.next()?.parse().ok()?;
        Some(if words.next() == Some("kB") { value * 1024 } else { value })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_survive_every_buffer_boundary() {
        let expected: Vec<_> = (1..400).map(|len| "x".repeat(len)).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, expected.join("\n")).unwrap();
        let mut seen = Vec::new();
        let flow = lines(file.path().to_str().unwrap(), |line| {
            seen.push(String::from_utf8(line.to_vec()).unwrap());
            ControlFlow::<()>::Continue(())
        });
        assert_eq!((flow, seen), (Some(ControlFlow::Continue(())), expected));
    }

    #[test]
    fn a_field_is_found_by_its_whole_name_even_after_a_long_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!("{}\nfile_mapped 1\nfile 2\nVmLib:\t 3 kB\n", "y".repeat(3 * BUFFER));
        std::fs::write(&file, text).unwrap();
        let path = file.path().to_str().unwrap();
        assert_eq!((field(path, "file"), field(path, "VmLib")), (Some(2), Some(3072)));
        assert_eq!(field(path, "Vm"), None);
    }
}
