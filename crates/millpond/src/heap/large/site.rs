//! Where a block goes when no single warm extent holds it. Runs under the lock.

use std::iter::successors;

use arrayvec::ArrayVec;

use super::request::Shape;
use super::state::Extents;
use crate::os::{FRAME, GIB};
use crate::placement::{Extent, Id, Kind, Span};

/// How many free extents a site may reach on each side of the one it is built around.
const REACH: usize = 3;
pub const MOST_PIECES: usize = 2 * REACH + 1;
/// How many of the largest warm extents are tried as that one.
const CANDIDATES: usize = 8;
/// Blocks that follow their warm extents wander up the zone, and each address that they have
/// visited costs bookkeeping. Once this much lies vacant behind them, they turn back.
const MOST_LEFT_BEHIND: usize = GIB;

/// The part of a site that came from one free extent.
#[derive(Clone, Copy)]
pub struct Piece {
    pub id: Id,
    pub span: Span,
    pub was: Kind,
}

/// Taken extents that are to become one block.
pub struct Site {
    pub span: Span,
    pub pieces: ArrayVec<Piece, MOST_PIECES>,
    /// Frames are mapped whole, so a vacant first or last frame is taken whole too.
    pub leftovers: ArrayVec<Piece, 2>,
}

/// The span for a block, and the free extent in which it starts.
pub fn choose(extents: &Extents, shape: Shape, recycle: bool) -> Option<(Extent, Span)> {
    let anchors = extents.falling(Kind::Warm).take(if recycle { CANDIDATES } else { 0 });
    let top = extents.falling(Kind::Vacant).next().map(|top| top.span);
    let barred = top.filter(|top| extents.total(Kind::Vacant) - top.len() > MOST_LEFT_BEHIND);
    let warmest = anchors
        .filter_map(|anchor| around(extents, anchor, shape))
        .filter(|(_, span)| barred.is_none_or(|top| span.overlap(top).is_empty()))
        .min_by_key(|&(first, span)| cold_bytes(extents, first, span));
    warmest.or_else(|| {
        let fit = |kind| extents.best_fit(kind, shape.len, shape.align);
        // A hollow gap is faulted in page by page, while vacant addresses can take an idle frame.
        let has_frames = |largest: Extent| !largest.span.inner(FRAME).is_empty();
        let can_move = recycle && extents.falling(Kind::Warm).next().is_some_and(has_frames);
        let hollow = fit(Kind::Hollow).filter(|&(id, _)| !can_move || has_frames(extents.get(id)));
        let (id, span) = hollow.or_else(|| fit(Kind::Vacant))?;
        // Starting in the free end of the frame before leaves one partly used frame fewer.
        let neighbour = extents.before(id).filter(|before| recycle && before.kind.is_some());
        let packed = neighbour.and_then(|neighbour| around(extents, neighbour, shape));
        packed.or(Some((extents.get(id), span)))
    })
}

/// `first` and the free extents that follow it, as many as one site can take.
pub fn run_from(extents: &Extents, first: Extent) -> impl Iterator<Item = Extent> {
    successors(Some(first), |extent| extents.after(extent.id))
        .take_while(|extent| extent.kind.is_some())
        .take(MOST_PIECES)
}

/// A span that starts with `anchor`, or as little before it as it must.
fn around(extents: &Extents, anchor: Extent, shape: Shape) -> Option<(Extent, Span)> {
    let end = run_from(extents, anchor).take(REACH + 1).last()?.span.end;
    if end.0 < shape.len {
        return None;
    }
    let start = anchor.span.start.up(shape.align).min((end - shape.len).down(shape.align));
    let earlier = successors(Some(anchor), |extent| extents.before(extent.id))
        .take_while(|extent| extent.kind.is_some())
        .take(REACH + 1)
        .find(|extent| extent.span.start <= start)?;
    let first = run_from(extents, earlier).find(|extent| extent.span.end > start)?;
    Some((first, Span::at(start, shape.len)))
}

fn cold_bytes(extents: &Extents, first: Extent, span: Span) -> usize {
    let warm = run_from(extents, first).filter(|extent| extent.kind == Some(Kind::Warm));
    span.len() - warm.map(|extent| extent.span.overlap(span).len()).sum::<usize>()
}

/// Takes `span`, which starts in `first` and lies within the run from it.
pub fn claim(extents: &mut Extents, first: Extent, span: Span) -> Site {
    let mut site = Site { span, pieces: ArrayVec::new(), leftovers: ArrayVec::new() };
    let mut extent = first;
    loop {
        let was = extent.kind.expect("the run is free");
        let part = extent.span.overlap(span);
        let taken = if was == Kind::Vacant { part.outer(FRAME) } else { part };
        let mut id = extents.take(extent.id, taken);
        if taken.start < part.start {
            site.leftovers.push(Piece { id, span: Span::between(taken.start, part.start), was });
            id = extents.split(id, part.start);
        }
        if part.end < taken.end {
            let id = extents.split(id, part.end);
            site.leftovers.push(Piece { id, span: Span::between(part.end, taken.end), was });
        }
        site.pieces.push(Piece { id, span: part, was });
        if part.end == span.end {
            return site;
        }
        extent = extents.after(id).expect("the run covers the span");
    }
}
