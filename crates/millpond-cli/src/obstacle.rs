//! Why a preloaded library would not take effect in a command.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use rustix::fs::{Access, Mode, StatVfsMountFlags};
use rustix::process::{getgid, getuid};

use crate::elf::{self, Binary};

/// The kernel's limits on a `#!` line, and on scripts that name scripts.
const SHEBANG_LEN: u64 = 256;
const SHEBANG_DEPTH: usize = 5;
/// These refuse to start unless they are the first library loaded.
const SANITIZERS: [&str; 5] = ["libasan", "libtsan", "liblsan", "libhwasan", "libclang_rt."];

pub struct Obstacle {
    file: PathBuf,
    reason: Reason,
}

#[derive(Clone, Copy)]
enum Reason {
    Static,
    Privileged,
    OtherLibc,
    OtherMachine,
    Sanitizer,
    OwnMalloc,
    PreloadedMalloc,
}

impl Obstacle {
    /// Otherwise the preload is harmless, and still reaches the command's children.
    pub fn breaks_if_preloaded(&self) -> bool {
        matches!(self.reason, Reason::OtherLibc | Reason::OtherMachine | Reason::Sanitizer)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.reason {
            Reason::Static => "is statically linked. Use a dynamically linked build",
            Reason::Privileged => {
                "is setuid, setgid or has file capabilities, so the loader ignores LD_PRELOAD. \
                 If it starts another program, put millpond in front of that one"
            }
            Reason::OtherLibc => "uses another libc, such as musl. Use a build for glibc",
            Reason::OtherMachine => "is built for another processor or for 32 bits",
            Reason::Sanitizer => "uses a sanitizer, which brings its own malloc",
            Reason::OwnMalloc => "has its own malloc built in. Use a build without it",
            Reason::PreloadedMalloc => {
                "is already in LD_PRELOAD and defines malloc. Unless it passes calls on, remove it"
            }
        };
        write!(f, "{:?} {what}.", self.file)
    }
}

/// Anything unreadable is left for `exec` or the loader to complain of.
pub fn find(program: &OsStr, preloaded: &[PathBuf]) -> Option<Obstacle> {
    let in_program =
        executable(program).and_then(|file| Some(Obstacle { reason: examine(&file)?, file }));
    in_program.or_else(|| {
        let file = preloaded
            .iter()
            .find(|entry| defines_malloc(entry))
            .and_then(|entry| locate_library(entry))?;
        Some(Obstacle { file, reason: Reason::PreloadedMalloc })
    })
}

/// For an entry of `LD_PRELOAD`.
pub fn defines_malloc(entry: &Path) -> bool {
    let library = locate_library(entry).and_then(|file| elf::inspect(&file));
    matches!(library, Some(Binary::Native(linking)) if linking.defines_malloc)
}

fn examine(file: &Path) -> Option<Reason> {
    if is_privileged(file) {
        return Some(Reason::Privileged);
    }
    let Binary::Native(linking) = elf::inspect(file)? else { return Some(Reason::OtherMachine) };
    let Some(loader) = &linking.loader else {
        return (!linking.has_name).then_some(Reason::Static);
    };
    let is_sanitizer =
        |name: &Vec<u8>| SANITIZERS.iter().any(|start| name.starts_with(start.as_bytes()));
    if !Path::new(OsStr::from_bytes(loader)).file_name()?.as_bytes().starts_with(b"ld-linux") {
        Some(Reason::OtherLibc)
    } else if linking.needed.iter().any(is_sanitizer) {
        Some(Reason::Sanitizer)
    } else {
        linking.defines_malloc.then_some(Reason::OwnMalloc)
    }
}

fn is_privileged(file: &Path) -> bool {
    let Ok(metadata) = file.metadata() else { return false };
    let mode = Mode::from_raw_mode(metadata.mode());
    let has_capabilities =
        || rustix::fs::getxattr(file, "security.capability", &mut [0u8; 64]).is_ok();
    let gains = mode.contains(Mode::SUID) && metadata.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID) && metadata.gid() != getgid().as_raw()
        || !getuid().is_root() && has_capabilities();
    gains
        && rustix::fs::statvfs(file)
            .is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOSUID))
}

/// The file that the kernel will load in the end: found on `PATH`, and past `#!` lines and `env`.
fn executable(program: &OsStr) -> Option<PathBuf> {
    let mut file = on_path(program)?;
    for _ in 0..SHEBANG_DEPTH {
        let mut start = Vec::new();
        let _ = File::open(&file).and_then(|file| file.take(SHEBANG_LEN).read_to_end(&mut start));
        let Some(script) = start.strip_prefix(b"#!") else { return Some(file) };
        let line = script.split(|&byte| byte == b'\n').next()?;
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let interpreter = words.next()?;
        let through_env =
            words.find(|word| !word.starts_with(b"-")).filter(|_| interpreter.ends_with(b"/env"));
        file = on_path(OsStr::from_bytes(through_env.unwrap_or(interpreter)))?;
    }
    None
}

fn on_path(program: &OsStr) -> Option<PathBuf> {
    let runs = |file: &PathBuf| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok();
    if program.as_bytes().contains(&b'/') {
        return Some(program.into()).filter(runs);
    }
    let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&path).map(|directory| directory.join(program)).find(runs)
}

/// The loader searches for a bare name by its own rules. It has just done so for this process.
fn locate_library(name: &Path) -> Option<PathBuf> {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let name = CString::new(name.as_os_str().as_bytes()).ok()?;
    let mut entry: *const *const c_char = std::ptr::null();
    // SAFETY: the library is loaded already, so none of its code runs. The second member of the
    // loader's `link_map` is the library's path.
    let path = unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null()
            || libc::dlinfo(library, libc::RTLD_DI_LINKMAP, (&raw mut entry).cast()) != 0
        {
            return None;
        }
        CStr::from_ptr(entry.add(1).read())
    };
    Some(OsStr::from_bytes(path.to_bytes()).into())
}
