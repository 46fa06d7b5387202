//! A recording arranged for questions: sites grouped by the user's line, each with its curve.

use std::collections::HashMap;

use millpond_record::{Figures, Frame, Kind, Mode, Moment, Recording, Run, Split};

use crate::blame;
use crate::finding::Place;

pub struct History<'a> {
    recording: &'a Recording,
    pub run: Run,
    /// Those before teardown.
    pub moments: &'a [Moment],
    /// The index of the one with most resident memory.
    pub peak: usize,
    pub groups: Vec<Group<'a>>,
}

/// The sites that one line of the user's is behind.
pub struct Group<'a> {
    pub kind: Kind,
    pub name: &'a str,
    /// The line imports a module, and the memory is that module's.
    pub is_import: bool,
    /// The moments at which it changed, by index, and what it was from then on.
    changes: Vec<(usize, Figures)>,
    /// Each site, with the most that each of its figures has been.
    sites: Vec<(usize, Figures)>,
}

impl<'a> History<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let run = recording.run.clone().unwrap_or_default();
        let all = &recording.moments[..];
        let working =
            all.partition_point(|moment| run.exit_began_ms.is_none_or(|ms| moment.ms < ms));
        let moments = &all[..working.max(1).min(all.len())];
        let peak = (0..moments.len()).max_by_key(|&index| moments[index].split.resident());
        let mut history = Self { recording, run, moments, peak: peak.unwrap_or(0), groups: vec![] };
        history.gather();
        history
    }

    fn stack(&self, site: usize) -> Vec<&'a Frame> {
        let Recording { sites, frames, .. } = self.recording;
        sites[site].stack.iter().map(|&frame| &frames[frame as usize]).collect()
    }

    fn gather(&mut self) {
        let mut known = HashMap::new();
        let mut homes = Vec::new();
        for (index, site) in self.recording.sites.iter().enumerate() {
            let stack = self.stack(index);
            let lead = blame::lead(&stack);
            let is_import = stack[..lead].iter().any(|frame| blame::is_import(frame));
            let key = (site.kind(), &site.name, stack.get(lead).copied(), is_import);
            let group = *known.entry(key).or_insert_with(|| {
                let (kind, name) = (site.kind(), &site.name);
                self.groups.push(Group { kind, name, is_import, changes: vec![], sites: vec![] });
                self.groups.len() - 1
            });
            homes.push((group, self.groups[group].sites.len(), Figures::default()));
            self.groups[group].sites.push((index, Figures::default()));
        }
        for (index, moment) in self.recording.moments.iter().enumerate() {
            for row in &moment.rows {
                let (group, position, before) = &mut homes[row.site as usize];
                let group = &mut self.groups[*group];
                let sum = group.last().combine(*before, u64::saturating_sub);
                let sum = sum.combine(row.figures, |sum, more| (sum + more).min(1 << 60));
                *before = row.figures;
                let most = &mut group.sites[*position].1;
                *most = most.combine(row.figures, u64::max);
                group.changes.pop_if(|(at, _)| *at == index);
                group.changes.push((index, sum));
            }
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.run.mode() == Mode::Sampled
    }

    pub fn duration_ms(&self) -> u64 {
        self.moments.last().map_or(0, |moment| moment.ms)
    }

    pub fn peak_split(&self) -> Split {
        self.moments[self.peak].split
    }

    /// The groups that own heap blocks or anonymous mappings.
    pub fn owners(&self) -> impl Iterator<Item = &Group<'a>> {
        self.groups.iter().filter(|group| matches!(group.kind, Kind::Blocks | Kind::Mapping))
    }

    /// The stack of the group's site that has had most of `figure`.
    pub fn place(&self, group: &Group, figure: impl Fn(&Figures) -> u64) -> Place {
        let site = group.sites.iter().max_by_key(|(_, most)| figure(most));
        let mut inside: Vec<_> = site.map_or(vec![], |&(site, _)| self.stack(site));
        let stack = inside.split_off(blame::lead(&inside));
        let owned = |frames: Vec<&Frame>| frames.into_iter().cloned().collect();
        Place { stack: owned(stack), inside: owned(inside) }
    }

    pub fn curve(&self, figure: impl Fn(&Split) -> u64) -> Vec<(u64, u64)> {
        self.moments.iter().map(|moment| (moment.ms, figure(&moment.split))).collect()
    }

    pub fn curve_of(&self, group: &Group, figure: impl Fn(&Figures) -> u64) -> Vec<(u64, u64)> {
        let (mut changes, mut value) = (group.changes.iter().peekable(), 0);
        let point = |(index, moment): (usize, &Moment)| {
            if let Some((_, figures)) = changes.next_if(|(at, _)| *at == index) {
                value = figure(figures);
            }
            (moment.ms, value)
        };
        self.moments.iter().enumerate().map(point).collect()
    }
}

impl Group<'_> {
    pub fn at(&self, moment: usize) -> Figures {
        let known = self.changes.partition_point(|&(at, _)| at <= moment);
        self.changes[..known].last().map(|&(_, figures)| figures).unwrap_or_default()
    }

    /// After teardown too.
    pub fn last(&self) -> Figures {
        self.at(usize::MAX)
    }

    pub fn most(&self, figure: impl Fn(&Figures) -> u64) -> u64 {
        self.changes.iter().map(|(_, figures)| figure(figures)).max().unwrap_or(0)
    }
}

/// The value that the curve stays at or below for this share of its time.
pub fn quantile(curve: &[(u64, u64)], share: f64) -> u64 {
    let mut spans: Vec<_> =
        curve.windows(2).map(|pair| (pair[1].1, pair[1].0 - pair[0].0)).collect();
    spans.sort_unstable();
    let mut left = spans.iter().map(|&(_, ms)| ms).sum::<u64>() as f64 * share;
    let reached = spans.iter().find(|&&(_, ms)| {
        left -= ms as f64;
        left <= 0.0
    });
    reached.map_or(curve.last().map_or(0, |point| point.1), |span| span.0)
}
