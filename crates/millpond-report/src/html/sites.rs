//! Lines, their stacks and their curves, the most important first. What the page has no room for is
//! summed by line, and then all together, so totals stay right. Sizes are KiB.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use millpond_explain::record::Frame;
use millpond_explain::words::{file_name, importing, shortened};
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
    /// The frame; the most that one of its groups held; what it allocated, and in how many calls.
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

impl Owner {
    fn of(frame: &Frame) -> Self {
        let is_typed =
            ["<string>", "<stdin>", "<ipython"].iter().any(|name| frame.file.starts_with(name));
        match frame {
            _ if is_own(frame) && (is_typed || !frame.file.starts_with('<')) => Self::User,
            _ if is_runtime(frame) => Self::Runtime,
            _ => Self::Library,
        }
    }
}

struct Builder<'a> {
    sites: Sites,
    history: &'a History<'a>,
    /// By index in the recording.
    frames: Vec<Option<u64>>,
    nodes: FxHashMap<(u64, u64), u64>,
    /// By group, and by package.
    lines: HashMap<usize, usize>,
    imports: HashMap<String, usize>,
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

    let frames = vec![None; history.recording.frames.len()];
    let (sites, nodes, lines, imports) = Default::default();
    let mut builder = Builder { sites, history, frames, nodes, lines, imports, bytes: 0 };
    let mut smaller = indexmap::IndexMap::<usize, Vec<&Series>>::new();
    for (group, position) in ranked {
        let (site, series) = &groups[group].sites[position];
        if builder.bytes > ROOM_FOR_STACKS {
            smaller.entry(group).or_default().push(series);
            continue;
        }
        let line = builder.line(group, groups[group], sources);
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
        let line = builder.line(group, groups[group], sources);
        let mut course = Course::default();
        all.into_iter().for_each(|series| course.add(series, columns));
        let frames =
            Vec::from_iter(smaller_frame.into_iter().chain([builder.sites.lines[4 * line]]));
        builder.stack(line, &frames, course);
    }
    if let Some(frame) = smaller_frame.filter(|_| builder.bytes > ROOM) {
        builder.sites.lines.extend([frame, 0, rest.0 as u64, 0]);
        builder.stack(builder.sites.lines.len() / 4 - 1, &[frame], rest);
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
            let new = self.frame(frame, Owner::of(frame));
            *self.frames[index as usize].insert(new)
        })
    }

    /// A frame that stands for something else.
    fn named(&mut self, name: &str) -> u64 {
        let function = if name.is_empty() { "(no stack)" } else { name }.into();
        self.frame(&Frame { function, ..Frame::default() }, Owner::User)
    }

    /// The row of the table for a group. What a package allocates while it is imported has one row.
    fn line(&mut self, index: usize, group: &Group, sources: &mut Sources) -> usize {
        if let Some(&line) = self.lines.get(&index) {
            return line;
        }
        let imported = group.imported();
        let next = self.sites.lines.len() / 4;
        let line =
            imported.map_or(next, |package| *self.imports.entry(package.into()).or_insert(next));
        if line == next {
            let own = group.frame.filter(|_| group.name.is_empty() && imported.is_none());
            let frame = match (own, imported) {
                (Some(frame), _) => self.frame(frame, Owner::of(frame)),
                (_, Some(package)) => self.named(&importing(package)),
                _ => self.named(group.name),
            };
            self.sites.lines.extend([frame, 0, 0, 0]);
            self.bytes += 6 * NUMBER;
            let shown = own.filter(|_| line < LINES_WITH_SOURCE);
            self.sites.sources.extend(shown.and_then(|frame| Some((line, sources.around(frame)?))));
        }
        let [_, most, allocated, calls] = &mut self.sites.lines[4 * line..][..4] else {
            unreachable!()
        };
        *most = (group.most(|at| at.resident) >> 10).max(*most);
        *allocated = allocated.saturating_add(group.last().allocated >> 10);
        *calls = calls.saturating_add(group.last().calls);
        self.lines.insert(index, line);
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
