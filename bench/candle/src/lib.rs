//! Two candle programs, which report as `bench/programs/report.py` does.

use std::io::Read;
use std::time::Instant;

use candle_core::{D, Device, Result, Tensor, bail};

pub fn main() -> Result<()> {
    let started = Instant::now();
    let checksum = match std::env::args().nth(1).as_deref() {
        Some("attention") => attention()?,
        Some("decoder") => decoder()?,
        _ => bail!("expected `attention` or `decoder`"),
    };
    println!("loop_s={:.3} checksum={checksum:.5e}", started.elapsed().as_secs_f64());
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

/// candle cannot seed its generator on the CPU.
fn pattern(shape: &[usize], seed: usize) -> Result<Tensor> {
    let values =
        (0..shape.iter().product()).map(|i: usize| ((i * 31 + seed * 17) % 97) as f32 / 97.0 - 0.5);
    Tensor::from_vec(values.collect(), shape, &Device::Cpu)
}

fn attend(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
    let mut scores = (q.matmul(&k.t()?)? * 0.125)?;
    if let Some(mask) = mask {
        scores = scores.broadcast_add(mask)?;
    }
    let weights = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?.matmul(v)
}

/// Unfused, masked attention over sequences of changing length.
fn attention() -> Result<f32> {
    let mut checksum = 0.0;
    for length in [900, 1500, 640, 1900, 1200, 1700, 800, 1400] {
        let [q, k, v] = [1, 2, 3].map(|seed| pattern(&[12, length, 64], seed));
        let mask = pattern(&[length, length], 4)?;
        checksum += attend(&q?, &k?, &v?, Some(&mask))?.abs()?.sum_all()?.to_scalar::<f32>()?;
    }
    Ok(checksum)
}

/// A decoder that concatenates its KV cache for each token, and repeats it for grouped heads.
fn decoder() -> Result<f32> {
    const LAYERS: usize = 12;
    const KV_HEADS: usize = 3;
    const GROUP: usize = 3;
    let prompt = |seed| pattern(&[KV_HEADS, 2000, 64], seed);
    let mut cache = (0..LAYERS)
        .map(|layer| Ok([prompt(layer)?, prompt(layer + 1)?]))
        .collect::<Result<Vec<_>>>()?;
    let mut checksum = 0.0;
    for token in 0..160 {
        let mut state = pattern(&[KV_HEADS * GROUP, 1, 64], token)?;
        for layer in &mut cache {
            let [k, v] = layer.each_mut().map(|past| {
                *past = Tensor::cat(&[&*past, &state.narrow(0, 0, KV_HEADS)?], 1)?;
                Tensor::cat(&[&*past; GROUP], 0)
            });
            state = (attend(&state, &k?, &v?, None)? + &state)?;
        }
        checksum += state.abs()?.sum_all()?.to_scalar::<f32>()?;
    }
    Ok(checksum)
}
