//! Lines, their stacks and their curves, the most important first. What the page has no room for is
//! summed by line, and then all together, so totals stay right. Sizes are KiB.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use millpond_explain::record::Frame;
use millpond_explain::words::{file_name, shortened};
use millpond_explain::{Group, History, Measure, Series, Verdict, is_own, is_runtime, package_of};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::sources::{Excerpt, Sources};
use crate::printable;

/// Bytes of the page for whole stacks, and for all of this.
const ROOM_FOR_STACKS: usize = 6 << 20;
const ROOM: usize = 7 << 20;
/// What a number takes with its comma, or a little more.
const NUMBER: usize = 5;
const LINES_WITH_SOURCE: usize = 500;
const LONGEST_TEXT: usize = 300;
const SMALLER: &str = "(smaller stacks)";

/// Each list of numbers has rows of a fixed length, one after another.
#[derive(Default, Serialize)]
pub struct Sites {
    texts: IndexSet<String, FxBuildHasher>,
    /// The texts of its function, file and package; its line; and its [`Owner`].
    frames: Vec<u64>,
    /// The tree of calls: how many nodes back the caller is, and the frame. Node 0 is the root.
    nodes: Vec<u64>,
    /// The frame; the most that it held; what it allocated, and in how many calls.
    lines: Vec<u64>,
    /// The line, the node, what it allocated, and then changes: so many columns later, by so much.
    stacks: Vec<Vec<i64>>,
    /// By line.
    sources: BTreeMap<usize, Excerpt>,
}

#[derive(Clone, Copy)]
enum Owner {
    User,
    Library,
    Runtime,
}

struct Builder<'a> {
    sites: Sites,
    history: &'a History<'a>,
    /// By index in the recording.
    frames: Vec<Option<u64>>,
    nodes: FxHashMap<(u64, u64), u64>,
    bytes: usize,
}

/// What a stack allocated, and its curve as changes by column.
#[derive(Default)]
struct Course(i64, BTreeMap<usize, i64>);

impl Course {
    fn add(&mut self, series: &Series, columns: &[usize]) {
        self.0 = self.0.saturating_add((series.last().allocated >> 10) as i64);
        let (least, mut shown) = (series.most(|at| at.resident) >> 10 >> 9, 0);
        let column = |moment| columns.partition_point(|&at| at < moment);
        let mut changes =
            series.changes().map(|(at, figures)| (column(at), figures.resident >> 10)).peekable();
        while let Some((at, value)) = changes.next() {
            if changes.peek().is_none_or(|next| next.0 > at) && value.abs_diff(shown) > least {
                let change = self.1.entry(at).or_default();
                (*change, shown) = (change.saturating_add(value as i64 - shown as i64), value);
            }
        }
    }
}

pub fn of(history: &History, verdict: &Verdict, columns: &[usize], sources: &mut Sources) -> Sites {
    let groups = Vec::from_iter(history.memory_groups());
    let of_group = |(at, group): (usize, &&'_ Group)| {
        Vec::from_iter((0..group.sites.len()).map(|position| (at, position)))
    };
    let mut ranked = Vec::from_iter(groups.iter().enumerate().flat_map(of_group));
    let measures = [Measure::Peak, Measure::Growth, Measure::Churn];
    let figures =
        |series: &Series| measures.map(|measure| measure.of(series, history, verdict) as f64);
    let totals = groups.iter().map(|group| figures(group));
    let totals = totals.fold([1.0; 3], |sum, more| [0, 1, 2].map(|at| sum[at] + more[at]));
    ranked.sort_by_cached_key(|&(group, position)| {
        let series = &groups[group].sites[position].1;
        let [_, growth, churn] = figures(series);
        let most = series.most(|at| at.resident) as f64;
        std::cmp::Reverse(
            (most / totals[0]).max(growth / totals[1]).max(churn / totals[2]).to_bits(),
        )
    });

    let (frames, nodes) = (vec![None; history.recording.frames.len()], FxHashMap::default());
    let mut builder = Builder { sites: Sites::default(), history, frames, nodes, bytes: 0 };
    let (mut lines, mut smaller) =
        (HashMap::new(), indexmap::IndexMap::<usize, Vec<&Series>>::new());
    for (group, position) in ranked {
        let (site, series) = &groups[group].sites[position];
        if builder.bytes > ROOM_FOR_STACKS {
            smaller.entry(group).or_default().push(series);
            continue;
        }
        let line = *lines.entry(group).or_insert_with(|| builder.line(groups[group], sources));
        let site = &history.recording.sites[*site];
        let mut frames =
            Vec::from_iter(site.stack.iter().rev().map(|&frame| builder.recorded(frame)));
        if !site.name.is_empty() || frames.is_empty() {
            frames.push(builder.named(&site.name));
        }
        let mut course = Course::default();
        course.add(series, columns);
        builder.stack(line, &frames, course);
    }

    let mut rest = Course::default();
    let smaller_frame = (!smaller.is_empty()).then(|| builder.named(SMALLER));
    for (group, all) in smaller {
        if builder.bytes > ROOM {
            all.into_iter().for_each(|series| rest.add(series, columns));
            continue;
        }
        let line = *lines.entry(group).or_insert_with(|| builder.line(groups[group], sources));
        let mut course = Course::default();
        all.into_iter().for_each(|series| course.add(series, columns));
        let frames =
            Vec::from_iter(smaller_frame.into_iter().chain([builder.sites.lines[4 * line]]));
        builder.stack(line, &frames, course);
    }
    if let Some(frame) = smaller_frame.filter(|_| builder.bytes > ROOM) {
        let values = rest.1.values().scan(0i64, |value, &change| {
            *value = value.saturating_add(change);
            Some(*value as u64)
        });
        builder.sites.lines.extend([frame, values.max().unwrap_or(0), rest.0 as u64, 0]);
        builder.stack(lines.len(), &[frame], rest);
    }
    builder.sites
}

impl Builder<'_> {
    fn text(&mut self, text: &str) -> u64 {
        let (index, is_new) =
            self.sites.texts.insert_full(printable(&shortened(text, LONGEST_TEXT)));
        // Markup in it takes more once it is escaped.
        let text = &self.sites.texts[index];
        self.bytes +=
            if is_new { text.len() + 5 * text.matches(['<', '"', '\\']).count() + 3 } else { 0 };
        index as u64
    }

    fn frame(&mut self, frame: &Frame, owner: Owner) -> u64 {
        let file = if frame.line == 0 { file_name(&frame.module) } else { &frame.file };
        let texts = [&frame.function, file, package_of(frame)].map(|text| self.text(text));
        self.sites.frames.extend(texts.into_iter().chain([frame.line.into(), owner as u64]));
        self.bytes += 5 * NUMBER;
        self.sites.frames.len() as u64 / 5 - 1
    }

    fn recorded(&mut self, index: u32) -> u64 {
        self.frames[index as usize].unwrap_or_else(|| {
            let frame = &self.history.recording.frames[index as usize];
            let owner = match frame {
                _ if is_own(frame) => Owner::User,
                _ if is_runtime(frame) => Owner::Runtime,
                _ => Owner::Library,
            };
            let new = self.frame(frame, owner);
            *self.frames[index as usize].insert(new)
        })
    }

    /// A frame that stands for something else.
    fn named(&mut self, name: &str) -> u64 {
        let function = if name.is_empty() { "(no stack)" } else { name }.into();
        self.frame(&Frame { function, ..Frame::default() }, Owner::User)
    }

    fn line(&mut self, group: &Group, sources: &mut Sources) -> usize {
        let frame = match group.frame.filter(|_| group.name.is_empty()) {
            Some(frame) => self.frame(frame, Owner::User),
            None => self.named(group.name),
        };
        let (line, last) = (self.sites.lines.len() / 4, group.last());
        let most = group.most(|at| at.resident);
        self.sites.lines.extend([frame, most >> 10, last.allocated >> 10, last.calls]);
        self.bytes += 6 * NUMBER;
        let shown = group.frame.filter(|_| line < LINES_WITH_SOURCE && group.name.is_empty());
        self.sites.sources.extend(shown.and_then(|frame| Some((line, sources.around(frame)?))));
        line
    }

    /// `frames` are from the outermost.
    fn stack(&mut self, line: usize, frames: &[u64], Course(allocated, changes): Course) {
        let node = frames.iter().fold(0, |caller, &frame| {
            let next = self.nodes.len() as u64 + 1;
            *self.nodes.entry((caller, frame)).or_insert_with(|| {
                self.sites.nodes.extend([next - caller, frame]);
                self.bytes += 2 * NUMBER;
                next
            })
        });
        let (mut row, mut last) = (vec![line as i64, node as i64, allocated], 0);
        for (column, change) in changes {
            row.extend([(column - std::mem::replace(&mut last, column)) as i64, change]);
        }
        self.bytes += (row.len() + 1) * NUMBER;
        self.sites.stacks.push(row);
    }
}
