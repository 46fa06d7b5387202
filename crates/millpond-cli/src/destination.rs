//! Where a recording goes. That is settled before the command starts, and nothing else is overwritten.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

pub fn choose(asked: Option<PathBuf>, program: &str) -> Result<PathBuf, String> {
    if let Some(path) = asked {
        return check(&path).map_err(|error| format!("cannot record to {path:?}: {error}"));
    }
    let program = millpond_report::explain::words::file_name(program);
    let stem: String = program.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    // In containers every run has the same process id.
    let names = (std::process::id()..).map(|number| format!("{stem}-{number}.millpond"));
    let folder = if is_writable(Path::new(".")).is_ok() { "".into() } else { std::env::temp_dir() };
    let mut paths = names.map(|name| folder.join(name));
    Ok(paths.find(|path| path.symlink_metadata().is_err()).expect("some number is free"))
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
    is_writable(&Path::new(".").join(path.parent().unwrap_or(&path)))?;
    Ok(path)
}

fn is_writable(folder: &Path) -> io::Result<()> {
    Ok(access(folder, Access::WRITE_OK)?)
}
