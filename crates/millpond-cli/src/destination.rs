//! Where files go. A recording replaces no other kind of file, and no other kind replaces a recording.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use tempfile::TempPath;

use crate::cli::{print, say};

/// A name that was not asked for comes with an empty file that holds it, and is removed when dropped.
pub fn choose(
    asked: Option<PathBuf>,
    program: &str,
    rank: Option<u32>,
) -> Result<(PathBuf, Option<TempPath>), String> {
    let rank = rank.map(|rank| format!("-rank{rank}")).unwrap_or_default();
    if let Some(mut path) = asked {
        // All ranks are given the same command line.
        if let Some(stem) =
            path.file_stem().filter(|_| !rank.is_empty() && (path.is_file() || !path.exists()))
        {
            let (mut name, extension) = (stem.to_owned(), path.extension());
            name.extend(
                [rank.as_ref()]
                    .into_iter()
                    .chain(extension.into_iter().flat_map(|end| [".".as_ref(), end])),
            );
            path.set_file_name(name);
        }
        let checked = check(&path).map_err(|error| format!("cannot record to {path:?}: {error}"));
        return Ok((checked?, None));
    }
    let program = millpond_report::explain::words::file_name(program);
    let stem: String = program.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    let folder = if is_writable(Path::new(".")).is_ok() { "".into() } else { std::env::temp_dir() };
    // Containers and machines that share a folder have the same process ids.
    let mut paths =
        (std::process::id()..).map(|number| folder.join(format!("{stem}{rank}-{number}.millpond")));
    let taken = paths.find_map(|path| match File::create_new(&path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => None,
        // Writing the recording will report any other failure.
        made => Some((path.clone(), made.and_then(|_| TempPath::try_from_path(path)).ok())),
    });
    Ok(taken.expect("some number is free"))
}

fn check(path: &Path) -> io::Result<PathBuf> {
    let path = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => path.into(),
        Err(error) => return Err(error),
        Ok(found) if found.is_dir() => return Err(io::Error::other("it is a folder; name a file")),
        Ok(found) if !found.is_file() => return Ok(path.into()),
        Ok(found) if found.len() > 0 && !millpond_record::is_recording(File::open(path)?) => {
            return Err(io::Error::other("that would overwrite a file which is not a recording"));
        }
        // The file is replaced, and a link to it should not be.
        Ok(_) if path.is_symlink() => path.canonicalize()?,
        Ok(_) => path.into(),
    };
    is_writable(&folder_of(&path))?;
    Ok(path)
}

pub fn page_for(recording: &Path) -> PathBuf {
    let mut name = recording.as_os_str().as_bytes();
    name = name.strip_suffix(b".millpond").unwrap_or(name);
    OsStr::from_bytes(&[name, b".html"].concat()).into()
}

/// For a report, before the work that it takes.
pub fn check_output(path: &Path) -> Result<(), String> {
    let checked = if path.is_dir() {
        Err(io::Error::other("it is a folder; name a file"))
    } else if path.is_file() && File::open(path).is_ok_and(millpond_record::is_recording) {
        Err(io::Error::other("that would overwrite a recording"))
    } else if path.exists() || path.as_os_str() == "-" {
        Ok(())
    } else {
        is_writable(&folder_of(path))
    };
    checked.map_err(|error| format!("cannot write {path:?}: {error}"))
}

/// `-` is standard output.
pub fn save(path: &Path, report: impl AsRef<[u8]>, how_to_open: &str) -> Result<(), String> {
    if path.as_os_str() == "-" {
        return print(report);
    }
    check_output(path)?;
    fs::write(path, report).map_err(|error| format!("cannot write {path:?}: {error}"))?;
    say(format_args!("wrote {path:?}. {how_to_open}"));
    Ok(())
}

fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

fn is_writable(folder: &Path) -> io::Result<()> {
    Ok(access(folder, Access::WRITE_OK)?)
}
