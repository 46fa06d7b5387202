//! One screen.

use console::Style;
use millpond_explain::record::{Frame, Mode, Split};
use millpond_explain::words::{self, millis};
use millpond_explain::{
    Changes, Finding, Judgement, Outcome, Standstill, Verdict, is_own, is_python, is_runtime,
};

use crate::phrases::{self, PARTS, amount, marked};
use crate::screen::Screen;

const FINDINGS_SHOWN: usize = 3;
const CALLERS_SHOWN: usize = 2;

/// It has colours if `console` has them on.
pub fn text(verdict: &Verdict, changes: Option<&Changes>) -> String {
    let (mut screen, command) = (Screen::default(), phrases::command(&verdict.run.command));
    screen.paragraph("", &format!("`{command}` {}", phrases::course(verdict)));
    screen.line("");
    if verdict.peak.split.resident() == 0 {
        screen.line(phrases::summary(verdict));
        return screen.finish();
    }
    match changes {
        Some(changes) => crate::changes::text(changes, verdict, &mut screen),
        None => table(verdict, &mut screen),
    }
    screen.line("");
    for standstill in &verdict.standstills {
        holders(standstill, &mut screen);
        screen.line("");
    }
    for pool in &verdict.pools {
        screen.paragraph("  ", &phrases::pool(pool));
        screen.line("");
    }
    if verdict.is_healthy() {
        screen.styled(&Style::new().bold(), phrases::summary(verdict));
        screen.line("");
    }
    for (index, finding) in verdict.findings.iter().take(FINDINGS_SHOWN).enumerate() {
        describe(index + 1, finding, None, &mut screen);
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
    screen.finish()
}

/// What `check` ends with.
pub fn judgement(heading: &str, judgements: &[Judgement]) -> String {
    let mut screen = Screen::default();
    screen.styled(&Style::new().bold(), &format!("check {heading}"));
    for (outcome, reason) in judgements {
        let mark = match outcome {
            Outcome::Kept => "kept",
            Outcome::Unknown => "unknown",
            Outcome::Broken => "broken",
        };
        screen.paragraph("  ", &format!("{mark}: {reason}"));
    }
    screen.finish()
}

pub fn standstill(standstill: &Standstill) -> String {
    let mut screen = Screen::default();
    holders(standstill, &mut screen);
    screen.finish()
}

fn holders(standstill: &Standstill, screen: &mut Screen) {
    screen.styled(&Style::new().bold(), &phrases::standstill(standstill));
    for holder in &standstill.holders {
        screen.line(&format!("{:>14}  {}", marked(holder.bytes, true), holder.place));
    }
}

fn table(verdict: &Verdict, screen: &mut Screen) {
    let sampled = verdict.run.mode() == Mode::Sampled;
    let peak = format!("peak, {}", millis(verdict.peak.ms));
    let legend = if sampled { "(~ is an estimate)" } else { "" };
    screen.line(&format!("  {legend:28}{peak:>16}{:>14}", "at the end"));
    let mut row = |name: &str, part: fn(&Split) -> u64, estimated| {
        let parts = [&verdict.peak, &verdict.end].map(|snapshot| part(&snapshot.split));
        if parts != [0, 0] {
            let [peak, end] = parts.map(|bytes| marked(bytes, estimated));
            screen.line(&format!("  {name:28}{peak:>16}{end:>14}"));
        }
    };
    row("resident", Split::resident, false);
    for part in PARTS {
        row(&format!("  {}", part.name), part.of, sampled && part.is_sampled);
    }
    row("swap", |split| split.swap, false);
}

pub fn describe(number: usize, finding: &Finding, among: Option<&str>, screen: &mut Screen) {
    let mut stack = finding.place.stack.iter();
    let place = stack.next().map_or(String::new(), |frame| format!(" at {}", words::frame(frame)));
    let style = if finding.cause.is_harmless() { Style::new() } else { Style::new().yellow() };
    let heading = format!("{number}. {}: {}{place}", finding.cause.name(), amount(finding));
    screen.styled(&style.bold(), &heading);
    let telling = |frame: &&Frame| !is_runtime(frame) && !frame.function.is_empty();
    let inside = || finding.place.inside.iter().filter(telling);
    if let Some(called) = inside().find(|frame| is_python(frame)).or_else(|| inside().next_back()) {
        screen.line(&format!("     through {}", words::frame(called)));
    }
    for caller in stack.filter(telling).filter(|frame| is_own(frame)).take(CALLERS_SHOWN) {
        screen.line(&format!("     from {}", words::frame(caller)));
    }
    among.into_iter().for_each(|among| screen.paragraph("   ", among));
    screen.paragraph("   ", &finding.evidence);
    screen.paragraph("   ", &finding.advice);
    screen.line("");
}
