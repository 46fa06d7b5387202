//! Where the preloaded library is kept.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::*;

fn library_with(variable: &str, folder: &Path) -> PathBuf {
    Command::new(MILLPOND).arg("lib").env(variable, folder).succeed().out.trim_end().into()
}

#[test]
fn an_installed_library_works_by_itself() {
    let directory = tempfile::tempdir().unwrap();
    let path =
        Command::new(MILLPOND).args(["lib", "--install"]).arg(directory.path()).succeed().out;
    assert_eq!(Path::new(path.trim_end()), directory.path().join("libmillpond.so"));
    let settings =
        [("LD_PRELOAD", path.trim_end()), ("MILLPOND_STATS", "on"), ("MILLPOND_LIMIT", "junk")];
    let said = Command::new("true").envs(settings).succeed().err;
    assert!(
        said.starts_with("millpond: ignoring MILLPOND_LIMIT=junk: ") && said.contains("peak live")
    );
}

#[test]
fn it_needs_no_library_but_libc() {
    let cache = tempfile::tempdir().unwrap();
    let needed =
        Command::new("ldd").arg(library_with("XDG_CACHE_HOME", cache.path())).succeed().out;
    assert!(
        needed.contains("libc.so") && !needed.contains("libgcc_s") && !needed.contains("libm.so")
    );
}

#[test]
fn a_changed_or_open_copy_is_replaced() {
    let cache = tempfile::tempdir().unwrap();
    let path = library_with("XDG_CACHE_HOME", cache.path());
    let genuine = fs::read(&path).unwrap();
    fs::write(&path, vec![0; genuine.len()]).unwrap();
    assert!(fs::read(library_with("XDG_CACHE_HOME", cache.path())).unwrap() == genuine);
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    assert_eq!(
        library_with("XDG_CACHE_HOME", cache.path()).metadata().unwrap().mode() & 0o777,
        0o644
    );
}

#[test]
fn folders_that_others_can_change_or_the_loader_cannot_name_are_passed_over() {
    for (name, opened, mode) in
        [("a", "a", 0o777), ("a", "a/millpond", 0o1777), ("a", "a", 0o775), ("a b", "a b", 0o700)]
    {
        let base = tempfile::tempdir().unwrap();
        let folder = base.path().join(name).join("millpond");
        fs::create_dir_all(&folder).unwrap();
        fs::set_permissions(base.path().join(opened), Permissions::from_mode(mode)).unwrap();
        let path = library_with("XDG_CACHE_HOME", &base.path().join(name));
        assert!(path.is_file() && !path.starts_with(&base), "{path:?}");
        let refused = Command::new(MILLPOND).args(["lib", "--install"]).arg(&folder).finish();
        assert!(refused.status.code() == Some(125) && refused.err.contains("cannot install"));
    }
}

#[test]
fn it_runs_with_a_read_only_home() {
    use std::os::unix::process::CommandExt;
    let base = tempfile::tempdir().unwrap();
    fs::set_permissions(&base, Permissions::from_mode(0o1777)).unwrap();
    Command::new("cp").arg(MILLPOND).arg(base.path()).succeed();
    let mut command = Command::new(base.path().join("millpond"));
    command.args(["run", "--", "/bin/grep", "libmillpond", "/proc/self/maps"]).current_dir("/");
    command.env_clear().env("HOME", "/usr").env("TMPDIR", base.path());
    if rustix::process::getuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let ended = command.succeed();
    assert!(ended.out.contains(base.path().to_str().unwrap()) && ended.err.is_empty());
}
