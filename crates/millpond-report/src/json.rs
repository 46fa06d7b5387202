//! The form that `docs/findings.md` specifies.

use millpond_explain::record::{Ending, Frame, Mode, Pool};
use millpond_explain::{Changes, Finding, Snapshot, Standstill, Verdict};
use serde_json::{Value, json};

use crate::phrases::PARTS;

pub fn json(current: &Verdict, changes: Option<&Changes>) -> String {
    let mut whole = verdict(current);
    if let Some(changes) = changes {
        whole["against"] = crate::changes::json(changes);
    }
    format!("{whole:#}\n")
}

pub fn verdict(verdict: &Verdict) -> Value {
    let Verdict { run, counts, .. } = verdict;
    let (ending, status, signal) = match run.ending() {
        Ending::Unknown => ("unknown", None, None),
        Ending::Exited => ("exited", Some(run.status), None),
        Ending::Signalled => ("signalled", None, Some(run.status)),
        Ending::OutOfMemory => ("out_of_memory", None, Some(run.status)),
        Ending::Gone => ("gone", None, None),
        Ending::Detached => ("detached", None, None),
    };
    json!({
        "version": 1,
        "healthy": verdict.is_healthy(),
        "findings": Vec::from_iter(verdict.findings.iter().map(finding)),
        "notes": verdict.notes,
        "command": run.command,
        "rank": run.rank,
        "mode": match run.mode() {
            Mode::Sampled => "sampled",
            Mode::Exact => "exact",
            Mode::Outside => "outside",
        },
        "allocator": known(&run.allocator),
        "ending": ending,
        "status": status,
        "signal": signal,
        "seconds": verdict.duration_ms as f64 / 1000.0,
        "processes": verdict.processes,
        "memory_limit": run.memory_limit,
        "peak": snapshot(&verdict.peak),
        "end": snapshot(&verdict.end),
        "standstills": Vec::from_iter(verdict.standstills.iter().map(standstill)),
        "pools": Vec::from_iter(verdict.pools.iter().map(pool)),
        "totals": {
            "allocations": counts.allocations,
            "allocated": counts.allocated,
            "page_faults": counts.faults,
            "steps": counts.steps,
        },
    })
}

pub fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn snapshot(Snapshot { ms, split }: &Snapshot) -> Value {
    let mut snapshot = json!({"seconds": *ms as f64 / 1000.0, "resident": split.resident()});
    PARTS.iter().for_each(|part| snapshot[part.key] = (part.of)(split).into());
    snapshot["swap"] = split.swap.into();
    snapshot
}

fn standstill(it: &Standstill) -> Value {
    let holders = it.holders.iter().map(|one| json!({"place": one.place, "bytes": one.bytes}));
    json!({
        "sections": it.sections,
        "died": it.has_ended,
        "memory": snapshot(&it.snapshot),
        "holders": Vec::from_iter(holders),
    })
}

fn pool(Pool { name, figures, labels }: &Pool) -> Value {
    json!({
        "name": name,
        "budget": figures.budget,
        "reserved": figures.reserved,
        "live": figures.live,
        "cached": figures.cached,
        "in_flight": figures.in_flight,
        "backlog": figures.backlog,
        "hits": figures.hits,
        "misses": figures.misses,
        "waits": figures.waits,
        "labels": labels,
    })
}

pub fn finding(finding: &Finding) -> Value {
    json!({
        "cause": finding.cause.name(),
        "bytes": finding.bytes,
        "estimated": finding.estimated,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "bytes_per_second": finding.bytes_per_second,
        "bytes_per_step": finding.bytes_per_step,
        "seconds_to_limit": finding.seconds_to_limit,
        "seconds_lost": finding.seconds_lost,
        "stack": Vec::from_iter(finding.place.stack.iter().map(frame)),
        "inside": Vec::from_iter(finding.place.inside.iter().map(frame)),
    })
}

pub fn frame(frame: &Frame) -> Value {
    json!({
        "function": frame.function,
        "file": frame.file,
        "line": frame.line,
        "module": known(&frame.module),
    })
}
