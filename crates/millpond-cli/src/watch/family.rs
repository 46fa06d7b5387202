//! The watched processes, from their arrival to their end.

use std::collections::BTreeMap;

use millpond_record::{Counts, Interruption, Layout, Moment, Run, Split, wire};

use super::Clock;
use super::door::{Arrival, Question};
use super::files::Files;
use super::kernel::{self, Stat};
use super::layout::Sketch;
use super::lineage::Lineage;
use super::pools;
use super::process::{Fork, Process};
use super::scribe::Unnamed;
use super::sections::Ranking;
use super::sites::Sites;
use super::survey::{Job, Survey};
use super::trace::Trace;

/// An untraced program is worth a note from this size.
const NOTABLE: u64 = 8 << 20;
/// What wrapper scripts do after the main program has ended is left out of the analysis.
const AFTERMATH_MS: u64 = 2000;
const SECTIONS_IN_A_MOMENT: usize = 4;

pub struct Family {
    pub run: Run,
    pub sites: Sites,
    processes: BTreeMap<u32, Process>,
    /// Children that have been seen once. Most are about to call `exec`, or to announce themselves.
    newcomers: Vec<u32>,
    files: Files,
    lineage: Lineage,
    /// The peaks of sections, and what they have left behind.
    rankings: [Ranking; 2],
    /// With its process's id, until a moment takes it.
    sketch: Option<(u32, Sketch)>,
    sketched_ms: u64,
    ended: Counts,
    serials: u64,
    peak_anonymous: u64,
    main_ended_ms: u64,
    clock: Clock,
}

impl Family {
    pub fn new(root: u32, run: Run, clock: Clock) -> Self {
        let mut family = Self {
            run,
            sites: Sites::new(),
            processes: BTreeMap::new(),
            newcomers: Vec::new(),
            files: Files::default(),
            lineage: Lineage::default(),
            rankings: Default::default(),
            sketch: None,
            sketched_ms: 0,
            ended: Counts::default(),
            serials: 0,
            peak_anonymous: 0,
            main_ended_ms: 0,
            clock,
        };
        family.add(root, kernel::stat(root).unwrap_or_default(), false);
        family
    }

    fn add(&mut self, id: u32, stat: Stat, forked: bool) -> &mut Process {
        self.serials += 1;
        let mut process = Process { serial: self.serials, stat, ..Process::default() };
        if forked {
            let (parent, ms) = (process.stat.parent, self.clock.now_ms());
            let inherited = kernel::memory(id).anonymous;
            let mut fork = Fork { parent, parent_serial: 0, ms, inherited };
            if let Some(parent) = self.processes.get_mut(&parent) {
                parent.drain(&mut self.sites, ms);
                process.trace = Trace::with(parent.trace.ledger.for_child());
                fork.parent_serial = parent.serial;
                fork.inherited = inherited.min(kernel::memory(fork.parent).anonymous);
            }
            process.fork = Some(fork);
        }
        let entry = self.processes.entry(id).or_default();
        *entry = process;
        entry
    }

    pub fn admit(&mut self, Arrival { id, forked, ring }: Arrival) {
        let stat = kernel::stat(id);
        // After `exec`, the kernel's counts carry on.
        self.retire(id, stat.is_none());
        let lives = stat.is_some();
        self.add(id, stat.unwrap_or_default(), forked && lives).ring = Some(ring);
        if !lives {
            self.retire(id, true);
        }
    }

    /// Finds descendants that no tracer has announced.
    pub fn look_for_children(&mut self) {
        let mut seen: Vec<_> = self.processes.keys().flat_map(|&id| kernel::children(id)).collect();
        seen.retain(|id| !self.processes.contains_key(id));
        for id in std::mem::replace(&mut self.newcomers, seen) {
            if let Some(stat) = kernel::stat(id).filter(|_| self.newcomers.contains(&id)) {
                let forked = stat.is_copy;
                self.add(id, stat, forked);
            }
        }
    }

    fn retire(&mut self, id: u32, has_ended: bool) {
        let Some(mut process) = self.processes.remove(&id) else { return };
        let now_ms = self.clock.now_ms();
        process.drain(&mut self.sites, now_ms);
        process.trace.ledger.clear(&mut self.sites);
        self.ended += process.allocations();
        describe(&process, self.peak_anonymous, &mut self.run);
        if !process.survey.files.is_empty() {
            self.files = Files::of(self.processes.values(), &mut self.sites);
        }
        if !has_ended {
            return;
        }
        self.ended += process.stat.counts;
        let sections = &mut process.trace.ledger.sections;
        let has_room = self.run.interruptions.len() < Run::MAX_INTERRUPTIONS;
        if let Some(section) = sections.running().filter(|_| has_room) {
            self.run.interruptions.push(Interruption { section: section.into(), ms: now_ms });
        }
        sections.begin("", false);
        self.rankings[0].extend(sections.peaks.0.drain(..));
        let mut began_ms = now_ms;
        if let Some(exit) = process.trace.exit {
            exit.charge_until(self.clock.to_monotonic(now_ms), &mut self.sites);
            began_ms = self.clock.since_start(exit.began_ms).min(now_ms);
            self.run.exit_ms = self.run.exit_ms.max(now_ms - began_ms);
        }
        let largest_left = self.processes.values().map(|other| other.memory.anonymous).max();
        if process.peak_anonymous >= (self.peak_anonymous / 2).max(4 * largest_left.unwrap_or(0)) {
            (self.run.exit_began_ms, self.main_ended_ms) = (Some(began_ms), now_ms);
        }
    }

    /// Says how full the fullest ring was.
    pub fn drain(&mut self) -> f32 {
        let now_ms = self.clock.now_ms();
        let processes = self.processes.values_mut();
        processes.map(|process| process.drain(&mut self.sites, now_ms)).fold(0.0, f32::max)
    }

    /// Whether all that the question is about has been read. None if it never will be.
    pub fn has_heard(&self, question: &Question) -> Option<bool> {
        let ring = self.processes.get(&question.id)?.ring.as_ref()?.get();
        (!ring.is_abandoned()).then(|| ring.has_received(question.position))
    }

    /// Peaks, and what was kept. The asker is one that has been heard.
    pub fn answer(&mut self, question: &Question) -> [Vec<Unnamed>; 2] {
        let asker = self.processes.get_mut(&question.id).expect("it has been heard");
        let ledger = &mut asker.trace.ledger;
        let lists = if question.kind == wire::ASK_LATEST {
            ledger.sections.latest().map(|amount| vec![amount])
        } else {
            self.rankings[0].extend(ledger.sections.peaks.0.drain(..));
            self.rankings[1].extend(ledger.left_by_sections());
            self.rankings.each_ref().map(|ranking| ranking.0.clone())
        };
        lists.map(|list| list.into_iter().map(|amount| self.sites.with_stacks(amount)).collect())
    }

    fn running_sections(&self) -> Vec<String> {
        let running = self.processes.values().filter_map(|process| {
            Some((process.memory.anonymous, process.trace.ledger.sections.running()?))
        });
        let mut running = Vec::from_iter(running);
        running.sort_unstable();
        running.iter().rev().take(SECTIONS_IN_A_MOMENT).map(|&(_, name)| name.into()).collect()
    }

    /// Shared pages count many times here. It only says when to look closer.
    pub fn rough_resident(&self) -> u64 {
        self.processes.keys().map(|&id| kernel::resident(id)).sum()
    }

    fn parent_of(&self, process: &Process) -> Option<&Process> {
        let fork = process.fork?;
        self.processes.get(&fork.parent).filter(|parent| parent.serial == fork.parent_serial)
    }

    /// Without its rows and its layout.
    pub fn moment(&mut self, ms: u64) -> Moment {
        for id in Vec::from_iter(self.processes.keys().copied()) {
            let process = self.processes.get_mut(&id).expect("it was just listed");
            match kernel::stat(id).filter(|stat| stat.started == process.stat.started) {
                Some(stat) => {
                    process.drain(&mut self.sites, ms);
                    (process.stat, process.memory) = (stat, kernel::memory(id));
                    process.peak_anonymous = process.peak_anonymous.max(process.memory.anonymous);
                }
                None => self.retire(id, true),
            }
        }
        let (mut split, mut counts) = (Split::default(), self.ended);
        for process in self.processes.values() {
            let parent_lives = self.parent_of(process).is_some();
            split += process.split(&mut self.sites, parent_lives);
            counts += process.stat.counts;
            counts += process.allocations();
            self.peak_anonymous = self.peak_anonymous.max(process.peak_anonymous);
            describe(process, self.peak_anonymous, &mut self.run);
        }
        let goes_on =
            ms > self.main_ended_ms + AFTERMATH_MS || split.resident() > self.peak_anonymous / 2;
        if goes_on && ms > self.main_ended_ms && !self.processes.is_empty() {
            self.run.exit_began_ms = None;
        }
        split += self.files.split(self.processes.values(), &mut self.sites);
        let pools = pools::together(self.processes.values().map(|process| &process.trace.pools));
        Moment {
            ms,
            split,
            counts,
            pools,
            rows: Vec::new(),
            processes: self.processes.len() as u32,
            step_label: self.processes.values().find_map(Process::step_label).unwrap_or_default(),
            layout: None,
            sections: self.running_sections(),
        }
    }

    pub fn changed_processes(&mut self, ms: u64) -> Vec<millpond_record::Process> {
        let all = self.processes.iter().map(|(&id, one)| (id, &one.stat, one.peak_anonymous));
        self.lineage.update(all.collect(), ms)
    }

    pub fn take_layout(&mut self) -> Option<Layout> {
        let (id, sketch) = self.sketch.take()?;
        Some(sketch.into_layout(self.lineage.index_of(id)?, &self.sites))
    }

    pub fn has_moved(&self) -> bool {
        self.processes.values().any(Process::has_moved)
    }

    /// A job for the process that most needs one, and its serial number.
    pub fn begin_survey(&mut self) -> Option<(u64, Job)> {
        let now_ms = self.clock.now_ms();
        let (&id, process) = self
            .processes
            .iter()
            .min_by_key(|(_, process)| (!process.has_moved(), process.surveyed_ms))?;
        let parent = self.parent_of(process);
        let forks = || self.processes.iter().filter_map(|(&id, other)| Some((id, other.fork?)));
        // Pages that a fork shares are its parent's, or the eldest sibling's once that has gone.
        let claims_shared = match process.fork {
            None => forks().any(|(_, fork)| fork.parent == id),
            Some(own) => {
                let eldest = forks().find(|(_, fork)| fork.parent == own.parent);
                parent.is_none() && eldest.is_some_and(|(eldest, _)| eldest == id)
            }
        };
        let inherited = parent
            .zip(process.fork)
            .map(|(parent, fork)| parent.trace.ledger.samples_until(fork.ms));
        let ring_inode = process.ring.as_ref().map(|ring| ring.inode);
        let is_largest = |other: &Process| other.memory.anonymous <= process.memory.anonymous;
        // Ever more rarely, so that a run of any length has under a thousand.
        let wants_sketch = ring_inode.is_some()
            && now_ms >= self.sketched_ms + self.sketched_ms / 80
            && self.processes.values().filter(|other| other.fork.is_none()).all(is_largest);
        let mut job = Job {
            wants_sketch,
            id,
            claims_shared,
            ring_inode,
            inherited: inherited.unwrap_or_default(),
            ..Job::default()
        };
        let process = self.processes.get_mut(&id)?;
        process.trace.ledger.begin_survey(&mut job, now_ms);
        Some((process.serial, job))
    }

    pub fn end_survey(&mut self, serial: u64, survey: Option<Survey>) {
        let now_ms = self.clock.now_ms();
        let found = self.processes.iter_mut().find(|(_, process)| process.serial == serial);
        let Some((&id, process)) = found else { return };
        process.drain(&mut self.sites, now_ms);
        (process.surveyed_ms, process.surveyed_at) = (Some(now_ms), process.position());
        let Some(mut survey) = survey else {
            return process.trace.ledger.end_survey(&mut Survey::default(), &mut self.sites);
        };
        if survey.lost_ring {
            let stat = process.stat.clone();
            self.retire(id, false);
            self.add(id, stat, false);
            return;
        }
        process.trace.ledger.end_survey(&mut survey, &mut self.sites);
        survey.rest.unattributed =
            survey.unexplained.drain(..).map(|run| run.end - run.start).sum();
        if let Some(sketch) = survey.sketch.take() {
            (self.sketch, self.sketched_ms) = (Some((id, sketch)), now_ms);
        }
        process.survey = survey;
        self.files = Files::of(self.processes.values(), &mut self.sites);
    }
}

/// Notes what the verdict should say of this process. The largest one names the allocator.
fn describe(process: &Process, peak_anonymous: u64, run: &mut Run) {
    if let Some(driver) = process.survey.gpu_driver {
        run.gpu_driver = driver.into();
    }
    if let Some(version) = &process.trace.unknown_python {
        run.unknown_python.clone_from(version);
    }
    match &process.ring {
        Some(ring) => {
            run.events_lost |= ring.get().is_abandoned();
            if process.peak_anonymous >= peak_anonymous || run.allocator.is_empty() {
                run.allocator.clone_from(&process.trace.allocator);
            }
        }
        None if run.mode() == millpond_record::Mode::Outside => {}
        None => {
            let name = &process.stat.name;
            let is_news = run.untraced.len() < 8 && !run.untraced.contains(name);
            if process.peak_anonymous >= NOTABLE && process.surveyed_ms.is_some() && is_news {
                run.untraced.push(name.clone());
            }
        }
    }
}
