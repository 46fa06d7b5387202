//! The sites of all processes, and which of them are worth a row in the recording.

use std::sync::Arc;

use indexmap::IndexSet;
use millpond_record::wire::{Block, Family};
use millpond_record::{Figures, Kind, Row, Site};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::scribe::{Note, Unnamed};
use super::sections::Amount;

/// A site enters the recording at this many bytes, which doubles each time that so many have.
const LEAST_BYTES: u64 = 8 << 10;
const SITES_PER_DOUBLING: u32 = 3000;
const LEAST_CHANGE: u64 = 4 << 10;
/// The sites that have changed most. The others catch up later.
const ROWS_PER_MOMENT: usize = 400;
/// More than a tracer sends.
const MAX_FRAMES: usize = 256;
/// The innermost frames that a stand-in keeps of a stack without Python.
const NATIVE_KEPT: usize = 6;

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
    runs: Interned<Box<[FrameId]>>,
    /// A run of frames, and the stack that called it.
    stacks: Interned<(u32, StackId)>,
    sites: Interned<(Kind, StackId, Text)>,
    accounts: Vec<Account>,
    /// Sites whose figures may differ from their last row. A moment looks at no others.
    changed: Vec<SiteId>,
    /// What is added to the accounts for this moment only.
    present: FxHashMap<SiteId, Figures>,
    recorded_count: u32,
}

#[derive(Default)]
struct Account {
    figures: Figures,
    staircase: Staircase,
    is_changed: bool,
    /// Its number in the recording and its last row, if it has one.
    recorded: Option<Box<Row>>,
    /// While it is too small for a row: the site that stands in for it, and what that has of it.
    folded: Option<Box<(SiteId, Figures)>>,
    stands_in: bool,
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
            runs: Interned::default(),
            stacks: Interned::default(),
            sites: Interned::default(),
            accounts: Vec::new(),
            changed: Vec::new(),
            present: FxHashMap::default(),
            recorded_count: 0,
        };
        let unknown = sites.stack(&[], StackId::default());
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

    pub fn stack(&mut self, frames: &[FrameId], outer: StackId) -> StackId {
        let known = self.runs.get_index_of(frames);
        let run = known.unwrap_or_else(|| self.runs.insert_full(frames.into()).0);
        StackId(self.stacks.insert_full((run as u32, outer)).0 as u32)
    }

    pub fn site(&mut self, kind: Kind, stack: StackId, name: &str) -> SiteId {
        let name = self.text(name);
        let (index, is_new) = self.sites.insert_full((kind, stack, name));
        if is_new {
            self.accounts.push(Account::default());
        }
        SiteId(index as u32)
    }

    /// Its index in the recording, if it is there.
    pub fn recorded(&self, site: SiteId) -> Option<u32> {
        self.accounts[site.0 as usize].recorded.as_ref().map(|row| row.site)
    }

    pub fn stack_of(&self, site: SiteId) -> StackId {
        self.sites[site.0 as usize].1
    }

    #[inline]
    fn account(&mut self, site: SiteId) -> &mut Account {
        let account = &mut self.accounts[site.0 as usize];
        if !std::mem::replace(&mut account.is_changed, true) {
            self.changed.push(site);
        }
        account
    }

    /// Changes last, unlike those of [`Self::add_present`].
    #[inline]
    pub fn figures(&mut self, site: SiteId) -> &mut Figures {
        &mut self.account(site).figures
    }

    #[inline]
    pub fn add_allocation(&mut self, site: SiteId, block: &Block) {
        let Account { figures, staircase, .. } = self.account(site);
        let if_so = |condition| if condition && !block.resized { block.weight } else { 0 };
        let calls = if block.weight > block.size { block.weight / block.size.max(1) } else { 1 };
        for (total, more) in [
            (&mut figures.allocated, block.weight),
            (&mut figures.calls, calls),
            (&mut figures.outgrown, if_so(staircase.is_climbed_by(block.size))),
            (&mut figures.fresh, if_so(block.family == Family::OwnMapping)),
        ] {
            *total = total.saturating_add(more);
        }
    }

    /// Adds to the moment that is being made.
    pub fn add_present(&mut self, site: SiteId, figures: Figures) {
        self.account(site);
        *self.present.entry(site).or_default() += figures;
    }

    /// Ends the moment. `announce` gets each site before its first row.
    pub fn take_rows(&mut self, mut announce: impl FnMut(Note)) -> Vec<Row> {
        let least = LEAST_BYTES << (self.recorded_count / SITES_PER_DOUBLING).min(32);
        let (mut changed, present) = (Vec::new(), std::mem::take(&mut self.present));
        if least > LEAST_BYTES {
            for site in self.changed.clone() {
                self.fold(site, least, present.get(&site).copied().unwrap_or_default());
            }
        }
        for site in self.changed.drain(..) {
            let account = &mut self.accounts[site.0 as usize];
            account.is_changed = false;
            let mut figures = account.figures;
            figures += present.get(&site).copied().unwrap_or_default();
            let (before, least) = match &account.recorded {
                Some(row) => (row.figures, LEAST_CHANGE),
                None => (Figures::default(), least),
            };
            let change = change(before, figures);
            if change >= least {
                changed.push((change, site, figures));
            }
        }
        changed.sort_unstable_by_key(|&(change, ..)| std::cmp::Reverse(change));
        let postponed =
            changed.drain(changed.len().min(ROWS_PER_MOMENT)..).map(|(_, site, _)| site);
        postponed.chain(present.into_keys()).for_each(|site| _ = self.account(site));
        let row = |(_, SiteId(index), figures): (u64, SiteId, Figures)| {
            let (known, index) = (self.recorded(SiteId(index)), index as usize);
            let site = known.unwrap_or_else(|| {
                announce(self.describe(index));
                self.recorded_count += 1;
                self.recorded_count - 1
            });
            **self.accounts[index].recorded.insert(Box::new(Row { site, figures }))
        };
        changed.into_iter().map(row).collect()
    }

    /// One line can leak through countless stacks, none of which is worth a row. Those count toward a site
    /// with a shorter stack, until they have a row of their own.
    fn fold(&mut self, site: SiteId, least: u64, mut figures: Figures) {
        let account = &mut self.accounts[site.0 as usize];
        figures += account.figures;
        let is_small = account.recorded.is_none() && change(Figures::default(), figures) < least;
        let folded = account.folded.take();
        if account.stands_in || folded.is_none() && !(is_small && figures.requested > 0) {
            return;
        }
        let (stand_in, before) =
            folded.map_or_else(|| (self.stand_in_for(site), Figures::default()), |it| *it);
        if stand_in != site {
            let now = if is_small { figures } else { Figures::default() };
            let total = self.figures(stand_in);
            *total = total.combine(before, u64::saturating_sub).combine(now, u64::saturating_add);
            self.accounts[site.0 as usize].folded = is_small.then(|| Box::new((stand_in, now)));
        }
    }

    /// It has the innermost frames up to a line of Python, and the outermost, which tells an import.
    fn stand_in_for(&mut self, site: SiteId) -> SiteId {
        let (kind, stack, name) = self.sites[site.0 as usize];
        let mut frames = Vec::from_iter(self.frames_of(stack).copied());
        let is_python =
            |frame: &FrameId| matches!(self.frames[frame.0 as usize], RawFrame::Python { .. });
        let kept = frames.iter().position(is_python).map_or(NATIVE_KEPT, |at| at + 1);
        let outermost = frames.len().saturating_sub(1);
        frames.drain(kept.min(outermost)..outermost);
        let (stack, name) =
            (self.stack(&frames, StackId::default()), self.texts[name.0 as usize].clone());
        let stand_in = self.site(kind, stack, &name);
        self.accounts[stand_in.0 as usize].stands_in = true;
        stand_in
    }

    fn frames_of(&self, stack: StackId) -> impl Iterator<Item = &FrameId> {
        let outer =
            |&(_, outer): &(u32, StackId)| (outer.0 != 0).then(|| self.stacks[outer.0 as usize]);
        let runs = std::iter::successors(Some(self.stacks[stack.0 as usize]), outer);
        runs.flat_map(|(run, _)| &self.runs[run as usize]).take(MAX_FRAMES)
    }

    fn raw_frames(&self, stack: StackId) -> Vec<RawFrame<Arc<str>>> {
        let text = |text: Text| self.texts[text.0 as usize].clone();
        let frame = |frame: &FrameId| match self.frames[frame.0 as usize] {
            RawFrame::Native { module, offset } => {
                RawFrame::Native { module: text(module), offset }
            }
            RawFrame::Python { names, line } => RawFrame::Python { names: text(names), line },
        };
        self.frames_of(stack).map(frame).collect()
    }

    pub fn with_stacks(&self, Amount { section, is_exact, bytes, sites }: Amount) -> Unnamed {
        let stack = |(site, bytes)| (self.raw_frames(self.stack_of(site)), bytes);
        let stacks = sites.into_iter().map(stack).collect();
        Unnamed { section: section.to_string(), is_exact, bytes, stacks }
    }

    fn describe(&self, index: usize) -> Note {
        let (kind, stack, name) = self.sites[index];
        let name = self.texts[name.0 as usize].to_string();
        Note::Site(Site { kind: kind.into(), name, stack: Vec::new() }, self.raw_frames(stack))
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
