//! Each set of instructions that this processor has, against the best, which `tests/` checks.

use fearless_simd::{Level, Simd, dispatch};

use super::vectors::{splat, weight};
use super::*;
use crate::numbers::Numbers;

fn levels() -> Vec<Level> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let lesser = [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2)];
    #[cfg(not(target_arch = "x86_64"))]
    let lesser = [None];
    [best, Level::baseline()].into_iter().chain(lesser.into_iter().flatten()).collect()
}

#[test]
fn all_instruction_sets_agree() {
    let numbers = Vec::from_iter((0..200_000).map(|at| (at as f32 * 0.37).sin()));
    for (queries, size) in [(1, 64), (1, 7), (2, 80), (7, 33), (20, 64), (150, 21)] {
        let view = |start, tokens| View {
            numbers: Numbers::F32(&numbers),
            start,
            strides: [0, tokens * size, size, 1],
        };
        let attend = |level| {
            let sizes = Sizes {
                batch: 1,
                heads: 4,
                kv_heads: 2,
                queries,
                key_size: size,
                value_size: size,
            };
            let past = Past::Tensors { keys: view(5, 300), values: view(9, 300), len: 300 };
            let (attention, mask) = (&Attention::causal().with_window(200), Some(view(1, 1)));
            let job = Job { attention, sizes, queries: view(0, queries), past, mask, level };
            job.run(|number| number).unwrap()
        };
        let best = attend(Level::new());
        for level in levels() {
            let agrees = attend(level).iter().zip(&best).all(|(a, b)| (a - b).abs() < 1e-5);
            assert!(agrees, "{level:?}, {queries} queries of {size}");
        }
    }
}

#[test]
fn weights_are_exponentials_to_a_few_units_in_the_last_place() {
    #[inline(always)]
    fn of<S: Simd>(simd: S, score: f32, most: f32) -> f32 {
        weight(simd, splat(simd, score), splat(simd, most))[0]
    }
    for level in levels() {
        let weight = |score, most| dispatch!(level, simd => of(simd, score, most));
        for score in (0..60_000).map(|step| step as f32 / -1000.0) {
            assert!((weight(score, 0.0) / score.exp() - 1.0).abs() < 5e-7, "{level:?}: {score}");
        }
        let hidden = f32::NEG_INFINITY;
        assert_eq!([weight(hidden, 0.0), weight(hidden, hidden), weight(f32::MIN, 1e30)], [0.0; 3]);
        assert_eq!(weight(f32::MIN, f32::MIN), 1.0);
        assert!(weight(f32::NAN, 0.0).is_nan());
    }
}
