//! The driver's allocations, and the free space in them. Each belongs to one queue, whose own work
//! may reuse that space at once.

use super::timeline::Tick;
use crate::placement::{Extents, Id, Kind, Node, Offset, Span};

/// Slab `n` is placed at `n << SHIFT`, so an extent's start says whose it is.
const SHIFT: u32 = 40;
pub const MAX_LEN: usize = 1 << (SHIFT - 1);
pub const MAX_COUNT: usize = 1 << (usize::BITS - SHIFT - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlabId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    /// One buffer has all of it.
    Sole,
    Shared,
}

pub struct Slab<M> {
    pub memory: M,
    pub len: usize,
    pub tenure: Tenure,
    pub queue: usize,
    pub taken: usize,
    /// Its queue's work up to this tick may be using its free space.
    pub busy_until: Tick,
    /// When a buffer last left it.
    pub left: Tick,
    pub last_request: usize,
    /// Its first extent, which is all of it while it is empty.
    first: Id,
    /// Its neighbours among its queue's empty slabs.
    earlier: Option<SlabId>,
    later: Option<SlabId>,
}

/// The part of a slab that one buffer has.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub slab: SlabId,
    extent: Id,
    /// It is all of its slab.
    pub is_whole: bool,
    pub offset: usize,
    pub len: usize,
}

/// One queue's free space.
struct Shelf {
    /// By tenure.
    extents: [Extents<Vec<Node>>; 2],
    /// The ends of the list of empty slabs, which is in the order of `busy_until`.
    oldest: Option<SlabId>,
    newest: Option<SlabId>,
}

pub struct Slabs<M> {
    all: Vec<Option<Slab<M>>>,
    unused: Vec<SlabId>,
    shelves: Vec<Shelf>,
    empty_bytes: usize,
    shared_bytes: usize,
}

fn slab_at(offset: Offset) -> SlabId {
    SlabId((offset.0 >> SHIFT) as u32)
}

impl<M> std::ops::Index<SlabId> for Slabs<M> {
    type Output = Slab<M>;

    #[inline]
    fn index(&self, id: SlabId) -> &Slab<M> {
        self.all[id.0 as usize].as_ref().expect("the slab exists")
    }
}

impl<M> std::ops::IndexMut<SlabId> for Slabs<M> {
    #[inline]
    fn index_mut(&mut self, id: SlabId) -> &mut Slab<M> {
        self.all[id.0 as usize].as_mut().expect("the slab exists")
    }
}

impl<M> Slabs<M> {
    pub const fn new() -> Self {
        Self {
            all: Vec::new(),
            unused: Vec::new(),
            shelves: Vec::new(),
            empty_bytes: 0,
            shared_bytes: 0,
        }
    }

    pub fn add_queue(&mut self) {
        let extents = [(); 2].map(|()| Extents::new(Vec::new()));
        self.shelves.push(Shelf { extents, oldest: None, newest: None });
    }

    pub fn count(&self) -> usize {
        self.all.len() - self.unused.len()
    }

    pub fn empty_bytes(&self) -> usize {
        self.empty_bytes
    }

    pub fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slab<M>> {
        self.all.iter().flatten()
    }

    /// Oldest first.
    pub fn empties(&self, queue: usize) -> impl Iterator<Item = (SlabId, &Slab<M>)> {
        let ids = std::iter::successors(self.shelves[queue].oldest, |&id| self[id].later);
        ids.map(|id| (id, &self[id]))
    }

    #[inline]
    fn extents(&mut self, queue: usize, tenure: Tenure) -> &mut Extents<Vec<Node>> {
        let extents = &mut self.shelves[queue].extents[tenure as usize];
        if extents.spare() < 2 {
            extents.adopt(vec![Node::default(); extents.capacity() * 2 + 16]);
        }
        extents
    }

    /// Adds an idle slab, and takes `wanted` bytes of it.
    pub fn add(
        &mut self,
        memory: M,
        len: usize,
        tenure: Tenure,
        queue: usize,
        wanted: usize,
    ) -> Piece {
        let id = self.unused.pop().unwrap_or_else(|| {
            self.all.push(None);
            SlabId(self.all.len() as u32 - 1)
        });
        let span = Span::at(Offset((id.0 as usize) << SHIFT), len);
        let first = self.extents(queue, tenure).seed(span, Kind::Warm);
        let (busy_until, left, earlier, later) = (Tick::START, Tick::START, None, None);
        self.all[id.0 as usize] = Some(Slab {
            memory,
            len,
            tenure,
            queue,
            taken: 0,
            busy_until,
            left,
            last_request: 0,
            first,
            earlier,
            later,
        });
        self.shared_bytes += if tenure == Tenure::Shared { len } else { 0 };
        self.list(id, false);
        self.take_from(first, if tenure == Tenure::Sole { span } else { span.prefix(wanted) })
    }

    /// `id` is empty.
    pub fn remove(&mut self, id: SlabId) -> Slab<M> {
        self.unlist(id);
        let slab = self.all[id.0 as usize].take().expect("the slab exists");
        self.shelves[slab.queue].extents[slab.tenure as usize].uproot(slab.first);
        self.shared_bytes -= if slab.tenure == Tenure::Shared { slab.len } else { 0 };
        self.unused.push(id);
        slab
    }

    /// A whole slab of `len` to `most` bytes.
    #[inline]
    pub fn take_sole(&mut self, queue: usize, len: usize, most: usize) -> Option<Piece> {
        let extents = &self.shelves[queue].extents[Tenure::Sole as usize];
        if extents.total(Kind::Warm) < len {
            return None;
        }
        let (extent, _) = extents.best_fit(Kind::Warm, len, 1)?;
        let whole = extents.get(extent).span;
        (whole.len() <= most).then(|| self.take_from(extent, whole))
    }

    #[inline]
    pub fn take_shared(&mut self, queue: usize, len: usize) -> Option<Piece> {
        let (extent, span) =
            self.shelves[queue].extents[Tenure::Shared as usize].best_fit(Kind::Warm, len, 1)?;
        Some(self.take_from(extent, span))
    }

    #[inline]
    fn take_from(&mut self, extent: Id, span: Span) -> Piece {
        let id = slab_at(span.start);
        if self[id].taken == 0 {
            self.unlist(id);
        }
        let slab = &mut self[id];
        slab.taken += span.len();
        let (queue, tenure, is_whole) = (slab.queue, slab.tenure, slab.len == span.len());
        let extent = self.extents(queue, tenure).take(extent, span);
        Piece {
            slab: id,
            extent,
            is_whole,
            offset: span.start.0 & ((1 << SHIFT) - 1),
            len: span.len(),
        }
    }

    /// `in_use` says that the slab's queue may still be working on the piece.
    #[inline]
    pub fn give(&mut self, piece: Piece, now: Tick, in_use: bool, completed: Tick) {
        let slab = &mut self[piece.slab];
        slab.taken -= piece.len;
        slab.left = now;
        if in_use {
            slab.busy_until = now;
        }
        let (queue, tenure, is_empty) = (slab.queue, slab.tenure, slab.taken == 0);
        let is_busy = slab.busy_until > completed;
        self.shelves[queue].extents[tenure as usize].give(piece.extent, Kind::Warm);
        if is_empty {
            self.list(piece.slab, is_busy);
        }
    }

    #[inline]
    fn list(&mut self, id: SlabId, as_newest: bool) {
        self.empty_bytes += self[id].len;
        let Shelf { oldest, newest, .. } = self.shelves[self[id].queue];
        let (earlier, later) = if as_newest { (newest, None) } else { (None, oldest) };
        self.link(self[id].queue, earlier, Some(id));
        self.link(self[id].queue, Some(id), later);
    }

    #[inline]
    fn unlist(&mut self, id: SlabId) {
        let Slab { len, queue, earlier, later, .. } = self[id];
        self.empty_bytes -= len;
        self.link(queue, earlier, later);
    }

    #[inline]
    fn link(&mut self, queue: usize, earlier: Option<SlabId>, later: Option<SlabId>) {
        match earlier {
            Some(earlier) => self[earlier].later = later,
            None => self.shelves[queue].oldest = later,
        }
        match later {
            Some(later) => self[later].earlier = earlier,
            None => self.shelves[queue].newest = earlier,
        }
    }
}
