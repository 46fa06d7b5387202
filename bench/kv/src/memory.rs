//! A cache that grows by single tokens: its resident memory, its last appends, and its forks.

use anyhow::Result;
use candle_core::DType;
use millpond_candle::{KvCache, KvShape, element_of};

use crate::decode::LAYERS;
use crate::{Sizes, median_ms, pattern, status_mib};

const TIMED: usize = 64;

pub fn run(dtype: DType, Sizes { kv_heads, size, tokens, .. }: Sizes) -> Result<()> {
    let token = pattern([1, kv_heads, 1, size], 1, dtype)?;
    let grow = |cache: &mut KvCache, tokens| {
        (0..tokens * LAYERS).try_for_each(|at| cache.append(at % LAYERS, &token, &token))
    };
    let before = status_mib("RssAnon")?;
    let mut cache = KvCache::new(KvShape::new(LAYERS, kv_heads, size, element_of(dtype)?))?;
    grow(&mut cache, tokens - TIMED)?;
    let mut last_appends = || {
        cache.truncate(tokens - TIMED)?;
        Ok(grow(&mut cache, TIMED)?)
    };
    // The first time is mostly page faults, whose price is the machine's.
    let [first_us, append_us] = [median_ms(1, &mut last_appends)?, median_ms(25, last_appends)?]
        .map(|ms| ms * 1000.0 / TIMED as f64);
    let resident = status_mib("RssAnon")? - before;
    let needed = (2 * LAYERS * tokens * kv_heads * size * dtype.size_in_bytes()) as f64 / 1048576.0;

    // In the middle of a page, so that each fork has to copy it.
    cache.truncate(tokens - 5)?;
    let mut forks = vec![cache; 16];
    forks.iter_mut().try_for_each(|fork| grow(fork, 4))?;
    let forked = status_mib("RssAnon")? - before;
    println!(
        "needed_mib={needed} resident_mib={resident} forked_mib={forked} first_us={first_us} append_us={append_us}"
    );
    Ok(())
}
