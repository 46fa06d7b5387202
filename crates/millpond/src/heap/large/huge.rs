//! Which fresh frames get huge pages.
//!
//! A huge page is faulted in about nine times faster than its small pages, but one write makes all
//! of it resident, and nobody knows in advance whether a block will be filled. So huge pages are
//! earned. Up to a ceiling, fresh frames get them at once. Beyond it they go on trial with small
//! pages; when such a frame turns out full, the ceiling rises and the frames after it are promoted.
//!
//! Huge pages can also be *scarce*: the kernel must compact memory for each, or a hypervisor must
//! supply it. Then fresh frames go on trial too, and are collapsed slowly once they are full.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use arrayvec::ArrayVec;

use super::{Heap, SURELY_DENSE};
use crate::os::{FRAME, Home, MIB, Os, Pages, Sparse};
use crate::placement::{Kind, Offset, Span};

const FIRST_CEILING: usize = 64 * MIB;
const CEILING_GROWTH: usize = 4;
/// Programs whose few large blocks fit in this stay as small as under glibc.
const STARTS_SMALL: usize = 2 * FRAME;
const FULL: usize = FRAME / 16 * 15;
/// Less than this on trial costs too little to be worth a thread that watches it.
const WORTH_WATCHING: usize = 16 * MIB;
/// Each takes about half a millisecond.
const MOST_COLLAPSED: usize = 16;
/// Examining may take one part in this many of the time.
const EXAM_SHARE: u32 = 8;
const EXAM_SHARE_WHILE_SCARCE: u32 = 64;
/// A huge page that takes this long costs three times what its small pages would.
const SCARCE: Duration = Duration::from_millis(2);
/// One fault is timed for this much fresh memory.
const BETWEEN_PROBES: usize = 32 * MIB;
/// A larger heap takes huge pages at any price: small ones would slow its exit thirtyfold.
const MOST_WHILE_SCARCE: usize = 1536 * MIB;

const LEAF: usize = 4096;

pub struct Trials {
    /// A bit for each frame of the zone.
    frames: Sparse<{ Home::MAX_LARGE / FRAME / 64 / LEAF }, LEAF>,
    words_used: AtomicUsize,
    bytes: AtomicUsize,
    earned_ceiling: AtomicUsize,
    /// In microseconds.
    next_exam: AtomicU64,
    unwatched: AtomicBool,
    scarce: AtomicBool,
    unprobed: AtomicUsize,
}

impl Trials {
    pub const fn new() -> Self {
        Self {
            frames: Sparse::new(),
            words_used: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            earned_ceiling: AtomicUsize::new(0),
            next_exam: AtomicU64::new(0),
            unwatched: AtomicBool::new(false),
            scarce: AtomicBool::new(false),
            unprobed: AtomicUsize::new(0),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn dismiss(&self, zone: Span, frames: Span) {
        if self.bytes.load(Relaxed) > 0 {
            frames.pieces(FRAME).for_each(|frame| _ = self.set(zone, frame.start, false));
        }
    }

    /// A frame takes its advice along.
    pub fn follow_move(&self, zone: Span, from: Offset, to: Offset) {
        self.set(zone, to, self.set(zone, from, false));
    }

    pub fn holds(&self, zone: Span, frame: Offset) -> bool {
        let (word, bit) = locate(zone, frame);
        self.frames.get(word).is_some_and(|word| word.load(Relaxed) & bit != 0)
    }

    /// Returns whether it was on trial.
    fn set(&self, zone: Span, frame: Offset, on_trial: bool) -> bool {
        let (word, bit) = locate(zone, frame);
        if on_trial {
            self.words_used.fetch_max(word + 1, Relaxed);
            let Some(word) = self.frames.get_or_create(word) else { return false };
            let was = word.fetch_or(bit, Relaxed) & bit != 0;
            self.bytes.fetch_add(if was { 0 } else { FRAME }, Relaxed);
            was
        } else {
            let word = self.frames.get(word).filter(|word| word.load(Relaxed) & bit != 0);
            let was = word.is_some_and(|word| word.fetch_and(!bit, Relaxed) & bit != 0);
            if was {
                self.bytes.fetch_sub(FRAME, Relaxed);
            }
            was
        }
    }

    fn all(&self, zone: Span) -> impl Iterator<Item = Span> {
        (0..self.words_used.load(Relaxed)).flat_map(move |word| {
            let bits = self.frames.get(word).map_or(0, |word| word.load(Relaxed));
            let set = (bits.trailing_zeros() as usize..64).filter(move |bit| bits >> bit & 1 != 0);
            set.map(move |bit| Span::at(zone.start + (word * 64 + bit) * FRAME, FRAME))
        })
    }

    fn ceiling(&self) -> usize {
        self.earned_ceiling.load(Relaxed).max(FIRST_CEILING)
    }
}

fn locate(zone: Span, frame: Offset) -> (usize, u64) {
    let index = (frame - zone.start) / FRAME;
    (index / 64, 1 << (index % 64))
}

impl<O: Os> Heap<O> {
    /// Advises frames that were just mapped for a block of `block_len` bytes.
    pub(super) fn choose_pages(&self, frames: Span, block_len: usize) -> Pages {
        if frames.is_empty() {
            return Pages::Small;
        }
        let mapped = self.mapped();
        let starting = block_len < FRAME && mapped <= STARTS_SMALL;
        if starting || !self.os.has_huge_pages() {
            self.put_on_trial(frames);
            return Pages::Small;
        }
        let under_ceiling = || self.huge_bytes(mapped) <= self.trials.ceiling();
        let trusted = frames.len() <= SURELY_DENSE
            && (under_ceiling() || self.examine_trials() && under_ceiling());
        if mapped > MOST_WHILE_SCARCE {
            self.trials.scarce.store(false, Relaxed);
        }
        let rest = if trusted && mapped <= MOST_WHILE_SCARCE { self.probe(frames) } else { frames };
        if trusted && !self.huge_pages_are_scarce() {
            self.os.advise(frames, Pages::Huge);
            return Pages::Huge;
        }
        if rest.is_empty() {
            return Pages::Huge;
        }
        self.put_on_trial(rest);
        if self.trials.bytes() >= WORTH_WATCHING {
            self.trials.unwatched.store(true, Relaxed);
        }
        Pages::Small
    }

    /// Now and then gives the first of `frames` its huge page, and times that. Returns the others.
    fn probe(&self, frames: Span) -> Span {
        if self.trials.unprobed.fetch_add(frames.len(), Relaxed) + frames.len() < BETWEEN_PROBES {
            return frames;
        }
        self.trials.unprobed.store(0, Relaxed);
        let first = Span::at(frames.start, FRAME);
        self.os.advise(first, Pages::Huge);
        let began = self.os.now();
        self.os.zero(Span::at(first.start, self.os.page_size()));
        self.trials.scarce.store(self.os.now() - began >= SCARCE, Relaxed);
        Span::between(first.end, frames.end)
    }

    pub fn huge_pages_are_scarce(&self) -> bool {
        self.trials.scarce.load(Relaxed)
    }

    pub(super) fn put_on_trial(&self, frames: Span) {
        let zone = self.os.zone();
        let news = frames.pieces(FRAME).filter(|frame| !self.trials.set(zone, frame.start, true));
        if news.count() > 0 {
            self.mappings.spend();
            self.os.advise(frames, Pages::Small);
        }
    }

    /// Whether frames went on trial since the last call that somebody should watch being filled.
    pub fn take_unwatched_trials(&self) -> bool {
        self.trials.unwatched.load(Relaxed) && self.trials.unwatched.swap(false, Relaxed)
    }

    /// Promotes what has been earned. True if a full frame was found. It opens a file.
    pub fn examine_trials(&self) -> bool {
        let began = self.os.now();
        let due = began.as_micros() as u64 >= self.trials.next_exam.load(Relaxed);
        if !due || !self.os.has_huge_pages() {
            return false;
        }
        if self.huge_pages_are_scarce() {
            self.trials.all(self.os.zone()).any(|frame| self.collapse_if_full(frame));
            self.schedule_exam(began, EXAM_SHARE_WHILE_SCARCE);
            return false;
        }
        let mut full = ArrayVec::<Span, MOST_COLLAPSED>::new();
        // Where the writer that filled the last full frame is heading, and what it has not reached.
        let (mut ahead, mut untouched) = (Span::default(), Span::default());
        for frame in self.trials.all(self.os.zone()) {
            let present = self.os.present(frame);
            if present == 0 && ahead.contains(frame) {
                if untouched.end != frame.start {
                    self.promote(untouched);
                    untouched.start = frame.start;
                }
                untouched.end = frame.end;
            } else if present >= FULL && self.os.written(frame) >= FULL {
                if full.is_empty() {
                    let earned = CEILING_GROWTH * self.huge_bytes(self.mapped()).max(FIRST_CEILING);
                    self.trials.earned_ceiling.fetch_max(earned, Relaxed);
                }
                let _ = full.try_push(frame);
                ahead = Span::at(frame.end, self.trials.ceiling());
            } else if frame.start != ahead.start {
                // Only the frame right after a full one can be a writer's front.
                ahead = Span::default();
            }
        }
        self.promote(untouched);
        self.schedule_exam(began, EXAM_SHARE);
        full.iter().for_each(|&frame| _ = self.collapse_if_full(frame));
        !full.is_empty()
    }

    /// It looks at the last moment, since a collapse refills the gaps that others drop meanwhile.
    fn collapse_if_full(&self, frame: Span) -> bool {
        let is_full = self.os.present(frame) >= FULL && self.os.written(frame) >= FULL;
        if is_full {
            self.promote(frame);
            self.os.collapse(frame);
        }
        is_full
    }

    fn schedule_exam(&self, began: Duration, share: u32) {
        let next = began + (self.os.now() - began) * share;
        self.trials.next_exam.store(next.as_micros() as u64, Relaxed);
    }

    fn promote(&self, frames: Span) {
        if !frames.is_empty() {
            self.trials.dismiss(self.os.zone(), frames);
            if self.may_leave_holes() {
                self.mappings.spend();
                self.os.advise(frames, Pages::Huge);
            }
        }
    }

    fn mapped(&self) -> usize {
        let vacant = self.lock().extents.total(Kind::Vacant);
        self.os.zone().len() - vacant
    }

    fn huge_bytes(&self, mapped: usize) -> usize {
        mapped.saturating_sub(self.trials.bytes())
    }
}
