use std::ops::Range;

use super::KvError;

/// A page that is mostly empty, or copied for one token, should cost little.
const MOST_TOKENS: usize = 16;
const MOST_BYTES: usize = 2 << 20;
const MAX_LAYERS: usize = 1 << 16;

/// The type of the numbers in a [`KvCache`](super::KvCache).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 half precision.
    F16,
    /// bfloat16.
    Bf16,
}

impl Element {
    /// In bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// What a [`KvCache`](super::KvCache) holds for each token, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct KvShape {
    /// Layers of attention.
    pub layers: usize,
    /// Heads of keys and values, which may be fewer than those of queries.
    pub kv_heads: usize,
    /// Numbers in one head's key, and in its value.
    pub head_size: usize,
    /// Their type.
    pub element: Element,
    /// See [`Self::with_window`].
    pub window: Option<usize>,
    /// See [`Self::with_page_tokens`].
    pub page_tokens: usize,
}

impl KvShape {
    /// Without a window.
    pub fn new(layers: usize, kv_heads: usize, head_size: usize, element: Element) -> Self {
        let shape = Self { layers, kv_heads, head_size, element, window: None, page_tokens: 1 };
        let fitting = shape.page_bytes().and_then(|token| MOST_BYTES.checked_div(token));
        shape.with_page_tokens(1 << fitting.unwrap_or(1).clamp(1, MOST_TOKENS).ilog2())
    }

    /// Each token sees this many, itself included. Pages that no new token can see are given up.
    pub fn with_window(self, tokens: usize) -> Self {
        Self { window: Some(tokens), ..self }
    }

    /// How many tokens a page has, for all layers. The default is 16, or as many as fit in 2 MiB.
    /// Where each page costs a kernel launch, take hundreds.
    pub fn with_page_tokens(self, page_tokens: usize) -> Self {
        Self { page_tokens, ..self }
    }

    /// The first position that the token at `position` sees.
    pub fn first_seen_from(&self, position: usize) -> usize {
        self.window.map_or(0, |window| position.saturating_sub(window.saturating_sub(1)))
    }

    fn page_bytes(&self) -> Option<usize> {
        let factors = [self.layers, self.kv_heads, self.head_size, self.page_tokens];
        factors.into_iter().try_fold(2 * self.element.size(), usize::checked_mul)
    }
}

/// Where things lie. A page is `[layer][keys, values][token][head][number]`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub shape: KvShape,
    /// The bytes of one token's keys in one layer.
    pub row: usize,
    pub page: usize,
}

impl Layout {
    pub fn new(shape: KvShape, transfer_unit: usize) -> Result<Self, KvError> {
        let refuse = |reason: String| Err(KvError::Shape { shape, reason });
        let Some(page) = shape.page_bytes().filter(|_| shape.layers <= MAX_LAYERS) else {
            return refuse("it is too large".into());
        };
        if page == 0 || shape.window == Some(0) {
            return refuse("each of its sizes must be at least 1".into());
        }
        let row = shape.kv_heads * shape.head_size * shape.element.size();
        if !row.is_multiple_of(transfer_unit) {
            return refuse(format!(
                "a token's keys take {row} bytes, and this device moves multiples of {transfer_unit}"
            ));
        }
        Ok(Self { shape, row, page })
    }

    /// Of the keys and of the values, in their page.
    pub fn offsets(&self, layer: usize, position: usize) -> [usize; 2] {
        let tokens = self.shape.page_tokens;
        [0, 1].map(|half| ((2 * layer + half) * tokens + position % tokens) * self.row)
    }

    pub fn page_of(&self, position: usize) -> usize {
        position / self.shape.page_tokens
    }

    /// Cuts `positions` at the pages' ends, and gives each part with the number of its page.
    pub fn split(
        &self,
        Range { start, end }: Range<usize>,
    ) -> impl ExactSizeIterator<Item = (usize, Range<usize>)> + use<> {
        let tokens = self.shape.page_tokens;
        let pages = if start < end { start / tokens..end.div_ceil(tokens) } else { 0..0 };
        pages.map(move |page| (page, start.max(page * tokens)..end.min((page + 1) * tokens)))
    }
}
