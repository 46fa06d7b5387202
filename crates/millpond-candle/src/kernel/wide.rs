//! Many queries, as in a prompt. A task takes some rows of one KV head past all their keys. Each row
//! has a lane, so the softmax needs no sum across lanes.
#![allow(clippy::needless_range_loop, reason = "arrays indexed by constants stay in registers")]

use std::ops::Range;

use candle_core::Result;
use fearless_simd::{dispatch, prelude::*};

use super::vectors::{
    LANES, Vector, add_product, has_32_registers, load, splat, store, transpose, weight,
};
use super::workers::{self, Arrays};
use super::{Job, Sizes, share_of};

const ROWS: usize = 64;
const KEYS: usize = 128;
/// Keys, or numbers of a value, whose sums are in registers together.
const BLOCK: usize = 4;

struct Task {
    sequence: usize,
    kv_head: usize,
    rows: Range<usize>,
}

/// The arrays that have a lane for each row are `[_][ROWS]`.
struct Scratch<'a> {
    key_stride: usize,
    value_stride: usize,
    /// `[row][_]`: whatever is on its way to or from the lanes.
    by_row: &'a mut [f32],
    keys: &'a mut [f32],
    values: &'a mut [f32],
    queries: &'a mut [f32],
    scores: &'a mut [f32],
    sums: &'a mut [f32],
    most: &'a mut [f32],
    total: &'a mut [f32],
}

fn strides(sizes: &Sizes) -> [usize; 2] {
    [sizes.key_size, sizes.value_size].map(|size| size.next_multiple_of(LANES))
}

pub fn attend<T: Send>(job: &Job, output: &mut [T], round: impl Fn(f32) -> T + Sync) -> Result<()> {
    let Sizes { kv_heads, value_size, .. } = job.sizes;
    let ([key_stride, value_stride], rows) = (strides(&job.sizes), job.sizes.rows_of_kv_head());
    let by_row = ROWS * KEYS.max(key_stride).max(value_stride);
    let [keys, values] = [key_stride, value_stride].map(|stride| KEYS * stride);
    let [queries, scores, sums] = [key_stride, KEYS, value_stride].map(|len| len * ROWS);
    let lengths = [by_row, keys, values, queries, scores, sums, ROWS, ROWS];
    let longest = (0..job.sizes.batch).map(|sequence| job.past.len(sequence)).max().unwrap_or(0);
    let work = output.len().saturating_mul(longest);
    let workers = workers::count(job.attention.scratch, Arrays::bytes(lengths), work)?;

    // The last queries of a causal head take longest, and should not be left until the end.
    let tasks = output.chunks_mut(rows * value_size).enumerate().flat_map(|(index, output)| {
        output.chunks_mut(ROWS * value_size).enumerate().rev().map(move |(tile, output)| {
            let first = index % kv_heads * rows + tile * ROWS;
            let rows = first..first + output.len() / value_size;
            (Task { sequence: index / kv_heads, kv_head: index % kv_heads, rows }, output)
        })
    });
    workers::share(workers, lengths, tasks, |arrays, (task, output)| {
        let [by_row, keys, values, queries, scores, sums, most, total] = arrays.all();
        let scratch = &mut Scratch {
            key_stride,
            value_stride,
            by_row,
            keys,
            values,
            queries,
            scores,
            sums,
            most,
            total,
        };
        perform_on_this_processor(job, &task, scratch);
        for (row, output) in output.chunks_exact_mut(value_size).enumerate() {
            let (share, sums) =
                (share_of(scratch.total[row]), &scratch.by_row[row * value_stride..]);
            output.iter_mut().zip(sums).for_each(|(output, sum)| *output = round(sum * share));
        }
    });
    Ok(())
}

/// Not generic, so that it is compiled once, here.
fn perform_on_this_processor(job: &Job, task: &Task, scratch: &mut Scratch) {
    dispatch!(job.level, simd => perform(simd, job, task, scratch));
}

/// Leaves the weighted sums in `by_row`.
#[inline(always)]
fn perform<S: Simd>(simd: S, job: &Job, task: &Task, scratch: &mut Scratch) {
    let (Sizes { key_size, value_size, .. }, count) = (job.sizes, task.rows.len());
    let Scratch { key_stride, value_stride, .. } = *scratch;
    scratch.by_row[count * key_stride..ROWS * key_stride].fill(0.0);
    for (row, into) in task.rows.clone().zip(scratch.by_row.chunks_exact_mut(key_stride)) {
        job.load_query(simd, task.sequence, row, into);
    }
    transpose(simd, (scratch.by_row, key_stride), [ROWS, key_size], (scratch.queries, ROWS));
    scratch.sums.fill(0.0);
    scratch.total.fill(0.0);
    scratch.most.fill(f32::NEG_INFINITY);

    let len = job.past.len(task.sequence);
    let seen: [_; ROWS] = std::array::from_fn(|at| job.seen_by(task.rows.start + at, len));
    let seen = &seen[..count];
    let (mut by_any, mut by_all) = (seen[0].clone(), seen[0].clone());
    for seen in seen {
        by_any = by_any.start.min(seen.start)..by_any.end.max(seen.end);
        by_all = by_all.start.max(seen.start)..by_all.end.min(seen.end);
    }

    for start in by_any.clone().step_by(KEYS) {
        let tile = start..by_any.end.min(start + KEYS);
        let mut is_biased = job.mask.is_some() || start < by_all.start || tile.end > by_all.end;
        if is_biased {
            let (mut is_hidden, mut is_zero) = (true, true);
            for (at, bias) in scratch.by_row.chunks_exact_mut(KEYS).take(count).enumerate() {
                let bias = &mut bias[..tile.len()];
                job.load_bias(simd, [task.sequence, task.rows.start + at, start], &seen[at], bias);
                for &number in &*bias {
                    is_hidden &= number == f32::NEG_INFINITY;
                    is_zero &= number == 0.0;
                }
            }
            if is_hidden {
                continue;
            }
            is_biased = !is_zero;
        }
        if is_biased {
            scratch.by_row[count * KEYS..ROWS * KEYS].fill(0.0);
            transpose(simd, (scratch.by_row, KEYS), [ROWS, tile.len()], (scratch.scores, ROWS));
        }
        for run in job.past.runs(task.sequence, tile.clone(), KEYS) {
            let (at, tokens) = (run.positions.start - start, run.positions.len());
            let [keys, values] = [run.keys, run.values].map(|all| all.at([0, task.kv_head, 0, 0]));
            keys.widen_tokens(
                simd,
                [tokens, key_size],
                &mut scratch.keys[at * key_stride..],
                key_stride,
            );
            let into = &mut scratch.values[at * value_stride..];
            values.widen_tokens(simd, [tokens, value_size], into, value_stride);
        }
        if has_32_registers::<S>() && count > 2 * Vector::<S>::LEN {
            add_tile::<S, 4>(simd, &job.sizes, scratch, [count, tile.len()], is_biased);
        } else {
            add_tile::<S, 2>(simd, &job.sizes, scratch, [count, tile.len()], is_biased);
        }
    }
    transpose(simd, (scratch.sums, ROWS), [value_size, count], (scratch.by_row, value_stride));
}

/// Takes `N` vectors of rows at a time. With `is_biased`, the scores begin as their biases.
#[inline(always)]
fn add_tile<S: Simd, const N: usize>(
    simd: S,
    sizes: &Sizes,
    scratch: &mut Scratch,
    [rows, keys]: [usize; 2],
    is_biased: bool,
) {
    let (zero, width) = (splat(simd, 0.0), N * Vector::<S>::LEN);
    for lane in (0..rows.div_ceil(width)).map(|panel| panel * width % ROWS) {
        for first in (0..keys).step_by(BLOCK) {
            let mut sums = [[zero; N]; BLOCK];
            let key = |at| &scratch.keys[(first + at) * scratch.key_stride..][..sizes.key_size];
            let [a, b, c, d] = [key(0), key(1), key(2), key(3)];
            let columns = a.iter().zip(b).zip(c).zip(d);
            for ((((a, b), c), d), queries) in columns.zip(scratch.queries.chunks_exact(ROWS)) {
                add_product(simd, &mut sums, [*a, *b, *c, *d], &queries[lane..]);
            }
            for at in 0..BLOCK {
                let scores = &mut scratch.scores[(first + at) * ROWS + lane..];
                if is_biased {
                    let biases = load::<S, N>(simd, scores);
                    for n in 0..N {
                        sums[at][n] += biases[n];
                    }
                }
                store::<S, N>(sums[at], scores);
            }
        }

        let fading = softmax::<S, N>(simd, scratch, keys, lane);

        let weights = &scratch.scores[..keys * ROWS];
        for first in (0..sizes.value_size).step_by(BLOCK) {
            let mut sums = [[zero; N]; BLOCK];
            let values = scratch.values.chunks_exact(scratch.value_stride);
            for (value, weights) in values.zip(weights.chunks_exact(ROWS)) {
                let column = *value[first..].first_chunk().expect("values are padded");
                add_product(simd, &mut sums, column, &weights[lane..]);
            }
            for at in 0..BLOCK {
                let earlier = &mut scratch.sums[(first + at) * ROWS + lane..];
                let faded = load::<S, N>(simd, earlier);
                for n in 0..N {
                    sums[at][n] = faded[n].mul_add(fading[n], sums[at][n]);
                }
                store::<S, N>(sums[at], earlier);
            }
        }
    }
}

/// Turns the scores into weights, and returns the factor for the sums of earlier tiles.
#[inline(always)]
fn softmax<S: Simd, const N: usize>(
    simd: S,
    scratch: &mut Scratch,
    keys: usize,
    lane: usize,
) -> [Vector<S>; N] {
    let scores = &mut scratch.scores[..keys * ROWS];
    let mut fading = load::<S, N>(simd, &scratch.most[lane..]);
    let (mut most, mut total) = (fading, load::<S, N>(simd, &scratch.total[lane..]));
    for scores in scores.chunks_exact(ROWS) {
        let scores = load::<S, N>(simd, &scores[lane..]);
        for n in 0..N {
            most[n] = most[n].max(scores[n]);
        }
    }
    let mut added = [splat(simd, 0.0); N];
    for scores in scores.chunks_exact_mut(ROWS) {
        let mut weights = load::<S, N>(simd, &scores[lane..]);
        for n in 0..N {
            weights[n] = weight(simd, weights[n], most[n]);
            added[n] += weights[n];
        }
        store::<S, N>(weights, &mut scores[lane..]);
    }
    for n in 0..N {
        fading[n] = weight(simd, fading[n], most[n]);
        total[n] = total[n].mul_add(fading[n], added[n]);
    }
    store::<S, N>(most, &mut scratch.most[lane..]);
    store::<S, N>(total, &mut scratch.total[lane..]);
    fading
}
