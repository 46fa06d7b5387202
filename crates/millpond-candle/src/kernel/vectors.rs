//! Arithmetic on whole vectors. All of it must be inlined into a `dispatch!`, which picks the
//! instructions; so must the closures that touch vectors, hence the plain loops.
#![allow(clippy::needless_range_loop, reason = "arrays indexed by constants stay in registers")]

use fearless_simd::prelude::*;

/// The lanes of the widest vector. Rows of scratch are padded to it.
pub const LANES: usize = 16;

pub type Vector<S> = <S as Simd>::f32s;

#[inline(always)]
pub fn splat<S: Simd>(simd: S, number: f32) -> Vector<S> {
    Vector::<S>::splat(simd, number)
}

#[inline(always)]
pub fn load<S: Simd, const N: usize>(simd: S, from: &[f32]) -> [Vector<S>; N] {
    let (lanes, mut vectors) = (Vector::<S>::LEN, [splat(simd, 0.0); N]);
    let from = &from[..N * lanes];
    for at in 0..N {
        vectors[at] = Vector::<S>::from_slice(simd, &from[at * lanes..][..lanes]);
    }
    vectors
}

#[inline(always)]
pub fn store<S: Simd, const N: usize>(vectors: [Vector<S>; N], into: &mut [f32]) {
    let lanes = Vector::<S>::LEN;
    let into = &mut into[..N * lanes];
    for at in 0..N {
        vectors[at].store_slice(&mut into[at * lanes..][..lanes]);
    }
}

/// Whether 16 sums and their factors fit in registers: on AVX-512 and on AArch64.
#[inline(always)]
pub fn has_32_registers<S: Simd>() -> bool {
    Vector::<S>::LEN == 16 || cfg!(target_arch = "aarch64")
}

/// Adds the outer product of a column and a row to `sums`.
#[inline(always)]
pub fn add_product<S: Simd, const ROWS: usize, const N: usize>(
    simd: S,
    sums: &mut [[Vector<S>; N]; ROWS],
    column: [f32; ROWS],
    row: &[f32],
) {
    let row = load::<S, N>(simd, row);
    for r in 0..ROWS {
        let factor = splat(simd, column[r]);
        for n in 0..N {
            sums[r][n] = factor.mul_add(row[n], sums[r][n]);
        }
    }
}

/// `exp(score - most)`, where `most` is the highest score, or negative infinity if all are.
#[inline(always)]
pub fn weight<S: Simd>(simd: S, score: Vector<S>, most: Vector<S>) -> Vector<S> {
    /// Weights below this count as zero, since subnormal products are very slow.
    const LEAST: f32 = -64.0;
    /// Adding it leaves an integer in the low bits, with an exponent's bias.
    const ROUNDER: f32 = (3 << 22 | 127) as f32;
    /// ln 2 in two parts, of which the first multiplies exactly.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let x = score - most.max(splat(simd, f32::MIN));
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let halvings = splat(simd, ROUNDER) - rounded;
    let rest = halvings.mul_add(LN_2[1], halvings.mul_add(LN_2[0], x));
    let mut power = splat(simd, 1.0 / 720.0);
    for coefficient in TAYLOR {
        power = power.mul_add(rest, coefficient);
    }
    let result = power * Vector::<S>::from_bits(rounded.to_bits() << 23);
    x.simd_lt(LEAST).select(splat(simd, 0.0), result)
}

/// Lane `n` of the result is the sum of the lanes of `vectors[n]`.
#[inline(always)]
pub fn sum_each<S: Simd>(mut vectors: [Vector<S>; LANES]) -> Vector<S> {
    let lanes = Vector::<S>::LEN;
    for round in 1..lanes.ilog2() + 1 {
        for at in 0..lanes >> round {
            let (even, odd) = vectors[2 * at].deinterleave(vectors[2 * at + 1]);
            vectors[at] = even + odd;
        }
    }
    vectors[0]
}

/// Each matrix comes with its stride, and has room for whole vectors in both directions.
#[inline(always)]
pub fn transpose<S: Simd>(
    simd: S,
    (from, from_stride): (&[f32], usize),
    [rows, columns]: [usize; 2],
    (into, into_stride): (&mut [f32], usize),
) {
    let lanes = Vector::<S>::LEN;
    for row in (0..rows).step_by(lanes) {
        for column in (0..columns).step_by(lanes) {
            let mut square = [splat(simd, 0.0); LANES];
            for at in 0..lanes {
                [square[at]] = load(simd, &from[(row + at) * from_stride + column..]);
            }
            for _ in 0..lanes.ilog2() {
                let before = square;
                for at in 0..lanes / 2 {
                    (square[2 * at], square[2 * at + 1]) =
                        before[at].interleave(before[at + lanes / 2]);
                }
            }
            for at in 0..lanes {
                store::<S, 1>([square[at]], &mut into[(column + at) * into_stride + row..]);
            }
        }
    }
}
