//! The `millpond` command and its preloaded library, tested from outside as users meet them.
#![cfg(target_os = "linux")]

mod library;
mod preloaded;
mod run;
mod workloads;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

const MILLPOND: &str = env!("CARGO_BIN_EXE_millpond");

fn crate_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// `millpond run OPTIONS -- COMMAND`.
fn run<S: AsRef<OsStr>>(options: &[&str], command: impl IntoIterator<Item = S>) -> Command {
    let mut millpond = Command::new(MILLPOND);
    millpond.arg("run").args(options).arg("--").args(command);
    millpond
}

fn shell(options: &[&str], script: &str) -> Command {
    run(options, ["sh", "-c", script])
}

struct Ended {
    status: std::process::ExitStatus,
    out: String,
    err: String,
}

trait Finish {
    fn finish(&mut self) -> Ended;

    #[track_caller]
    fn succeed(&mut self) -> Ended {
        let ended = self.finish();
        assert!(ended.status.success(), "{}\n{}{}", ended.status, ended.out, ended.err);
        ended
    }
}

impl Finish for Command {
    fn finish(&mut self) -> Ended {
        let output = self.stdin(Stdio::null()).output();
        let Output { status, stdout, stderr } = output.unwrap_or_else(|error| {
            panic!("{self:?}: {error}; ./test installs what the tests need")
        });
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ended { status, out: text(stdout), err: text(stderr) }
    }
}

/// Compiles a file of `tests/programs` into `directory`.
fn compile(compiler: &str, source: &str, flags: &[&str], target: PathBuf) -> PathBuf {
    Command::new(compiler)
        .args(["-O1", "-g", "-fno-builtin", "-pthread", "-rdynamic", "-I"])
        .arg(crate_path("../millpond-malloc/include"))
        .arg(crate_path("tests/programs").join(source))
        .args(flags)
        .arg("-o")
        .arg(&target)
        .succeed();
    target
}
