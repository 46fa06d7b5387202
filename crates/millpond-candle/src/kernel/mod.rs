//! Attention by tiles, with a running softmax. Many queries lie across the lanes of a vector (`wide`).
//! A few would leave most lanes empty, so there a head's numbers do (`narrow`).

mod narrow;
#[cfg(test)]
mod tests;
mod vectors;
mod wide;
mod workers;

use std::ops::Range;

use candle_core::Result;
use fearless_simd::{Level, Simd};

use crate::Attention;
use crate::numbers::View;
use crate::past::Past;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub batch: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub queries: usize,
    pub key_size: usize,
    pub value_size: usize,
}

impl Sizes {
    /// A row is one query of one head. Those of a KV head are adjacent in the result.
    fn rows_of_kv_head(&self) -> usize {
        self.heads / self.kv_heads * self.queries
    }
}

pub struct Job<'a> {
    pub attention: &'a Attention,
    pub sizes: Sizes,
    pub queries: View<'a>,
    pub past: Past<'a>,
    pub mask: Option<View<'a>>,
    pub level: Level,
}

impl Job<'_> {
    pub fn run<T: Copy + Send>(&self, round: impl Fn(f32) -> T + Sync) -> Result<Vec<T>> {
        let Sizes { batch, heads, queries, value_size, .. } = self.sizes;
        let mut output = vec![round(0.0); batch * heads * queries * value_size];
        if queries >= 16 || self.sizes.rows_of_kv_head() >= 48 {
            wide::attend(self, &mut output, round)?;
        } else if !output.is_empty() {
            narrow::attend(self, &mut output, round)?;
        }
        Ok(output)
    }

    /// Fills `into` with a row's query, scaled.
    #[inline(always)]
    fn load_query(&self, simd: impl Simd, sequence: usize, row: usize, into: &mut [f32]) {
        let Sizes { queries, key_size, .. } = self.sizes;
        let scale = self.attention.scale.unwrap_or_else(|| (key_size as f32).sqrt().recip());
        self.queries
            .at([sequence, row / queries, row % queries, 0])
            .widen(simd, &mut into[..key_size]);
        into[..key_size].iter_mut().for_each(|number| *number *= scale);
    }

    fn seen_by(&self, row: usize, len: usize) -> Range<usize> {
        self.attention.seen_by(row % self.sizes.queries, self.sizes.queries, len)
    }

    /// Fills `into` with what is added to a row's scores from `position` on: the mask's numbers, and
    /// negative infinity outside `seen`.
    #[inline(always)]
    fn load_bias(
        &self,
        simd: impl Simd,
        [sequence, row, position]: [usize; 3],
        seen: &Range<usize>,
        into: &mut [f32],
    ) {
        let queries = self.sizes.queries;
        match self.mask {
            Some(mask) => {
                mask.at([sequence, row / queries, row % queries, position]).widen(simd, into)
            }
            None => into.fill(0.0),
        }
        let [start, end] =
            [seen.start, seen.end].map(|at| at.saturating_sub(position).min(into.len()));
        into[..start].fill(f32::NEG_INFINITY);
        into[end..].fill(f32::NEG_INFINITY);
    }
}

/// What a row's weighted sums are multiplied by. It is zero for a row that saw nothing.
#[inline(always)]
fn share_of(total_weight: f32) -> f32 {
    if total_weight == 0.0 { 0.0 } else { total_weight.recip() }
}
