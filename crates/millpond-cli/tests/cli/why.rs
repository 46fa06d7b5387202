//! `millpond why` as a launcher, and `--pid`.

use std::os::unix::process::{CommandExt, ExitStatusExt};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::*;

fn start_leaking(scene: &Scene) -> std::process::Child {
    let mut why = scene.why(&[], [python()]);
    // A shell starts its background jobs, and so perhaps these tests, with Ctrl-C ignored.
    // SAFETY: `signal` may be called after a fork.
    unsafe {
        why.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let why =
        why.args(["-c", LEAK, "100"]).process_group(0).stderr(Stdio::piped()).spawn().unwrap();
    eventually("saw the leak", || {
        scene.report().finish().status.success() && names_the_leak(&scene.verdict())
    });
    why
}

#[test]
fn the_command_keeps_its_streams_and_status() {
    let scene = Scene::new();
    let ended = scene.why(&[], ["sh", "-c", "echo out; echo err >&2; sleep 0.2; exit 7"]).finish();
    assert_eq!((ended.status.code(), &*ended.out), (Some(7), "out\n"));
    assert!(ended.err.starts_with("err\n\nmillpond: "), "{}", ended.err);
    assert!(ended.err.contains(&scene.report().succeed().out));
    assert_eq!(scene.verdict()["status"], 7);
}

#[test]
fn a_missing_command_leaves_no_recording() {
    let scene = Scene::new();
    let ended = scene.why(&[], ["no-such-program"]).finish();
    assert_eq!(ended.status.code(), Some(127));
    assert!(ended.err.contains("no-such-program") && !scene.path("recording").exists());
}

#[test]
fn a_kill_or_a_crash_still_gets_a_verdict() {
    for signal in [libc::SIGKILL, libc::SIGSEGV] {
        let (scene, script) = (Scene::new(), format!("{LEAK}os.kill(os.getpid(), {signal})"));
        let ended = scene.why(&[], [python()]).args(["-c", &script, "2"]).finish();
        assert_eq!(ended.status.code(), Some(128 + signal));
        assert!(ended.err.contains("1. growth"), "{}", ended.err);
        assert_eq!(scene.verdict()["signal"], signal);
        assert_names_the_leak(&scene.verdict());
    }
}

#[test]
fn signals_for_millpond_end_the_command_and_get_a_verdict() {
    for (signal, expected) in [(Signal::INT, (None, Some(2))), (Signal::TERM, (Some(143), None))] {
        let scene = Scene::new();
        let why = start_leaking(&scene);
        kill_process(Pid::from_child(&why), signal).unwrap();
        let ended = why.wait_with_output().unwrap();
        assert_eq!((ended.status.code(), ended.status.signal()), expected);
        assert!(String::from_utf8_lossy(&ended.stderr).contains("1. growth"));
    }
}

#[test]
fn a_recording_outlives_its_watcher() {
    let scene = Scene::new();
    let mut why = start_leaking(&scene);
    kill_process_group(Pid::from_child(&why), Signal::KILL).unwrap();
    why.wait().unwrap();
    assert_names_the_leak(&scene.verdict());
    assert!(scene.report().succeed().out.contains("still running, or its watcher was stopped"));
}

#[test]
fn a_program_outlives_its_watcher() {
    let script = "import os; os.kill(os.getppid(), 9); print(len(list(map(str, range(10**6)))))";
    let ended = Scene::new().why(&["--exact"], [python()]).args(["-c", script]).finish();
    assert_eq!(ended.out, "1000000\n");
}

#[test]
fn a_static_program_runs_and_is_said_to_be_untraced() {
    let scene = Scene::new();
    let program = compile("cc", "hello.c", &["-static"], scene.path("program"));
    let ended = scene.why(&[], [program]).finish();
    assert!(ended.err.contains("allocations cannot be traced"), "{}", ended.err);
    assert_eq!(ended.out, Command::new(scene.path("program")).finish().out);
}

#[test]
fn a_running_process_is_watched_from_outside() {
    let scene = Scene::new();
    let mut subject = Command::new(python()).args(["-c", LEAK, "4"]).spawn().unwrap();
    let mut why = Command::new(MILLPOND);
    why.args(["why", "-o", "recording", "--pid", &subject.id().to_string()]).current_dir(&scene.0);
    let said = why.succeed().err;
    assert!(subject.wait().unwrap().success());
    assert!(said.contains("1. growth") && said.contains("Seen from outside"), "{said}");

    let said = why.finish().err;
    assert!(said.contains("there is no process"), "{said}");
}

#[test]
fn escape_codes_in_commands_and_names_stay_text() {
    let scene = Scene::new();
    std::fs::write(scene.path("\x1b[2J.py"), LEAK).unwrap();
    let said = scene.why(&[], [python()]).args(["\x1b[2J.py", "2"]).succeed().err;
    assert!(!said.contains('\x1b') && said.contains("\\u{1b}[2J.py:4"), "{said}");
}

#[test]
fn a_leak_through_countless_stacks_is_found_whole() {
    let scene = Scene::new();
    scene.why(&["--exact"], [scene.compile(Path::new("through_countless_stacks.c"))]).succeed();
    let first = &scene.verdict()["findings"][0];
    assert!(first["cause"] == "growth" && first["stack"][0]["line"] == 8, "{first:#}");
    assert!(first["bytes"].as_u64().unwrap() > 300 << 20, "{first:#}");
}

#[test]
fn ctrl_c_reaches_a_command_that_has_left_our_group() {
    // Not a shell, which misses a Ctrl-C that comes while it starts a program.
    let script = "import os, pty, sys
child, terminal = pty.fork()
if not child: os.execv(sys.argv[1], ['millpond', 'why', '-q', 'timeout', '60', 'tail', '-fc1', '/etc/passwd'])
os.read(terminal, 9); os.write(terminal, b'\\3')
print(os.waitstatus_to_exitcode(os.wait()[1]))";
    let scene = Scene::new();
    let ended =
        Command::new(python()).args(["-c", script, MILLPOND]).current_dir(&scene.0).succeed();
    assert!(["-2\n", "130\n"].contains(&&*ended.out), "{}", ended.out);
}
