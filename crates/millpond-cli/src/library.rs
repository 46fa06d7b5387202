//! Puts an embedded library in a file that the loader can open, and no other user can swap.
//!
//! A memory file would leave no trace, but children that close their descriptors would lose it.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, StatVfsMountFlags};
use rustix::process::geteuid;

const INSTALLED_NAME: &str = "libmillpond.so";

pub struct Library {
    bytes: &'static [u8],
    /// How its file's name starts, in any build.
    stem: &'static str,
    /// Each build has its own, so that an upgrade never changes the library under a running job.
    fingerprint: &'static str,
}

pub static ALLOCATOR: Library = Library {
    bytes: include_bytes!(env!("MALLOC_LIBRARY")),
    stem: "libmillpond-",
    fingerprint: env!("MALLOC_FINGERPRINT"),
};
pub static TRACER: Library = Library {
    bytes: include_bytes!(env!("TRACE_LIBRARY")),
    stem: "libmillpond_trace-",
    fingerprint: env!("TRACE_FINGERPRINT"),
};

pub struct Cached {
    pub path: PathBuf,
    pub temporary: bool,
}

impl Library {
    pub fn is(&self, preloaded: &Path) -> bool {
        preloaded.file_name().unwrap_or_default().as_bytes().starts_with(self.stem.as_bytes())
    }

    /// The copy in the first folder that will do.
    pub fn cached(&self) -> Result<Cached, String> {
        cached(&format!("{}{}.so", self.stem, self.fingerprint), self.bytes)
    }
}

pub fn is_allocator(preloaded: &Path) -> bool {
    (preloaded.ends_with(INSTALLED_NAME) || ALLOCATOR.is(preloaded)) && preloaded.is_file()
}

pub fn install(directory: &Path) -> Result<PathBuf, String> {
    place(directory, INSTALLED_NAME, ALLOCATOR.bytes)
        .map_err(|error| format!("cannot install the library in {directory:?}: {error}"))
}

fn cached(name: &str, bytes: &[u8]) -> Result<Cached, String> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    // Root's home is closed to the users that its children may become.
    let system = geteuid().is_root().then(|| "/var/cache".into());
    let home = variable("HOME").filter(|home| home.is_dir()).map(|home| home.join(".cache"));
    let lasting = [variable("XDG_CACHE_HOME"), system, home].into_iter().flatten();
    let shared =
        [variable("TMPDIR"), Some("/tmp".into()), Some("/var/tmp".into()), Some("/dev/shm".into())];
    let own_name = format!("millpond-{}", geteuid().as_raw());

    let lasting = lasting.map(|base| (base.join("millpond"), false));
    let runtime = variable("XDG_RUNTIME_DIR").map(|base| (base.join("millpond"), true));
    let temporary = shared.iter().flatten().map(|base| (base.join(&own_name), true));
    // Another user may have taken the usual name in every shared folder, but cannot guess this one.
    let unguessable = shared.iter().flatten().filter_map(|base| {
        let permissions = Permissions::from_mode(0o755);
        let directory =
            tempfile::Builder::new().prefix(&own_name).permissions(permissions).tempdir_in(base);
        Some((directory.ok()?.keep(), true))
    });

    let mut failures = String::new();
    for (directory, temporary) in lasting.chain(runtime).chain(temporary).chain(unguessable) {
        match place(&directory, name, bytes) {
            Ok(path) => return Ok(Cached { path, temporary }),
            Err(error) => failures += &format!("\n  {directory:?}: {error}"),
        }
    }
    Err(format!(
        "found no safe folder for the library to preload. Set XDG_CACHE_HOME to a folder that only \
         you can write to.{failures}"
    ))
}

fn place(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    create_readable(directory)?;
    // Checked and handed on without links, which others might redirect.
    let directory = directory.canonicalize()?;
    if directory.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)) {
        return Err(io::Error::other(
            "LD_PRELOAD cannot hold a path with a space, colon or dollar sign",
        ));
    }
    if let Some(open) =
        directory.ancestors().find(|&folder| !is_guarded(folder, folder != directory))
    {
        return Err(io::Error::other(format!("another user could replace files in {open:?}")));
    }
    if rustix::fs::statvfs(&directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    let path = directory.join(name);
    if !is_guarded(&path, false) || !holds(&path, bytes).unwrap_or(false) {
        // Renamed into place, so that running programs keep the old file and racing writers agree.
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// Reading it would take a third of the command's start.
fn holds(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    // SAFETY: only we and root can change the file, and we replace it by renaming.
    Ok(*unsafe { memmap2::Mmap::map(&fs::File::open(path)?)? } == *bytes)
}

/// Whatever the umask, the new folder can be read by children that change user.
fn create_readable(directory: &Path) -> io::Result<()> {
    if directory.exists() {
        return Ok(());
    }
    let umask = rustix::process::umask(Mode::from_raw_mode(0o022));
    let created = DirBuilder::new().recursive(true).mode(0o755).create(directory);
    rustix::process::umask(umask);
    created
}

/// Whether only we and root can change it. In a sticky folder, such as `/tmp`, others can add
/// names but not touch ours, which is enough for a folder further up.
fn is_guarded(path: &Path, sticky_is_enough: bool) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| {
        let mode = Mode::from_raw_mode(metadata.mode());
        let others_write = mode.intersects(Mode::WGRP | Mode::WOTH);
        // Inside a user namespace, root's files show another owner.
        let root = fs::metadata("/").map_or(0, |root| root.uid());
        [0, root, geteuid().as_raw()].contains(&metadata.uid())
            && (!others_write || sticky_is_enough && mode.contains(Mode::SVTX))
    })
}
