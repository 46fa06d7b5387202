//! What each section of a process, such as a test, allocates: at its peak, at its end and for good.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ledger::Sample;
use super::sites::SiteId;

const LISTED: usize = 10;
/// A test runner's own records of a test stay below this.
const LEAST_LISTED: u64 = 64 << 10;
/// The largest of a section's stacks, which are then named and grouped by line.
const SITES_KEPT: usize = 256;

/// Of the section that a block was allocated in. The default is for none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Tag(u32);

/// Bytes from samples, and their variance in square KiB.
#[derive(Clone, Copy, Default)]
struct Estimate(u64, u64);

impl Estimate {
    fn change(&mut self, sample: &Sample, by: impl Fn(u64, u64) -> u64) {
        *self = Self(by(self.0, sample.weight), by(self.1, sample.variance()));
    }

    /// Among thousands of tests, some get a heavy sample by chance.
    fn is_worth_listing(self) -> bool {
        self.0.saturating_sub((2 * self.1.isqrt()) << 10) >= LEAST_LISTED
    }
}

#[derive(Clone, Default)]
pub struct Amount {
    pub section: Arc<str>,
    pub is_exact: bool,
    pub bytes: u64,
    pub sites: Vec<(SiteId, u64)>,
}

impl Amount {
    fn with(&self, bytes: u64, sites: impl Iterator<Item = (SiteId, u64)>) -> Self {
        let mut sites = Vec::from_iter(sites.filter(|&(_, bytes)| bytes > 0));
        sites.sort_unstable_by_key(|&(_, bytes)| Reverse(bytes));
        sites.truncate(SITES_KEPT);
        Self { bytes, sites, section: self.section.clone(), is_exact: self.is_exact }
    }
}

/// The largest amounts, in order.
#[derive(Default)]
pub struct Ranking(pub Vec<Amount>);

impl Ranking {
    fn admits(&self, bytes: u64) -> bool {
        self.0.get(LISTED - 1).is_none_or(|last| bytes > last.bytes)
    }

    pub fn extend(&mut self, amounts: impl IntoIterator<Item = Amount>) {
        self.0.extend(amounts);
        self.0.sort_by_key(|amount| Reverse(amount.bytes));
        self.0.truncate(LISTED);
    }
}

#[derive(Default)]
pub struct Sections {
    /// By tag, from one. They have no figures.
    known: Vec<Amount>,
    open: Option<Account>,
    latest: Account,
    pub peaks: Ranking,
}

#[derive(Default)]
struct Account {
    about: Amount,
    live: Estimate,
    peak: Estimate,
    freed_of_others: u64,
    peaks_seen: u64,
    sites: FxHashMap<SiteId, Share>,
}

/// A site's part of the peak is saved only when it first changes after that, so a peak costs nothing.
#[derive(Default)]
struct Share {
    live: u64,
    saved: u64,
    saved_for: u64,
}

impl Share {
    fn at_peak(&self, number: u64) -> u64 {
        if self.saved_for == number { self.saved } else { self.live }
    }
}

impl Account {
    fn change(&mut self, sample: &Sample, by: impl Fn(u64, u64) -> u64) {
        let share = self.sites.entry(sample.site).or_default();
        let saved = share.at_peak(self.peaks_seen);
        *share = Share { live: by(share.live, sample.weight), saved, saved_for: self.peaks_seen };
        self.live.change(sample, by);
        if self.live.0 > self.peak.0 {
            (self.peak, self.peaks_seen) = (self.live, self.peaks_seen + 1);
        }
    }

    fn peak(&self) -> Amount {
        let sites = self.sites.iter().map(|(&site, share)| (site, share.at_peak(self.peaks_seen)));
        self.about.with(self.peak.0, sites)
    }

    fn growth(&self) -> Amount {
        let sites = self.sites.iter().map(|(&site, share)| (site, share.live));
        self.about.with(self.live.0.saturating_sub(self.freed_of_others), sites)
    }
}

impl Sections {
    /// Ends the open one. Without a name, none begins.
    pub fn begin(&mut self, name: &str, is_exact: bool) {
        if let Some(ended) = self.open.take() {
            if ended.peak.is_worth_listing() && self.peaks.admits(ended.peak.0) {
                self.peaks.extend([ended.peak()]);
            }
            // No bytes have its tag any more.
            self.known.pop_if(|_| ended.live.0 == 0);
            self.latest = ended;
        }
        if !name.is_empty() {
            let about = Amount { section: name.into(), is_exact, ..Amount::default() };
            self.known.push(about.clone());
            self.open = Some(Account { about, ..Account::default() });
        }
    }

    pub fn running(&self) -> Option<&str> {
        self.open.as_ref().map(|open| &*open.about.section)
    }

    /// Tags the sample.
    #[inline]
    pub fn allocate(&mut self, sample: &mut Sample) {
        if let Some(open) = &mut self.open {
            sample.section = Tag(self.known.len() as u32);
            open.change(sample, u64::wrapping_add);
        }
    }

    #[inline]
    pub fn free(&mut self, sample: &Sample) {
        match &mut self.open {
            Some(open) if sample.section == Tag(self.known.len() as u32) => {
                open.change(sample, u64::wrapping_sub);
            }
            Some(open) => open.freed_of_others = open.freed_of_others.saturating_add(sample.weight),
            None => {}
        }
    }

    /// The peak and the growth of the one that ended last.
    pub fn latest(&self) -> [Amount; 2] {
        [self.latest.peak(), self.latest.growth()]
    }

    /// What each has among these live blocks.
    pub fn left_in<'a>(&self, samples: impl Iterator<Item = &'a Sample>) -> Vec<Amount> {
        let mut all = FxHashMap::<Tag, Account>::default();
        for sample in samples.filter(|sample| sample.section != Tag::default()) {
            all.entry(sample.section).or_default().change(sample, u64::saturating_add);
        }
        all.retain(|_, left| left.live.is_worth_listing());
        let amount = |(Tag(tag), left): (Tag, Account)| {
            Account { about: self.known[tag as usize - 1].clone(), ..left }.growth()
        };
        all.into_iter().map(amount).collect()
    }
}
