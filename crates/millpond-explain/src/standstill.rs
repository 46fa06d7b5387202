//! What a program was doing, and what held its memory, when it was cut short.

use std::cmp::Reverse;
use std::collections::HashMap;

use millpond_record::{Ending, Frame, Kind, Run};

use crate::blame::{self, Known};
use crate::{History, Snapshot, words};

const HOLDERS: usize = 3;
/// A dying process's memory drains for a while before it has gone.
const DYING_MS: u64 = 1000;

pub struct Standstill {
    /// Those that were running, such as tests.
    pub sections: Vec<String>,
    /// False if the recording just stops there.
    pub has_ended: bool,
    pub snapshot: Snapshot,
    /// The largest first.
    pub holders: Vec<Holder>,
}

pub struct Holder {
    pub place: String,
    pub bytes: u64,
}

impl Standstill {
    pub(crate) fn all(history: &History) -> Vec<Self> {
        let (run, moments) = (&history.run, &history.recording.moments);
        let before = |ms: u64, sections| {
            let dying = ms.saturating_sub(DYING_MS)..=ms;
            let late = (0..moments.len()).filter(|&at| dying.contains(&moments[at].ms));
            let fullest = late.max_by_key(|&at| moments[at].split.unreclaimable())?;
            Some(Self::at(history, fullest, sections, true))
        };
        let ended = run.interruptions.iter().take(Run::MAX_INTERRUPTIONS);
        let mut all =
            Vec::from_iter(ended.filter_map(|it| before(it.ms, vec![it.section.clone()])));
        match (run.ending(), moments.last()) {
            (Ending::Unknown, Some(last)) if !last.sections.is_empty() => {
                all.extend(Self::latest(history));
            }
            (Ending::OutOfMemory, Some(last)) if all.is_empty() => {
                all.extend(before(last.ms, Vec::new()));
            }
            _ => {}
        }
        all
    }

    pub fn latest(history: &History) -> Option<Self> {
        let (last, earlier) = history.recording.moments.split_last()?;
        Some(Self::at(history, earlier.len(), last.sections.clone(), false))
    }

    fn at(history: &History, index: usize, sections: Vec<String>, has_ended: bool) -> Self {
        let moment = &history.recording.moments[index];
        let held = history.memory_groups().filter(|group| group.kind != Kind::File).map(|group| {
            let place = group.imported().map(words::importing);
            (
                place.unwrap_or_else(|| words::site(group.frame, group.name)),
                group.at(index).resident,
            )
        });
        let unowned = [
            (format!("freed, and held by {}", history.run.allocator), moment.split.held),
            ("unattributed".into(), moment.split.unattributed),
        ];
        let holders = largest(held.chain(unowned), moment.split.unreclaimable());
        Self {
            sections,
            has_ended,
            snapshot: Snapshot { ms: moment.ms, split: moment.split },
            holders,
        }
    }
}

/// The user's lines that have most of these stacks' bytes.
pub fn lines(stacks: &[(Vec<Frame>, u64)]) -> Vec<Holder> {
    let line = |(stack, bytes): &(Vec<Frame>, u64)| {
        let known = Vec::from_iter(stack.iter().map(Known::new));
        (words::site(stack.get(blame::lead(&known)), ""), *bytes)
    };
    largest(stacks.iter().map(line), stacks.iter().map(|it| it.1).fold(0, u64::saturating_add))
}

fn largest(parts: impl Iterator<Item = (String, u64)>, total: u64) -> Vec<Holder> {
    let mut sums = HashMap::<String, u64>::new();
    for (place, bytes) in parts {
        let sum = sums.entry(place).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let notable = sums.into_iter().filter(|&(_, bytes)| bytes > total / 20);
    let mut all = Vec::from_iter(notable.map(|(place, bytes)| Holder { place, bytes }));
    all.sort_by_key(|holder| (Reverse(holder.bytes), holder.place.clone()));
    all.truncate(HOLDERS);
    all
}
