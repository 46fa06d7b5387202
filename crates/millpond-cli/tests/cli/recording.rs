//! The recording as a file: where it goes, what it holds, and what `report` makes of a bad one.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn it_is_private_and_holds_no_variables() {
    let scene = Scene::new();
    scene.why(&[], ["sleep", "0.2"]).env("TOKEN", "hunter2").succeed();
    assert_eq!(fs::metadata(scene.path("recording")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(
        !String::from_utf8_lossy(&fs::read(scene.path("recording")).unwrap()).contains("hunter2")
    );
}

#[test]
fn it_is_read_without_the_program() {
    let scene = Scene::new();
    let program = scene.compile(&crate_path("tests/corpus/growth/lost_buffer.c"));
    scene.why(&[], [&program]).succeed();
    fs::remove_file(program).unwrap();
    assert!(scene.report().succeed().out.contains("lost_buffer.c:8 in decode"));
}

#[test]
fn a_truncated_one_gives_what_it_has() {
    let scene = Scene::new();
    scene.why(&[], [python()]).args(["-c", LEAK, "3"]).succeed();
    let whole = fs::read(scene.path("recording")).unwrap();
    let cut = &whole[..whole.len() * 9 / 10];
    fs::write(scene.path("recording"), cut).unwrap();
    assert_names_the_leak(&scene.verdict());
    assert_eq!(scene.verdict()["ending"], "unknown");
}

#[test]
fn other_files_are_refused_with_the_reason() {
    let scene = Scene::new();
    assert!(scene.report().finish().err.contains("No such file"));
    for (contents, reason) in [
        ("import torch\n", "not a recording"),
        ("millpond recording 2\n", "Upgrade millpond"),
        ("", "cut off"),
    ] {
        fs::write(scene.path("recording"), contents).unwrap();
        let ended = scene.report().finish();
        assert!(ended.status.code() == Some(125) && ended.err.contains(reason), "{}", ended.err);
    }
}

#[test]
fn no_other_file_is_overwritten() {
    let scene = Scene::new();
    fs::write(scene.path("recording"), "import torch\n").unwrap();
    let ended = scene.why(&[], ["echo", "ran"]).finish();
    assert!(ended.out.is_empty() && ended.err.contains("not a recording"), "{}", ended.err);
    assert_eq!(fs::read_to_string(scene.path("recording")).unwrap(), "import torch\n");
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_program() {
    let mut why = Command::new(MILLPOND);
    let said =
        why.args(["why", "-o", "/dev/full"]).arg(python()).args(["-c", LEAK, "2"]).succeed().err;
    assert!(said.contains("No space left") && said.contains("1. growth"), "{said}");
    assert!(!said.contains("millpond report"), "{said}");
}

#[test]
fn by_default_each_run_gets_a_file_of_its_own() {
    let scene = Scene::new();
    for _ in 0..2 {
        Command::new(MILLPOND).args(["why", "true"]).current_dir(&scene.0).succeed();
    }
    assert_eq!(fs::read_dir(&scene.0).unwrap().count(), 2);
}

#[test]
fn a_dense_or_deeply_nested_file_is_refused_in_little_memory() {
    // Four bytes give the length of 16 MiB.
    let piece = |start: &[u8], unit: &[u8]| {
        let mut piece = [&[0x80, 0x80, 0x80, 0x08], start, &unit.repeat(16 << 20)].concat();
        piece.truncate(4 + (16 << 20));
        piece
    };
    let in_one_moment = [0x22, 0xfa, 0xff, 0xff, 0x07];
    let scene = Scene::new();
    for (contents, reason) in [
        (piece(&[], &[0x12, 0]), "more records"),
        (piece(&[], &[0x22, 0]), "more records"),
        (piece(&in_one_moment, &[0x22, 0]), "more records"),
        (piece(&[], &[0x7b]), "damaged"),
        (vec![0; 33 << 20], "over 32 MiB"),
    ] {
        let heading = b"millpond recording 1\n".to_vec();
        fs::write(scene.path("recording"), [heading, contents].concat()).unwrap();
        let mut capped = Command::new("sh");
        capped.args(["-c", "ulimit -d 200000; exec $0 report recording", MILLPOND]);
        let ended = capped.current_dir(&scene.0).finish();
        assert!(ended.status.code() == Some(125) && ended.err.contains(reason), "{}", ended.err);
    }
}
