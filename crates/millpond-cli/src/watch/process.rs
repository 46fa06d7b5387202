//! One watched process, and the split of its anonymous memory.

use millpond_record::{Counts, Figures, Split};

use super::door::SharedRing;
use super::kernel::{self, Memory, Stat};
use super::ledger::Holding;
use super::sites::Sites;
use super::survey::Survey;
use super::trace::Trace;

const LEAST_MOVE: u64 = 8 << 20;

#[derive(Default)]
pub struct Process {
    /// Tells it from an earlier program that had its id.
    pub serial: u64,
    pub stat: Stat,
    pub memory: Memory,
    pub peak_anonymous: u64,
    pub ring: Option<SharedRing>,
    pub trace: Trace,
    pub fork: Option<Fork>,
    pub survey: Survey,
    pub surveyed_ms: Option<u64>,
    /// Its position then.
    pub surveyed_at: [u64; 4],
}

#[derive(Clone, Copy)]
pub struct Fork {
    pub parent: u32,
    pub parent_serial: u64,
    pub ms: u64,
    /// The anonymous bytes that it began with.
    pub inherited: u64,
}

/// What is left of the kernel's total, as each part takes its share.
struct Remainder(u64);

impl Remainder {
    fn take(&mut self, wanted: u64) -> u64 {
        let taken = wanted.min(self.0);
        self.0 -= taken;
        taken
    }
}

impl Process {
    /// Says how full the ring was.
    pub fn drain(&mut self, sites: &mut Sites, now_ms: u64) -> f32 {
        let follow =
            |ring: &SharedRing| ring.get().receive(|event| self.trace.follow(event, sites, now_ms));
        self.ring.as_ref().map_or(0.0, follow)
    }

    /// Its resident bytes, and those that it may have copied from its parent, which add none.
    pub fn position(&self) -> [u64; 4] {
        let Memory { anonymous, files, shared, .. } = self.memory;
        let copied = self.fork.map_or(0, |_| self.stat.counts.faults * kernel::page());
        [anonymous, files, shared, copied]
    }

    pub fn has_moved(&self) -> bool {
        let [anonymous, files, shared, _] = self.surveyed_at;
        let far = [anonymous, files, shared, anonymous].map(|bytes| (bytes / 8).max(LEAST_MOVE));
        let mut all = self.position().into_iter().zip(self.surveyed_at).zip(far);
        self.surveyed_ms.is_none() || all.any(|((now, then), far)| now.abs_diff(then) > far)
    }

    pub fn allocations(&self) -> Counts {
        let totals = self.ring.as_ref().map(|ring| ring.get().totals()).unwrap_or_default();
        let [allocations, allocated] = [totals.calls, totals.bytes].map(|count| count.min(1 << 56));
        let steps = self.ring.as_ref().map_or(0, |ring| ring.get().steps().min(1 << 48));
        Counts { allocations, allocated, steps, ..Counts::default() }
    }

    /// None if it has marked no step.
    pub fn step_label(&self) -> Option<String> {
        let ring = self.ring.as_ref()?.get();
        let label = (0..8).find_map(|_| ring.step_label()).filter(|_| ring.steps() > 0)?;
        Some(String::from_utf8_lossy(&label).trim_end_matches('\0').into())
    }

    /// Adds its sites' figures to the moment. The kernel's total is exact and the rest is older or
    /// sampled, so the parts take from that total, the best known first, and the allocator gets
    /// what remains.
    pub fn split(&self, sites: &mut Sites, parent_lives: bool) -> Split {
        let (rest, ledger) = (self.survey.rest, &self.trace.ledger);
        let mut left = Remainder(self.memory.anonymous);
        let elsewhere = match self.fork {
            Some(_) if self.surveyed_ms.is_none() => self.memory.anonymous,
            Some(_) => rest.elsewhere,
            None => 0,
        };
        left.take(elsewhere + rest.tracer);
        let mut split = Split { swap: self.memory.swap, ..Split::default() };
        split.stacks = left.take(rest.stacks);
        split.mappings = left.take(rest.static_data);
        let inherited = self.fork.map_or(0, |fork| fork.inherited.saturating_sub(elsewhere));
        let Some(ring) = &self.ring else {
            split.unattributed = left.0;
            split.copied = if parent_lives { inherited.min(left.0) } else { 0 };
            return split;
        };

        let (blocks, mut mappings) = (ledger.blocks, Holding::default());
        ledger.mappings().for_each(|(_, holding)| mappings.combine(holding, u64::saturating_add));
        // A forked child frees blocks that its tally never saw allocated.
        let correction = match self.fork {
            None => ring.get().totals().live.saturating_sub_unsigned(ledger.tallied),
            Some(_) => 0,
        };
        split.mappings += left.take(mappings.resident);
        split.live = left.take(blocks.resident.saturating_add_signed(correction));
        split.unattributed = left.take(rest.unattributed);

        // New blocks are taken to be written if there is memory for that, and so are those
        // that were being filled, as far as the process has grown since the survey.
        let unseen = blocks.unseen + mappings.unseen;
        let unfilled = blocks.unfilled + mappings.unfilled;
        let written = left.take(unseen);
        let grown = self.memory.anonymous.saturating_sub(self.survey.anonymous + written);
        let filled = left.take(unfilled.min(grown));
        let part = |of: u64, some: u64, all: u64| {
            (u128::from(of) * u128::from(some) / u128::from(all.max(1))) as u64
        };
        let assumed =
            |of: &Holding| part(of.unseen, written, unseen) + part(of.unfilled, filled, unfilled);
        split.mappings += assumed(&mappings);
        split.live += written + filled - assumed(&mappings);

        let own_copies = left.take(inherited);
        split.live += own_copies;
        split.copied = if parent_lives { own_copies } else { 0 };
        split.held = left.0;

        for (&site, holding) in &ledger.uncertain {
            sites.add_present(site, Figures { resident: assumed(holding), ..Figures::default() });
        }
        for (site, holding) in ledger.mappings() {
            let (resident, requested) = (holding.resident + assumed(&holding), holding.requested());
            sites.add_present(site, Figures { resident, requested, ..Figures::default() });
        }
        for (&site, &pinned) in &self.survey.pinned {
            sites.add_present(site, Figures { pinned, ..Figures::default() });
        }
        for (&site, &copied) in &self.survey.copied {
            sites.add_present(site, Figures { copied, ..Figures::default() });
        }
        split
    }
}
