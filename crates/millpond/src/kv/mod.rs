//! The keys and values of a sequence, in shared pages from a pool.
#![forbid(unsafe_code)]

mod append;
mod error;
mod layout;
mod usage;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub use append::KvRoom;
pub use error::KvError;
use layout::Layout;
pub use layout::{Element, KvShape};
pub use usage::KvUsage;

use crate::backend::{Backend, Host};
use crate::{Buffer, Queue};

/// The keys and values of one sequence. It takes pages from a [`Pool`](crate::Pool) as it grows, and
/// never moves them. Any number of sequences share a pool, and so its budget.
///
/// ```
/// use millpond::{Element, KvCache, KvShape, Pool, backend::Host};
///
/// let queue = Pool::new(Host).queue(())?;
/// let mut prompt = KvCache::new(&queue, KvShape::new(1, 2, 64, Element::F16))?;
/// let token = [0; 2 * 64 * 2];
/// prompt.append(0, &token.repeat(100), &token.repeat(100))?;
///
/// let mut answer = prompt.fork();
/// answer.append(0, &token, &token)?;
/// assert_eq!((prompt.len(), answer.len()), (100, 101));
/// assert_eq!(KvCache::usage_of([&prompt, &answer]).pages, 8);
/// # Ok::<(), millpond::KvError>(())
/// ```
pub struct KvCache<B: Backend> {
    queue: Queue<B>,
    layout: Layout,
    /// From the one that has `start`.
    pages: VecDeque<Arc<Buffer<B>>>,
    /// Earlier positions have left the window.
    start: usize,
    /// By layer. They differ while a model is on its way through its layers.
    ends: Vec<usize>,
}

/// An entry of a [page table](KvCache::page_table): some tokens of one layer that lie together.
///
/// Keys and values are each laid out as `[token][head][number]`.
#[derive(Debug)]
pub struct KvPage<'a, B: Backend> {
    /// The whole page. Forks may share it, so kernels must only read it.
    pub buffer: &'a Buffer<B>,
    /// The tokens' positions in the sequence.
    pub positions: Range<usize>,
    /// The bytes of `buffer` that are their keys.
    pub keys: Range<usize>,
    /// The bytes of `buffer` that are their values.
    pub values: Range<usize>,
}

impl<'a> KvPage<'a, Host> {
    /// The keys and the values, in place. Both are aligned for their element type.
    pub fn as_slices(&self) -> [&'a [u8]; 2] {
        [&self.keys, &self.values].map(|bytes| &self.buffer.as_slice()[bytes.clone()])
    }
}

impl<B: Backend> KvCache<B> {
    /// An empty sequence, which has no page yet. Its transfers go on `queue`.
    pub fn new(queue: &Queue<B>, shape: KvShape) -> Result<Self, KvError> {
        let layout = Layout::new(shape, queue.transfer_unit())?;
        let (pages, ends) = (VecDeque::new(), vec![0; shape.layers]);
        Ok(Self { queue: queue.clone(), layout, pages, start: 0, ends })
    }

    /// What it was made with.
    pub fn shape(&self) -> &KvShape {
        &self.layout.shape
    }

    /// How many tokens all layers have been given, with those that have left the window. It is the
    /// position of the next token, and stays so until the last layer has that token.
    pub fn len(&self) -> usize {
        self.ends.iter().copied().min().unwrap_or(0)
    }

    /// Whether [`Self::len`] is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The positions that a layer holds. With a window, that is all that the tokens of its latest
    /// append can see.
    pub fn positions(&self, layer: usize) -> Result<Range<usize>, KvError> {
        let end = self.ends.get(layer).ok_or(KvError::Layer { layer, layers: self.ends.len() })?;
        Ok(self.start..*end)
    }

    /// Where some [positions](Self::positions) of a layer lie, in their order.
    pub fn page_table(
        &self,
        layer: usize,
        positions: Range<usize>,
    ) -> Result<impl ExactSizeIterator<Item = KvPage<'_, B>>, KvError> {
        let (held, layout) = (self.positions(layer)?, &self.layout);
        if positions.start < held.start || positions.end > held.end {
            return Err(KvError::NotHeld { needed: positions, held });
        }
        let first = layout.page_of(self.start);
        Ok(layout.split(positions).map(move |(page, positions)| {
            let offsets = layout.offsets(layer, positions.start);
            let [keys, values] = offsets.map(|at| at..at + positions.len() * layout.row);
            KvPage { buffer: &self.pages[page - first], positions, keys, values }
        }))
    }

    /// Another sequence with the same tokens. The two share each page until one writes to it.
    #[must_use]
    pub fn fork(&self) -> Self {
        let (queue, pages, ends) = (self.queue.clone(), self.pages.clone(), self.ends.clone());
        Self { queue, pages, ends, ..*self }
    }

    /// Keeps the first `len` tokens of each layer. With a window, it can go back to where the latest
    /// append began, and fails further back unless nothing has left the window.
    pub fn truncate(&mut self, len: usize) -> Result<(), KvError> {
        let first_seen = self.shape().first_seen_from(len);
        if len == 0 {
            self.start = 0;
        } else if first_seen < self.start {
            return Err(KvError::NotHeld { needed: first_seen..len, held: self.start..self.len() });
        }
        self.ends.iter_mut().for_each(|end| *end = len.min(*end));
        let end = len.div_ceil(self.shape().page_tokens);
        self.pages.truncate(end - self.layout.page_of(self.start));
        Ok(())
    }

    /// Empties it, and returns its pages to the pool.
    pub fn reset(&mut self) {
        self.truncate(0).expect("an empty sequence needs no token");
    }
}

impl<B: Backend> std::fmt::Debug for KvCache<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("KvCache");
        fields.field("shape", self.shape()).field("len", &self.len()).finish_non_exhaustive()
    }
}
