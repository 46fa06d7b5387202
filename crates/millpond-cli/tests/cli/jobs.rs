//! Real launchers on loopback, and one report of their ranks.

use super::*;

fn launch(scene: &Scene, launcher: &str, millpond: &[&str], steps: &str) {
    let mut job =
        Command::new(if launcher == "mpi" { "mpirun".into() } else { built("venv/bin/torchrun") });
    match launcher {
        "mpi" => job.args("--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader -n 3".split(' ')),
        _ => job.args("--nproc-per-node 3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 --no-python".split(' ')),
    };
    job.arg(MILLPOND).args(millpond).arg(python()).arg(crate_path("tests/programs/ranks.py"));
    let ended =
        job.args([launcher, steps]).env("GLOO_SOCKET_IFNAME", "lo").current_dir(&scene.0).succeed();
    assert_eq!(ended.out.matches("all sums were right").count(), 3, "{}", ended.err);
}

fn finds_the_rank_that_leaks(launcher: &str) {
    let scene = Scene::new();
    launch(&scene, launcher, &["run"], "20");
    launch(&scene, launcher, &["why", "-o", "job.millpond"], "120");
    let report = |options: &[&str]| {
        let files =
            ["job-rank2.millpond", "job-rank0.millpond", "job-rank1.millpond", "lost.millpond"];
        Command::new(MILLPOND)
            .arg("report")
            .args(files)
            .args(options)
            .current_dir(&scene.0)
            .finish()
    };
    let job: serde_json::Value = serde_json::from_str(&report(&["--json"]).out).unwrap();
    let first = &job["findings"][0];
    assert!(first["cause"] == "growth" && first["stack"][0]["line"] == 33, "{job:#}");
    assert_eq!(first["recordings"], serde_json::json!(["rank 1"]));
    let text = report(&[]).out;
    assert!(text.contains("rank 1 differs: it") && text.contains("cannot read \"lost"), "{text}");
    assert!(report(&["--html", "-"]).err.contains("name one of the 4"));
}

#[test]
fn under_mpirun() {
    finds_the_rank_that_leaks("mpi");
}

#[test]
fn under_torchrun() {
    finds_the_rank_that_leaks("gloo");
}

#[test]
fn equal_findings_are_shown_once() {
    let scene = Scene::new();
    scene.why(&[], [python()]).args(["-c", LEAK, "3"]).succeed();
    let text = scene.report().args([(); 3].map(|()| scene.path("recording"))).succeed().out;
    assert_eq!(text.matches("growth:").count(), 1, "{text}");
    assert!(text.contains("In all of them") && text.contains("None differs"), "{text}");
}

#[test]
fn a_command_that_cannot_start_leaves_no_file() {
    let scene = Scene::new();
    Command::new(MILLPOND).args(["why", "no-such-program"]).current_dir(&scene.0).finish();
    assert_eq!(std::fs::read_dir(&scene.0).unwrap().count(), 0);
}
