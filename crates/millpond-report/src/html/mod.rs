//! One file that works offline. The verdict is markup; the scripts draw the rest from data in the page.

mod addresses;
mod processes;
mod sites;
mod sources;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use millpond_explain::record::{Frame, Mode};
use millpond_explain::words::{self, millis, per_minute, size};
use millpond_explain::{Changes, Finding, History, Verdict, is_runtime};
use serde::Serialize;

use crate::{changes, phrases, printable};
use sources::Sources;

/// The page can load nothing, and send nothing.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";
const SCRIPT: &str = concat!(
    include_str!("../../assets/data.js"),
    include_str!("../../assets/timeline.js"),
    include_str!("../../assets/flames.js"),
    include_str!("../../assets/sites.js"),
);

#[derive(Serialize)]
struct Data {
    timeline: timeline::Timeline,
    addresses: Option<addresses::Addresses>,
    #[serde(flatten)]
    sites: sites::Sites,
}

/// `read_source` gives the text of a source file, if it is at hand.
pub fn html(
    history: &History,
    verdict: &Verdict,
    changes: Option<&Changes>,
    read_source: &dyn Fn(&str) -> Option<String>,
) -> String {
    let mut sources = Sources::new(read_source);
    let findings = html! { @for (index, finding) in verdict.findings.iter().enumerate() {
        @let is_news = verdict.findings[..index].iter().all(|earlier| earlier.advice != finding.advice);
        (card(finding, is_news, &mut sources))
    } };
    let (timeline, addresses) = (timeline::Timeline::of(history, verdict), addresses::of(history));
    let sites = sites::of(history, verdict, &timeline.moments, &mut sources);
    let data = serde_json::to_string(&Data { timeline, addresses, sites }).expect("keys are text");
    let command = printable(&phrases::command(&verdict.run.command));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (command) " · millpond" }
                style { (PreEscaped(include_str!("../../assets/report.css"))) }
            }
            body {
                (navigation(changes.is_some()))
                main {
                    section #verdict {
                        p.quiet {
                            code title=(printable(&verdict.run.command.join(" "))) { (command) }
                            " " (printable(&phrases::course(verdict)))
                        }
                        h1 { (phrases::summary(verdict)) }
                        (tiles(verdict))
                        (findings)
                        @for standstill in &verdict.standstills {
                            p { (printable(&phrases::standstill(standstill))) }
                            ul { @for holder in &standstill.holders {
                                li { (phrases::marked(holder.bytes, true)) ": " (printable(&holder.place)) }
                            } }
                        }
                        @for pool in &verdict.pools { p { (printable(&phrases::pool(pool))) } }
                        @for note in &verdict.notes { p.quiet { "Note: " (printable(note)) } }
                    }
                    @if let Some(changes) = changes { (changes::html(changes, verdict)) }
                    (PreEscaped(include_str!("../../assets/sections.html")))
                    (processes::html(history.recording, verdict.duration_ms))
                }
                // No text in it can end the element.
                script #data type="application/json" { (PreEscaped(data.replace('<', "\\u003c"))) }
                script type="module" { (PreEscaped(SCRIPT)) }
            }
        }
    };
    page.into_string()
}

fn navigation(has_changes: bool) -> Markup {
    html! {
        nav {
            strong { "millpond" }
            a href="#verdict" { "Verdict" }
            @if has_changes { a href="#changes" { "Changes" } }
            a href="#time" { "Over time" }
            a href="#stacks" { "Stacks" }
            a href="#sites" { "Sites" }
            a href="#processes" { "Processes" }
            button #theme type="button" { "Light or dark" }
        }
    }
}

fn tiles(verdict: &Verdict) -> Markup {
    let Verdict { peak, end, counts, growth_per_second: growth, .. } = verdict;
    let live = phrases::marked(end.split.live, verdict.run.mode() == Mode::Sampled);
    let tiles = [
        Some((format!("peak, at {}", millis(peak.ms)), size(peak.split.resident()))),
        Some(("at the end".into(), size(end.split.resident()))),
        (end.split.live > 0).then(|| ("of that, live".into(), live)),
        (*growth > 0.0).then(|| ("growth".into(), per_minute(*growth))),
        (counts.allocated > 0).then(|| ("allocated in all".into(), size(counts.allocated))),
    ];
    html! { dl.tiles { @for (name, figure) in tiles.into_iter().flatten() { div { dt { (name) } dd { (figure) } } } } }
}

fn card(finding: &Finding, with_advice: bool, sources: &mut Sources) -> Markup {
    let (stack, inside) = (&finding.place.stack, &finding.place.inside);
    let frames = |frames: &[Frame], class: &str| {
        html! {
            @for frame in frames.iter().filter(|frame| !is_runtime(frame)) {
                li class=(class) title=(printable(&frame.file)) { (printable(&words::frame(frame))) }
            }
        }
    };
    html! {
        article.finding.harmless[finding.cause.is_harmless()] {
            div {
                h2 {
                    span.cause { (finding.cause.name()) } " " (phrases::amount(finding))
                    @if let Some(frame) = stack.first() { " at " code { (printable(&words::frame(frame))) } }
                }
                p { (prose(&finding.evidence)) }
                @if with_advice { p.advice { (prose(&finding.advice)) } }
                @if !stack.is_empty() {
                    details { summary { "Stack, innermost first" } ol.stack { (frames(inside, "quiet")) (frames(stack, "")) } }
                }
            }
            @if let Some(excerpt) = stack.first().and_then(|frame| sources.around(frame)) {
                pre.source {
                    @for (number, line) in (excerpt.first..).zip(&excerpt.lines) {
                        span.blamed[number == stack[0].line] data-line=(number) { (line) "\n" }
                    }
                }
            }
        }
    }
}

/// Sentences have their code between backticks.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in printable(text).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
