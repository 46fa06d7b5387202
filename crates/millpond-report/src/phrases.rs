//! What the text and the page both say.

use millpond_explain::record::{Ending, Pool, PoolFigures, Split};
use millpond_explain::words::{ending, file_name, millis, shortened, size, time};
use millpond_explain::{Cause, Finding, Standstill, Verdict};

pub struct Part {
    /// Its member in the JSON.
    pub key: &'static str,
    pub name: &'static str,
    pub of: fn(&Split) -> u64,
    /// It comes from samples, unless the run was exact.
    pub is_sampled: bool,
}

const fn part(
    key: &'static str,
    name: &'static str,
    of: fn(&Split) -> u64,
    is_sampled: bool,
) -> Part {
    Part { key, name, of, is_sampled }
}

/// They add up to resident memory.
pub const PARTS: [Part; 7] = [
    part("live", "live blocks", |split| split.live, true),
    part("allocator", "freed, held by allocator", |split| split.held, true),
    part("mappings", "direct mappings", |split| split.mappings, false),
    part("mapped_files", "mapped files", |split| split.files, false),
    part("shared_memory", "shared memory", |split| split.shared, false),
    part("stacks", "stacks", |split| split.stacks, false),
    part("unattributed", "unattributed", |split| split.unattributed, false),
];

/// Commands, paths and symbols must not steer a terminal, nor reorder the text around them.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character.is_control() || reorders {
            true => safe.extend(character.escape_default()),
            false => safe.push(character),
        }
    }
    safe
}

/// Short enough for a heading.
pub fn command(words: &[String]) -> String {
    let words = words.iter().map(|word| if word.starts_with('/') { file_name(word) } else { word });
    shortened(&Vec::from_iter(words).join(" "), 60)
}

/// What follows the command in a sentence.
pub fn course(verdict: &Verdict) -> String {
    let (allocator, ending) = (&verdict.run.allocator, ending(&verdict.run));
    let mut course = format!("{ending} {}", millis(verdict.duration_ms));
    if verdict.counts.steps > 0 {
        course += &format!(" and {} steps", verdict.counts.steps);
    }
    if !allocator.is_empty() {
        course += &format!(", on {allocator}");
    }
    if verdict.processes > 1 {
        course += &format!(", in up to {} processes", verdict.processes);
    }
    course + "."
}

/// Its holders follow.
pub fn standstill(Standstill { sections, has_ended, snapshot, .. }: &Standstill) -> String {
    let (when, bytes) = (millis(snapshot.ms), size(snapshot.split.unreclaimable()));
    let doing = match (sections.join(" and "), has_ended) {
        (none, _) if none.is_empty() => String::new(),
        (sections, true) => format!("A process died in {sections}. "),
        (sections, false) => format!("It was in {sections}. "),
    };
    format!("{doing}Of the {bytes} at {when}:")
}

pub fn pool(Pool { name, figures, labels }: &Pool) -> String {
    let PoolFigures { budget, reserved, live, cached, in_flight, hits, misses, waits, .. } =
        *figures;
    let [budget, reserved, live, cached, in_flight] =
        [budget, reserved, live, cached, in_flight].map(size);
    let named = labels.iter().filter(|(label, _)| !label.is_empty());
    let named = Vec::from_iter(named.map(|(label, &bytes)| format!("{label} {}", size(bytes))));
    let labels = if named.is_empty() { String::new() } else { format!(" ({})", named.join(", ")) };
    format!(
        "The pool on {name} peaked at {reserved} of its {budget}: {live} live{labels}, {cached} \
         cached, {in_flight} in flight. It had {hits} hits, {misses} misses and {waits} waits."
    )
}

pub fn marked(bytes: u64, estimated: bool) -> String {
    format!("{}{}", if estimated { "~" } else { "" }, size(bytes))
}

pub fn amount(finding: &Finding) -> String {
    match (finding.cause, finding.seconds_lost) {
        (Cause::SlowExit, Some(seconds)) => time(seconds),
        _ => marked(finding.bytes, finding.estimated),
    }
}

/// Such as `+1.5 MiB`.
pub fn difference(before: u64, after: u64) -> String {
    format!("{}{}", if after < before { "-" } else { "+" }, size(before.abs_diff(after)))
}

/// The verdict in a sentence.
pub fn summary(verdict: &Verdict) -> &'static str {
    let first = verdict.findings.iter().find(|finding| !finding.cause.is_harmless());
    match first.map(|finding| finding.cause) {
        _ if verdict.peak.split.resident() == 0 => "It ended before its memory could be read.",
        Some(Cause::Growth) if verdict.run.allocator.is_empty() => "Memory keeps growing.",
        Some(Cause::Growth) => "Memory keeps growing, because the program keeps what it allocates.",
        Some(Cause::Allocator) => "The program has freed memory that its allocator still holds.",
        Some(Cause::Peak) => "A short spike sets the peak.",
        Some(Cause::Churn) => "Allocating the same memory again and again costs time.",
        Some(Cause::SharedMemory) => "Shared memory takes much of the room.",
        Some(Cause::Backlog) => "Freed device buffers wait for queued work.",
        Some(Cause::CopyOnWrite) => "Forked children have copied memory that they once shared.",
        Some(Cause::SlowExit) => "The program takes long to exit.",
        Some(_) => "Memory was made where no hook could see it.",
        None if verdict.run.ending() == Ending::OutOfMemory => {
            "Nothing was seen to grow or to be wasted. The program needs more memory than it was given."
        }
        None if verdict.run.ending() == Ending::Signalled || !verdict.standstills.is_empty() => {
            "Until then, nothing was seen to grow or to be wasted."
        }
        None if verdict.run.allocator.is_empty() => {
            "All is well, as far as the kernel's figures show: memory does not keep growing."
        }
        None => "All is well: nothing keeps growing, and little is wasted.",
    }
}
