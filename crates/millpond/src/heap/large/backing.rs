//! Puts memory behind a site: idle frames moved there, and fresh ones for the rest.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::Heap;
use super::blocks::Block;
use super::mappings::Mappings;
use super::site::{MOST_PIECES, Piece, Site};
use crate::os::{FRAME, MapError, Os, Pages};
use crate::placement::{Kind, Offset, Span};

/// How often the loaded libraries are checked while idle frames are being moved.
const LIBRARY_CHECK: Duration = Duration::from_millis(1);

/// The system refused to map.
#[derive(Clone, Copy)]
pub struct NoMemory;

/// The frames that got no idle frame, and how they were advised.
#[derive(Clone, Copy)]
pub struct Filling {
    pub fresh: Span,
    pages: Pages,
}

/// How a move of one frame ended.
#[derive(PartialEq, Eq)]
pub enum Move {
    Done,
    Failed,
    /// It failed, and left the destination unmapped.
    LostDestination,
}

impl<O: Os> Heap<O> {
    /// `Ok(None)` if somebody else's mapping is in the way, and another site should be tried.
    pub(super) fn back(
        &self,
        site: Site,
        recycle: bool,
        zeroed: bool,
    ) -> Result<Option<Block>, NoMemory> {
        if !self.map_site(&site)? {
            return Ok(None);
        }
        let mut fillings = ArrayVec::<Filling, MOST_PIECES>::new();
        let mut fresh = 0;
        for piece in &site.pieces {
            let dirty = match piece.was {
                Kind::Warm => piece.span,
                Kind::Hollow => {
                    fresh += piece.span.len();
                    continue;
                }
                Kind::Vacant => {
                    let filling = self.fill(piece.span.outer(FRAME), recycle, site.span.len());
                    let filling =
                        filling.inspect_err(|_| self.abandon(&site, site.pieces.len(), None))?;
                    fillings.push(filling);
                    fresh += filling.fresh.len();
                    Span::between(piece.span.start, filling.fresh.start.min(piece.span.end))
                }
            };
            if zeroed {
                self.os.zero(dirty);
            }
        }
        Ok(Some(self.complete(&site, &fillings, fresh)))
    }

    /// Moves idle frames to the start of newly mapped `frames`, and advises the rest.
    pub(super) fn fill(
        &self,
        frames: Span,
        recycle: bool,
        block_len: usize,
    ) -> Result<Filling, NoMemory> {
        let moved_end = if recycle { self.move_idle_frames_to(frames)? } else { frames.start };
        let fresh = Span::between(moved_end, frames.end);
        Ok(Filling { fresh, pages: self.choose_pages(fresh, block_len) })
    }

    /// Makes one block of a filled site, of which `fresh` bytes have no memory yet.
    pub(super) fn complete(&self, site: &Site, fillings: &[Filling], fresh: usize) -> Block {
        self.make_room(fresh);
        self.growth.fetch_add(fresh, Relaxed);
        let mut state = self.lock();
        let id = site.pieces[0].id;
        for piece in &site.pieces[1..] {
            state.extents.join(id, piece.id);
        }
        for leftover in &site.leftovers {
            // The rest of a huge page becomes resident along with the block.
            let stays_empty = |filling: &Filling| {
                filling.pages == Pages::Small && filling.fresh.contains(leftover.span)
            };
            let kind = if fillings.iter().any(stays_empty) { Kind::Hollow } else { Kind::Warm };
            state.extents.give(leftover.id, kind);
        }
        let warm = site.pieces.iter().filter(|piece| piece.was == Kind::Warm);
        state.count_reuse(warm.map(|piece| piece.span.len()).sum());
        let hollow = state.extents.total(Kind::Hollow);
        drop(state);
        self.sweep_if_due(hollow);
        Block { id, span: site.span, fresh: fresh > 0, altered: false }
    }

    /// Maps a site's vacant frames. Unless that gives `Ok(true)`, the site is given up.
    pub(super) fn map_site(&self, site: &Site) -> Result<bool, NoMemory> {
        for (index, piece) in site.pieces.iter().enumerate() {
            if piece.was != Kind::Vacant {
                continue;
            }
            match self.os.map(piece.span.outer(FRAME)) {
                Ok(()) => {}
                Err(MapError::NoMemory) => {
                    self.abandon(site, index, None);
                    return Err(NoMemory);
                }
                Err(MapError::Occupied) => {
                    self.abandon(site, index, Some(piece.span.outer(FRAME)));
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Gives a site back as it was, of which the first `mapped` pieces have been mapped. Frames
    /// that are `occupied`, or that cannot be unmapped, stay taken for good.
    pub(super) fn abandon(&self, site: &Site, mapped: usize, occupied: Option<Span>) {
        for (index, piece) in site.pieces.iter().enumerate() {
            let frames = piece.span.outer(FRAME);
            let vacant = piece.was == Kind::Vacant;
            if vacant && (Some(frames) == occupied || index < mapped && !self.unmap(frames)) {
                continue;
            }
            let leftovers =
                site.leftovers.iter().filter(|rest| vacant && frames.contains(rest.span));
            let mut state = self.lock();
            for &Piece { id, was, .. } in leftovers.chain([piece]) {
                state.extents.give(id, was);
            }
        }
    }

    /// Fills `frames` from their start, and returns where the moved ones end.
    fn move_idle_frames_to(&self, frames: Span) -> Result<Offset, NoMemory> {
        let mut next = frames.start;
        while next < frames.end && self.cached() >= FRAME && self.may_move(LIBRARY_CHECK) {
            let Some((id, idle)) = self.take_idle_frames(frames.end - next) else { break };
            for frame in idle.pieces(FRAME) {
                let outcome = self.move_frame(frame.start, next);
                if outcome != Move::Done {
                    self.give_back_partly_moved(id, Span::between(idle.start, frame.start));
                    return if outcome == Move::Failed { Ok(next) } else { Err(NoMemory) };
                }
                next = next + FRAME;
            }
            self.lock().extents.give(id, Kind::Vacant);
        }
        Ok(next)
    }

    pub(super) fn may_move(&self, library_check: Duration) -> bool {
        self.mappings.supply(&self.os) == Mappings::Plenty && self.os.moves_are_safe(library_check)
    }

    pub(super) fn move_frame(&self, from: Offset, to: Offset) -> Move {
        self.mappings.spend();
        if self.os.move_frame(from, to) {
            self.trials.follow_move(self.os.zone(), from, to);
            self.moved.fetch_add(FRAME, Relaxed);
            return Move::Done;
        }
        match self.os.map(Span::at(to, FRAME)) {
            Ok(()) | Err(MapError::Occupied) => Move::Failed,
            Err(MapError::NoMemory) => Move::LostDestination,
        }
    }
}
