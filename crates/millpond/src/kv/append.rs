//! An append first gets all its pages, and only then changes the cache.

use std::ops::Range;
use std::sync::Arc;

use super::{KvCache, KvError};
use crate::backend::Backend;
use crate::{Buffer, PoolError, Queue};

/// The pages for one append. Filling it cannot run out of memory, and dropping it changes nothing.
/// To append to all of several sequences or to none, reserve in each before you fill any.
#[must_use = "nothing is appended until it is filled"]
pub struct KvRoom<'a, B: Backend> {
    cache: &'a mut KvCache<B>,
    layer: usize,
    positions: Range<usize>,
    /// The cache's start from now on.
    start: usize,
    spare: Vec<Buffer<B>>,
}

impl<B: Backend> KvCache<B> {
    /// Appends tokens to a layer. `keys` and `values` are each `[token][head][number]`.
    ///
    /// A page serves all layers, so a step's later appends need memory only after a fork.
    pub fn append(&mut self, layer: usize, keys: &[u8], values: &[u8]) -> Result<(), KvError> {
        self.reserve(layer, keys.len().div_ceil(self.layout.row))?.write(keys, values)
    }

    /// Like [`Self::append`], from two whole buffers of the same pool.
    pub fn append_buffers(
        &mut self,
        layer: usize,
        keys: &Buffer<B>,
        values: &Buffer<B>,
    ) -> Result<(), KvError> {
        let tokens = keys.len().div_ceil(self.layout.row);
        let room = self.reserve(layer, tokens)?;
        room.check_lengths(keys.len(), values.len())?;
        room.copy((keys, 0), (values, 0))
    }

    /// Gets the pages that a layer needs for more tokens.
    pub fn reserve(&mut self, layer: usize, tokens: usize) -> Result<KvRoom<'_, B>, KvError> {
        let (end, layout) = (self.positions(layer)?.end, self.layout);
        let positions = end..end.saturating_add(tokens);
        let start = if tokens > 0 { layout.shape.first_seen_from(self.len()) } else { self.start };
        let first = layout.page_of(self.start);
        let is_own = |page: usize| {
            self.pages.get(page - first).is_some_and(|page| Arc::strong_count(page) == 1)
        };
        let mut leaving = (first..layout.page_of(start)).filter(|&page| is_own(page));
        let lacking = layout.split(positions.clone()).filter(|&(page, _)| !is_own(page));
        let spare = lacking
            .filter(|_| leaving.next().is_none())
            .map(|_| self.queue.allocate_as("kv cache", layout.page))
            .collect::<Result<_, _>>()?;
        Ok(KvRoom { cache: self, layer, positions, start, spare })
    }
}

impl<B: Backend> KvRoom<'_, B> {
    /// Appends from the host. See [`KvCache::append`].
    pub fn write(self, keys: &[u8], values: &[u8]) -> Result<(), KvError> {
        self.check_lengths(keys.len(), values.len())?;
        self.fill([keys, values], |queue, source, bytes, (page, at)| {
            queue.write(page, at, &source[bytes])
        })
    }

    /// Appends from buffers of the same pool, each with the offset of the first token in it.
    pub fn copy(
        self,
        keys: (&Buffer<B>, usize),
        values: (&Buffer<B>, usize),
    ) -> Result<(), KvError> {
        for (buffer, offset) in [keys, values] {
            self.cache.queue.prepare(buffer, offset, self.bytes())?;
        }
        self.fill([keys, values], |queue, (source, offset), bytes, to| {
            queue.copy((source, offset + bytes.start), to, bytes.len())
        })
    }

    fn bytes(&self) -> usize {
        self.positions.len() * self.cache.layout.row
    }

    fn check_lengths(&self, keys: usize, values: usize) -> Result<(), KvError> {
        if [keys, values] != [self.bytes(); 2] {
            let (tokens, each) = (self.positions.len(), self.cache.layout.row);
            return Err(KvError::Length { keys, values, tokens, each });
        }
        Ok(())
    }

    fn fill<S: Copy>(
        self,
        sources: [S; 2],
        put: impl Fn(&Queue<B>, S, Range<usize>, (&mut Buffer<B>, usize)) -> Result<(), PoolError>,
    ) -> Result<(), KvError> {
        let Self { cache, layer, positions, start, mut spare } = self;
        let KvCache { queue, layout, pages, .. } = cache;
        let first = layout.page_of(start);
        spare
            .extend(pages.drain(..first - layout.page_of(cache.start)).filter_map(Arc::into_inner));
        cache.start = start;

        for (page, part) in layout.split(positions.clone()) {
            let mut next = || spare.pop().expect("`reserve` counted this page");
            match pages.get_mut(page - first) {
                None => pages.push_back(Arc::new(next())),
                Some(shared) if Arc::strong_count(shared) > 1 => {
                    let mut own = next();
                    queue.copy((shared, 0), (&mut own, 0), layout.page)?;
                    *shared = Arc::new(own);
                }
                Some(_) => {}
            }
            let page = Arc::get_mut(&mut pages[page - first]).expect("only a fork shares a page");
            let [from, to] = [part.start, part.end].map(|at| (at - positions.start) * layout.row);
            for (source, offset) in sources.into_iter().zip(layout.offsets(layer, part.start)) {
                put(queue, source, from..to, (page, offset))?;
            }
        }
        cache.ends[layer] = positions.end;
        Ok(())
    }
}
