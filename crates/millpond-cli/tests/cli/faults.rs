//! The cases of `faults.c`, on the allocator, on the tracer and on both.

use super::*;

fn survives(case: &str) {
    let scene = Scene::new();
    let program = scene.compile("faults.c".as_ref());
    let command = [program.to_str().unwrap(), case];
    run(&["--stats"], command).succeed();
    scene.why(&[], command).succeed();
    scene.why(&["--exact"], [MILLPOND, "run"]).args(command).succeed();
}

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            survives(stringify!($name));
        }
    )*};
}

cases! {
    any_system_call_may_be_forbidden
    addresses_run_out
    mappings_run_out
    signals_and_forks_interrupt_allocations
    the_child_of_a_raw_clone_may_fork_and_exit
    a_handler_may_exit_in_the_middle
    a_handler_may_call_exit
    five_hundred_threads_come_and_go
    every_descriptor_is_closed_and_reused
    freed_blocks_lose_their_protection_locks_and_advice
}

#[test]
fn a_program_outlives_a_stopped_watcher() {
    let script = "import os, signal
os.kill(os.getppid(), signal.SIGSTOP)
print(len(list(map(str, range(10**6)))))
os.kill(os.getppid(), signal.SIGCONT)";
    let ended = Scene::new().why(&["--exact"], [python()]).args(["-c", script]).succeed();
    assert!(ended.out == "1000000\n" && ended.err.contains("watcher stalled"), "{}", ended.err);
}

#[test]
fn a_librarys_own_operators_and_early_fork_handlers_work() {
    let (scene, shared) =
        (Scene::new(), ["-shared", "-fPIC", "-Wl,-z,initfirst,-Bsymbolic-functions"]);
    let library = compile("c++", "early_library.cpp", &shared, scene.path("early.so"));
    compile("c++", "early_user.cpp", &[library.to_str().unwrap()], scene.path("program"));
    let command = ["./program", "its_handlers_and_operators_work"];
    run(&[], command).current_dir(&scene.0).succeed();
    scene.why(&[], command).succeed();
    scene.why(&[], [MILLPOND, "run"]).args(command).succeed();
}

#[test]
fn another_mimallocs_variables_change_nothing() {
    let variables =
        [("MIMALLOC_DISALLOW_ARENA_ALLOC", "1"), ("MIMALLOC_RESERVE_OS_MEMORY", "256M")];
    assert_eq!(run(&[], [python()]).args(["-c", "0"]).envs(variables).succeed().err, "");
}
