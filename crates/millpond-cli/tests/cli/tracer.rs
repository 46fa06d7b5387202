//! What the tracer sees, and that programs do not notice it.

use super::*;

const MIB: f64 = 1048576.0;

fn traced(scene: &Scene, options: &[&str], case: &str) -> Command {
    scene.why(options, [scene.path("program").as_os_str(), case.as_ref()])
}

fn scene_of(source: &str) -> Scene {
    let scene = Scene::new();
    scene.compile(source.as_ref());
    scene
}

/// Each with the value of `LD_PRELOAD` that brings it in.
fn allocators() -> [(&'static str, String); 4] {
    let ours = Command::new(MILLPOND).arg("lib").succeed().out.trim().to_owned();
    let (jemalloc, tcmalloc) = ("libjemalloc.so.2".into(), "libtcmalloc_minimal.so.4".into());
    [("glibc", String::new()), ("jemalloc", jemalloc), ("tcmalloc", tcmalloc), ("millpond", ours)]
}

macro_rules! harmless_cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            let scene = scene_of("traced.c");
            for (name, preload) in allocators() {
                for options in [&[][..], &["--exact"]] {
                    traced(&scene, options, stringify!($name)).env("LD_PRELOAD", &preload).succeed();
                    assert_eq!(scene.verdict()["allocator"], name);
                }
            }
        }
    )*};
}

harmless_cases! {
    fork_while_threads_allocate
    many_threads_with_the_smallest_stacks
    stacks_that_come_and_go
    signal_handlers_may_map
    libraries_come_and_go
}

#[test]
fn no_descriptor_thread_or_error_is_left() {
    traced(&scene_of("traced.c"), &[], "no_descriptor_thread_or_error_is_left").succeed();
}

#[test]
fn millponds_own_contracts_hold_behind_the_tracer() {
    for (source, cases) in [
        ("process.c", &["the_loader_may_free_large_blocks", "fork_handlers_may_allocate"][..]),
        (
            "contract.c",
            &["every_alignment_is_honoured", "impossible_requests_fail_and_lose_nothing"],
        ),
        ("operators.cpp", &["every_form_pairs_up", "failure_throws_or_gives_null"]),
    ] {
        let scene = scene_of(source);
        compile("cc", "plugin.c", &["-shared", "-fPIC"], scene.path("plugin.so"));
        for case in cases {
            let command = ["timeout", "--signal=KILL", "60", MILLPOND, "run", "./program", case];
            scene.why(&[], command).succeed();
        }
    }
}

#[test]
fn totals_are_exact() {
    let scene = scene_of("traced.c");
    traced(&scene, &[], "a_million_blocks").succeed();
    let totals = &scene.verdict()["totals"];
    // Start-up makes a few more.
    assert!((1_000_000..1_000_020).contains(&totals["allocations"].as_u64().unwrap()), "{totals}");
    assert!(
        (100_000_000..100_010_000).contains(&totals["allocated"].as_u64().unwrap()),
        "{totals}"
    );
}

#[track_caller]
fn assert_parts(moment: &serde_json::Value, expected: &[(&str, f64)]) {
    let mib = |part: &str| moment[part].as_f64().unwrap() / MIB;
    for &(part, amount) in expected {
        assert!((mib(part) - amount).abs() < 3.0, "{part} is not {amount} MiB in {moment:#}");
    }
    let parts = "live allocator mappings mapped_files shared_memory stacks unattributed";
    assert_eq!(parts.split(' ').map(mib).sum::<f64>(), mib("resident"));
}

#[test]
fn the_split_counts_touched_pages_once_on_every_allocator() {
    let scene = scene_of("traced.c");
    for (_, preload) in allocators() {
        traced(&scene, &[], "known_amounts").env("LD_PRELOAD", preload).succeed();
        let parts =
            [("live", 48.0), ("mappings", 32.0), ("shared_memory", 16.0), ("unattributed", 0.0)];
        assert_parts(&scene.verdict()["end"], &parts);
    }
}

#[test]
fn a_pool_can_report_its_own_blocks() {
    let scene = scene_of("traced.c");
    traced(&scene, &[], "own_pool").succeed();
    let verdict = scene.verdict();
    assert_parts(&verdict["end"], &[("live", 16.0), ("allocator", 48.0), ("mappings", 0.0)]);
    assert_eq!(verdict["allocator"], "pool");
}

#[test]
fn every_known_python_gives_its_lines() {
    for version in ["3.10", "3.11", "3.12", "3.13", "3.14"] {
        let (scene, python) = (Scene::new(), built(&format!("pythons/{version}/bin/python")));
        std::fs::write(scene.path("lüge 漏.py"), LEAK).unwrap();
        scene.why(&[], [python]).args(["lüge 漏.py", "2"]).succeed();
        let verdict = scene.verdict();
        assert_names_the_leak(&verdict);
        let caller = &verdict["findings"][0]["stack"][1];
        assert_eq!((&caller["line"], &caller["function"]), (&6.into(), &"<module>".into()));
        assert!(caller["file"].as_str().unwrap().ends_with("lüge 漏.py"));
    }
}

#[test]
fn an_unknown_python_gives_native_stacks_and_says_so() {
    let scene = Scene::new();
    let said =
        scene.why(&[], [built("pythons/3.9/bin/python")]).args(["-c", LEAK, "2"]).succeed().err;
    assert!(said.contains("1. growth") && said.contains("Python 3.9."), "{said}");
    assert!(scene.verdict()["findings"][0]["stack"][0]["module"].is_string());
}

#[test]
fn exact_figures_are_not_marked_as_estimates() {
    let scene = Scene::new();
    let said = scene.why(&["--exact"], [python()]).args(["-c", LEAK, "2"]).succeed().err;
    assert_names_the_leak(&scene.verdict());
    assert!(!said.contains('~'), "{said}");
}

#[test]
fn a_gpu_driver_is_mentioned() {
    let scene = Scene::new();
    compile("cc", "plugin.c", &["-shared", "-fPIC"], scene.path("libcuda.so.1"));
    let script = "import ctypes, time; ctypes.CDLL('./libcuda.so.1'); time.sleep(1)";
    let said = scene.why(&[], [python()]).args(["-c", script]).succeed().err;
    assert!(said.contains("Device memory was not observed"), "{said}");
}

#[test]
fn pythons_development_mode_keeps_the_lines() {
    let scene = Scene::new();
    scene.why(&[], [python()]).args(["-X", "dev", "-c", LEAK, "2"]).succeed();
    assert_names_the_leak(&scene.verdict());
}

#[test]
fn greenlets_can_switch() {
    let script = "
import greenlet
def dive(depth):
    return list(map(dive, [depth - 1])) if depth else main.switch(str(depth) * 99)
def work(depth):
    while True: dive(depth)
main, workers = greenlet.getcurrent(), [greenlet.greenlet(work) for _ in range(30)]
for _ in range(3000):
    for depth, worker in enumerate(workers): worker.switch(depth)";
    for options in [&[][..], &["--exact"]] {
        Scene::new().why(options, [python()]).args(["-c", script]).succeed();
    }
}

#[test]
fn a_sanitized_child_runs_without_us() {
    let scene = Scene::new();
    let script = ["sh", "-c", "./program; echo $?"];
    for sanitizer in ["-fsanitize=address", "-fsanitize=leak", "-fsanitize=thread"] {
        compile("cc", "hello.c", &[sanitizer], scene.path("program"));
        let expected = Command::new("sh").args(&script[1..]).current_dir(&scene.0).succeed().out;
        assert_eq!(scene.why(&[], script).succeed().out, expected);
        assert_eq!(run(&[], script).current_dir(&scene.0).succeed().out, expected);
    }
}

#[test]
fn children_neither_free_nor_fill_their_parents_blocks() {
    let scene = scene_of("traced.c");
    traced(&scene, &[], "unusual_children").succeed();
    let verdict = scene.verdict();
    assert_parts(&verdict["end"], &[("live", 48.0), ("unattributed", 0.0)]);
    let sizes =
        verdict["findings"].as_array().unwrap().iter().map(|it| it["bytes"].as_f64().unwrap());
    assert!(sizes.fold(0.0, f64::max) < 60.0 * MIB, "{verdict:#}");
}

#[test]
fn a_program_whose_segments_lie_apart_has_its_callers() {
    let (scene, source) = (Scene::new(), crate_path("tests/corpus/growth/lost_buffer.c"));
    let apart = ["-O0", "-Wl,-z,max-page-size=0x200000"];
    scene
        .why(&[], [compile("cc", source.to_str().unwrap(), &apart, scene.path("program"))])
        .succeed();
    assert_eq!(scene.verdict()["findings"][0]["stack"][1]["function"], "main");
}

#[test]
fn objects_from_malloc_count_once() {
    let (scene, script) = (Scene::new(), format!("{LEAK}print(len(kept))"));
    let mut why = scene.why(&["--exact"], [python()]);
    let kept = why.args(["-c", &script, "2"]).env("PYTHONMALLOC", "malloc").succeed().out;
    let folded = scene.report().args(["--folded", "-", "--measure", "churn"]).succeed().out;
    let of_the_leak = folded.lines().filter(|stack| stack.contains("remember"));
    let bytes: f64 =
        of_the_leak.map(|stack| stack.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert!(
        (200.0..450.0).contains(&(bytes / kept.trim().parse::<f64>().unwrap())),
        "{bytes} {kept}"
    );
}

#[test]
fn a_library_at_a_relative_path_has_its_lines() {
    let script = "import ctypes, os, time
os.chdir('folder')
allocate = ctypes.CDLL('./plugin.so').allocate
allocate.restype = ctypes.c_void_p
ctypes.memset(allocate(100 << 20), 1, 100 << 20)
time.sleep(1)";
    let scene = Scene::new();
    std::fs::create_dir(scene.path("folder")).unwrap();
    compile("cc", "plugin.c", &["-shared", "-fPIC"], scene.path("folder/plugin.so"));
    scene.why(&[], [python()]).args(["-c", script]).succeed();
    let stacks = scene.report().args(["--folded", "-"]).succeed().out;
    assert!(stacks.contains("plugin.c:7"), "{stacks}");
}
