//! Many recordings as one report.

use console::Style;
use millpond_explain::Job;
use millpond_explain::words::size;
use serde_json::json;

use crate::phrases;
use crate::screen::Screen;

const FINDINGS_SHOWN: usize = 5;
const NAMES_SHOWN: usize = 6;

/// `unread` says what is wrong with files that are left out.
pub fn text(job: &Job, unread: &[String]) -> String {
    let (mut screen, count) = (Screen::default(), job.members.len());
    let name = |&member: &usize| &*job.members[member].name;
    let peaks = job.members.iter().map(|member| member.verdict.peak.split.resident());
    let (most, median) =
        (peaks.max().unwrap_or(0), job.median(|verdict| verdict.peak.split.resident()));
    let command = job.members.first().map(|first| phrases::command(&first.verdict.run.command));
    let [command, median, most] = [command.unwrap_or_default(), size(median), size(most)];
    screen.paragraph("", &format!("{count} recordings of `{command}`. The median peak is {median}, and the highest {most}."));
    screen.line("");
    for (member, differences) in job.outliers.iter().take(NAMES_SHOWN) {
        screen.paragraph("", &format!("{} differs: {}.", name(member), differences.join("; ")));
    }
    match job.outliers.len() {
        0 => screen.line("None differs from the rest."),
        1..=NAMES_SHOWN => {}
        all => screen.line(&format!("{} more that differ are in --json.", all - NAMES_SHOWN)),
    }
    screen.line("");
    if job.is_healthy() {
        screen.styled(
            &Style::new().bold(),
            "All is well in each: nothing keeps growing, and little is wasted.",
        );
        screen.line("");
    }
    for (index, shared) in job.findings.iter().take(FINDINGS_SHOWN).enumerate() {
        let names = Vec::from_iter(shared.members.iter().take(NAMES_SHOWN).map(name)).join(", ");
        let among = match shared.members.len() {
            all if all == count => "In all of them; this is the worst.".into(),
            some @ ..=NAMES_SHOWN => format!("In {some} of {count}: {names}."),
            some => format!("In {some} of {count}, among them {names}."),
        };
        crate::text::describe(index + 1, shared.finding, Some(&among), &mut screen);
    }
    let notes = job.members.iter().flat_map(|member| &member.verdict.notes);
    for note in unread.iter().chain(indexmap::IndexSet::<_>::from_iter(notes)).take(NAMES_SHOWN) {
        screen.paragraph("", &format!("Note: {note}"));
    }
    screen.finish()
}

pub fn json(job: &Job, unread: &[String]) -> String {
    let name = |&member: &usize| &job.members[member].name;
    let findings = job.findings.iter().map(|shared| {
        let mut finding = crate::json::finding(shared.finding);
        finding["recordings"] = json!(Vec::from_iter(shared.members.iter().map(name)));
        finding
    });
    let outliers = job
        .outliers
        .iter()
        .map(|(member, differences)| json!({"name": name(member), "differences": differences}));
    let recordings = job.members.iter().map(|member| {
        let mut verdict = crate::json::verdict(&member.verdict);
        verdict["name"] = json!(member.name);
        verdict
    });
    let whole = json!({
        "version": 1,
        "healthy": job.is_healthy(),
        "findings": Vec::from_iter(findings),
        "notes": unread,
        "outliers": Vec::from_iter(outliers),
        "recordings": Vec::from_iter(recordings),
    });
    format!("{whole:#}\n")
}
