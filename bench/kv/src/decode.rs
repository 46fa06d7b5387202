//! The cache and the attention of one token, in 30 layers.

use anyhow::{Result, bail};
use candle_core::{DType, Tensor};
use candle_nn::attention::{AttnMask, flash_attn};
use candle_nn::ops::softmax_last_dim;
use candle_transformers::utils::repeat_kv;
use millpond_candle::{Attention, KvCache, KvShape, element_of};

use crate::{Sizes, checksum, median_ms, pattern};

pub const LAYERS: usize = 30;
const STEPS: usize = 32;

fn unfused(q: &Tensor, k: &Tensor, v: &Tensor) -> candle_core::Result<Tensor> {
    softmax_last_dim(&(q.matmul(&k.t()?)? / (q.dim(3)? as f64).sqrt())?)?.matmul(v)
}

pub fn run(contender: &str, dtype: DType, sizes: Sizes) -> Result<()> {
    let Sizes { heads, kv_heads, size, tokens } = sizes;
    let (group, scale) = (heads / kv_heads, (size as f32).sqrt().recip());
    let past = |layer, half| pattern([1, kv_heads, tokens, size], 2 * layer as u32 + half, dtype);
    let q = &pattern([1, heads, 1, size], 100, dtype)?;
    let (k, v) = (&q.narrow(1, 0, kv_heads)?, &q.narrow(1, heads - kv_heads, kv_heads)?);

    let mut attend: Box<dyn FnMut(usize) -> candle_core::Result<Tensor>> = match contender {
        "millpond" => {
            let mut cache = KvCache::new(KvShape::new(LAYERS, kv_heads, size, element_of(dtype)?))?;
            for layer in 0..LAYERS {
                cache.append(layer, &past(layer, 0)?, &past(layer, 1)?)?;
            }
            Box::new(move |layer| {
                cache.append(layer, k, v)?;
                Attention::causal().forward_cached(q, &cache, layer)
            })
        }
        "concatenate" => {
            let layers = (0..LAYERS).map(|layer| Ok((past(layer, 0)?, past(layer, 1)?)));
            let mut layers = layers.collect::<Result<Vec<_>>>()?;
            Box::new(move |layer| {
                let (keys, values) = &mut layers[layer];
                (*keys, *values) = (Tensor::cat(&[keys, k], 2)?, Tensor::cat(&[values, v], 2)?);
                unfused(q, &repeat_kv(keys.clone(), group)?, &repeat_kv(values.clone(), group)?)
            })
        }
        "candle-nn" | "flash" => {
            let mut layers = Vec::new();
            for layer in 0..LAYERS {
                layers.push(candle_nn::kv_cache::KvCache::new(2, tokens + STEPS + 1));
                layers[layer].append(&past(layer, 0)?, &past(layer, 1)?)?;
            }
            Box::new(move |layer| {
                let (keys, values) = layers[layer].append(k, v)?;
                if contender == "candle-nn" {
                    return unfused(&q.reshape((1, kv_heads, group, size))?, &keys, &values);
                }
                let mask = AttnMask::causal_with_offset(keys.dim(2)? - 1);
                let [q, k, v] = [q, &keys, &values].map(|tensor| tensor.transpose(1, 2));
                flash_attn::<f32>(&q?, &k?, &v?, scale, mask, None, None)
            })
        }
        _ => bail!("unknown contender {contender}"),
    };
    let first = (0..LAYERS).map(|layer| checksum(&attend(layer)?)).sum::<Result<f32>>()?;
    let ms = median_ms(STEPS, || Ok((0..LAYERS).try_for_each(|layer| attend(layer).map(drop))?))?;
    println!("ms={ms} checksum={first}");
    Ok(())
}
