//! A recording arranged for questions: sites grouped by the user's line, each with its curve.

use std::collections::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};

use millpond_record::{Ending, Figures, Frame, Kind, Mode, Moment, Pool, Recording, Run, Split};

use crate::blame::{self, Known};
use crate::finding::Place;
use crate::trend::{self, Trend};

const MAX_POOLS: usize = 8;

pub struct History<'a> {
    pub recording: &'a Recording,
    frames: Vec<Known<'a>>,
    pub run: Run,
    /// Those before teardown.
    pub moments: &'a [Moment],
    /// How long the program then spent on nothing but freeing, before its exit began.
    pub release_ms: u64,
    /// The index of the one with most resident memory.
    pub peak: usize,
    /// The index of the one with most memory in use.
    pub fullest: usize,
    /// Growth is judged only after this.
    pub warm_up_ms: u64,
    pub groups: Vec<Group<'a>>,
}

/// The sites that one line of the user's is behind.
pub struct Group<'a> {
    pub kind: Kind,
    pub name: &'a str,
    /// That line, if there is a stack.
    pub frame: Option<&'a Frame>,
    /// The memory is that of a library which is being imported.
    pub is_import: bool,
    sum: Series,
    /// Each site's index in the recording, and its own course.
    pub sites: Vec<(usize, Series)>,
}

/// The moments at which figures changed, by index, and what they were from then on.
#[derive(Default)]
pub struct Series(Vec<(usize, Figures)>);

impl<'a> History<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self::before(recording, u64::MAX)
    }

    /// As if teardown had begun then.
    pub(crate) fn until(&self, ms: u64) -> Self {
        Self { warm_up_ms: self.warm_up_ms, ..Self::before(self.recording, ms) }
    }

    fn before(recording: &'a Recording, end_ms: u64) -> Self {
        let run = recording.run.clone().unwrap_or_default();
        let all = &recording.moments[..];
        let end_ms = run.exit_began_ms.unwrap_or(end_ms).min(end_ms);
        let working = all.partition_point(|moment| moment.ms < end_ms);
        // The kernel shows no memory for a process that is dying.
        let alive = all[..working].iter().rposition(|moment| moment.split.anonymous() > 0);
        let mut moments = &all[..alive.map_or(all.len().min(1), |last| last + 1)];
        let mut release_ms = 0;
        if let Some(start) = slow_release(moments).filter(|_| run.ending() == Ending::Exited) {
            release_ms = moments[moments.len() - 1].ms - moments[start].ms;
            moments = &moments[..=start];
        }
        let peak = (0..moments.len()).max_by_key(|&index| moments[index].split.resident());
        let in_use = |split: &Split| split.anonymous().saturating_sub(split.held) + split.shared;
        let fullest = (0..moments.len()).max_by_key(|&index| in_use(&moments[index].split));
        let (peak, fullest, groups) = (peak.unwrap_or(0), fullest.unwrap_or(0), Vec::new());
        let frames = recording.frames.iter().map(Known::new).collect();
        let mut history = Self {
            recording,
            frames,
            run,
            moments,
            release_ms,
            peak,
            fullest,
            warm_up_ms: 0,
            groups,
        };
        history.gather();
        history
    }

    fn stack(&self, site: usize) -> Vec<Known<'a>> {
        self.recording.sites[site].stack.iter().map(|&frame| self.frames[frame as usize]).collect()
    }

    fn gather(&mut self) {
        let mut known = HashMap::new();
        let mut homes = Vec::new();
        for (index, site) in self.recording.sites.iter().enumerate() {
            let stack = self.stack(index);
            let frame = stack.get(blame::lead(&stack)).map(|known| known.frame);
            let is_import = blame::is_import(&stack);
            let key = (site.kind(), &site.name, frame, is_import);
            let group = *known.entry(key).or_insert_with(|| {
                let (kind, name) = (site.kind(), &site.name);
                self.groups.push(Group {
                    kind,
                    name,
                    frame,
                    is_import,
                    sum: Series::default(),
                    sites: vec![],
                });
                self.groups.len() - 1
            });
            homes.push((group, self.groups[group].sites.len()));
            self.groups[group].sites.push((index, Series::default()));
        }
        for (index, moment) in self.recording.moments.iter().enumerate() {
            for row in &moment.rows {
                let (group, position) = homes[row.site as usize];
                let Group { sum, sites, .. } = &mut self.groups[group];
                let others = sum.last().combine(sites[position].1.last(), u64::saturating_sub);
                sum.set(index, others.combine(row.figures, |sum, more| (sum + more).min(1 << 60)));
                sites[position].1.set(index, row.figures);
            }
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.run.mode() == Mode::Sampled
    }

    pub fn duration_ms(&self) -> u64 {
        self.moments.last().map_or(0, |moment| moment.ms)
    }

    /// The last moment up to this time, or the first of all.
    pub fn index_at(&self, ms: u64) -> usize {
        self.moments.partition_point(|moment| moment.ms <= ms).saturating_sub(1)
    }

    /// None unless steps were marked then.
    pub(crate) fn per_step(&self, per_second: f64, during_ms: Range<u64>) -> Option<f64> {
        // As the rate, without the first third.
        let since_ms = during_ms.start + (during_ms.end - during_ms.start) / 3;
        let [first, last] = [since_ms, during_ms.end].map(|ms| self.moments.get(self.index_at(ms)));
        let (first, last) = (first?, last?);
        let steps = last.counts.steps.checked_sub(first.counts.steps).filter(|&steps| steps > 0)?;
        Some(per_second * (last.ms - first.ms) as f64 / 1000.0 / steps as f64)
    }

    /// Each device pool when it held most, and most of that was live.
    pub fn pools_at_their_peaks(&self) -> Vec<Pool> {
        let mut all = Vec::from_iter(self.moments.iter().rev().flat_map(|moment| &moment.pools));
        all.sort_by_key(|pool| std::cmp::Reverse((pool.figures.reserved, pool.figures.live)));
        let mut seen = HashSet::new();
        all.into_iter().filter(|pool| seen.insert(&pool.name)).take(MAX_POOLS).cloned().collect()
    }

    pub fn peak_split(&self) -> Split {
        self.moments[self.peak].split
    }

    /// The groups that own heap blocks or anonymous mappings.
    pub fn owners(&self) -> impl Iterator<Item = &Group<'a>> {
        self.groups.iter().filter(|group| matches!(group.kind, Kind::Blocks | Kind::Mapping))
    }

    /// Also those of files and shared memory.
    pub fn memory_groups(&self) -> impl Iterator<Item = &Group<'a>> {
        self.groups.iter().filter(|group| group.kind != Kind::Exit)
    }

    /// Of the owners' stacks that pass `test`, the one that has asked for most.
    pub fn largest_place(&self, test: fn(&Place) -> bool) -> Place {
        let mut sites = Vec::from_iter(self.owners().flat_map(|group| &group.sites));
        sites.sort_by_cached_key(|(_, own)| std::cmp::Reverse(own.most(|at| at.requested)));
        sites.into_iter().map(|(site, _)| self.place_of(*site)).find(test).unwrap_or_default()
    }

    pub(crate) fn after_warm_up<'c>(&self, curve: &'c [(u64, u64)]) -> &'c [(u64, u64)] {
        &curve[curve.partition_point(|point| point.0 < self.warm_up_ms)..]
    }

    pub(crate) fn trend(&self, curve: &[(u64, u64)]) -> Trend {
        trend::of(self.after_warm_up(curve))
    }

    /// The stack of the group's site that has had most of `figure`.
    pub fn place(&self, group: &Group, figure: impl Fn(&Figures) -> u64) -> Place {
        let site = group.sites.iter().max_by_key(|(_, series)| series.most(&figure));
        site.map(|&(site, _)| self.place_of(site)).unwrap_or_default()
    }

    pub fn place_of(&self, site: usize) -> Place {
        let whole = self.stack(site);
        let (inside, stack) = blame::within_test(&whole).split_at(blame::lead(&whole));
        let owned = |frames: &[Known]| frames.iter().map(|known| known.frame.clone()).collect();
        Place { stack: owned(stack), inside: owned(inside) }
    }

    pub fn curve(&self, figure: impl Fn(&Split) -> u64) -> Vec<(u64, u64)> {
        self.moments.iter().map(|moment| (moment.ms, figure(&moment.split))).collect()
    }

    pub fn curve_of(&self, series: &Series, figure: impl Fn(&Figures) -> u64) -> Vec<(u64, u64)> {
        let (mut changes, mut value) = (series.0.iter().peekable(), 0);
        let point = |(index, moment): (usize, &Moment)| {
            if let Some((_, figures)) = changes.next_if(|(at, _)| *at == index) {
                value = figure(figures);
            }
            (moment.ms, value)
        };
        self.moments.iter().enumerate().map(point).collect()
    }
}

impl<'a> Group<'a> {
    /// The package whose import made it, if no line of the user's is behind it. There are hundreds of
    /// such groups, which say more as one.
    pub fn imported(&self) -> Option<&'a str> {
        let frame = self.frame.filter(|_| self.is_import && self.name.is_empty());
        frame.filter(|frame| !blame::is_own(frame)).map(blame::package_of)
    }
}

impl std::ops::Deref for Group<'_> {
    type Target = Series;

    fn deref(&self) -> &Series {
        &self.sum
    }
}

impl Series {
    fn set(&mut self, moment: usize, figures: Figures) {
        self.0.pop_if(|(at, _)| *at == moment);
        self.0.push((moment, figures));
    }

    pub fn at(&self, moment: usize) -> Figures {
        let known = self.0.partition_point(|&(at, _)| at <= moment);
        self.0[..known].last().map(|&(_, figures)| figures).unwrap_or_default()
    }

    /// After teardown too.
    pub fn last(&self) -> Figures {
        self.at(usize::MAX)
    }

    pub fn changes(&self) -> impl Iterator<Item = (usize, &Figures)> {
        self.0.iter().map(|(moment, figures)| (*moment, figures))
    }

    pub fn least(&self, moments: RangeInclusive<usize>, figure: impl Fn(&Figures) -> u64) -> u64 {
        let [from, to] = [moments.start(), moments.end()]
            .map(|&end| self.0.partition_point(|&(at, _)| at <= end));
        let changes = self.0[from..to].iter().map(|(_, figures)| figure(figures));
        changes.fold(figure(&self.at(*moments.start())), u64::min)
    }

    pub fn most(&self, figure: impl Fn(&Figures) -> u64) -> u64 {
        self.0.iter().map(|(_, figures)| figure(figures)).max().unwrap_or(0)
    }
}

/// The destructors of `main`'s own variables run before its exit. They show as a last stretch in
/// which most of the heap is freed bit by bit, and next to nothing is allocated.
fn slow_release(moments: &[Moment]) -> Option<usize> {
    const LEAST_MS: u64 = 1000;
    const LEAST_BYTES: u64 = 4 << 20;
    const SPARE_ALLOCATIONS: u64 = 200;
    let last = moments.last()?;
    let in_use = |moment: &Moment| moment.split.live + moment.split.mappings;
    let quiet = moments.iter().rev().take_while(|moment| {
        last.counts.allocations.saturating_sub(moment.counts.allocations) <= SPARE_ALLOCATIONS
    });
    let first = moments.len() - quiet.count();
    let high = moments[first..].iter().map(in_use).max()?;
    let freed = high - in_use(last);
    let start = moments.iter().rposition(|moment| in_use(moment) >= high - freed / 50)?;
    let span_ms = last.ms - moments[start].ms;
    let at_quarter = |quarter: u64| {
        let ms = moments[start].ms + span_ms * quarter / 4;
        in_use(&moments[moments.partition_point(|moment| moment.ms < ms)])
    };
    let is_gradual =
        (0..4).all(|quarter| at_quarter(quarter) >= at_quarter(quarter + 1) + freed / 12);
    (freed >= LEAST_BYTES.max(high / 2) && span_ms >= LEAST_MS && is_gradual).then_some(start)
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
