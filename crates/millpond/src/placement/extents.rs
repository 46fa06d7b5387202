//! The managed range as a chain of extents, each taken or free.

use std::iter::successors;
use std::num::NonZeroU32;
use std::ops::DerefMut;

use super::bins::{self, Bins};
use super::{Offset, Span};

/// How many extents of one size class a search compares, which bounds its time.
const COMPARED: usize = 8;

/// What stands behind a free extent. Only extents of one kind merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Memory with old contents.
    Warm,
    /// Usable addresses that read as zero and cost nothing until written.
    Hollow,
    /// Nothing yet.
    Vacant,
}

/// Names an extent until that extent is given back or joined to the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(pub NonZeroU32);

/// A view of one extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub id: Id,
    pub span: Span,
    /// `None` while it is taken.
    pub kind: Option<Kind>,
}

/// The storage for one extent.
#[derive(Clone, Copy, Default)]
pub struct Node {
    span: Span,
    kind: Option<Kind>,
    before: Option<Id>,
    after: Option<Id>,
    bin_previous: Option<Id>,
    /// Also chains the spare nodes.
    bin_next: Option<Id>,
}

/// Every operation takes constant time. Only [`Self::split`], [`Self::take`] and [`Self::seed`]
/// need spare nodes (one, two and one), so giving memory back cannot fail.
pub struct Extents<S> {
    nodes: S,
    /// Nodes from this index on have never been used.
    used: usize,
    recycled: Option<Id>,
    count: usize,
    bins: [Bins; 3],
    totals: [usize; 3],
}

impl<S> Extents<S> {
    pub const fn new(nodes: S) -> Self {
        Self { nodes, used: 0, recycled: None, count: 0, bins: [Bins::EMPTY; 3], totals: [0; 3] }
    }
}

impl<S: DerefMut<Target = [Node]>> Extents<S> {
    /// Adds a range, whose extents never merge with another's. The id is its first extent's for good.
    pub fn seed(&mut self, span: Span, kind: Kind) -> Id {
        let id = self.create(Node { span, ..Node::default() });
        self.give(id, kind).id
    }

    /// Removes a range that is one free extent.
    pub fn uproot(&mut self, id: Id) {
        let Node { kind, before, after, .. } = *self.node(id);
        assert!(before.is_none() && after.is_none());
        self.unlist(id, kind.expect("the extent is free"));
        self.recycle(id);
    }

    pub fn capacity(&self) -> usize {
        self.nodes.len()
    }

    pub fn spare(&self) -> usize {
        self.capacity() - self.count
    }

    /// Moves into `larger`, and returns the storage that is no longer needed.
    pub fn adopt(&mut self, mut larger: S) -> S {
        if larger.len() > self.capacity() {
            larger[..self.used].copy_from_slice(&self.nodes[..self.used]);
            std::mem::swap(&mut self.nodes, &mut larger);
        }
        larger
    }

    /// The bytes in free extents of this kind.
    pub fn total(&self, kind: Kind) -> usize {
        self.totals[kind as usize]
    }

    pub fn get(&self, id: Id) -> Extent {
        let &Node { span, kind, .. } = self.node(id);
        Extent { id, span, kind }
    }

    pub fn before(&self, id: Id) -> Option<Extent> {
        self.node(id).before.map(|id| self.get(id))
    }

    pub fn after(&self, id: Id) -> Option<Extent> {
        self.node(id).after.map(|id| self.get(id))
    }

    /// Free extents by rising size class, from the class of `len`; within one, the last given first.
    pub fn rising(&self, kind: Kind, len: usize) -> impl Iterator<Item = Extent> {
        let bins = &self.bins[kind as usize];
        successors(bins.first_from(bins::class(len)), |class| bins.first_from(class + 1))
            .flat_map(move |class| self.members(kind, class))
    }

    /// Free extents by falling size class.
    pub fn falling(&self, kind: Kind) -> impl Iterator<Item = Extent> {
        let bins = &self.bins[kind as usize];
        successors(bins.last_below(bins::COUNT), |&class| bins.last_below(class))
            .flat_map(move |class| self.members(kind, class))
    }

    /// A tight free extent that holds `len` bytes on a multiple of `align`, and where they go.
    pub fn best_fit(&self, kind: Kind, len: usize, align: usize) -> Option<(Id, Span)> {
        let tightest = |class| {
            let mut best: Option<(Extent, Span)> = None;
            for extent in self.members(kind, class).take(COMPARED) {
                let Some(fit) = extent.span.fit(len, align) else { continue };
                if best.is_none_or(|(best, _)| extent.span.len() < best.span.len()) {
                    best = Some((extent, fit));
                }
                if extent.span == fit {
                    break;
                }
            }
            best.map(|(extent, fit)| (extent.id, fit))
        };
        let bins = &self.bins[kind as usize];
        successors(bins.first_from(bins::class(len)), |class| bins.first_from(class + 1))
            .find_map(tightest)
    }

    /// Takes `part` out of a free extent. What lies around it stays free.
    pub fn take(&mut self, mut id: Id, part: Span) -> Id {
        let Node { span, kind, .. } = *self.node(id);
        let kind = kind.expect("the extent is free");
        assert!(span.contains(part) && !part.is_empty());
        self.unlist(id, kind);
        if span.start < part.start {
            let rest = self.split(id, part.start);
            self.list(id, kind);
            id = rest;
        }
        if part.end < span.end {
            let rest = self.split(id, part.end);
            self.list(rest, kind);
        }
        id
    }

    /// Frees a taken extent, and returns it as merged with its neighbours of the same kind.
    pub fn give(&mut self, mut id: Id, kind: Kind) -> Extent {
        assert!(self.node(id).kind.is_none());
        if let Some(after) = self.after(id).filter(|after| after.kind == Some(kind)) {
            self.unlist(after.id, kind);
            self.join(id, after.id);
        }
        if let Some(before) = self.before(id).filter(|before| before.kind == Some(kind)) {
            self.unlist(before.id, kind);
            self.join(before.id, id);
            id = before.id;
        }
        self.list(id, kind);
        self.get(id)
    }

    /// Cuts a taken extent in two, and returns the later one.
    pub fn split(&mut self, id: Id, at: Offset) -> Id {
        let Node { span, kind, after, .. } = *self.node(id);
        assert!(kind.is_none() && span.start < at && at < span.end);
        let span = Span::between(at, span.end);
        let later = self.create(Node { span, before: Some(id), after, ..Node::default() });
        if let Some(after) = after {
            self.node_mut(after).before = Some(later);
        }
        let node = self.node_mut(id);
        (node.span.end, node.after) = (at, Some(later));
        later
    }

    /// Extends a taken extent over the taken one that follows it.
    pub fn join(&mut self, id: Id, later: Id) {
        let Node { span, kind, before, after, .. } = *self.node(later);
        assert!(kind.is_none() && before == Some(id));
        if let Some(after) = after {
            self.node_mut(after).before = Some(id);
        }
        let node = self.node_mut(id);
        (node.span.end, node.after) = (span.end, after);
        self.recycle(later);
    }

    fn recycle(&mut self, id: Id) {
        self.node_mut(id).bin_next = self.recycled.replace(id);
        self.count -= 1;
    }

    fn members(&self, kind: Kind, class: usize) -> impl Iterator<Item = Extent> {
        successors(self.bins[kind as usize].head(class), |&id| self.node(id).bin_next)
            .map(|id| self.get(id))
    }

    fn list(&mut self, id: Id, kind: Kind) {
        let len = self.node(id).span.len();
        let class = bins::class(len);
        let head = self.bins[kind as usize].head(class);
        if let Some(head) = head {
            self.node_mut(head).bin_previous = Some(id);
        }
        let node = self.node_mut(id);
        (node.kind, node.bin_previous, node.bin_next) = (Some(kind), None, head);
        self.bins[kind as usize].set_head(class, Some(id));
        self.totals[kind as usize] += len;
    }

    fn unlist(&mut self, id: Id, kind: Kind) {
        let Node { span, bin_previous, bin_next, .. } = *self.node(id);
        match bin_previous {
            Some(previous) => self.node_mut(previous).bin_next = bin_next,
            None => self.bins[kind as usize].set_head(bins::class(span.len()), bin_next),
        }
        if let Some(next) = bin_next {
            self.node_mut(next).bin_previous = bin_previous;
        }
        self.node_mut(id).kind = None;
        self.totals[kind as usize] -= span.len();
    }

    fn create(&mut self, node: Node) -> Id {
        let id = match self.recycled {
            Some(id) => {
                self.recycled = self.node(id).bin_next;
                id
            }
            None => {
                self.used += 1;
                Id(NonZeroU32::new(self.used as u32).expect("ids start at one"))
            }
        };
        *self.node_mut(id) = node;
        self.count += 1;
        id
    }

    fn node(&self, id: Id) -> &Node {
        &self.nodes[id.0.get() as usize - 1]
    }

    fn node_mut(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id.0.get() as usize - 1]
    }

    /// Every extent in address order, after checking all invariants.
    #[cfg(test)]
    pub fn checked(&self) -> Vec<Extent> {
        // Splits and joins keep the earlier node, so the seed stays first.
        let first = (self.count > 0).then(|| self.get(Id(NonZeroU32::MIN)));
        let all: Vec<_> = successors(first, |extent| self.after(extent.id)).collect();
        assert_eq!(all.len(), self.count);
        assert!(all.iter().all(|extent| !extent.span.is_empty()));
        for pair in all.windows(2) {
            assert_eq!(pair[0].span.end, pair[1].span.start);
            assert_eq!(self.before(pair[1].id), Some(pair[0]));
            assert!(pair[0].kind.is_none() || pair[0].kind != pair[1].kind, "not merged");
        }
        for kind in [Kind::Warm, Kind::Hollow, Kind::Vacant] {
            let mut listed: Vec<_> = self.rising(kind, 0).collect();
            assert!(listed.is_sorted_by_key(|extent| bins::class(extent.span.len())));
            assert_eq!(self.falling(kind).count(), listed.len());
            assert_eq!(self.total(kind), listed.iter().map(|extent| extent.span.len()).sum());
            listed.sort_by_key(|extent| extent.span.start);
            assert!(listed.iter().eq(all.iter().filter(|extent| extent.kind == Some(kind))));
        }
        all
    }
}
