use maud::{Markup, html};
use millpond_explain::record::{Process, Recording};
use millpond_explain::words::{millis, size};

use crate::printable;

const MOST_SHOWN: usize = 300;
const DEEPEST_INDENT: usize = 12;

/// The largest processes with their ancestors, each after its parent, and with its depth.
fn tree(processes: &[Process]) -> Vec<(usize, &Process)> {
    let mut peaks = Vec::from_iter(processes.iter().map(|process| process.peak));
    for process in processes.iter().rev() {
        if let Some(parent) = process.parent {
            peaks[parent as usize] = peaks[parent as usize].max(peaks[process.index as usize]);
        }
    }
    let mut shown = Vec::from_iter(processes);
    shown.sort_by_key(|process| std::cmp::Reverse(peaks[process.index as usize]));
    shown.truncate(MOST_SHOWN);
    shown.sort_by_key(|process| std::cmp::Reverse(process.index));
    let children = |parent| shown.iter().copied().filter(move |process| process.parent == parent);
    let (mut waiting, mut tree) =
        (Vec::from_iter(children(None).map(|root| (0, root))), Vec::new());
    while let Some((depth, process)) = waiting.pop() {
        tree.push((depth, process));
        waiting.extend(children(Some(process.index)).map(|child| (depth + 1, child)));
    }
    tree
}

pub fn html(Recording { processes, .. }: &Recording, duration_ms: u64) -> Markup {
    let percent = |ms: u64| 100.0 * ms.min(duration_ms) as f64 / duration_ms.max(1) as f64;
    html! {
        section #processes {
            h2 { "Processes" }
            @if processes.is_empty() { p.quiet { "This recording does not list them." } } @else {
                div.scrolls tabindex="0" { table {
                    thead { tr { th.wide { "Command" } th.figure { "id" } th.figure { "own peak" } th.life { "alive" } } }
                    @for (depth, process) in tree(processes) {
                        @let (from, to) = (process.began_ms, process.ended_ms.unwrap_or(duration_ms));
                        @let command = printable(&process.command);
                        tr {
                            td.place title=(command) {
                                span.quiet { ("\u{a0}".repeat(2 * depth.min(DEEPEST_INDENT))) @if depth > 0 { "└ " } }
                                (command)
                            }
                            td.figure { (process.id) }
                            td.figure { (size(process.peak)) }
                            td title={ (millis(from)) " to " (millis(to)) } {
                                div.bar style=(format!("margin-left:{:.1}%;width:{:.1}%", percent(from), percent(to.saturating_sub(from)))) {}
                            }
                        }
                    }
                } }
            }
            @if processes.len() > MOST_SHOWN { p.quiet { "These are the largest of " (processes.len()) "." } }
        }
    }
}
