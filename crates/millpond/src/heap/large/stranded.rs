//! Warm gaps that touch no live block, such as the ends of a large block whose frames have gone.
//!
//! No `free` will ever enlarge one, and a program of large blocks never reuses it. Each keeps a frame
//! mapped and cuts the vacant addresses in two.

use std::iter::successors;
use std::sync::atomic::Ordering::Relaxed;

use super::Heap;
use super::state::Extents;
use crate::os::{FRAME, MIB, Os};
use crate::placement::{Extent, Id, Kind, Span};

/// The rest of such a frame is hollow. A sweep walks the whole chain, so it waits until the hollow
/// bytes have doubled, and have grown by this much and by this share of live memory.
const LEAST_GROWTH: usize = 16 * MIB;
const LIVE_PER_GROWTH: usize = 64;

impl<O: Os> Heap<O> {
    pub(super) fn sweep_if_due(&self, hollow: usize) {
        let least = self.least_hollow.fetch_min(hollow, Relaxed);
        if hollow > 2 * least + LEAST_GROWTH + self.ledger.large() / LIVE_PER_GROWTH {
            self.least_hollow.store(hollow, Relaxed);
            self.sweep();
        }
    }

    fn sweep(&self) {
        let mut next = self.take_stranded_below(None);
        while let Some((id, span)) = next {
            // While it is taken, it marks our place in the chain.
            next = self.take_stranded_below(Some(id));
            if !self.drop_memory(id, span) {
                self.lock().extents.give(id, Kind::Warm);
            }
        }
    }

    fn take_stranded_below(&self, above: Option<Id>) -> Option<(Id, Span)> {
        let mut state = self.lock_with_room()?;
        let extents = &mut state.extents;
        let top = above.or_else(|| Some(extents.falling(Kind::Vacant).next()?.id))?;
        let Extent { id, span, .. } =
            successors(extents.before(top), |extent| extents.before(extent.id))
                .find(|extent| is_stranded(extents, extent))?;
        Some((extents.take(id, span), span))
    }
}

fn is_stranded(extents: &Extents, extent: &Extent) -> bool {
    let neighbours = || [extents.before(extent.id), extents.after(extent.id)].into_iter().flatten();
    extent.kind == Some(Kind::Warm)
        && extent.span.inner(FRAME).is_empty()
        && neighbours().all(|neighbour| neighbour.kind.is_some())
}
