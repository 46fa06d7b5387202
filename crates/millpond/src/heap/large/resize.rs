//! `realloc` without copying: in place if the next addresses are free, else by moving the frames.

use std::time::Duration;

use super::backing::{Move, NoMemory};
use super::blocks::Block;
use super::request::OVERREAD;
use super::{Heap, NotLive, Refusal, Request, SMALLEST, site};
use crate::os::{FRAME, Home, Os};
use crate::placement::{Kind, Offset, Span};

/// A smaller block has too few whole frames for a move to beat a copy.
const SMALLEST_MOVED: usize = 2 * FRAME;
/// A block that is copied for a smaller step than one part in this many gets that much room to grow.
const HEADROOM: usize = 8;
/// A shrinking block keeps a smaller tail than one part in this many, and so keeps that room.
const LEAST_TAIL: usize = 6;

impl<O: Os> Heap<O> {
    /// The block's new start, which keeps an alignment of `request.align`. After a refusal the
    /// block is unchanged.
    pub fn resize(
        &self,
        start: Offset,
        request: Request,
    ) -> Result<Result<Offset, Refusal>, NotLive> {
        let zone = self.os.zone();
        let old = self.blocks.remove(zone, start).ok_or(NotLive)?;
        let resized = self.resize_block(start, old, request);
        let (start, block) = resized.unwrap_or((start, old));
        let published = self.blocks.insert(zone, start, block);
        debug_assert!(published, "every path prepares the new start");
        Ok(resized.map(|_| start))
    }

    fn resize_block(
        &self,
        start: Offset,
        old: Block,
        request: Request,
    ) -> Result<(Offset, Block), Refusal> {
        if request.size > Home::MAX_LARGE {
            return Err(Refusal::System);
        }
        let end = (start + request.size.max(SMALLEST) + OVERREAD).up(self.os.page_size());
        if end <= old.span.end {
            return Ok((start, self.shrink(old, end)));
        }
        let movable = old.span.len() >= SMALLEST_MOVED && request.align <= FRAME && !old.altered;
        let grown = self.charged(end - old.span.end, || {
            let grown = match self.extend(old, end).ok()? {
                Some(block) => Some(block),
                None if movable => self.relocate(old, end - old.span.start).ok()?,
                None => None,
            };
            Some(grown)
        })?;
        if let Some(block) = grown {
            return Ok((block.span.start + (start - old.span.start), block));
        }
        self.ledger.refund_large(end - old.span.end);
        let is_creeping = end - old.span.end < old.span.len() / HEADROOM;
        let headroom = if is_creeping { request.size / HEADROOM } else { 0 };
        let roomy = Request { size: request.size + headroom, ..request };
        let new_start = self.allocate(roomy).or_else(|_| self.allocate(request))?;
        let block = self.blocks.remove(self.os.zone(), new_start).expect("it was just allocated");
        self.os
            .copy(Span::between(start, old.span.end).prefix(block.span.end - new_start), new_start);
        self.retire(old);
        Ok((new_start, block))
    }

    fn shrink(&self, block: Block, end: Offset) -> Block {
        let tail = Span::between(end, block.span.end);
        let worthwhile = tail.len() >= block.span.len() / LEAST_TAIL || tail.len() >= FRAME;
        let Some(mut state) = worthwhile.then(|| self.lock_with_room()).flatten() else {
            return block;
        };
        let id = state.extents.split(block.id, end);
        drop(state);
        self.retire(Block { id, span: tail, ..block });
        Block { span: Span::between(block.span.start, end), ..block }
    }

    fn extend(&self, block: Block, end: Offset) -> Result<Option<Block>, NoMemory> {
        let added = Span::between(block.span.end, end);
        let mut state = self.lock_with_room().ok_or(NoMemory)?;
        let fits =
            |&next: &_| site::run_from(&state.extents, next).any(|free| free.span.end >= end);
        let Some(next) = state.extents.after(block.id).filter(fits) else { return Ok(None) };
        let site = site::claim(&mut state.extents, next, added);
        drop(state);
        let Some(tail) = self.back(site, self.should_recycle(added.len(), false), false)? else {
            return Ok(None);
        };
        self.lock().extents.join(block.id, tail.id);
        let span = Span::between(block.span.start, end);
        Ok(Some(Block { span, fresh: block.fresh || tail.fresh, ..block }))
    }

    /// Moves a block to vacant frames, at the same place within a frame. `Ok(None)` if it must be
    /// copied instead.
    fn relocate(&self, old: Block, len: usize) -> Result<Option<Block>, NoMemory> {
        // These are the program's bytes, so the libraries are checked afresh.
        if !self.may_move(Duration::ZERO) {
            return Ok(None);
        }
        let mut state = self.lock_with_room().ok_or(NoMemory)?;
        // What grew once will grow again, and addresses cost nothing.
        let roomy = state.extents.best_fit(Kind::Vacant, 2 * len + FRAME, FRAME);
        let Some((id, room)) = roomy else { return Ok(None) };
        let span = Span::at(room.start + old.span.start.0 % FRAME, len);
        let first = state.extents.get(id);
        let site = site::claim(&mut state.extents, first, span);
        drop(state);
        if !self.map_site(&site)? {
            return Ok(None);
        }

        let relocated = |at: Offset| span.start + (at - old.span.start);
        let whole = old.span.inner(FRAME);
        let frames = span.outer(FRAME);
        let head = Span::between(frames.start, relocated(whole.start));
        let tail = Span::between(relocated(whole.end), frames.end);
        let recycle = self.should_recycle(tail.len(), false);
        // Everything that can fail comes before the first of the program's bytes has left.
        let filled =
            self.fill(head, true, len).and_then(|head| Ok((head, self.fill(tail, recycle, len)?)));
        let moved = filled.and_then(|_| {
            let known = self.blocks.prepare(self.os.zone(), span.start);
            if known { self.move_live_frames(whole, head.end) } else { Err(NoMemory) }
        });
        let (Ok((head, tail)), Ok(moved)) = (filled, moved) else {
            self.abandon(&site, 1, None);
            return Err(NoMemory);
        };
        for rest in
            [Span::between(old.span.start, moved.start), Span::between(moved.end, old.span.end)]
        {
            self.os.copy(rest, relocated(rest.start));
        }
        self.give_back_partly_moved(old.id, moved);
        let fresh = head.fresh.len() + tail.fresh.len() + whole.len() - moved.len();
        let block = self.complete(&site, &[head, tail], fresh);
        Ok(Some(Block { fresh: block.fresh || old.fresh, ..block }))
    }

    /// Returns the frames that left, which are the first ones. After an error none has.
    fn move_live_frames(&self, frames: Span, to: Offset) -> Result<Span, NoMemory> {
        for frame in frames.pieces(FRAME) {
            let moved = Span::between(frames.start, frame.start);
            match self.move_frame(frame.start, to + moved.len()) {
                Move::Done => {}
                Move::Failed => return Ok(moved),
                Move::LostDestination => {
                    for home in moved.pieces(FRAME) {
                        let away = to + (home.start - frames.start);
                        let back = self.move_frame(away, home.start);
                        assert!(back == Move::Done, "realloc can neither finish nor be undone");
                    }
                    return Err(NoMemory);
                }
            }
        }
        Ok(frames)
    }
}
