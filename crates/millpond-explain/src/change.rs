//! What changed between two recordings, line by line.

use std::collections::BTreeMap;

use millpond_record::{Frame, Kind};

use crate::words::{self, file_name};
use crate::{History, Measure, Verdict};

/// Less is the noise of sampling.
const LEAST_BYTES: u64 = 256 << 10;
const LEAST_SHARE: u64 = 10;
/// An allocated byte that is freed again matters this much less than one that is held.
const CHURN_DISCOUNT: u64 = 256;

pub struct Changes<'a> {
    pub base: &'a Verdict,
    /// The largest change first.
    pub sites: Vec<Change<'a>>,
}

pub struct Change<'a> {
    pub origin: Origin<'a>,
    pub before: Option<Amounts>,
    pub after: Option<Amounts>,
}

#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// Where it is now, or else where it was.
    pub frame: Option<&'a Frame>,
    /// What is mapped, for a file or shared memory.
    pub mapped: &'a str,
    pub imported: Option<&'a str>,
}

impl std::fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            &self.imported.map_or_else(|| words::site(self.frame, self.mapped), words::importing),
        )
    }
}

#[derive(Clone, Copy, Default)]
pub struct Amounts {
    /// The most resident bytes at any time.
    pub most: u64,
    pub end: u64,
    pub allocated: u64,
}

impl Change<'_> {
    fn weight(&self) -> u64 {
        let [before, after] = [self.before, self.after].map(Option::unwrap_or_default);
        let notable = |before: u64, after: u64| {
            Some(before.abs_diff(after)).filter(|&by| by >= before.max(after) / LEAST_SHARE)
        };
        let churn = notable(before.allocated, after.allocated).map(|by| by / CHURN_DISCOUNT);
        let held = [notable(before.most, after.most), notable(before.end, after.end)];
        held.into_iter().chain([churn]).flatten().max().unwrap_or(0)
    }
}

/// Folders are left out, since two checkouts differ in them.
type Function<'a> = (Kind, [&'a str; 3]);
type Lines<'a> = BTreeMap<u32, (Origin<'a>, Amounts)>;

pub fn changes<'a>(
    base: (&History<'a>, &'a Verdict),
    history: &History<'a>,
    verdict: &Verdict,
) -> Changes<'a> {
    let mut functions: BTreeMap<Function, [Lines; 2]> = BTreeMap::new();
    for (side, (history, verdict)) in [base, (history, verdict)].into_iter().enumerate() {
        for group in history.memory_groups() {
            let (mapped, imported) = (group.name, group.imported());
            let frame = group.frame.filter(|_| imported.is_none());
            let (function, file, line) = frame.map_or((imported.unwrap_or(""), "", 0), |frame| {
                let file = if frame.file.is_empty() { &frame.module } else { &frame.file };
                (&frame.function, file_name(file), frame.line)
            });
            let lines = functions.entry((group.kind, [file_name(group.name), file, function]));
            let entry = (Origin { frame, mapped, imported }, Amounts::default());
            let (.., Amounts { most, end, allocated }) =
                lines.or_default()[side].entry(line).or_insert(entry);
            *most = most.saturating_add(group.most(|at| at.resident));
            *end = end.saturating_add(Measure::End.of(group, history, verdict));
            *allocated = allocated.saturating_add(Measure::Churn.of(group, history, verdict));
        }
    }
    let mut sites = Vec::new();
    for [mut before, after] in functions.into_values() {
        let shift = shift_between(&before, &after);
        for (line, (origin, amounts)) in after {
            let earlier = before.remove(&line.wrapping_sub(shift)).map(|(.., amounts)| amounts);
            sites.push(Change { origin, before: earlier, after: Some(amounts) });
        }
        for (origin, amounts) in before.into_values() {
            sites.push(Change { origin, before: Some(amounts), after: None });
        }
    }
    sites.retain(|change| change.weight() >= LEAST_BYTES);
    sites.sort_by_cached_key(|change| std::cmp::Reverse(change.weight()));
    Changes { base: base.1, sites }
}

/// An edit above a function moves all its lines. This is the move under which most bytes stay where
/// they were.
fn shift_between(before: &Lines, after: &Lines) -> u32 {
    const CANDIDATES: usize = 8;
    let size = |amounts: &Amounts| amounts.most.saturating_add(amounts.allocated / CHURN_DISCOUNT);
    let largest = |lines: &Lines| {
        let mut numbers = Vec::from_iter(lines.keys().copied());
        numbers.sort_by_key(|line| std::cmp::Reverse(size(&lines[line].1)));
        numbers.into_iter().take(CANDIDATES)
    };
    let in_place = |shift: u32| {
        let pairs = before.iter().filter_map(|(line, (.., old))| {
            Some(u128::from(size(old).min(size(&after.get(&line.wrapping_add(shift))?.1))))
        });
        // Staying put gets the benefit of the doubt.
        pairs.sum::<u128>() * if shift == 0 { 3 } else { 2 }
    };
    let new = largest(after);
    let shifts = largest(before).flat_map(|old| new.clone().map(move |new| new.wrapping_sub(old)));
    shifts.chain([0]).max_by_key(|&shift| in_place(shift)).unwrap_or(0)
}
