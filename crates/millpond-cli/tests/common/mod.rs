//! What both test programs use.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub const MILLPOND: &str = env!("CARGO_BIN_EXE_millpond");

pub fn crate_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// `./test` puts these beside the command under test.
pub fn built(relative: &str) -> PathBuf {
    Path::new(MILLPOND).ancestors().nth(2).unwrap().join(relative)
}

pub fn python() -> PathBuf {
    built("venv/bin/python")
}

pub struct Ended {
    pub status: std::process::ExitStatus,
    pub out: String,
    pub err: String,
}

pub trait Finish {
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
pub fn compile(compiler: &str, source: &str, flags: &[&str], target: PathBuf) -> PathBuf {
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

/// A folder for a run of `millpond why` and its recording.
pub struct Scene(pub tempfile::TempDir);

impl Scene {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn compile(&self, source: &Path) -> PathBuf {
        let compiler = if source.extension() == Some("cpp".as_ref()) { "c++" } else { "cc" };
        compile(compiler, source.to_str().unwrap(), &[], self.path("program"))
    }

    /// `millpond why -o recording OPTIONS -- COMMAND`.
    pub fn why<S: AsRef<OsStr>>(
        &self,
        options: &[&str],
        command: impl IntoIterator<Item = S>,
    ) -> Command {
        let mut millpond = Command::new(MILLPOND);
        millpond.args(["why", "-o", "recording"]).args(options).arg("--").args(command);
        millpond.current_dir(&self.0);
        millpond
    }

    pub fn report(&self) -> Command {
        let mut millpond = Command::new(MILLPOND);
        millpond.arg("report").arg(self.path("recording"));
        millpond
    }

    pub fn verdict(&self) -> serde_json::Value {
        serde_json::from_str(&self.report().arg("--json").succeed().out).unwrap()
    }
}
