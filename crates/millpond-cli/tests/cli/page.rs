//! `report --html`, in Chromium.

use std::fs;

use millpond_record::{Ending, Figures, Frame, Moment, Process, Recorder, Row, Run, Site, Split};

use super::*;

fn use_in_browser(scene: &Scene, options: &[&str], checks: &str) -> String {
    let page = scene.path("recording.html");
    scene.report().args(options).arg("--html").arg(&page).succeed();
    Command::new(python())
        .arg(crate_path("tests/browser/page.py"))
        .arg(checks)
        .arg(&page)
        .succeed();
    fs::read_to_string(page).unwrap()
}

#[test]
fn it_works_by_mouse_and_by_keyboard_in_light_and_dark() {
    let scene = Scene::new();
    let said = scene.why(&[], [scene.compile(Path::new("phases.c"))]).succeed().err;
    assert!(said.ends_with("millpond report recording --html recording.html\n"), "{said}");
    let verdict = scene.verdict();
    let each = verdict["findings"][0]["bytes_per_step"].as_f64().unwrap();
    assert!(verdict["totals"]["steps"] == 3000 && (10e3..24e3).contains(&each), "{verdict:#}");
    use_in_browser(&scene, &[], "mouse,keyboard,themes");
}

#[test]
fn fragmentation_shows_among_the_addresses() {
    let scene = Scene::new();
    let program = scene.compile(&crate_path("tests/corpus/allocator/survivors.c"));
    scene.why(&["--exact"], [program]).succeed();
    use_in_browser(&scene, &[], "fragmentation");
}

#[test]
fn an_hour_with_fifty_thousand_stacks_is_under_ten_mib() {
    let scene = Scene::new();
    let mut made_up = Command::new(built("debug/examples/made_up"));
    made_up.arg(scene.path("recording")).args(["60", "50000"]).succeed();
    assert!(use_in_browser(&scene, &[], "folding").len() < 10 << 20);
}

/// A run in which one line grows, and everything is called `name`.
fn write_recording(path: &Path, name: &str, file: &Path, step: u64) {
    let ending = Ending::Exited.into();
    let run = Run { command: vec![name.into()], allocator: name.into(), ending, ..Run::default() };
    let mut recorder = Recorder::create(path, run).unwrap();
    let file = file.to_str().unwrap().into();
    recorder.add_site(
        Site::default(),
        &[Frame { function: name.into(), file, line: 1, ..Frame::default() }],
    );
    recorder.add_processes(vec![Process { command: name.into(), ..Process::default() }]);
    for (ms, live) in (1..50).map(|index| (index * 100, index * step)) {
        let figures = Figures { resident: live, requested: live, ..Figures::default() };
        let (split, rows) = (Split { live, ..Split::default() }, vec![Row { site: 0, figures }]);
        recorder.add_moment(Moment {
            ms,
            split,
            rows,
            step_label: name.into(),
            ..Moment::default()
        });
    }
    recorder.flush().unwrap();
}

#[test]
fn markup_and_escape_codes_stay_text_everywhere() {
    const NAME: &str = "</script><img src=x>\x1b[2J\u{202e}\n;<!--";
    let scene = Scene::new();
    let source = scene.path("<img src=x>\x1b.py");
    fs::write(&source, format!("\u{feff}{NAME}\r\n")).unwrap();
    write_recording(&scene.path("recording"), NAME, &source, 1 << 20);
    write_recording(&scene.path("base"), NAME, &source, 1 << 10);
    let base = scene.path("base");
    let against = ["--against", base.to_str().unwrap()];
    let page = use_in_browser(&scene, &against, "markup");
    assert!(page.contains("data-line=\"1\">&lt;/script&gt;"));

    let [text, folded] =
        [against, ["--folded", "-"]].map(|options| scene.report().args(options).succeed().out);
    assert_eq!((folded.lines().count(), folded.matches(';').count()), (1, 0), "{folded}");
    for shown in [text, folded, page] {
        assert!(shown.contains("u{1b}[2J") && !shown.contains(['\x1b', '\u{202e}']));
    }
}

#[test]
fn only_unchanged_source_files_get_on_the_page() {
    let scene = Scene::new();
    let shows = |name: &str, is_edited: bool| {
        fs::write(scene.path(name), "hunter2\n").unwrap();
        write_recording(&scene.path("recording"), "main", &scene.path(name), 1 << 20);
        let later = std::time::SystemTime::now() + std::time::Duration::from_secs(60);
        is_edited.then(|| fs::File::open(scene.path(name)).unwrap().set_modified(later).unwrap());
        scene.report().args(["--html", "-"]).succeed().out.contains("hunter2")
    };
    assert_eq!(
        [shows("a.py", false), shows("b.py", true), shows("id_rsa", false)],
        [true, false, false]
    );
}

#[test]
fn a_report_never_overwrites_a_recording() {
    let scene = Scene::new();
    scene.why(&[], [python()]).args(["-c", LEAK, "0.3"]).succeed();
    for option in ["--html", "--pprof", "--folded"] {
        let said = scene.report().arg(option).arg(scene.path("recording")).finish().err;
        assert!(said.contains("would overwrite a recording"), "{said}");
    }
    use_in_browser(&scene, &[], "themes");
}
