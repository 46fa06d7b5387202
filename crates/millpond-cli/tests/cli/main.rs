//! The `millpond` command and its preloaded libraries, tested from outside as users meet them.
#![cfg(target_os = "linux")]

mod check;
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod export;
mod faults;
mod jobs;
mod library;
mod metrics;
mod page;
mod preloaded;
mod recording;
mod run;
mod terminal;
mod tracer;
mod why;
mod workloads;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use common::*;

/// `millpond run OPTIONS -- COMMAND`.
fn run<S: AsRef<OsStr>>(options: &[&str], command: impl IntoIterator<Item = S>) -> Command {
    let mut millpond = Command::new(MILLPOND);
    millpond.arg("run").args(options).arg("--").args(command);
    millpond
}

fn shell(options: &[&str], script: &str) -> Command {
    run(options, ["sh", "-c", script])
}

/// A script that keeps what line 4 makes, for as many seconds as its argument says.
const LEAK: &str = "import os, sys, time
kept, end = [], time.monotonic() + float(sys.argv[1])
def remember(number):
    kept.append(str(number) * 50)
while time.monotonic() < end:
    for number in range(1000, 1020): remember(number)
    time.sleep(0.001)
";

fn names_the_leak(verdict: &serde_json::Value) -> bool {
    let (first, frame) = (&verdict["findings"][0], &verdict["findings"][0]["stack"][0]);
    first["cause"] == "growth" && frame["function"] == "remember" && frame["line"] == 4
}

#[track_caller]
fn assert_names_the_leak(verdict: &serde_json::Value) {
    assert!(names_the_leak(verdict), "{verdict:#}");
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(50));
    assert!((0..1200).any(|_| holds() || (pause(), false).1), "never {what}");
}
