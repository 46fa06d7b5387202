//! Real programs give the same results with and without the allocator.

use super::*;

fn checksum(command: &mut Command) -> (String, String) {
    let ended = command.env("POCL_DEVICES", "basic").succeed();
    (ended.out.split_once("checksum=").expect("a report").1.to_owned(), ended.err)
}

fn agrees_with_glibc(program: &Path, argument: impl AsRef<OsStr>) -> String {
    let (expected, _) = checksum(Command::new(program).arg(&argument));
    let (found, said) = checksum(&mut run(&["--stats"], [program.as_os_str(), argument.as_ref()]));
    assert_eq!(found, expected);
    let reused = said.rsplit_once("reused ").expect("a summary").1;
    assert!(reused.split(',').next().unwrap().ends_with("GiB"), "little was reused: {said}");
    expected
}

macro_rules! python_programs {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            agrees_with_glibc(&python(), crate_path(concat!("../../bench/programs/", stringify!($name), ".py")));
        }
    )*};
}

python_programs!(arrays attention timestep training vision);

#[test]
fn candle_preloaded_and_linked() {
    for name in ["attention", "decoder"] {
        let expected = agrees_with_glibc(&built("debug/candle-malloc"), name);
        assert_eq!(checksum(Command::new(built("debug/candle-linked")).arg(name)).0, expected);
    }
}

#[test]
fn python_can_catch_the_limit_and_go_on() {
    let script = "
import numpy, torch
for make, error in [(numpy.ones, MemoryError), (bytearray, MemoryError), (torch.ones, RuntimeError)]:
    try:
        make(2 << 30)
    except error:
        print(len(make(1 << 20)))";
    let ended =
        run(&["--limit", "1GiB"], [python().as_os_str(), "-c".as_ref(), script.as_ref()]).succeed();
    assert_eq!(ended.out, "1048576\n".repeat(3));
    assert!(ended.err.starts_with("millpond: refused 16.0 GiB: "), "{}", ended.err);
}

#[test]
fn why_blames_glibc_for_the_time_stepper_and_not_millpond() {
    let (scene, program) = (Scene::new(), crate_path("../../bench/programs/timestep.py"));
    let command = [python(), program];
    let (expected, _) = checksum(&mut scene.why(&[], &command));
    let verdict = scene.verdict();
    assert_eq!(verdict["findings"][0]["cause"], "allocator", "{verdict:#}");
    assert!(
        verdict["findings"][0]["advice"].as_str().unwrap().contains("`millpond run` would help")
    );

    let (found, _) = checksum(scene.why(&[], [MILLPOND, "run", "--"]).args(&command));
    let cured = scene.verdict();
    assert_eq!((found, &cured["allocator"]), (expected, &"millpond".into()));
    let peak = |verdict: &serde_json::Value| verdict["peak"]["resident"].as_u64().unwrap();
    assert!(peak(&cured) < peak(&verdict) / 2, "{cured:#}");
}
