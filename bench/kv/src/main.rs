//! Runs one contender on one case, and prints its figures as `name=value`. `bench/kv_cache.py` makes them
//! take turns. It is on the system's allocator, unless one is preloaded.

mod decode;
mod memory;
mod model;
mod prefill;

use std::time::Instant;

use anyhow::{Result, bail};
use candle_core::{DType, Device, Tensor};

/// candle cannot seed its generator on the CPU.
fn pattern(dims: [usize; 4], seed: u32, dtype: DType) -> Result<Tensor> {
    let count = dims.iter().product::<usize>() as u32;
    let numbers = (0..count).map(|at| {
        let mixed = (at ^ seed << 24).wrapping_mul(2_654_435_761);
        ((mixed ^ mixed >> 15).wrapping_mul(2_246_822_519) >> 8) as f32 / (1 << 22) as f32 - 2.0
    });
    Ok(Tensor::from_vec(numbers.collect(), &dims, &Device::Cpu)?.to_dtype(dtype)?)
}

/// The median of the calls that fit in two seconds, and of one at least.
fn median_ms(most: usize, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || times.len() < most && began.elapsed().as_secs() < 2 {
        let started = Instant::now();
        call()?;
        times.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// A line of `/proc/self/status`.
fn status_mib(name: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>()? / 1024.0)
}

fn checksum(tensor: &Tensor) -> Result<f32> {
    Ok(tensor.to_dtype(DType::F64)?.abs()?.mean_all()?.to_scalar::<f64>()? as f32)
}

/// `HEADS,KV_HEADS,HEAD_SIZE,TOKENS`.
#[derive(Clone, Copy)]
struct Sizes {
    heads: usize,
    kv_heads: usize,
    size: usize,
    tokens: usize,
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [case, contender, dtype, sizes] = &arguments[..] else {
        bail!("usage: kv CASE CONTENDER TYPE HEADS,KV_HEADS,HEAD_SIZE,TOKENS");
    };
    let sizes = sizes.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?;
    let [heads, kv_heads, size, tokens] = sizes[..] else { bail!("expected four sizes") };
    let (sizes, dtype) = (Sizes { heads, kv_heads, size, tokens }, dtype.parse()?);
    match case.as_str() {
        "decode" => decode::run(contender, dtype, sizes),
        "memory" => memory::run(dtype, sizes),
        "model" => model::run(contender, dtype, tokens),
        mask => prefill::run(mask, contender, dtype, sizes),
    }
}
