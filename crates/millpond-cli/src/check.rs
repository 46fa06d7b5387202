//! `millpond check`.

use std::path::PathBuf;
use std::time::Duration;

use millpond_record::Ending;
use millpond_report::explain::{Budget, History, Outcome, Verdict};

use crate::cli::{COMMAND_FAILED, Failure, tell};
use crate::subject::children_usage;
use crate::why::{self, Target};

/// 2 is for a wrong command line.
const BUDGET_BROKEN: u8 = 1;
const TOO_SHORT: u8 = 3;
/// In a shorter run the looks at its memory are too few, and the kernel's own peak counts too. In a
/// longer one that would mislead, with the libraries that an exit reads in.
const BRIEF_MS: u64 = 1000;

pub fn check(
    budget: Budget,
    warm_up: Duration,
    output: Option<PathBuf>,
    target: Target,
) -> Result<u8, Failure> {
    let is_wanted = output.is_some();
    let watched = why::record(output, target, false)?;
    let mut history = History::new(&watched.recording);
    history.warm_up_ms = warm_up.as_millis().try_into().unwrap_or(u64::MAX);
    let verdict = Verdict::of(&history, false);
    let unseen = if verdict.duration_ms < BRIEF_MS { children_usage().peak } else { 0 };
    let judgements = budget.judge(&history, &verdict, verdict.peak.split.resident().max(unseen));

    let worst = judgements.iter().map(|&(outcome, _)| outcome).max();
    let (status, heading) = match (verdict.run.ending(), verdict.run.status, worst) {
        (Ending::Exited, 0, Some(Outcome::Broken))
        | (Ending::OutOfMemory, _, Some(Outcome::Broken)) => {
            (BUDGET_BROKEN, "FAILED: the budget is broken.".into())
        }
        (Ending::Exited, 0, Some(Outcome::Unknown)) => {
            (TOO_SHORT, "FAILED: too short to judge.".into())
        }
        (Ending::Exited, 0, _) => (0, "passed.".into()),
        _ => (COMMAND_FAILED, format!("FAILED: the command {}", millpond_report::course(&verdict))),
    };
    if status != 0 {
        tell(format_args!("\nmillpond: {}", millpond_report::text(&verdict, None)));
    }
    tell(format_args!("\nmillpond: {}", millpond_report::judgement(&heading, &judgements)));
    match watched.path {
        Some(path) if status == 0 && !is_wanted => _ = std::fs::remove_file(path),
        Some(path) => why::say_how_to_open(&path),
        None => {}
    }
    watched.subject.pass_on_interrupt();
    Ok(status)
}
