//! The figures by which sites are ranked, drawn and exported.

use millpond_record::Kind;

use crate::Verdict;
use crate::history::{Group, History, Series};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Resident bytes when the program had most in use.
    Peak,
    /// Resident bytes before teardown.
    End,
    /// What resident bytes rose by, over [`Verdict::growth_ms`].
    Growth,
    /// Bytes allocated in all.
    Churn,
}

impl Measure {
    pub fn of(self, series: &Series, history: &History, verdict: &Verdict) -> u64 {
        let at = |ms| series.at(history.index_at(ms)).resident;
        match self {
            Self::Peak => series.at(history.fullest).resident,
            Self::End => at(u64::MAX),
            Self::Growth => at(verdict.growth_ms.end).saturating_sub(at(verdict.growth_ms.start)),
            Self::Churn => series.last().allocated,
        }
    }
}

impl<'a> History<'a> {
    /// The lines whose floor has risen lately, each with its bytes a second, the fastest first.
    pub fn rising_now(&self) -> Vec<(&Group<'a>, f64)> {
        const LONGEST_MS: u64 = 20_000;
        const LEAST_BYTES: u64 = 64 << 10;
        let (end, span) = (self.duration_ms(), (self.duration_ms() / 3).clamp(1, LONGEST_MS));
        let [first, middle, last] = [2, 1, 0].map(|n| self.index_at(end.saturating_sub(n * span)));
        let rises = self.memory_groups().filter(|group| group.kind != Kind::File).map(|group| {
            let floor = |moments| group.least(moments, |at| at.resident);
            (group, floor(middle..=last).saturating_sub(floor(first..=middle)))
        });
        let mut rises = Vec::from_iter(rises.filter(|&(_, rise)| rise >= LEAST_BYTES));
        rises.sort_by_key(|&(_, rise)| std::cmp::Reverse(rise));
        rises.into_iter().map(|(group, rise)| (group, rise as f64 * 1000.0 / span as f64)).collect()
    }
}
