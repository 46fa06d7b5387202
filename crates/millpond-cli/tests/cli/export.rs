//! `--pprof` and `--folded` in their usual readers, and `--against`.

use std::fs;

use super::*;

#[test]
fn pprof_and_flamegraph_read_the_exports() {
    let scene = Scene::new();
    scene.why(&[], [scene.compile(Path::new("phases.c"))]).succeed();
    let (profile, folded) = (scene.path("profile.pb.gz"), scene.path("folded"));
    scene.report().arg("--pprof").arg(&profile).arg("--folded").arg(&folded).succeed();

    for (measure, largest) in [("peak_space", "phases.c:10"), ("alloc_space", "phases.c:11")] {
        let mut pprof = Command::new("go");
        pprof.args(["tool", "pprof", "-top", "-lines", "-sample_index", measure]).arg(&profile);
        let top = pprof.env("HOME", scene.0.path()).succeed().out;
        let first = top.lines().skip_while(|line| !line.contains("flat%")).nth(1);
        assert!(first.is_some_and(|line| line.contains(largest)), "{top}");
    }
    let drawn = Command::new("perl")
        .arg("/usr/share/perl5/Devel/NYTProf/flamegraph.pl")
        .arg(folded)
        .succeed();
    assert!(drawn.err.is_empty() && drawn.out.contains("serve (phases.c:10)"), "{}", drawn.err);

    let churn = scene.report().args(["--folded", "-", "--measure", "CHURN"]).succeed().out;
    let scratch = churn.lines().find(|line| line.contains("main (phases.c:21);scratch")).unwrap();
    let mib = scratch.rsplit(' ').next().unwrap().parse::<u64>().unwrap() >> 20;
    assert!((2800..=3000).contains(&mib), "{churn}");
}

#[test]
fn against_follows_lines_that_an_edit_has_moved() {
    let scene = Scene::new();
    let record = |script: &str| {
        fs::write(scene.path("job.py"), format!("import time\n{script}\ntime.sleep(1)\n")).unwrap();
        scene.why(&[], [python(), "job.py".into()]).succeed();
    };
    record("same = b'1' * 30_000_000\nless = b'1' * 20_000_000\ngone = b'1' * 9_000_000");
    fs::rename(scene.path("recording"), scene.path("base")).unwrap();
    record("new = b'1' * 5_000_000\n\nsame = b'1' * 30_000_000\nless = b'1' * 8_000_000");

    let against = |options: &[&str]| {
        scene.report().arg("--against").arg(scene.path("base")).args(options).succeed().out
    };
    let verdict: serde_json::Value = serde_json::from_str(&against(&["--json"])).unwrap();
    let sites = verdict["against"]["sites"].as_array().unwrap().iter().map(|site| {
        let megabytes =
            |side: &str| (site[side]["most"].as_u64().unwrap_or(0) + 500_000) / 1_000_000;
        let (line, status) = (&site["frame"]["line"], site["status"].as_str().unwrap());
        format!("{line} {status} {} {}", megabytes("before"), megabytes("after"))
    });
    assert_eq!(
        Vec::from_iter(sites.take(3)),
        ["5 changed 20 8", "4 gone 9 0", "2 new 0 5"],
        "{verdict:#}"
    );
    let text = against(&[]);
    assert!(text.contains("-11.4 MiB  job.py:5 in <module> (changed)"), "{text}");
}
