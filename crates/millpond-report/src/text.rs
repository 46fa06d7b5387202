//! One screen.

use millpond_explain::record::{Ending, Frame, Mode, Pool, PoolFigures, Run, Split};
use millpond_explain::words::{file_name, millis, size, time};
use millpond_explain::{Cause, Finding, Verdict, is_own, is_python, is_runtime};

const WIDTH: usize = 100;
const FINDINGS_SHOWN: usize = 3;
const CALLERS_SHOWN: usize = 2;

pub fn text(verdict: &Verdict) -> String {
    let mut screen = Screen::default();
    screen.paragraph("", &heading(verdict));
    screen.line("");
    if verdict.peak.split.resident() == 0 {
        screen.line("It ended before its memory could be read.");
        return screen.0;
    }
    table(verdict, &mut screen);
    screen.line("");
    for pool in &verdict.pools {
        screen.paragraph("  ", &of_pool(pool));
        screen.line("");
    }
    if verdict.is_healthy() {
        screen.paragraph("", all_is_well(verdict));
        screen.line("");
    }
    for (index, finding) in verdict.findings.iter().take(FINDINGS_SHOWN).enumerate() {
        describe(index + 1, finding, &mut screen);
    }
    if let Some(rest @ [_, ..]) = verdict.findings.get(FINDINGS_SHOWN..) {
        let rest =
            rest.iter().map(|finding| format!("{} {}", finding.cause.name(), amount(finding)));
        screen.paragraph(
            "",
            &format!("Lesser findings, in --json: {}.", Vec::from_iter(rest).join(", ")),
        );
    }
    for note in &verdict.notes {
        screen.paragraph("", &format!("Note: {note}"));
    }
    screen.0.trim_end().to_owned() + "\n"
}

/// Commands, paths and symbols must not steer the terminal.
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

#[derive(Default)]
struct Screen(String);

impl Screen {
    fn line(&mut self, line: &str) {
        self.0 += printable(line).trim_end();
        self.0.push('\n');
    }

    fn paragraph(&mut self, indent: &str, text: &str) {
        let options =
            textwrap::Options::new(WIDTH).initial_indent(indent).subsequent_indent(indent);
        let options =
            options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&printable(text), options).iter().for_each(|line| self.line(line));
    }
}

fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

fn heading(verdict: &Verdict) -> String {
    let Run { command, status, allocator, .. } = &verdict.run;
    let words =
        command.iter().map(|word| if word.starts_with('/') { file_name(word) } else { word });
    let words = Vec::from_iter(words);
    let ending = match verdict.run.ending() {
        Ending::Unknown | Ending::Detached => "was watched for".into(),
        Ending::Gone => "ended after being watched for".into(),
        Ending::Exited => format!("exited with status {status} after"),
        Ending::Signalled => format!("was ended by signal {status} after"),
        Ending::OutOfMemory => "was killed for lack of memory after".into(),
    };
    let (command, duration) = (shortened(&words.join(" "), 60), millis(verdict.duration_ms));
    let mut heading = format!("`{command}` {ending} {duration}");
    if !allocator.is_empty() {
        heading += &format!(", on {allocator}");
    }
    if verdict.processes > 1 {
        heading += &format!(", in up to {} processes", verdict.processes);
    }
    heading + "."
}

fn table(verdict: &Verdict, screen: &mut Screen) {
    type Part = fn(&Split) -> u64;
    let sampled = verdict.run.mode() == Mode::Sampled;
    let rows: [(&str, Part, bool); 9] = [
        ("resident", Split::resident, false),
        ("  live blocks", |split| split.live, sampled),
        ("  freed, held by allocator", |split| split.held, sampled),
        ("  direct mappings", |split| split.mappings, false),
        ("  mapped files", |split| split.files, false),
        ("  shared memory", |split| split.shared, false),
        ("  stacks", |split| split.stacks, false),
        ("  unattributed", |split| split.unattributed, false),
        ("swap", |split| split.swap, false),
    ];
    let peak = format!("peak, {}", millis(verdict.peak.ms));
    let legend = if sampled { "(~ is an estimate)" } else { "" };
    screen.line(&format!("  {legend:28}{peak:>16}{:>14}", "at the end"));
    for (index, (name, part, estimated)) in rows.into_iter().enumerate() {
        let parts = [&verdict.peak, &verdict.end].map(|snapshot| part(&snapshot.split));
        if index == 0 || parts != [0, 0] {
            let [peak, end] = parts.map(|bytes| marked(bytes, estimated));
            screen.line(&format!("  {name:28}{peak:>16}{end:>14}"));
        }
    }
}

fn of_pool(Pool { name, figures, labels }: &Pool) -> String {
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

fn marked(bytes: u64, estimated: bool) -> String {
    format!("{}{}", if estimated { "~" } else { "" }, size(bytes))
}

fn all_is_well(verdict: &Verdict) -> &'static str {
    if verdict.run.ending() == Ending::OutOfMemory {
        "Nothing was seen to grow or to be wasted. The program needs more memory than it was given."
    } else if verdict.run.allocator.is_empty() {
        "All is well, as far as the kernel's figures show: memory does not keep growing."
    } else {
        "All is well: nothing keeps growing, and little is wasted."
    }
}

fn amount(finding: &Finding) -> String {
    match (finding.cause, finding.seconds_lost) {
        (Cause::SlowExit, Some(seconds)) => time(seconds),
        _ => marked(finding.bytes, finding.estimated),
    }
}

fn describe(number: usize, finding: &Finding, screen: &mut Screen) {
    let mut stack = finding.place.stack.iter();
    let place = stack.next().map_or(String::new(), |frame| format!(" at {}", name(frame)));
    screen.line(&format!("{number}. {}: {}{place}", finding.cause.name(), amount(finding)));
    let telling = |frame: &&Frame| !is_runtime(frame) && !frame.function.is_empty();
    let inside = || finding.place.inside.iter().filter(telling);
    if let Some(called) = inside().find(|frame| is_python(frame)).or_else(|| inside().next_back()) {
        screen.line(&format!("     through {}", name(called)));
    }
    for caller in stack.filter(telling).filter(|frame| is_own(frame)).take(CALLERS_SHOWN) {
        screen.line(&format!("     from {}", name(caller)));
    }
    screen.paragraph("   ", &finding.evidence);
    screen.paragraph("   ", &finding.advice);
    screen.line("");
}

fn name(frame: &Frame) -> String {
    let place = match frame.line {
        0 => file_name(&frame.module).into(),
        line => format!("{}:{line}", file_name(&frame.file)),
    };
    match &*frame.function {
        "" => place,
        function => format!("{place} in {}", shortened(function, 60)),
    }
}
