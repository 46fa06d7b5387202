//! One process's live samples and mappings, and how much of them is resident.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;

use millpond_record::wire::{Block, Family};
use rangemap::{RangeMap, RangeSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel;
use super::pages::Runs;
use super::sections::{Amount, Sections, Tag};
use super::sites::{SiteId, Sites};
use super::survey::{Job, Survey};

/// glibc's arenas for threads have this size and alignment.
const ARENA: u64 = 64 << 20;
/// A block younger than this may be a temporary, and is not blamed for a hole.
const OLD_MS: u64 = 100;

#[derive(Clone, Copy)]
pub struct Sample {
    pub size: u64,
    pub weight: u64,
    pub site: SiteId,
    pub section: Tag,
    pub family: Family,
    pub born_ms: u64,
    /// Set only in a job's copy.
    pub is_old: bool,
    /// The part of `weight` that is resident. None for a large block that has not been looked at.
    pub resident: Option<u64>,
    /// `resident` had changed at the last look.
    pub is_filling: bool,
}

impl Sample {
    pub fn weight_within(&self, address: u64, runs: &Runs) -> u64 {
        let size = self.size.max(1);
        let bytes = runs.bytes_in(&(address..address.saturating_add(size)));
        (u128::from(self.weight) * u128::from(bytes) / u128::from(size)) as u64
    }

    pub fn own_mapping(&self, address: u64) -> Option<Range<u64>> {
        (self.family == Family::OwnMapping).then(|| whole_pages(address - 16, self.size + 32))?
    }

    fn holding(&self) -> Holding {
        Holding::new(self.weight, self.resident, self.is_filling)
    }

    /// In square KiB.
    pub fn variance(&self) -> u64 {
        (self.weight >> 10) * (self.weight.saturating_sub(self.size) >> 10).min(1 << 12)
    }
}

pub fn whole_pages(start: u64, len: u64) -> Option<Range<u64>> {
    let end = start.checked_add(len)?.checked_next_multiple_of(kernel::page())?;
    (len > 0).then(|| start - start % kernel::page()..end)
}

/// Whose a range of addresses is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// `share` is the part that is resident, out of `u32::MAX`, so that it survives a split.
    Program {
        site: SiteId,
        born_ms: u64,
        share: Option<u32>,
        is_filling: bool,
    },
    File(SiteId),
    Allocator,
    Tracer,
}

impl Claim {
    pub fn site(&self) -> Option<SiteId> {
        match *self {
            Self::Program { site, .. } | Self::File(site) => Some(site),
            _ => None,
        }
    }
}

/// Requested bytes, by what is known of them.
#[derive(Clone, Copy, Default)]
pub struct Holding {
    pub resident: u64,
    /// Not resident, in a block that was being filled.
    pub unfilled: u64,
    pub untouched: u64,
    pub unseen: u64,
}

impl Holding {
    fn new(bytes: u64, resident: Option<u64>, is_filling: bool) -> Self {
        match resident {
            Some(resident) if is_filling => {
                Self { resident, unfilled: bytes - resident, ..Self::default() }
            }
            Some(resident) => Self { resident, untouched: bytes - resident, ..Self::default() },
            None => Self { unseen: bytes, ..Self::default() },
        }
    }

    pub fn combine(&mut self, other: Self, each: impl Fn(u64, u64) -> u64) {
        self.resident = each(self.resident, other.resident);
        self.unfilled = each(self.unfilled, other.unfilled);
        self.untouched = each(self.untouched, other.untouched);
        self.unseen = each(self.unseen, other.unseen);
    }

    pub fn requested(&self) -> u64 {
        self.resident + self.unfilled + self.untouched + self.unseen
    }
}

/// Keeps neighbouring addresses neighbours in the table. With millions of blocks, an exact run
/// would otherwise wait for a cache miss on each.
#[derive(Default)]
struct Nearby(u64);

impl Hasher for Nearby {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }

    fn finish(&self) -> u64 {
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        let place = ((self.0 >> 12).wrapping_mul(SPREAD) >> 32) + (self.0 >> 5 & 127);
        // The table tells entries apart by the top bits, and places them by the low ones.
        self.0.wrapping_mul(SPREAD) >> 57 << 57 | place
    }
}

#[derive(Default)]
pub struct Ledger {
    samples: HashMap<u64, Sample, BuildHasherDefault<Nearby>>,
    pub sections: Sections,
    /// Of all samples.
    pub blocks: Holding,
    /// Of the samples that may have become resident since they were looked at, by site.
    pub uncertain: FxHashMap<SiteId, Holding>,
    /// The weight of the samples whose bytes are in the exact tally too.
    pub tallied: u64,
    claims: RangeMap<u64, Claim>,
    /// Addresses of allocators that announce their blocks themselves.
    pub homes: RangeSet<u64>,
    arenas: FxHashSet<u64>,
    last_arena: u64,
    /// What has been mapped while a survey was under way, and is no news to us.
    mapped_since: Option<RangeSet<u64>>,
}

impl Ledger {
    pub fn allocate(&mut self, block: Block, site: SiteId, born_ms: u64, sites: &mut Sites) {
        let Block { address, size, weight, family, .. } = block;
        let is_small = matches!(family, Family::Tallied | Family::Python);
        let resident = is_small.then_some(weight);
        let mut sample = Sample {
            size,
            weight,
            site,
            section: Tag::default(),
            family,
            born_ms,
            is_old: false,
            resident,
            is_filling: false,
        };
        self.sections.allocate(&mut sample);
        if let Some(replaced) = self.samples.insert(address, sample) {
            self.sections.free(&replaced);
            self.book(replaced, u64::wrapping_sub, sites);
        }
        self.book(sample, u64::wrapping_add, sites);
        if let Some(mapping) = sample.own_mapping(address) {
            self.note_mapped(mapping);
        } else if family != Family::Python && self.last_arena != address / ARENA {
            self.last_arena = address / ARENA;
            if !self.claims.contains_key(&address) && self.arenas.insert(self.last_arena) {
                self.note_mapped(arena(self.last_arena));
            }
        }
    }

    #[inline]
    pub fn free(&mut self, address: u64, now_ms: u64, sites: &mut Sites) {
        let Some(sample) = self.samples.remove(&address) else { return };
        self.sections.free(&sample);
        self.book(sample, u64::wrapping_sub, sites);
        if now_ms >= sample.born_ms + OLD_MS {
            let turnover = &mut sites.figures(sample.site).turnover;
            *turnover = turnover.saturating_add(sample.variance());
        }
    }

    pub fn left_by_sections(&self) -> Vec<Amount> {
        self.sections.left_in(self.samples.values())
    }

    /// For a process that has ended.
    pub fn clear(&mut self, sites: &mut Sites) {
        for (_, sample) in std::mem::take(&mut self.samples) {
            self.book(sample, u64::wrapping_sub, sites);
        }
    }

    #[inline(always)]
    fn book(&mut self, sample: Sample, change: impl Fn(u64, u64) -> u64, sites: &mut Sites) {
        let (holding, figures) = (sample.holding(), sites.figures(sample.site));
        figures.resident = change(figures.resident, holding.resident);
        figures.requested = change(figures.requested, sample.weight);
        figures.variance = change(figures.variance, sample.variance());
        self.blocks.combine(holding, &change);
        if holding.unseen + holding.unfilled > 0 {
            self.uncertain.entry(sample.site).or_default().combine(holding, &change);
        }
        if sample.family == Family::Tallied {
            self.tallied = change(self.tallied, sample.weight);
        }
    }

    pub fn map(&mut self, range: Range<u64>, claim: Claim) {
        self.note_mapped(range.clone());
        self.claims.insert(range, claim);
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        self.claims.remove(range);
    }

    fn note_mapped(&mut self, range: Range<u64>) {
        if let Some(mapped) = &mut self.mapped_since {
            mapped.insert(range);
        }
    }

    pub fn mapper_of(&self, address: u64) -> Option<SiteId> {
        self.claims.get(&address)?.site()
    }

    pub fn mappings(&self) -> impl Iterator<Item = (SiteId, Holding)> {
        self.claims.iter().filter_map(|(range, claim)| {
            let &Claim::Program { site, share, is_filling, .. } = claim else { return None };
            let len = range.end - range.start;
            let part = |share| (u128::from(len) * u128::from(share) / u128::from(u32::MAX)) as u64;
            Some((site, Holding::new(len, share.map(part), is_filling)))
        })
    }

    /// The parent goes on answering for its blocks. To the child they are all just heap.
    pub fn for_child(&self) -> Self {
        let mut child =
            Self { homes: self.homes.clone(), arenas: self.arenas.clone(), ..Self::default() };
        for (range, &claim) in self.claims.iter() {
            let is_file = matches!(claim, Claim::File(_));
            child.claims.insert(range.clone(), if is_file { claim } else { Claim::Allocator });
        }
        let own = self.samples.iter().filter_map(|(&address, sample)| sample.own_mapping(address));
        own.for_each(|mapping| child.claims.insert(mapping, Claim::Allocator));
        child
    }

    pub fn samples_until(&self, ms: u64) -> Vec<(u64, Sample)> {
        let born = self.samples.iter().filter(|(_, sample)| sample.born_ms <= ms);
        let aged = |sample: &Sample| Sample { is_old: ms - sample.born_ms >= OLD_MS, ..*sample };
        born.map(|(&address, sample)| (address, aged(sample))).collect()
    }

    pub fn begin_survey(&mut self, job: &mut Job, now_ms: u64) {
        self.mapped_since = Some(RangeSet::new());
        self.uncertain.retain(|_, holding| holding.requested() > 0);
        job.samples = self.samples_until(now_ms);
        job.claims = self.claims.clone();
        job.arenas = self.arenas.iter().map(|&index| arena(index)).collect();
    }

    /// Takes over what the survey saw of everything that is still there.
    pub fn end_survey(&mut self, survey: &mut Survey, sites: &mut Sites) {
        let mapped = self.mapped_since.take().unwrap_or_default();
        survey.unexplained = survey.unexplained.iter().flat_map(|run| mapped.gaps(run)).collect();
        for (address, seen) in std::mem::take(&mut survey.samples) {
            let key =
                |sample: &Sample| (sample.born_ms, sample.site, sample.section, sample.weight);
            let sample = self.samples.get_mut(&address).filter(|sample| key(sample) == key(&seen));
            if let Some(before) = sample.map(|sample| std::mem::replace(sample, seen)) {
                self.book(before, u64::wrapping_sub, sites);
                self.book(seen, u64::wrapping_add, sites);
            }
        }
        for (range, claim, resident) in std::mem::take(&mut survey.mappings) {
            let Claim::Program { site, born_ms, share: before, .. } = claim else { continue };
            if self.claims.get_key_value(&range.start) == Some((&range, &claim)) {
                let len = (range.end - range.start) as f64;
                let share = resident.map(|bytes| (bytes as f64 / len * f64::from(u32::MAX)) as u32);
                let seen = share.map_or(Claim::File(site), |_| Claim::Program {
                    site,
                    born_ms,
                    share,
                    is_filling: share > before.or(Some(0)),
                });
                self.claims.insert(range, seen);
            }
        }
    }
}

fn arena(index: u64) -> Range<u64> {
    index * ARENA..(index * ARENA).saturating_add(ARENA)
}
