//! Attention of a whole sequence to itself. The mask is `causal`, the same as an `additive` tensor, or
//! a `dense` tensor that hides nothing, so that no tile can be skipped.

use anyhow::{Result, bail};
use candle_core::{DType, Device};
use candle_nn::attention::{AttnMask, flash_attn};
use candle_transformers::utils::{build_additive_causal_mask, repeat_kv};
use millpond_candle::Attention;

use crate::{Sizes, checksum, median_ms, pattern, status_mib};

pub fn run(mask: &str, contender: &str, dtype: DType, sizes: Sizes) -> Result<()> {
    let Sizes { heads, kv_heads, size, tokens } = sizes;
    let input = |heads, seed| pattern([1, heads, tokens, size], seed, dtype);
    let (q, k, v) = (input(heads, 1)?, input(kv_heads, 2)?, input(kv_heads, 3)?);
    let mask = match mask {
        "causal" if contender != "unfused" => None,
        "causal" | "additive" => {
            Some(build_additive_causal_mask(tokens, 0, None, &Device::Cpu, dtype)?)
        }
        "dense" => Some(pattern([1, 1, tokens, tokens], 4, dtype)?),
        _ => bail!("unknown case {mask}"),
    };
    let scale = (size as f32).sqrt().recip();
    let [flash_q, flash_k, flash_v] =
        [&q, &k, &v].map(|tensor| tensor.transpose(1, 2)?.contiguous());
    let (flash_q, flash_k, flash_v) = (flash_q?, flash_k?, flash_v?);
    let flash = if dtype == DType::F32 { flash_attn::<f32> } else { flash_attn::<half::bf16> };
    let attend = || match (contender, &mask) {
        ("millpond", None) => Attention::causal().forward(&q, &k, &v),
        ("millpond", Some(mask)) => Attention::full().with_mask(mask).forward(&q, &k, &v),
        ("flash", _) => {
            let mask = mask.clone().map_or(AttnMask::causal(), AttnMask::Mask);
            flash(&flash_q, &flash_k, &flash_v, scale, mask, None, None)
        }
        ("unfused", Some(mask)) => {
            let [k, v] = [&k, &v].map(|tensor| repeat_kv(tensor.clone(), heads / kv_heads));
            let mut scores = (q.matmul(&k?.t()?)? * f64::from(scale))?;
            scores = scores.broadcast_add(mask)?;
            candle_nn::ops::softmax_last_dim(&scores)?.matmul(&v?)
        }
        _ => candle_core::bail!("unknown contender {contender}"),
    };

    std::fs::write("/proc/self/clear_refs", "5")?;
    let (before, mut output) = (status_mib("VmRSS")?, None);
    let ms = median_ms(200, || {
        output = None;
        output = Some(attend()?);
        Ok(())
    })?;
    let output = output.expect("it ran once");
    let result = (output.elem_count() * output.dtype().size_in_bytes()) as f64 / 1048576.0;
    let scratch = (status_mib("VmHWM")? - before - result).max(0.0);
    println!("ms={ms} scratch_mib={scratch} checksum={}", checksum(&output)?);
    Ok(())
}
