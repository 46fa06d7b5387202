//! A cache that grows by single tokens: its resident memory, its last appends, and its forks.

use std::time::Instant;

use anyhow::Result;
use candle_core::DType;
use millpond_candle::{KvCache, KvShape, element_of};

use crate::decode::LAYERS;
use crate::{Sizes, pattern, status_mib};

const TIMED: usize = 64;

pub fn run(dtype: DType, Sizes { kv_heads, size, tokens, .. }: Sizes) -> Result<()> {
    let token = pattern([1, kv_heads, 1, size], 1, dtype)?;
    let grow = |cache: &mut KvCache, tokens| {
        (0..tokens * LAYERS).try_for_each(|at| cache.append(at % LAYERS, &token, &token))
    };
    let before = status_mib("RssAnon")?;
    let mut cache = KvCache::new(KvShape::new(LAYERS, kv_heads, size, element_of(dtype)?))?;
    grow(&mut cache, tokens - TIMED)?;
    let started = Instant::now();
    grow(&mut cache, TIMED)?;
    let append_us = started.elapsed().as_secs_f64() * 1e6 / TIMED as f64;
    let resident = status_mib("RssAnon")? - before;
    let needed = (2 * LAYERS * tokens * kv_heads * size * dtype.size_in_bytes()) as f64 / 1048576.0;

    // In the middle of a page, so that each fork has to copy it.
    cache.truncate(tokens - 5)?;
    let mut forks = vec![cache; 16];
    forks.iter_mut().try_for_each(|fork| grow(fork, 4))?;
    let forked = status_mib("RssAnon")? - before;
    println!(
        "needed_mib={needed} resident_mib={resident} forked_mib={forked} append_us={append_us}"
    );
    Ok(())
}
