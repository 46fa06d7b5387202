//! What becomes of freed memory: kept for reuse, or returned to the system.

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::blocks::Block;
use super::mappings::Mappings;
use super::{Heap, slack};
use crate::os::{FRAME, KIB, MIB, Os};
use crate::placement::{Extent, Id, Kind, Offset, Span};

/// A smaller gap is not worth splitting a huge page for.
const SMALLEST_DROPPED: usize = 32 * KIB;
/// A block up to this size is cached without asking the kernel whether it is resident, as under
/// glibc, so that buffers which are allocated, barely used and freed cost no system call.
const CACHED_ON_TRUST: usize = 32 * MIB;
/// How many extents of one to two frames are searched for a whole frame.
const SEARCHED: usize = 16;
const MOST_REFUSED: usize = 64;

impl<O: Os> Heap<O> {
    pub fn slack(&self) -> usize {
        // Frames on trial may never be written, so they earn no slack.
        self.slack.bytes(self.ledger.large().saturating_sub(self.trials.bytes()))
    }

    /// Returns as much of the cache as is about to become resident elsewhere, so that the process
    /// grows only when the cache is down to the slack.
    pub fn make_room(&self, growth: usize) {
        let wanted = growth.min(self.cached().saturating_sub(slack::LEAST));
        let missing = wanted.saturating_sub(self.release_from(Self::take_enough_frames, wanted));
        let excess = self.cached().saturating_sub(self.slack());
        let dropped = self.release_from(Self::take_largest_gap, missing.min(excess));
        if dropped > 0 && dropped >= excess {
            self.slack.give_way(dropped);
        }
    }

    #[inline]
    pub fn fit_cache_under_limit(&self) {
        if self.cached() > self.ledger.room() {
            self.release(self.cached().saturating_sub(self.ledger.room()));
        }
    }

    pub fn trim(&self) {
        self.slack.forget();
        self.empty_stash();
        self.release(self.cached());
    }

    pub fn empty_stash(&self) {
        self.stash.empty(|block| self.retire(block));
    }

    /// Returns `bytes` of the cache or a little more, whole frames first.
    pub fn release(&self, bytes: usize) {
        let in_frames = self.release_from(Self::take_enough_frames, bytes);
        self.release_from(Self::take_largest_gap, bytes.saturating_sub(in_frames));
    }

    fn release_from(&self, take: fn(&Self, usize) -> Option<(Id, Span)>, bytes: usize) -> usize {
        let mut released = 0;
        // Held until the end, or the same one would be tried again and again.
        let mut refused = ArrayVec::<Id, MOST_REFUSED>::new();
        while released < bytes
            && !refused.is_full()
            && let Some((id, span)) = take(self, bytes - released)
        {
            if self.drop_memory(id, span) {
                released += span.len();
            } else {
                refused.push(id);
            }
        }
        refused.into_iter().for_each(|id| _ = self.lock().extents.give(id, Kind::Warm));
        released
    }

    /// Takes a block that the program no longer has off the ledger and into the cache.
    pub(super) fn retire(&self, block: Block) {
        self.ledger.refund_large(block.span.len());
        if block.altered && !self.os.keeps_all_pages() {
            self.renew(block);
        } else if block.fresh && block.span.len() > CACHED_ON_TRUST {
            self.cache_only_what_is_resident(block);
        } else {
            self.lock().extents.give(block.id, Kind::Warm);
        }
    }

    /// If the system refuses, the block stays taken for good.
    fn renew(&self, Block { id, span, .. }: Block) {
        self.mappings.spend();
        if self.os.renew(span) {
            self.keep_partly_dropped_frames_small(span);
            self.give_back_hollow(id);
            self.released.fetch_add(span.len(), Relaxed);
        }
    }

    fn cache_only_what_is_resident(&self, block: Block) {
        let sparse = block.span.pieces(FRAME).find(|&part| self.resident(part) < part.len() / 2);
        let unused =
            Span::between(sparse.map_or(block.span.end, |part| part.start), block.span.end);
        // Its ends share frames with other blocks, whose huge pages should stay whole.
        let unused = unused.inner(FRAME);
        let worthwhile = !unused.is_empty();
        let Some(mut state) = worthwhile.then(|| self.lock_with_room()).flatten() else {
            self.lock().extents.give(block.id, Kind::Warm);
            return;
        };
        let whole = state.extents.give(block.id, Kind::Warm);
        let id = state.extents.take(whole.id, unused);
        drop(state);
        if !self.drop_memory(id, unused) {
            self.lock().extents.give(id, Kind::Warm);
        }
    }

    fn resident(&self, part: Span) -> usize {
        match self.os.present(part) {
            // A table that was only read is present, yet has no memory to reuse.
            FRAME if self.trials.holds(self.os.zone(), part.start) => self.os.written(part),
            present => present,
        }
    }

    /// Takes a run of cached whole frames, of at most `most` bytes. Short runs go first, since
    /// long ones can serve a request where they are. It takes their end, since the next block
    /// starts with what is left.
    pub(super) fn take_idle_frames(&self, most: usize) -> Option<(Id, Span)> {
        let mut state = self.lock_with_room()?;
        let extents = &mut state.extents;
        let short = extents.rising(Kind::Warm, FRAME).take(SEARCHED);
        let extent = short
            .chain(extents.rising(Kind::Warm, 2 * FRAME))
            .find(|extent| !extent.span.inner(FRAME).is_empty())?;
        let frames = extent.span.inner(FRAME).suffix(most);
        Some((extents.take(extent.id, frames), frames))
    }

    fn take_enough_frames(&self, bytes: usize) -> Option<(Id, Span)> {
        self.take_idle_frames(bytes.next_multiple_of(FRAME))
    }

    fn take_largest_gap(&self, _: usize) -> Option<(Id, Span)> {
        let mut state = self.lock_with_room()?;
        let Extent { id, span, .. } = state.extents.falling(Kind::Warm).next()?;
        (span.len() >= SMALLEST_DROPPED).then(|| (state.extents.take(id, span), span))
    }

    /// Gives back a taken extent, of which the frames `moved` have left and the rest is warm.
    pub(super) fn give_back_partly_moved(&self, id: Id, moved: Span) {
        if moved.is_empty() {
            self.lock().extents.give(id, Kind::Warm);
        } else if let Some(mut state) = self.lock_with_room() {
            let whole = state.extents.give(id, Kind::Warm);
            let id = state.extents.take(whole.id, moved);
            state.extents.give(id, Kind::Vacant);
        }
        // Without nodes to describe it, it stays taken for good.
    }

    /// Frees a taken extent without its memory. If the system keeps that, as it does pages that
    /// are locked, the extent stays taken and this is false.
    pub(super) fn drop_memory(&self, id: Id, span: Span) -> bool {
        if span == span.inner(FRAME) && self.may_leave_holes() && self.unmap(span) {
            self.lock().extents.give(id, Kind::Vacant);
        } else {
            self.keep_partly_dropped_frames_small(span);
            if !self.os.discard(span) {
                return false;
            }
            self.give_back_hollow(id);
        }
        self.released.fetch_add(span.len(), Relaxed);
        true
    }

    /// Frames that became hollow piece by piece are unmapped once they are hollow all through.
    fn give_back_hollow(&self, id: Id) {
        let room = self.may_leave_holes().then(|| self.lock_with_room()).flatten();
        let Some(mut state) = room else {
            self.lock().extents.give(id, Kind::Hollow);
            return;
        };
        let hollow = state.extents.give(id, Kind::Hollow);
        let frames = hollow.span.inner(FRAME);
        if !frames.is_empty() {
            let id = state.extents.take(hollow.id, frames);
            drop(state);
            let kind = if self.unmap(frames) { Kind::Vacant } else { Kind::Hollow };
            self.lock().extents.give(id, kind);
        }
    }

    /// Otherwise khugepaged fills them again.
    fn keep_partly_dropped_frames_small(&self, dropped: Span) {
        let cut = |at: &Offset| *at != at.down(FRAME);
        for at in [dropped.start, dropped.end].into_iter().filter(cut) {
            if self.os.has_huge_pages() && self.may_leave_holes() {
                self.put_on_trial(Span::at(at.down(FRAME), FRAME));
            }
        }
    }

    pub(super) fn unmap(&self, frames: Span) -> bool {
        self.mappings.spend();
        self.trials.dismiss(self.os.zone(), frames);
        self.os.unmap(frames)
    }

    /// Whether the process can spare the mappings that a hole or a change of advice may cost.
    pub fn may_leave_holes(&self) -> bool {
        self.mappings.supply(&self.os) != Mappings::Exhausted
    }

    /// Notes a call that may have added mappings, made outside this heap.
    pub fn spend_mappings(&self) {
        self.mappings.spend();
    }
}
