//! `millpond compare`.

use serde_json::Value;

use super::*;

fn compare<S: AsRef<OsStr>>(
    scene: &Scene,
    options: &[&str],
    command: impl IntoIterator<Item = S>,
) -> Command {
    let mut millpond = Command::new(MILLPOND);
    millpond.arg("compare").args(options).arg("--").args(command).current_dir(&scene.0);
    millpond
}

fn entrant<'a>(result: &'a Value, name: &str) -> &'a Value {
    let mut all = result["allocators"].as_array().unwrap().iter();
    all.find(|entrant| entrant["name"] == name).unwrap_or_else(|| panic!("no {name} in {result:#}"))
}

#[test]
fn each_installed_allocator_runs_the_command_and_is_measured() {
    let scene = Scene::new();
    compile("cc", "hello.c", &["-shared", "-fPIC"], scene.path("<idle>.so"));
    let script = "import os, time
maps = open('/proc/self/maps').read()
print(*(name for name in ('jemalloc', 'tcmalloc', 'libmillpond') if name in maps), file=open('log', 'a'))
print('its own output')
held = b'1' * (150_000_000 if 'jemalloc' not in maps else 50_000_000)
time.sleep(0.3)
del held
time.sleep(0.2)";
    let options = ["--runs", "3", "--json", "--plot", "plot.svg", "--with", "<idle>.so"];
    let mut millpond = compare(&scene, &options, [python()]);
    let ended =
        millpond.args(["-c", script]).env("LD_PRELOAD", "libtcmalloc_minimal.so.4").succeed();
    let result: Value = serde_json::from_str(&ended.out).unwrap();

    let log = std::fs::read_to_string(scene.path("log")).unwrap();
    assert!(log.starts_with("\n\nlibmillpond\njemalloc\n"), "{log}");
    for name in ["libmillpond", "jemalloc", "tcmalloc"] {
        assert_eq!(log.lines().filter(|line| *line == name).count(), 3, "{log}");
    }
    let median = |name, figure: &str| entrant(&result, name)[figure]["median"].as_f64().unwrap();
    assert!((150e6..170e6).contains(&median("glibc", "peak")), "{result:#}");
    assert!((50e6..80e6).contains(&median("jemalloc", "peak")), "{result:#}");
    assert!(median("glibc", "final") < 20e6 && median("glibc", "seconds") > 0.5, "{result:#}");
    assert!(median("glibc", "page_faults") > median("millpond", "page_faults") / 2.0);
    assert!(
        entrant(&result, "<idle>.so")["failure"]
            .as_str()
            .unwrap()
            .contains("does not replace malloc")
    );
    assert!(result["advice"].as_str().unwrap().contains("jemalloc"), "{result:#}");

    let parse = "import sys, xml.dom.minidom as xml; print(xml.parse(sys.argv[1]).toxml().count('<polyline'))";
    let curves =
        Command::new(python()).args(["-c", parse]).arg(scene.path("plot.svg")).succeed().out;
    assert!(curves.trim().parse::<u32>().unwrap() >= 4);
}

#[test]
fn a_preload_that_is_dropped_or_breaks_the_command_is_left_out() {
    let scene = Scene::new();
    let script = "case $LD_PRELOAD in *jemalloc*) unset LD_PRELOAD;; *tcmalloc*) echo 'no\x1b[2J'; exit 7;; esac
                  exec sleep 0.3";
    let ended = compare(&scene, &["--runs", "1"], ["sh", "-c", script]).succeed();
    let said = Vec::from_iter(ended.out.split_whitespace()).join(" ");
    for words in [
        "Left out: jemalloc. `sleep 0.3` did not load it",
        "Left out: tcmalloc. The command exited with status 7",
        "Its last line was: no\\u{1b}[2J",
        "cannot be told from noise",
    ] {
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_command_that_cannot_be_compared_is_refused() {
    let scene = Scene::new();
    let ended = compare(&scene, &[], ["sh", "-c", "echo broken >&2; exit 9"]).finish();
    assert!(ended.status.code() == Some(4) && ended.err.contains("was: broken"), "{}", ended.err);
    let program = compile("cc", "hello.c", &["-static"], scene.path("static"));
    assert!(compare(&scene, &[], [program]).finish().err.contains("statically linked"));
    assert_eq!(compare(&scene, &[], ["no-such-program"]).finish().status.code(), Some(127));
}
