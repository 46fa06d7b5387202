//! A run that is still going, in a few lines.

use console::{Color, Style, style, truncate_str};
use millpond_explain::History;
use millpond_explain::words::{self, millis, per_minute, size};

use crate::phrases::PARTS;
use crate::printable;

const CURVE_LINES: usize = 4;
const SITES: usize = 3;
pub const GLANCE_LINES: usize = 1 + CURVE_LINES + 1 + SITES;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// By part.
const COLOURS: [Color; 7] = [
    Color::Blue,
    Color::Yellow,
    Color::Cyan,
    Color::White,
    Color::Magenta,
    Color::Green,
    Color::Red,
];

fn totals(history: &History) -> String {
    let resident = |moment: usize| history.moments.get(moment).map_or(0, |at| at.split.resident());
    let [now, peak] = [history.index_at(u64::MAX), history.peak].map(resident).map(size);
    format!("{}: {now} resident, peak {peak}", millis(history.duration_ms()))
}

/// The largest first, each with its colour.
fn parts(history: &History) -> Vec<(String, Color)> {
    let split = history.moments.last().map(|moment| moment.split).unwrap_or_default();
    let mut parts = Vec::from_iter(PARTS.iter().zip(COLOURS));
    parts.retain(|(part, _)| (part.of)(&split) > split.resident() / 100);
    parts.sort_by_key(|(part, _)| std::cmp::Reverse((part.of)(&split)));
    let words = parts
        .into_iter()
        .map(|(part, colour)| (format!("{} {}", part.name, size((part.of)(&split))), colour));
    words.collect()
}

fn rising(history: &History) -> impl Iterator<Item = String> {
    let last = history.index_at(u64::MAX);
    history.rising_now().into_iter().map(move |(group, rate)| {
        let (place, held) = (words::site(group.frame, group.name), size(group.at(last).resident));
        printable(&format!("+{} at {place}, which holds {held}", per_minute(rate)))
    })
}

/// One line, for a log.
pub fn status(history: &History) -> String {
    let parts = Vec::from_iter(parts(history).into_iter().map(|(words, _)| words)).join(", ");
    let rising = rising(history).next().map_or(String::new(), |line| format!("; {line}"));
    format!("{} ({parts}){rising}", totals(history))
}

/// [`GLANCE_LINES`] lines, none wider than `width`.
pub fn glance(history: &History, width: usize) -> Vec<String> {
    let heading = format!(" millpond, {}", totals(history));
    let mut lines = vec![style(format!("{heading:width$}")).reverse().to_string()];
    lines.extend(curve(history, width));
    let parts = parts(history)
        .into_iter()
        .map(|(words, colour)| format!("{} {words}", style("■").fg(colour)));
    lines.push(Vec::from_iter(parts).join("  "));
    lines.extend(rising(history).take(SITES));
    if lines.len() + SITES == GLANCE_LINES {
        lines.push("No line is growing.".into());
    }
    lines.resize(GLANCE_LINES, String::new());
    lines.iter().map(|line| truncate_str(line, width, "").into_owned()).collect()
}

/// The whole run. A character has the colour of the part that lies at its height.
fn curve(history: &History, width: usize) -> impl Iterator<Item = String> {
    let moment =
        |column: usize| history.index_at(history.duration_ms() * column as u64 / width as u64);
    let highest = |column: usize| {
        let moments = history.moments.get(moment(column)..=moment(column + 1)).unwrap_or_default();
        moments.iter().map(|at| at.split).max_by_key(|split| split.resident()).unwrap_or_default()
    };
    let columns = Vec::from_iter((0..width).map(highest));
    let eighth = columns.iter().map(|split| split.resident()).max().unwrap_or(0)
        / (8 * CURVE_LINES as u64)
        + 1;
    (0..CURVE_LINES as u64).rev().map(move |line| {
        let cells = Vec::from_iter(columns.iter().map(|split| {
            let filled = split.resident().div_ceil(eighth).saturating_sub(8 * line).min(8);
            let (middle, mut below) = ((16 * line + filled) * eighth / 2, 0);
            let part = PARTS.iter().position(|part| {
                below += (part.of)(split);
                below >= middle
            });
            (COLOURS[part.unwrap_or(0)], EIGHTHS[filled as usize])
        }));
        let runs = cells.chunk_by(|one, next| one.0 == next.0);
        let painted = |run: &[(Color, char)]| {
            Style::new()
                .fg(run[0].0)
                .apply_to(String::from_iter(run.iter().map(|cell| cell.1)))
                .to_string()
        };
        runs.map(painted).collect()
    })
}
