//! What the watcher tells the pytest plug-in.

use millpond_explain::record::Frame;
use millpond_explain::{Cause, Verdict, lines};
use serde_json::{Value, json};

use crate::screen::Screen;
use crate::{printable, text};

/// Bytes of one section, and the stacks that have them.
pub struct Measured<F = Frame> {
    pub section: String,
    pub is_exact: bool,
    pub bytes: u64,
    pub stacks: Vec<(Vec<F>, u64)>,
}

/// No test's figures show memory that was freed, so the verdict's word on that goes with them.
pub fn answer(peaks: &[Measured], kept: &[Measured], verdict: Option<&Verdict>) -> String {
    let mut findings = verdict.iter().flat_map(|verdict| &verdict.findings);
    let wasted = findings.find(|finding| finding.cause == Cause::Allocator).map(|finding| {
        let mut screen = Screen::default();
        text::describe(1, finding, None, &mut screen);
        console::strip_ansi_codes(&screen.finish()).into_owned()
    });
    let [peaks, kept] = [peaks, kept].map(|all| Vec::from_iter(all.iter().map(measured)));
    json!({"peaks": peaks, "kept": kept, "wasted": wasted}).to_string()
}

fn measured(Measured { section, is_exact, bytes, stacks }: &Measured) -> Value {
    let lines = lines(stacks).into_iter().map(|line| (printable(&line.place), line.bytes));
    json!({
        "section": printable(section),
        "exact": is_exact,
        "bytes": bytes,
        "lines": Vec::from_iter(lines),
    })
}
