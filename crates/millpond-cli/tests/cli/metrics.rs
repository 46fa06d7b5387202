//! `why --metrics`, through Prometheus's own parser.

use std::io::{BufRead, BufReader};

use super::*;

/// Scrapes until a sample of the name and labels is above zero, and returns that scrape.
fn scrape<S: AsRef<OsStr>>(command: impl IntoIterator<Item = S>, awaited: &str) -> String {
    const SCRAPER: &str = "import sys, time, urllib.request
from prometheus_client.parser import text_string_to_metric_families as parse
for _ in range(600):
    time.sleep(0.1)
    text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1]).read().decode()
    lines = [' '.join([s.name, *s.labels.values()]) for f in parse(text) for s in f.samples if s.value > 0]
    if any(line.startswith(sys.argv[2]) for line in lines): sys.exit(print(*lines, sep='\\n'))
sys.exit(text)";
    let scene = Scene::new();
    let mut why = scene.why(&["--metrics", "0"], command).stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(why.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let address = said.rsplit(' ').next().unwrap();
    assert!(address.starts_with("http://127.0.0.1:"), "{said}");
    eventually("a recording", || scene.report().finish().out.contains("resident"));
    let scraped = Command::new(python()).args(["-c", SCRAPER, address, awaited]).finish();
    Command::new("kill").arg(why.id().to_string()).succeed();
    why.wait().unwrap();
    assert!(scraped.status.success(), "{}", scraped.err);
    scraped.out
}

#[test]
fn a_scrape_has_the_split_the_growth_and_its_line() {
    let command = [python().into_os_string(), "-c".into(), LEAK.into(), "60".into()];
    let scraped = scrape(command, "millpond_finding_bytes growth <string>:4 in remember");
    for line in [
        "millpond_memory_bytes live",
        "millpond_growth_bytes_per_second",
        "millpond_page_faults_total",
    ] {
        assert!(scraped.lines().any(|found| found == line), "{scraped}");
    }
}

#[test]
fn a_scrape_has_the_pools() {
    let again = [
        "sh".as_ref(),
        "-c".as_ref(),
        "while \"$0\"; do :; done".as_ref(),
        &*built("debug/examples/kept_buffers"),
    ]
    .map(Path::to_owned);
    let scraped = scrape(again, "millpond_pool_bytes");
    assert!(
        scraped.contains("millpond_pool_budget_bytes") && scraped.contains("millpond_steps_total"),
        "{scraped}"
    );
}

#[test]
fn an_address_that_cannot_be_had_stops_the_command_from_starting() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [&*format!(" :{}", taken.local_addr().unwrap().port()), "99999"] {
        let ended = Scene::new().why(&["--metrics", address], ["echo", "ran"]).finish();
        assert!(
            ended.out.is_empty() && ended.err.contains("cannot serve metrics"),
            "{}",
            ended.err
        );
    }
}

#[test]
fn the_ranks_of_one_machine_take_successive_ports() {
    let second = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let first = (second.local_addr().unwrap().port() - 1).to_string();
    let rank = [("RANK", "5"), ("WORLD_SIZE", "8"), ("LOCAL_RANK", "1")];
    let said = Scene::new().why(&["--metrics", &first], ["true"]).envs(rank).finish().err;
    assert!(said.contains("in use"), "{said}");
}
