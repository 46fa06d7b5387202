//! The sites of all processes, and which of them are worth a row in the recording.

use std::sync::Arc;

use indexmap::IndexSet;
use millpond_record::wire::{Block, Family};
use millpond_record::{Figures, Kind, Row, Site};
use rustc_hash::FxBuildHasher;

use super::scribe::Note;

/// A site enters the recording at this many bytes, which doubles each time that so many have.
const LEAST_BYTES: u64 = 8 << 10;
const SITES_PER_DOUBLING: u32 = 3000;
const LEAST_CHANGE: u64 = 4 << 10;
/// The sites that have changed most. The others catch up later.
const ROWS_PER_MOMENT: usize = 400;

macro_rules! indices {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name(u32);
    )*};
}

indices! {
    Text
    FrameId
    /// The default has no frames.
    StackId
    /// The default is for blocks whose stack is unknown.
    SiteId
}

/// A frame before its symbol has been looked up. It is the same in every process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RawFrame<T = Text> {
    Native {
        module: T,
        offset: u64,
    },
    /// `names` is the function, a zero, and the file.
    Python {
        names: T,
        line: u32,
    },
}

type Interned<T> = IndexSet<T, FxBuildHasher>;

pub struct Sites {
    texts: Interned<Arc<str>>,
    frames: Interned<RawFrame>,
    stacks: Interned<Box<[FrameId]>>,
    sites: Interned<(Kind, StackId, Text)>,
    /// Since the start, for each site.
    totals: Vec<(Figures, Staircase)>,
    /// For this moment, for each site.
    present: Vec<Figures>,
    /// Each site's number in the recording and its last row, if it has one.
    recorded: Vec<Option<Box<Row>>>,
    recorded_count: u32,
}

/// Spots the buffer that is made a little larger each time.
#[derive(Clone, Copy, Default)]
struct Staircase {
    top: u64,
    steps: u32,
    since_step: u32,
}

impl Staircase {
    fn is_climbed_by(&mut self, size: u64) -> bool {
        // Each layer of a model may make a buffer of the same size before the next step.
        const PATIENCE: u32 = 256;
        self.since_step += 1;
        if size > self.top || self.since_step > PATIENCE {
            let is_step = size > self.top && size - self.top <= self.top / 10;
            let steps = if is_step { self.steps.saturating_add(1) } else { 0 };
            *self = Self { top: size, steps, since_step: 0 };
        }
        self.steps >= 8 && size >= self.top / 2
    }
}

impl Sites {
    pub fn new() -> Self {
        let mut sites = Self {
            texts: Interned::default(),
            frames: Interned::default(),
            stacks: Interned::default(),
            sites: Interned::default(),
            totals: Vec::new(),
            present: Vec::new(),
            recorded: Vec::new(),
            recorded_count: 0,
        };
        let unknown = sites.stack(Box::default());
        sites.site(Kind::Blocks, unknown, "");
        sites
    }

    pub fn text(&mut self, text: &str) -> Text {
        let known = self.texts.get_index_of(text);
        Text(known.unwrap_or_else(|| self.texts.insert_full(text.into()).0) as u32)
    }

    pub fn frame(&mut self, frame: RawFrame) -> FrameId {
        FrameId(self.frames.insert_full(frame).0 as u32)
    }

    pub fn stack(&mut self, frames: Box<[FrameId]>) -> StackId {
        StackId(self.stacks.insert_full(frames).0 as u32)
    }

    pub fn site(&mut self, kind: Kind, stack: StackId, name: &str) -> SiteId {
        let name = self.text(name);
        let (index, is_new) = self.sites.insert_full((kind, stack, name));
        if is_new {
            self.totals.push(Default::default());
            self.present.push(Figures::default());
            self.recorded.push(None);
        }
        SiteId(index as u32)
    }

    pub fn stack_of(&self, site: SiteId) -> StackId {
        self.sites[site.0 as usize].1
    }

    #[inline]
    pub fn add_allocation(&mut self, site: SiteId, block: &Block) {
        let (totals, staircase) = &mut self.totals[site.0 as usize];
        let if_so = |condition| if condition && !block.resized { block.weight } else { 0 };
        *totals += Figures {
            allocated: block.weight,
            calls: if block.weight > block.size { block.weight / block.size.max(1) } else { 1 },
            outgrown: if_so(staircase.is_climbed_by(block.size)),
            fresh: if_so(block.family == Family::OwnMapping),
            ..Figures::default()
        };
    }

    pub fn add_total(&mut self, site: SiteId, figures: Figures) {
        self.totals[site.0 as usize].0 += figures;
    }

    /// Adds to the moment that is being made.
    pub fn add_present(&mut self, site: SiteId, figures: Figures) {
        self.present[site.0 as usize] += figures;
    }

    /// Ends the moment. `announce` gets each site before its first row.
    pub fn take_rows(&mut self, mut announce: impl FnMut(Note)) -> Vec<Row> {
        let least = LEAST_BYTES << (self.recorded_count / SITES_PER_DOUBLING).min(32);
        let mut changed = Vec::new();
        for (index, present) in self.present.iter_mut().enumerate() {
            let mut figures = std::mem::take(present);
            figures += self.totals[index].0;
            let (before, least) = match &self.recorded[index] {
                Some(row) => (row.figures, LEAST_CHANGE),
                None => (Figures::default(), least),
            };
            let change = change(before, figures);
            if change >= least {
                changed.push((change, index, figures));
            }
        }
        changed.sort_unstable_by_key(|&(change, ..)| std::cmp::Reverse(change));
        changed.truncate(ROWS_PER_MOMENT);
        let row = |(_, index, figures): (u64, usize, Figures)| {
            let site = self.recorded[index].as_ref().map(|row| row.site).unwrap_or_else(|| {
                announce(self.describe(index));
                self.recorded_count += 1;
                self.recorded_count - 1
            });
            **self.recorded[index].insert(Box::new(Row { site, figures }))
        };
        changed.into_iter().map(row).collect()
    }

    fn describe(&self, index: usize) -> Note {
        let (kind, stack, name) = self.sites[index];
        let text = |text: Text| self.texts[text.0 as usize].clone();
        let frame = |frame: &FrameId| match self.frames[frame.0 as usize] {
            RawFrame::Native { module, offset } => {
                RawFrame::Native { module: text(module), offset }
            }
            RawFrame::Python { names, line } => RawFrame::Python { names: text(names), line },
        };
        let site = Site { kind: kind.into(), name: text(name).to_string(), stack: Vec::new() };
        Note::Site(site, self.stacks[stack.0 as usize].iter().map(frame).collect())
    }
}

/// How much a row differs from the one before, in bytes of live memory or their worth.
fn change(before: Figures, now: Figures) -> u64 {
    let by = before.combine(now, u64::abs_diff);
    // Totals only rise, so they are renewed when they have risen by a part.
    let volume = if by.allocated > before.allocated / 16 { by.allocated / 1024 } else { 0 };
    let slow = [(by.pinned, before.pinned), (by.copied, before.copied)];
    let slow = slow.into_iter().filter(|&(by, before)| by > before / 16).map(|(by, _)| by / 8);
    let time = by.exit_ms.saturating_mul(1 << 10);
    slow.chain([by.resident, by.requested, volume, time]).max().unwrap_or(0)
}
