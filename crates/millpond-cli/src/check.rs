//! `millpond check`.

use std::path::PathBuf;
use std::time::Duration;

use millpond_record::Ending;
use millpond_report::explain::{Budget, History, Outcome, Verdict};

use crate::cli::{COMMAND_FAILED, Failure, tell};
use crate::subject::children_usage;
use crate::why::{self, Target, Views};

const BUDGET_BROKEN: u8 = 1;
const WRONG_USE: u8 = 2;
const TOO_SHORT: u8 = 3;
const BRIEF_MS: u64 = 1000;
const TRACER_BYTES: u64 = 16 << 20;

pub fn check(
    budget: Budget,
    warm_up: Duration,
    output: Option<PathBuf>,
    target: Target,
) -> Result<u8, Failure> {
    if !warm_up.is_zero() && budget.peak.is_some() && budget.growth.is_none() {
        let message =
            "--warmup is for growth, which --max-peak alone does not judge. Add --max-growth.";
        return Err(Failure { status: WRONG_USE, message: message.into() });
    }
    let is_wanted = output.is_some();
    // A shell that has become this process leaves it the usage of its earlier commands.
    let inherited = children_usage().peak;
    let watched = why::record(output, target, Views::default())
        .map_err(|failure| if failure.status < 125 { failure.message.into() } else { failure })?;
    let mut history = History::new(&watched.recording);
    history.warm_up_ms = warm_up.as_millis().try_into().unwrap_or(u64::MAX);
    let verdict = Verdict::of(&history, false);
    let kernels = Some(children_usage().peak).filter(|&peak| peak > inherited).unwrap_or(0);
    let judgements = budget.judge(&history, &verdict, peak(&history, &verdict, kernels));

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
    if status != 0 && !verdict.is_healthy() {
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

/// The kernel's own figure has the tracer in it, and the libraries that an exit reads in. It counts
/// only where the looks at the program were too few, or have plainly missed something.
fn peak(history: &History, verdict: &Verdict, kernels: u64) -> u64 {
    let seen =
        history.recording.moments.iter().map(|moment| moment.split.resident()).max().unwrap_or(0);
    let counts = verdict.duration_ms < BRIEF_MS || kernels > seen + seen / 8 + TRACER_BYTES;
    verdict.peak.split.resident().max(if counts { kernels } else { 0 })
}
