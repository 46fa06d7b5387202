//! The allocators on this machine, and the proof that one takes effect.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use millpond_report::explain::Entrant;

use crate::why::quoted;
use crate::{library, obstacle, run};

/// Each with the names of its libraries, the best first.
const KNOWN: [(&str, &[&str]); 7] = [
    ("jemalloc", &["libjemalloc.so"]),
    ("mimalloc", &["libmimalloc.so"]),
    ("tcmalloc", &["libtcmalloc_minimal.so", "libtcmalloc.so"]),
    ("snmalloc", &["libsnmallocshim.so"]),
    ("tbbmalloc", &["libtbbmalloc_proxy.so"]),
    ("rpmalloc", &["librpmallocwrap.so"]),
    ("hoard", &["libhoard.so"]),
];

/// With this argument alone, the command prints [`malloc_provider`].
pub const PROBE: &str = "--malloc-provider";

pub struct Allocator {
    pub library: Option<PathBuf>,
    pub entrant: Entrant,
}

impl Allocator {
    fn new(name: &str, library: PathBuf) -> Self {
        let path = library.to_string_lossy().into_owned();
        let launcher = format!("LD_PRELOAD={}", quoted(&path));
        let entrant =
            Entrant { name: name.into(), library: Some(path), launcher, ..Entrant::default() };
        let mut allocator = Self { library: Some(library), entrant };
        allocator.entrant.failure = allocator.probe().err();
        allocator
    }

    /// It replaces any allocator that `LD_PRELOAD` has already.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let others = run::preloaded().into_iter().filter(|entry| !obstacle::defines_malloc(entry));
        let entries = Vec::from_iter(
            self.library.clone().into_iter().chain(others).map(PathBuf::into_os_string),
        );
        let mut command = Command::new(program);
        command.env("LD_PRELOAD", entries.join(":".as_ref()));
        command
    }

    /// The loader takes a library without `malloc` silently, and the run would measure glibc.
    fn probe(&self) -> Result<(), String> {
        let asked = env::current_exe().and_then(|own| self.command(own).arg(PROBE).output());
        let asked = asked.map_err(|error| format!("It could not be tried: {error}."))?;
        let (library, said) = (self.library.as_deref(), String::from_utf8_lossy(&asked.stderr));
        match Path::new(OsStr::from_bytes(&asked.stdout)) {
            provider if Some(provider) == library => Ok(()),
            _ if !asked.status.success() || !said.is_empty() => {
                Err(format!("It does not load ({}): {}", asked.status, said.trim()))
            }
            _ => Err(format!(
                "{:?} loads, but does not replace malloc.",
                library.unwrap_or("".as_ref())
            )),
        }
    }
}

/// The library that this process's `malloc` comes from.
pub fn malloc_provider() -> &'static [u8] {
    // SAFETY: zeros are a valid `Dl_info`. The name that it gets lasts as long as the library.
    unsafe {
        let mut about: libc::Dl_info = std::mem::zeroed();
        match libc::dladdr(libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()), &mut about) {
            0 => b"",
            _ => CStr::from_ptr(about.dli_fname).to_bytes(),
        }
    }
}

/// The name of a known allocator that a process has loaded.
pub fn among(maps: &str) -> Option<&'static str> {
    let mut all = KNOWN.into_iter().chain([("millpond", &["libmillpond"][..])]);
    all.find(|(_, files)| files.iter().any(|file| maps.contains(&format!("/{file}"))))
        .map(|known| known.0)
}

/// glibc comes first.
pub fn installed(extra: &[PathBuf]) -> Result<Vec<Allocator>, String> {
    let glibc = Entrant { name: "glibc".into(), ..Entrant::default() };
    let mut ours = Allocator::new("millpond", library::ALLOCATOR.cached()?.path);
    ours.entrant.launcher = "millpond run --".into();
    let mut all = vec![Allocator { library: None, entrant: glibc }, ours];

    let files = libraries();
    for (name, starts) in KNOWN {
        let is_named = |file: &Path, start: &str| {
            file.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes()))
        };
        let found =
            starts.iter().flat_map(|start| files.iter().filter(|file| is_named(file, start)));
        let mut tried = found.map(|file| Allocator::new(name, file.clone())).peekable();
        let failed = tried.next_if(|allocator| allocator.entrant.failure.is_some());
        all.extend(tried.find(|allocator| allocator.entrant.failure.is_none()).or(failed));
    }
    for path in extra {
        let library =
            fs::canonicalize(path).map_err(|error| format!("cannot use {path:?}: {error}"))?;
        if all.iter().all(|known| {
            known.library.as_ref().and_then(|path| path.canonicalize().ok()).as_ref()
                != Some(&library)
        }) {
            all.push(Allocator::new(&path.to_string_lossy(), library));
        }
    }
    Ok(all)
}

fn libraries() -> Vec<PathBuf> {
    let own = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let conda = env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("lib"));
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let system = ["/usr/local/lib", "/usr/local/lib64", &multiarch, "/usr/lib64", "/usr/lib"];
    let folders = env::split_paths(&own).chain(conda).chain(system.map(PathBuf::from));
    let files = folders.filter_map(|folder| fs::read_dir(std::path::absolute(folder).ok()?).ok());
    let sorted = files.flat_map(|files| {
        std::collections::BTreeSet::from_iter(files.flatten().map(|file| file.path()))
    });
    sorted.collect()
}
