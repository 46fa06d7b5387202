//! A KV cache of a few MiB that comes with hundreds: the weights track gradients, so each
//! concatenation keeps all the earlier ones alive. Add `--millpond` to cure it.

use candle_core::{DType, Device, Result, Tensor, Var};
use millpond_candle::{KvCache, KvShape, element_of};

const HEADS: usize = 4;
const HEAD_SIZE: usize = 64;

fn main() -> Result<()> {
    let appends_in_place = std::env::args().any(|word| word == "--millpond");
    let weights = Var::ones((1, HEADS, 1, HEAD_SIZE), DType::F32, &Device::Cpu)?;
    let mut cache = KvCache::new(KvShape::new(1, HEADS, HEAD_SIZE, element_of(DType::F32)?))?;
    let mut past = weights.as_tensor().clone();
    for token in 0..1200 {
        let key = (weights.as_tensor() * f64::from(token))?;
        if appends_in_place {
            cache.append(0, &key, &key)?;
        } else {
            past = Tensor::cat(&[&past, &key], 2)?;
        }
        millpond::step();
        std::thread::sleep(std::time::Duration::from_millis(3));
    }
    println!("{} tokens", cache.len().max(past.dim(2)? - 1));
    Ok(())
}
