//! `millpond run` becomes the command, and says when it cannot help.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use super::*;

const IS_PRELOADED: &str = "grep -q libmillpond /proc/self/maps";

#[test]
fn status_signal_and_process_id_are_the_commands() {
    assert_eq!(shell(&[], "exit 42").finish().status.code(), Some(42));
    assert_eq!(shell(&[], "kill -TERM $$").finish().status.signal(), Some(libc::SIGTERM));
    let child = shell(&[], "echo $$").stdout(Stdio::piped()).spawn().unwrap();
    let id = child.id();
    assert_eq!(child.wait_with_output().unwrap().stdout, format!("{id}\n").into_bytes());
}

#[test]
fn signal_settings_descriptors_and_umask_are_inherited() {
    for setup in ["", "trap '' PIPE HUP; umask 077; exec 0<&- 7</dev/null;"] {
        let show = |launcher: &str| {
            let script = format!(
                "{setup} {launcher} grep -E 'Sig(Ign|Blk)|Umask' /proc/self/status; {launcher} ls /proc/self/fd"
            );
            let cache = tempfile::tempdir().unwrap();
            Command::new("sh")
                .args(["-c", &script])
                .env("XDG_CACHE_HOME", cache.path())
                .succeed()
                .out
        };
        assert_eq!(show(&format!("'{MILLPOND}' run --")), show(""));
    }
}

#[test]
fn arguments_pass_unchanged_with_or_without_the_dashes() {
    let words = ["printf", "%s|", "--stats", "--", "", "a b"];
    assert_eq!(run(&[], words).succeed().out, "--stats|--||a b|");
    assert_eq!(Command::new(MILLPOND).arg("run").args(words).succeed().out, "--stats|--||a b|");
}

#[test]
fn children_are_preloaded_once_even_when_nested() {
    let script = format!("{IS_PRELOADED} && '{MILLPOND}' run -- printenv LD_PRELOAD");
    let ended = shell(&[], &script).succeed();
    assert_eq!((ended.out.matches("libmillpond").count(), ended.err.as_str()), (1, ""));
}

#[test]
fn an_existing_preload_is_kept() {
    let script = format!("{IS_PRELOADED} && printenv LD_PRELOAD");
    let ended = shell(&[], &script).env("LD_PRELOAD", "libm.so.6 libdl.so.2").succeed();
    assert!(ended.out.starts_with("libm.so.6 libdl.so.2:/") && ended.err.is_empty());
}

#[test]
fn another_preloaded_malloc_is_named_and_keeps_working() {
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let ended = run(&[], ["c++filt", "_Znwm"]).env("LD_PRELOAD", library).succeed();
        assert_eq!(ended.out, "operator new(unsigned long)\n");
        assert!(
            ended.err.contains(library) && ended.err.contains("already in LD_PRELOAD"),
            "{}",
            ended.err
        );
    }
}

#[test]
fn programs_out_of_reach_are_named_and_still_run() {
    let directory = tempfile::tempdir().unwrap();
    for (compiler, flag, reason) in [
        ("cc", "-static", "statically linked"),
        ("cc", "-static-pie", "statically linked"),
        ("musl-gcc", "-pie", "another libc"),
        ("cc", "-DOWN_MALLOC", "its own malloc"),
        ("cc", "-fsanitize=address", "a sanitizer"),
    ] {
        let program = compile(
            compiler,
            "hello.c",
            &[flag, "-Wl,--no-export-dynamic"],
            directory.path().join("hello"),
        );
        let script = directory.path().join("script");
        // Written by a child, or another test's fork could hold it open while it is executed.
        let write = "printf '#!/usr/bin/env %s\\n' \"$0\" > \"$1\" && chmod +x \"$1\"";
        Command::new("sh").args(["-c", write]).args([&program, &script]).succeed();
        for command in [&program, &script] {
            let ended = run(&[], [command]).succeed();
            assert_eq!(ended.out, "hello\n");
            assert!(
                ended.err.contains(reason) && ended.err.lines().count() == 1,
                "{flag}: {}",
                ended.err
            );
        }
    }
}

#[test]
fn a_setuid_program_is_named() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut program = PathBuf::from("/bin/su");
    if rustix::process::getuid().is_root() {
        program = compile("cc", "hello.c", &[], directory.path().join("hello"));
        std::os::unix::fs::chown(&program, Some(65534), None).unwrap();
        fs::set_permissions(&program, Permissions::from_mode(0o4755)).unwrap();
    }
    assert!(
        run(&[], [program.as_os_str(), "--version".as_ref()]).succeed().err.contains("is setuid")
    );
}

#[test]
fn a_command_that_cannot_start_gives_the_shells_status() {
    let missing = run(&[], ["no-such-\x1b[2J"]).finish();
    assert_eq!(missing.status.code(), Some(127));
    assert!(missing.err.starts_with(r#"millpond: cannot run "no-such-\u{1b}[2J": No such file"#));
    assert_eq!(run(&[], ["/etc/passwd"]).finish().status.code(), Some(126));
}

#[test]
fn a_small_program_runs_under_a_tight_address_limit() {
    let script = format!("ulimit -v 24000 && '{MILLPOND}' run -- seq 9 11 | sort");
    assert_eq!(Command::new("sh").args(["-c", &script]).succeed().out, "10\n11\n9\n");
}

#[test]
fn a_bad_limit_stops_before_the_command() {
    for (limit, fault) in [
        ("lots", "such as 512M"),
        ("512", "give a unit"),
        ("-1G", "such as"),
        ("120%", "at most 100"),
    ] {
        let by_option = run(&["--limit", limit], ["echo", "ran"]).finish();
        let by_variable = run(&[], ["echo", "ran"]).env("MILLPOND_LIMIT", limit).finish();
        for ended in [by_option, by_variable] {
            assert!(
                !ended.status.success() && ended.out.is_empty() && ended.err.contains(fault),
                "{}",
                ended.err
            );
        }
    }
}

#[test]
fn the_option_wins_over_the_variable() {
    let mut command = run(&["--limit", "1.5 gb"], ["printenv", "MILLPOND_LIMIT"]);
    assert_eq!(command.env("MILLPOND_LIMIT", "junk").succeed().out, "1610612736\n");
}

#[test]
fn stats_are_one_line_for_the_command_and_for_each_heavy_child() {
    // `sh` ends with `_exit`, and `dd` closes its standard error before it exits.
    let script = "ls > /dev/null; dd if=/dev/zero of=/dev/null bs=100M count=1 status=none; true";
    let said = shell(&["--stats"], script).succeed().err;
    let [child, command] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
    assert!(child.starts_with("millpond: dd (pid ") && child.contains("peak live 10"), "{child}");
    assert!(
        child.contains(", peak resident 10")
            && child.contains(", reused ")
            && child.contains(", moved ")
    );
    assert!(command.starts_with("millpond: sh (pid "));
}
