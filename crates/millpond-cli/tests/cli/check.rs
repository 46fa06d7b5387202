//! `millpond check`.

use super::*;

/// The status, what it said on one line, and how many recordings it left.
fn check(options: &[&str], script: &str, argument: &str) -> (i32, String, usize) {
    let (scene, mut millpond) = (Scene::new(), Command::new(MILLPOND));
    millpond.arg("check").args(options).arg("--").arg(python()).args(["-c", script, argument]);
    let ended = millpond.current_dir(&scene.0).finish();
    let said = Vec::from_iter(ended.err.split_whitespace()).join(" ");
    (ended.status.code().unwrap(), said, std::fs::read_dir(&scene.0).unwrap().count())
}

#[track_caller]
fn assert_ends((status, said, recordings): (i32, String, usize), expected: i32, words: &str) {
    assert!(status == expected && said.contains(words), "{status}: {said}");
    assert_eq!(recordings, usize::from(![0, 2].contains(&status)), "{said}");
}

const STEADY: &str = "import sys, time
held, end = b'1' * 60_000_000, time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    [str(number) for number in range(1000)]
    time.sleep(0.001)
";

#[test]
fn growth_fails_with_its_line_unless_it_is_allowed() {
    assert_ends(check(&[], LEAK, "3"), 1, "most at <string>:4 in remember, and none is allowed");
    assert_ends(check(&["--max-growth", "10 MiB/min"], LEAK, "3"), 1, "the limit is 10.0 MiB/min");
    assert_ends(check(&["--max-growth", "1G/s"], LEAK, "3"), 0, "passed. kept: It grows by");
    assert_ends(check(&[], STEADY, "3"), 0, "passed. kept: After");
}

#[test]
fn the_peak_is_judged_in_a_run_of_any_length() {
    assert_ends(check(&["--max-peak", "50M"], STEADY, "1"), 1, "was at <string>:2 in <module>");
    assert_ends(check(&["--max-peak", "50M"], STEADY, "0"), 1, "the limit is 50.0 MiB");
    assert_ends(check(&["--max-peak", "1G"], LEAK, "0"), 0, "passed");
}

#[test]
fn a_short_run_and_a_failed_command_have_statuses_of_their_own() {
    assert_ends(check(&[], STEADY, "0.5"), 3, "too short to judge");
    assert_ends(check(&["--max-peak", "1G", "--max-growth", "1G/s"], STEADY, "0"), 3, "too short");
    assert_ends(check(&["--warmup", "2.5"], STEADY, "3"), 3, "after its warm-up");
    assert_ends(check(&[], "raise SystemExit(1)", ""), 4, "the command exited with status 1");
    assert_ends(check(&[], "import os; os.kill(os.getpid(), 9)", ""), 4, "ended by signal 9");
}

/// It keeps as many bytes a millisecond as its argument says at first, and then a 200th of that.
const SETTLING: &str = "import sys, time
kept, start = [], time.monotonic()
for step in range(6000):
    kept.append(b'1' * (int(sys.argv[1]) // (1 if step < 2500 else 200)))
    time.sleep(max(0, start + step / 1000 - time.monotonic()))
";

#[test]
fn only_what_follows_the_warm_up_counts() {
    assert_ends(check(&["--warmup", "3s"], SETTLING, "100000"), 1, "<string>:4");
    assert_ends(
        check(&["--warmup", "3s", "--max-growth", "60M/min"], SETTLING, "100000"),
        0,
        "It grows",
    );
}

#[test]
fn a_limit_too_fine_for_the_run_is_not_passed_while_memory_rises() {
    let slow = "import mmap, time\nkept = []\nfor _ in range(90): kept.append(mmap.mmap(-1, 4096, \
                mmap.MAP_PRIVATE)); kept[-1][0] = 1; time.sleep(0.03)";
    assert_ends(check(&["--max-growth", "1M/h"], slow, ""), 3, "Run it for 45 min");
}

#[test]
fn growth_that_no_line_explains_fails_too() {
    let scene = Scene::new();
    let program = scene.compile(&crate_path("tests/corpus/growth/lost_buffer.c"));
    let mut millpond = Command::new(MILLPOND);
    millpond.args(["check", "--", "env", "-u", "LD_PRELOAD"]).arg(program);
    let ended = millpond.current_dir(&scene.0).finish();
    assert!(
        ended.status.code() == Some(1) && ended.err.contains("1. unattributed"),
        "{}",
        ended.err
    );
}

#[test]
fn growth_counts_until_the_work_ends() {
    let leak = "import sys, time\nkept = []\nfor _ in range(400): kept.append(b'1' * 200_000); time.sleep(0.01)\n";
    let (status, said, _) = check(&[], &format!("{leak}time.sleep(0.7)"), "");
    assert!([1, 3].contains(&status) && said.contains("most at <string>:3"), "{status}: {said}");
    let parent = "import subprocess, sys, time; subprocess.run([sys.executable, '-c', sys.argv[1]]); time.sleep(3)";
    assert_ends(check(&[], parent, leak), 1, "until a process ended");
}

#[test]
fn the_peak_of_a_brief_untraced_child_counts() {
    let parent = "import subprocess, sys, time
subprocess.run([sys.executable, '-c', 'b\"1\" * 200_000_000'], env={})
time.sleep(1.2)";
    assert_ends(check(&["--max-peak", "100M"], parent, ""), 1, "the limit is 100.0 MiB");
}

#[test]
fn the_peak_of_a_shells_earlier_command_does_not_count() {
    let script = "\"$0\" -c 'b\"1\" * 200_000_000'; exec \"$1\" check --max-peak 100M -- true";
    let scene = Scene::new();
    Command::new("sh")
        .args(["-c", script])
        .arg(python())
        .arg(MILLPOND)
        .current_dir(&scene.0)
        .succeed();
}

#[test]
fn limits_read_as_people_type_them() {
    let limit = |option: &str, text: &str| check(&[option, text], "", "").1;
    for (option, texts, fault) in [
        ("--max-growth", &["10M", "fast", "1M/0s", "1M/fortnight"][..], "such as 10MiB/min"),
        ("--max-growth", &["1,5M/min"], "a comma is ambiguous"),
        ("--max-peak", &["512", "0"], "is the unit missing?"),
        ("--warmup", &["soon", "-1", "1,5s"], "such as 30s"),
    ] {
        texts.iter().for_each(|text| assert!(limit(option, text).contains(fault), "{text}"));
    }
    for text in ["60MiB/min", " 1 mb / s\r", "3600M/H", "60m per minute", "300M/5 Min", "1024k/sec"]
    {
        assert_eq!(units::rate(text), Ok(1048576.0), "{text}");
    }
    for text in ["90", "90s", "1.5 min", "1M 30S", " 90 seconds\n"] {
        assert_eq!(units::time(text), Ok(std::time::Duration::from_secs(90)), "{text}");
    }
    assert_eq!(units::size("1.5 gb"), Ok(3 << 29));
}

#[path = "../../src/units.rs"]
mod units;
