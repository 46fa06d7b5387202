//! SmolLM2 from end to end: a prompt, and then greedy tokens.

use std::time::Instant;

use anyhow::{Result, bail};
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use millpond_chat::{DEFAULT_MODEL, Files, Model};

use crate::{median_ms, status_mib};

const COMPARED: usize = 4;
type Forward = Box<dyn FnMut(&[u32]) -> Result<Tensor>>;

pub fn run(contender: &str, dtype: DType, tokens: usize) -> Result<()> {
    let files = Files::open(DEFAULT_MODEL)?;
    let mut forward: Forward = match contender {
        "millpond" => {
            let model = Model::load(files.json("config.json")?, &files.weights()?)?;
            let mut cache = model.new_cache(dtype)?;
            Box::new(move |tokens| model.forward(tokens, &mut cache))
        }
        "candle" => {
            let config = files.json::<LlamaConfig>("config.json")?.into_config(false);
            let model = Llama::load(files.weights()?, &config)?;
            let (mut cache, mut len) = (Cache::new(true, dtype, &config, &Device::Cpu)?, 0);
            Box::new(move |tokens| {
                len += tokens.len();
                let input = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
                Ok(model.forward(&input, len - tokens.len(), &mut cache)?.flatten_all()?)
            })
        }
        _ => bail!("unknown contender {contender}"),
    };
    let text = files.tokenizer()?.encode(include_str!("../../../LICENSE-APACHE"), false);
    let text = text.map_err(anyhow::Error::from_boxed)?;
    let mut next = Vec::from_iter(text.get_ids().iter().copied().cycle().take(tokens));
    let mut step = || {
        next = vec![forward(&next)?.argmax(0)?.to_scalar()?];
        anyhow::Ok(next[0])
    };

    std::fs::write("/proc/self/clear_refs", "5")?;
    let started = Instant::now();
    let mut checksum = step()?;
    let prompt_s = started.elapsed().as_secs_f64();
    checksum += (1..COMPARED).map(|_| step()).sum::<Result<u32>>()?;
    let ms = median_ms(32, || step().map(drop))?;
    println!("ms={ms} prompt_s={prompt_s} peak_mib={} checksum={checksum}", status_mib("VmHWM")?);
    Ok(())
}
