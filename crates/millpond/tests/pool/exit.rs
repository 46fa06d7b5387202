use std::process::Command;

use super::*;

#[test]
fn a_dropped_pool_waits_and_returns_everything() {
    let (device, pool, queue) = open(PoolOptions::new());
    let (raw, survivor) = (*queue.raw(), busy(&queue, 3 * MIB));
    queue.step().unwrap().hold(busy(&queue, MIB));
    drop(busy(&queue, 2 * MIB));
    drop((pool, queue));
    assert_eq!((device.waiting(&raw), device.bytes()), (0, 3 * MIB));
    drop(survivor);
    assert_eq!(device.bytes(), 0);
}

#[test]
fn a_process_wide_pool_releases_nothing() {
    let (device, pool, queue) = open(PoolOptions::new());
    drop(busy(&queue, MIB));
    device.before_calls(|call: Call| panic!("{call:?}"));
    drop((pool.process_wide(), queue));
    assert_eq!(device.bytes(), MIB);
}

#[cfg(target_os = "linux")]
#[test]
fn leak_checkers_report_only_the_users_leak() {
    let valgrind = || {
        let mut valgrind = Command::new("valgrind");
        valgrind.args(["--leak-check=full", "--error-exitcode=23"]).arg(example("leak_check"));
        valgrind
    };
    let sanitizer = || {
        let mut program = Command::new(example("leak_check"));
        // When preloaded, it needs an allocation before `main`, which the C++ runtime makes.
        program
            .env("LD_PRELOAD", "liblsan.so.0 libstdc++.so.6")
            .env("LSAN_OPTIONS", "fast_unwind_on_malloc=0");
        program
    };
    for checker in [&valgrind as &dyn Fn() -> Command, &sanitizer] {
        for (arguments, status) in [(&[][..], 0), (&["--leak"], 23)] {
            let ended = checker().args(arguments).output().expect("./test installs the checkers");
            let said = String::from_utf8_lossy(&ended.stderr);
            assert_eq!(ended.status.code(), Some(status), "{said}");
            assert_eq!(said.contains("lose_a_buffer"), status != 0, "{said}");
        }
    }
}
