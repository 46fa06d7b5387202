//! Few queries, as in decoding, where memory sets the speed. A task takes all rows of a sequence past
//! a stretch of its keys, so that each page is read once. The stretches are then merged.
#![allow(clippy::needless_range_loop, reason = "arrays indexed by constants stay in registers")]

use std::ops::Range;

use candle_core::Result;
use fearless_simd::{dispatch, prelude::*};

use super::vectors::{
    LANES, Vector, add_product, has_32_registers, load, splat, store, sum_each, weight,
};
use super::workers::{self, Arrays};
use super::{Job, Sizes, share_of};
use crate::numbers::{Numbers, View};
use crate::past::Run;

/// Between two steps of the softmax.
const KEYS: usize = 128;
/// The last run's scores are stored as a whole vector.
const SCORE_STRIDE: usize = KEYS + LANES;
/// The stretches do not depend on the count of threads, so neither does the result.
const MOST_STRETCHES: usize = 64;
/// Numbers of keys and values in a stretch that is worth its merging.
const LEAST_STRETCH: usize = 1 << 16;

/// What each row has seen of a stretch: `[row][number]` of weighted sums, the highest score, and the
/// total weight.
type Tally = Arrays<3>;
/// The queries, the scores, a row of biases, and a run's keys or values as `f32`.
type Scratch = Arrays<4>;

pub fn attend<T>(job: &Job, output: &mut [T], round: impl Fn(f32) -> T) -> Result<()> {
    let Sizes { batch, heads, kv_heads, queries, key_size, value_size } = job.sizes;
    let [key_stride, value_stride] =
        [key_size, value_size].map(|size| size.next_multiple_of(LANES));
    let (rows, tile) = (heads * queries, LANES * key_stride.max(value_stride));
    let (scratch, tally) =
        ([rows * key_stride, rows * SCORE_STRIDE, KEYS, tile], [rows * value_stride, rows, rows]);
    let seen = |sequence| {
        let len = job.past.len(sequence);
        job.seen_by(0, len).start..len
    };
    let work = (0..batch).map(|sequence| seen(sequence).len() * rows * (key_size + value_size));
    let (budget, tally_bytes) = (job.attention.scratch, Tally::bytes(tally) + size_of::<Tally>());
    workers::count(budget, Scratch::bytes(scratch) + tally_bytes, 0)?;
    let for_tallies = (budget / 2).min(budget - Scratch::bytes(scratch));
    let at_once = (for_tallies / tally_bytes).clamp(1, MOST_STRETCHES);
    let workers =
        workers::count(budget - at_once * tally_bytes, Scratch::bytes(scratch), work.sum())?;

    let per_sequence = (at_once / batch).max(1);
    let least = LEAST_STRETCH.div_ceil(kv_heads * (key_size + value_size));
    let stretches = |sequence| {
        let Range { start, end } = seen(sequence);
        let len = (end - start).div_ceil(per_sequence).max(least).next_multiple_of(LANES);
        (start..end).step_by(len).map(move |start| (sequence, start..end.min(start + len)))
    };
    let (together, of_sequence) = (at_once / per_sequence, rows * value_size);
    for (wave, output) in output.chunks_mut(together * of_sequence).enumerate() {
        let sequences = wave * together..wave * together + output.len() / of_sequence;
        let mut tasks = Vec::from_iter(sequences.flat_map(stretches).map(|task| (task, None)));
        workers::share(workers, scratch, tasks.iter_mut(), |scratch, (task, result)| {
            perform_on_this_processor(job, task.clone(), scratch, result.insert(Tally::new(tally)));
        });
        let by_sequence = tasks.chunk_by_mut(|((one, _), _), ((other, _), _)| one == other);
        for (tasks, output) in by_sequence.zip(output.chunks_exact_mut(of_sequence)) {
            let tallies = tasks.iter_mut().filter_map(|(_, tally)| tally.as_mut());
            let [sums, _, total] = tallies.reduce(merge).expect("there are keys").all();
            let rows = output.chunks_exact_mut(value_size).zip(sums.chunks_exact(value_stride));
            for ((output, sums), share) in rows.zip(total.iter().copied().map(share_of)) {
                output.iter_mut().zip(sums).for_each(|(output, sum)| *output = round(sum * share));
            }
        }
    }
    Ok(())
}

fn merge<'a>(into: &'a mut Tally, from: &mut Tally) -> &'a mut Tally {
    let ([sums, most, total], [more_sums, more_most, more_total]) = (into.all(), from.all());
    let stride = sums.len() / most.len();
    for row in 0..most.len() {
        let highest = most[row].max(more_most[row]).max(f32::MIN);
        let [own, other] = [most[row], more_most[row]].map(|most| (most - highest).exp());
        (most[row], total[row]) = (highest, total[row] * own + more_total[row] * other);
        for (sum, more) in sums[row * stride..][..stride].iter_mut().zip(&more_sums[row * stride..])
        {
            *sum = *sum * own + more * other;
        }
    }
    into
}

/// Not generic, so that it is compiled once, here.
fn perform_on_this_processor(
    job: &Job,
    task: (usize, Range<usize>),
    scratch: &mut Scratch,
    tally: &mut Tally,
) {
    dispatch!(job.level, simd => perform(simd, job, task, scratch, tally));
}

/// Calls a function that takes a count of rows as a constant, for blocks that cover `$rows`.
macro_rules! in_blocks {
    ($rows:expr, $first:ident => $function:ident $arguments:tt) => {
        let (Range { start, end }, most) = ($rows, if has_32_registers::<S>() { 4 } else { 3 });
        for $first in (start..end).step_by(most) {
            match most.min(end - $first) {
                1 => $function::<S, 1> $arguments,
                2 => $function::<S, 2> $arguments,
                3 => $function::<S, 3> $arguments,
                _ => $function::<S, 4> $arguments,
            }
        }
    };
}

#[inline(always)]
fn perform<S: Simd>(
    simd: S,
    job: &Job,
    (sequence, stretch): (usize, Range<usize>),
    scratch: &mut Scratch,
    tally: &mut Tally,
) {
    let (Sizes { kv_heads, key_size, value_size, .. }, lanes) = (job.sizes, Vector::<S>::LEN);
    let ([queries, scores, bias, spare], [sums, most, total]) = (scratch.all(), tally.all());
    let [key_stride, value_stride] = [queries.len(), sums.len()].map(|len| len / most.len());
    let (len, group) = (job.past.len(sequence), job.sizes.rows_of_kv_head());
    for (row, into) in queries.chunks_exact_mut(key_stride).enumerate() {
        job.load_query(simd, sequence, row, into);
    }
    most.fill(f32::NEG_INFINITY);

    for start in stretch.clone().step_by(KEYS) {
        let tile = start..stretch.end.min(start + KEYS);
        let keys_at = |at| Ahead::of(job, sequence, at..stretch.end, |run| (run.keys, key_size));
        let values_at = |at| Ahead::of(job, sequence, at..tile.end, |run| (run.values, value_size));
        for run in job.past.runs(sequence, tile.clone(), lanes) {
            let (at, end) = (run.positions.start - start, run.positions.end);
            let next = if end < tile.end { keys_at(end) } else { values_at(start) };
            for head in 0..kv_heads {
                next.prefetch(head);
                let keys = Matrix::of(simd, run.keys, head, [run.positions.len(), key_size], spare);
                in_blocks!(head * group..(head + 1) * group, row => score(
                    simd, &queries[row * key_stride..], &keys, &mut scores[row * SCORE_STRIDE + at..]
                ));
            }
        }

        for (row, scores) in scores.chunks_exact_mut(SCORE_STRIDE).enumerate() {
            let seen = job.seen_by(row, len);
            if job.mask.is_some() || start < seen.start || tile.end > seen.end {
                let bias = &mut bias[..tile.len()];
                job.load_bias(simd, [sequence, row, start], &seen, bias);
                scores.iter_mut().zip(bias).for_each(|(score, bias)| *score += *bias);
            }
            let scores = &mut scores[..tile.len().next_multiple_of(lanes)];
            scores[tile.len()..].fill(f32::NEG_INFINITY);
            let fading = softmax(simd, scores, &mut most[row], &mut total[row]);
            sums[row * value_stride..][..value_stride].iter_mut().for_each(|sum| *sum *= fading);
        }

        for run in job.past.runs(sequence, tile.clone(), LANES) {
            let (at, end) = (run.positions.start - start, run.positions.end);
            let next = if end < tile.end { values_at(end) } else { keys_at(end) };
            for head in 0..kv_heads {
                next.prefetch(head);
                let values =
                    Matrix::of(simd, run.values, head, [run.positions.len(), value_size], spare);
                in_blocks!(head * group..(head + 1) * group, row => weigh(
                    simd, &scores[row * SCORE_STRIDE + at..], &values, &mut sums[row * value_stride..]
                ));
            }
        }
    }
}

/// The keys or values that are read next, with their count of tokens and their size.
struct Ahead<'a>(Option<(View<'a>, [usize; 2])>);

impl<'a> Ahead<'a> {
    #[inline(always)]
    fn of(
        job: &Job<'a>,
        sequence: usize,
        from: Range<usize>,
        half: impl Fn(&Run<'a>) -> (View<'a>, usize),
    ) -> Self {
        Self(job.past.runs(sequence, from, LANES).next().map(|run| {
            let (view, size) = half(&run);
            (view, [run.positions.len(), size])
        }))
    }

    #[inline(always)]
    fn prefetch(&self, head: usize) {
        if let Some((view, extent)) = self.0 {
            view.at([0, head, 0, 0]).prefetch(extent);
        }
    }
}

/// One head of a run, as `f32`, with zeros up to whole vectors.
struct Matrix<'a> {
    numbers: &'a [f32],
    tokens: usize,
    width: usize,
    stride: usize,
}

impl<'a> Matrix<'a> {
    #[inline(always)]
    fn of(
        simd: impl Simd,
        run: View<'a>,
        head: usize,
        [tokens, size]: [usize; 2],
        spare: &'a mut [f32],
    ) -> Self {
        let (view, width) = (run.at([0, head, 0, 0]), size.next_multiple_of(LANES));
        if let (Numbers::F32(numbers), [_, _, stride, 1]) = (view.numbers, view.strides)
            && size == width
        {
            return Self { numbers: &numbers[view.start..], tokens, width, stride };
        }
        if size < width {
            spare.fill(0.0);
        }
        view.widen_tokens(simd, [tokens, size], spare, width);
        Self { numbers: spare, tokens, width, stride: width }
    }

    #[inline(always)]
    fn token(&self, token: usize) -> &'a [f32] {
        &self.numbers[token * self.stride..][..self.width]
    }
}

/// Stores a vector of scores for each of `ROWS` queries.
#[inline(always)]
fn score<S: Simd, const ROWS: usize>(simd: S, queries: &[f32], keys: &Matrix, scores: &mut [f32]) {
    const BLOCK: usize = 4;
    let (zero, lanes) = (splat(simd, 0.0), Vector::<S>::LEN);
    let queries: [_; ROWS] = std::array::from_fn(|row| &queries[row * keys.width..][..keys.width]);
    let mut products = [[zero; LANES]; ROWS];
    for first in (0..keys.tokens.min(lanes)).step_by(BLOCK) {
        let block: [_; BLOCK] =
            std::array::from_fn(|at| keys.token((first + at).min(keys.tokens - 1)));
        let mut sums = [[zero; BLOCK]; ROWS];
        for number in (0..keys.width / lanes).map(|vector| vector * lanes) {
            for at in 0..BLOCK {
                let [key] = load(simd, &block[at][number..]);
                for row in 0..ROWS {
                    let [query] = load(simd, &queries[row][number..]);
                    sums[row][at] = key.mul_add(query, sums[row][at]);
                }
            }
        }
        for row in 0..ROWS {
            products[row][first..first + BLOCK].copy_from_slice(&sums[row]);
        }
    }
    for row in 0..ROWS {
        store::<S, 1>([sum_each::<S>(products[row])], &mut scores[row * SCORE_STRIDE..]);
    }
}

/// Turns a row's scores into weights, and returns the factor for its earlier sums.
#[inline(always)]
fn softmax<S: Simd>(simd: S, scores: &mut [f32], most: &mut f32, total: &mut f32) -> f32 {
    let (earlier, lanes) = (splat(simd, *most), Vector::<S>::LEN);
    let mut highest = earlier;
    for scores in scores.chunks_exact(lanes) {
        highest = highest.max(load::<S, 1>(simd, scores)[0]);
    }
    *most = highest.reduce_max();
    let (highest, mut added) = (splat(simd, *most), splat(simd, 0.0));
    for scores in scores.chunks_exact_mut(lanes) {
        let weights = weight(simd, load::<S, 1>(simd, scores)[0], highest);
        added += weights;
        weights.store_slice(scores);
    }
    let fading = weight(simd, earlier, highest)[0];
    *total = *total * fading + added.reduce_sum();
    fading
}

/// Adds the values to the sums of `ROWS` rows, by their weights.
#[inline(always)]
fn weigh<S: Simd, const ROWS: usize>(simd: S, weights: &[f32], values: &Matrix, sums: &mut [f32]) {
    let weights = std::array::from_fn(|row| &weights[row * SCORE_STRIDE..][..values.tokens]);
    let (lanes, mut number) = (Vector::<S>::LEN, 0);
    while number + 4 * lanes <= values.width {
        weigh_part::<S, ROWS, 4>(simd, weights, values, number, sums);
        number += 4 * lanes;
    }
    for number in (number..values.width).step_by(lanes) {
        weigh_part::<S, ROWS, 1>(simd, weights, values, number, sums);
    }
}

#[inline(always)]
fn weigh_part<S: Simd, const ROWS: usize, const N: usize>(
    simd: S,
    weights: [&[f32]; ROWS],
    values: &Matrix,
    number: usize,
    sums: &mut [f32],
) {
    let mut part = [[splat(simd, 0.0); N]; ROWS];
    for row in 0..ROWS {
        part[row] = load(simd, &sums[row * values.width + number..]);
    }
    for token in 0..values.tokens {
        let column = std::array::from_fn(|row| weights[row][token]);
        add_product(simd, &mut part, column, &values.token(token)[number..]);
    }
    for row in 0..ROWS {
        store::<S, N>(part[row], &mut sums[row * values.width + number..]);
    }
}
