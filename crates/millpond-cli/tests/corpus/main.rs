//! Each folder here is named for the first finding that its programs must get. The line that the
//! finding must lead with ends in `blamed`.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::path::Path;

use common::*;

/// Says what is wrong with the verdict, if anything.
fn judge(cause: &str, source: &Path) -> Option<String> {
    let scene = Scene::new();
    let command = match source.extension()?.to_str()? {
        "py" => vec![python(), source.into()],
        "rs" => vec![built("debug/examples").join(source.file_stem()?)],
        _ => vec![scene.compile(source)],
    };
    let said = scene.why(&[], command).succeed().err;
    let verdict = scene.verdict();
    let findings = verdict["findings"].as_array().unwrap();
    let first = &verdict["findings"][0];
    let is_blamed = |(index, _): (usize, &str)| {
        let frame = &first["stack"][0];
        frame["line"] == index + 1
            && frame["file"].as_str().is_some_and(|file| source.ends_with(file))
    };
    let text = fs::read_to_string(source).unwrap();
    let marked = text.lines().enumerate().find(|(_, line)| line.ends_with(" blamed"));
    let has_no_line = cause == "unattributed" || said.contains("The pool on ");
    let is_right = match cause {
        "healthy" => verdict["healthy"] == true && said.contains("All is well"),
        _ => first["cause"] == cause && marked.map_or(has_no_line, is_blamed),
    };
    // A buffer that is copied to make it larger does grow.
    let may_grow = ["growth", "churn"].contains(&cause);
    let grows = findings.iter().any(|finding| finding["cause"] == "growth");
    (!is_right || grows && !may_grow).then(|| format!("{}{said}", source.display()))
}

/// These runs last seconds, and a stall of the machine changes their shape.
fn judge_twice(cause: &str, source: &Path) -> Option<String> {
    let first = judge(cause, source)?;
    judge(cause, source).map(|second| first + &second)
}

macro_rules! causes {
    ($($cause:ident: $least:literal)*) => {$(
        #[test]
        fn $cause() {
            let folder = fs::read_dir(crate_path(concat!("tests/corpus/", stringify!($cause))));
            let sources = Vec::from_iter(folder.unwrap().map(|entry| entry.unwrap().path()));
            assert!(sources.len() >= $least);
            let wrong = sources.iter().filter_map(|source| judge_twice(stringify!($cause), source));
            let wrong = Vec::from_iter(wrong).join("\n");
            assert!(wrong.is_empty(), "{wrong}");
        }
    )*};
}

causes! {
    growth: 3 plateau: 3 allocator: 3 peak: 3 churn: 3 mapped_files: 3 shared_memory: 3
    backlog: 3 copy_on_write: 3 slow_exit: 3 unattributed: 3 healthy: 10
}
