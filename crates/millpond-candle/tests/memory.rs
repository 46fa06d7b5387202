//! What is allocated, by a count of every byte. There is one test, since the count is the process's.

use candle_core::{DType, Device, Result, Tensor, Var};
use millpond_candle::{Attention, Element, KvCache, KvShape};

#[global_allocator]
static COUNTED: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

const KIB: usize = 1 << 10;

fn ones(dims: [usize; 4]) -> Result<Tensor> {
    Tensor::ones(&dims, DType::F32, &Device::Cpu)
}

fn scratch_stays_under_its_budget() -> Result<()> {
    let keys = ones([2, 2, 8192, 64])?;
    for (queries, budget) in
        [(1, 10 * KIB), (1, 16 * KIB), (3, 200 * KIB), (512, 200 * KIB), (512, 1024 * KIB)]
    {
        let (queries, mask) = (ones([2, 4, queries, 64])?, ones([1, 1, queries, 8192])?);
        let attention = Attention::causal().with_mask(&mask).with_scratch(budget);
        // The threads' first work makes them allocate.
        attention.forward(&queries, &keys, &keys)?;
        COUNTED.reset_peak_usage();
        let before = COUNTED.current_usage();
        let result = attention.forward(&queries, &keys, &keys)?.elem_count() * 4;
        let scratch = COUNTED.peak_usage() - before - result;
        assert!(scratch <= budget, "{scratch} of {budget} for {queries:?}");
    }
    Ok(())
}

fn the_cache_keeps_no_history_alive() -> Result<()> {
    let weight = Var::from_tensor(&ones([1, 1, 4096, 64])?)?;
    let mut cache = KvCache::new(KvShape::new(1, 1, 64, Element::F32))?;
    let before = COUNTED.current_usage();
    for _ in 0..20 {
        let token = (weight.as_tensor() * 2.0)?.sum_keepdim(2)?;
        cache.append(0, &token, &token)?;
        Attention::causal().forward_cached(&token, &cache, 0)?;
    }
    assert!(COUNTED.current_usage() - before < 256 * KIB);
    assert!(!cache.to_tensors(0)?.0.track_op());
    Ok(())
}

#[test]
fn memory_is_bounded() -> Result<()> {
    let threads = rayon::ThreadPoolBuilder::new().num_threads(16).build().unwrap();
    threads.broadcast(|_| ());
    threads.install(scratch_stays_under_its_budget)?;
    the_cache_keeps_no_history_alive()
}
