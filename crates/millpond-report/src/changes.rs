//! `--against`, as text, as JSON and as a part of the page.

use console::Style;
use maud::{Markup, html};
use millpond_explain::words::{self, millis, size};
use millpond_explain::{Amounts, Change, Changes, Verdict};
use serde_json::{Value, json};

use crate::phrases::{self, PARTS, difference};
use crate::printable;
use crate::screen::Screen;

const ON_SCREEN: usize = 12;
const ON_PAGE: usize = 200;
const COLUMNS: [&str; 3] = ["most held", "at the end", "allocated"];

/// Each has a name, and the bytes before and after.
fn totals(base: &Verdict, verdict: &Verdict) -> Vec<(String, [u64; 2])> {
    let row = |name: &str, of: &dyn Fn(&Verdict) -> u64| (name.to_owned(), [base, verdict].map(of));
    let mut rows = vec![row("resident at the peak", &|run| run.peak.split.resident())];
    let parts = PARTS
        .iter()
        .map(|part| row(&format!("  {}", part.name), &|run| (part.of)(&run.peak.split)));
    rows.extend(parts.filter(|(_, [before, after])| before.abs_diff(*after) >= 1 << 20));
    rows.push(row("resident at the end", &|run| run.end.split.resident()));
    rows.push(row("growth a minute", &|run| (run.growth_per_second * 60.0) as u64));
    rows.push(row("allocated in all", &|run| run.counts.allocated));
    rows
}

fn introduction(base: &Verdict, verdict: &Verdict) -> String {
    let causes = base.findings.iter().filter(|finding| !finding.cause.is_harmless());
    let causes = Vec::from_iter(causes.map(|finding| {
        format!("{} at {}", finding.cause.name(), words::site(finding.place.stack.first(), ""))
    }));
    let found =
        if causes.is_empty() { "was healthy".into() } else { format!("had {}", causes.join("; ")) };
    let (command, time) = (phrases::command(&base.run.command), millis(base.duration_ms));
    let mut said = format!("The base, `{command}`, ran for {time} and {found}.");
    if base.duration_ms.abs_diff(verdict.duration_ms)
        > base.duration_ms.min(verdict.duration_ms) / 2
    {
        said += " The runs differ in length, and so will whatever grows or churns.";
    }
    if base.run.allocator.is_empty() != verdict.run.allocator.is_empty() {
        said += " Only one of them was traced, so lines and growth do not compare.";
    }
    said
}

fn columns(change: &Change) -> [[u64; 2]; 3] {
    let [before, after] = [change.before, change.after].map(Option::unwrap_or_default);
    [[before.most, after.most], [before.end, after.end], [before.allocated, after.allocated]]
}

fn status(change: &Change) -> &'static str {
    match (change.before, change.after) {
        (None, _) => "new",
        (_, None) => "gone",
        _ => "changed",
    }
}

const UNCHANGED: &str = "No line changed by more than the noise of sampling.";

pub fn text(Changes { base, sites }: &Changes, verdict: &Verdict, screen: &mut Screen) {
    let bold = Style::new().bold();
    screen.paragraph("", &introduction(base, verdict));
    screen.line("");
    screen.styled(&bold, &format!("  {:28}{:>14}{:>14}{:>14}", "", "base", "now", "change"));
    for (name, [before, after]) in totals(base, verdict) {
        let change = difference(before, after);
        screen.line(&format!("  {name:28}{:>14}{:>14}{change:>14}", size(before), size(after)));
    }
    screen.line("");
    if sites.is_empty() {
        return screen.line(UNCHANGED);
    }
    let row = |[most, end, allocated]: [&str; 3], rest: &str| {
        format!("  {most:>12}{end:>13}{allocated:>13}  {rest}")
    };
    screen.styled(&bold, &row(COLUMNS, "by line"));
    for change in sites.iter().take(ON_SCREEN) {
        let cells = columns(change).map(|[before, after]| difference(before, after));
        let place = format!("{} ({})", change.origin, status(change));
        screen.line(&row(cells.each_ref().map(String::as_str), &place));
    }
    if sites.len() > ON_SCREEN {
        screen.line(&format!("  {} smaller changes are in --json.", sites.len() - ON_SCREEN));
    }
}

pub fn json(Changes { base, sites }: &Changes) -> Value {
    let amounts = |amounts: Option<Amounts>| {
        amounts.map(|Amounts { most, end, allocated }| json!({"most": most, "end": end, "allocated": allocated}))
    };
    let sites = sites.iter().map(|change| {
        json!({
            "frame": change.origin.frame.map(crate::json::frame),
            "mapped": crate::json::known(change.origin.mapped),
            "imported": change.origin.imported,
            "status": status(change),
            "before": amounts(change.before),
            "after": amounts(change.after),
        })
    });
    json!({"base": crate::json::verdict(base), "sites": Vec::from_iter(sites)})
}

pub fn html(Changes { base, sites }: &Changes, verdict: &Verdict) -> Markup {
    let cell = |[before, after]: [u64; 2]| {
        let class = if after > before {
            "figure worse"
        } else if after < before {
            "figure better"
        } else {
            "figure"
        };
        html! { td class=(class) title={ (size(before)) " to " (size(after)) } { (difference(before, after)) } }
    };
    html! {
        section #changes {
            h2 { "What changed" }
            p { (printable(&introduction(base, verdict))) }
            table.narrow {
                thead { tr { th { "In all" } @for name in ["base", "now", "change"] { th.figure { (name) } } } }
                @for (name, bytes) in totals(base, verdict) {
                    tr { td.indented { (name) } @for bytes in bytes { td.figure { (size(bytes)) } } (cell(bytes)) }
                }
            }
            @if sites.is_empty() { p { (UNCHANGED) } } @else {
                div.scrolls tabindex="0" { table {
                    thead { tr { th.wide { "Line" } th {} @for name in COLUMNS { th.figure { (name) } } } }
                    @for change in sites.iter().take(ON_PAGE) {
                        tr {
                            td.place { (printable(&change.origin.to_string())) }
                            td.quiet { (status(change)) }
                            @for bytes in columns(change) { (cell(bytes)) }
                        }
                    }
                } }
            }
        }
    }
}
