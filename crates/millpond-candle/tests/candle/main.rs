//! The cache and the attention from outside, against candle's own operations.

mod attention;
mod cache;
mod mistakes;

use candle_core::{D, DType, Device, Tensor};
use millpond_candle::{Attention, Element, KvCache, KvShape, element_of};

const HIDDEN: f64 = f64::NEG_INFINITY;

/// Between -2 and 2. candle cannot seed its generator on the CPU.
fn pattern(dims: &[usize], seed: usize, dtype: DType) -> Tensor {
    let numbers = (0..dims.iter().product()).map(|at| ((at * 31 + seed) as f64 * 1.7).sin() * 2.0);
    Tensor::from_vec(numbers.collect(), dims, &Device::Cpu).unwrap().to_dtype(dtype).unwrap()
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

/// The mask that shows a query the keys for which `sees(how far back)`.
fn band(queries: usize, keys: usize, sees: impl Fn(isize) -> bool) -> Tensor {
    let back = |at: usize| (keys + at / keys) as isize - (queries + at % keys) as isize;
    let numbers = (0..queries * keys).map(|at| if sees(back(at)) { 0.0 } else { HIDDEN });
    Tensor::from_vec(numbers.collect(), (queries, keys), &Device::Cpu).unwrap()
}

/// In f64, with zeros for a query that sees nothing.
fn unfused(
    [q, k, v]: [&Tensor; 3],
    mask: &Tensor,
    scale: Option<f64>,
) -> candle_core::Result<Tensor> {
    let (_, heads, _, size) = q.dims4()?;
    let group = (heads / k.dim(1)?) as u32;
    let of_head = Tensor::from_iter((0..heads as u32).map(|head| head / group), &Device::Cpu)?;
    let exact = |tensor: &Tensor| tensor.to_dtype(DType::F64)?.contiguous();
    let [k, v] = [k, v].map(|tensor| exact(tensor)?.index_select(&of_head, 1));
    let scores = (exact(q)?.matmul(&k?.t()?)? * scale.unwrap_or((size as f64).powf(-0.5)))?;
    let scores = scores.broadcast_add(&exact(mask)?)?;
    let weights =
        scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?.maximum(f64::MIN)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?.maximum(1e-300)?)?.matmul(&v?)
}

/// Within the rounding of a result of up to 2.
#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    let most = match found.dtype() {
        DType::BF16 => 8e-3,
        DType::F16 => 1e-3,
        _ => 3e-5,
    };
    assert_eq!(found.dims(), expected.dims());
    for (at, (found, expected)) in numbers(found).into_iter().zip(numbers(expected)).enumerate() {
        assert!((found - expected).abs() <= most, "number {at} is {found}, not {expected}");
    }
}

fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(5);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

fn dtypes() -> impl proptest::strategy::Strategy<Value = DType> {
    proptest::sample::select(&[DType::F32, DType::F16, DType::BF16][..])
}
