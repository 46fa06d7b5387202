use std::ops::Range;

use candle_core::{Error, Result, Tensor, Var, bail};
use millpond::KvError;

use crate::kernel::Sizes;
use crate::operation::{Call, CallOnCache, NoGradient};
use crate::{KvCache, check};

/// `softmax(q kᵀ × scale + mask) v`, without the matrix of scores.
///
/// Tensors are `(batch, heads, tokens, head size)`, in f32, f16 or bf16, with any strides. Keys and
/// values may have fewer heads than the queries: each then serves a group of adjacent ones. Sums are
/// in f32. A query that may see no key gets zeros.
#[derive(Clone, Debug)]
#[must_use]
pub struct Attention {
    is_causal: bool,
    window: Option<usize>,
    pub(crate) scale: Option<f32>,
    pub(crate) scratch: usize,
    mask: Option<Tensor>,
}

impl Attention {
    /// Each query sees every key.
    pub fn full() -> Self {
        Self { is_causal: false, window: None, scale: None, scratch: 64 << 20, mask: None }
    }

    /// The queries are the last tokens, and each sees the keys up to its own.
    pub fn causal() -> Self {
        Self { is_causal: true, ..Self::full() }
    }

    /// Adds `mask` to the scores. It broadcasts to `(batch, heads, queries, keys)`, and hides a key
    /// with negative infinity. With a cache, its keys are all positions of the longest sequence.
    pub fn with_mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// A query sees no further back than this many tokens, its own included. A cache's window applies
    /// without this.
    pub fn with_window(self, tokens: usize) -> Self {
        Self { window: Some(tokens), ..self }
    }

    /// The default is one over the root of the head size.
    pub fn with_scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// The most bytes that a call takes beside its result. The default is 64 MiB. A thread needs a few
    /// hundred KiB at any length, and fewer threads run if the budget has no room for all.
    pub fn with_scratch(self, bytes: usize) -> Self {
        Self { scratch: bytes, ..self }
    }

    /// Attends to tensors. The values may have another head size than the keys.
    pub fn forward(&self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let dtype = queries.dtype();
        let query_dims = check::heads_of("the queries", queries, dtype)?;
        let [batch, kv_heads, len, key_size] = check::heads_of("the keys", keys, dtype)?;
        let [shared @ .., value_size] = check::heads_of("the values", values, dtype)?;
        if shared != [batch, kv_heads, len] {
            bail!("the keys have the shape {:?}, and the values {:?}", keys.dims(), values.dims());
        }
        let sizes = sizes_of(query_dims, [batch, kv_heads, key_size, value_size])?;
        self.check_length(&sizes, len)?;
        let call = Call { attention: self, sizes, mask: self.broadcast_mask(&sizes, len)? };
        let output = queries.apply_op3_no_bwd(keys, values, &call)?;
        self.refusing_gradients(output, &[queries, keys, values])
    }

    /// Attends to a layer of the cache, in place. Append the queries' own keys and values first.
    pub fn forward_cached(
        &self,
        queries: &Tensor,
        cache: &KvCache,
        layer: usize,
    ) -> Result<Tensor> {
        let (shape, batch) = (cache.shape(), cache.sequences().len());
        let query_dims = check::heads_of("the queries", queries, cache.dtype())?;
        let sizes =
            sizes_of(query_dims, [batch, shape.kv_heads, shape.head_size, shape.head_size])?;
        let window = self.window.into_iter().chain(shape.window).min();
        let (attention, mut longest) = (&Self { window, ..self.clone() }, 0);
        for sequence in cache.sequences() {
            let held = sequence.positions(layer).map_err(Error::wrap)?;
            attention.check_length(&sizes, held.end)?;
            let needed = attention.seen_by(0, sizes.queries, held.end).start..held.end;
            if needed.start < held.start {
                return Err(Error::wrap(KvError::NotHeld { needed, held }));
            }
            longest = longest.max(held.end);
        }
        let call = Call { attention, sizes, mask: self.broadcast_mask(&sizes, longest)? };
        let output = queries.apply_op1_no_bwd(&CallOnCache { call, cache, layer })?;
        // It stands for the cache's inputs, which must not be kept alive.
        let stand_in =
            cache.owes_gradients.then(|| Var::new(0f32, queries.device())).transpose()?;
        self.refusing_gradients(
            output,
            &Vec::from_iter([queries].into_iter().chain(stand_in.as_deref())),
        )
    }

    /// The positions that one of the `queries` sees among `len` keys, before the mask.
    pub(crate) fn seen_by(&self, query: usize, queries: usize, len: usize) -> Range<usize> {
        let after = (len + query + 1).saturating_sub(queries);
        let start = self.window.map_or(0, |window| after.saturating_sub(window));
        start..if self.is_causal { after } else { len }
    }

    fn check_length(&self, &Sizes { queries, .. }: &Sizes, len: usize) -> Result<()> {
        if self.window == Some(0) {
            bail!("the window must be at least 1 token");
        }
        let are_last_tokens = self.is_causal || self.window.is_some();
        if queries > len && (are_last_tokens || len == 0) {
            bail!(
                "there are {queries} queries and only {len} keys. Append the queries' own keys first"
            );
        }
        Ok(())
    }

    fn broadcast_mask(&self, sizes: &Sizes, len: usize) -> Result<Option<Tensor>> {
        let Some(mask) = &self.mask else { return Ok(None) };
        check::floats_on_cpu("the mask's numbers, which are added to the scores,", mask)?;
        let dims = [sizes.batch, sizes.heads, sizes.queries, len];
        mask.broadcast_as(&dims).map(Some).or_else(|_| {
            bail!(
                "the mask has the shape {:?}, which does not broadcast to {dims:?}: (batch, heads, \
                 queries, keys)",
                mask.dims()
            )
        })
    }

    /// Without this, training would run, and silently not learn.
    fn refusing_gradients(&self, output: Tensor, inputs: &[&Tensor]) -> Result<Tensor> {
        let mut tracked = inputs.iter().copied().chain(&self.mask).filter(|input| input.track_op());
        tracked.try_fold(output, |output, input| output.apply_op2(input, NoGradient))
    }
}

fn sizes_of(query_dims: [usize; 4], past: [usize; 4]) -> Result<Sizes> {
    let [_, heads, queries, _] = query_dims;
    let [batch, kv_heads, key_size, value_size] = past;
    if query_dims != [batch, heads, queries, key_size] || !heads.is_multiple_of(kv_heads) {
        bail!(
            "the queries have the shape {query_dims:?}, and these keys need (batch {batch}, a \
             multiple of {kv_heads} heads, tokens, head size {key_size})"
        );
    }
    Ok(Sizes { batch, heads, kv_heads, queries, key_size, value_size })
}
