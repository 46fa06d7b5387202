use super::*;

#[track_caller]
fn says<T: std::fmt::Debug>(result: candle_core::Result<T>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

fn of(dims: &[usize]) -> Tensor {
    pattern(dims, 1, DType::F32)
}

#[test]
fn wrong_tensors_are_named() {
    let (x, causal) = (&of(&[1, 2, 5, 8]), Attention::causal);
    let as_type = |dtype| x.to_dtype(dtype).unwrap();
    says(
        causal().forward(&of(&[2, 5, 8]), x, x),
        "the queries have the shape [2, 5, 8], not (batch,",
    );
    says(causal().forward(x, &of(&[1, 0, 5, 8]), x), "the keys have the shape [1, 0, 5, 8]");
    says(causal().forward(&of(&[1, 3, 5, 8]), x, x), "a multiple of 2 heads");
    says(causal().forward(&of(&[1, 2, 5, 4]), x, x), "head size 8");
    says(causal().forward(&of(&[2, 2, 5, 8]), x, x), "batch 1");
    says(causal().forward(x, x, &of(&[1, 2, 4, 8])), "and the values [1, 2, 4, 8]");
    says(causal().forward(&of(&[1, 2, 6, 8]), x, x), "6 queries and only 5 keys");
    says(causal().forward(x, &as_type(DType::F16), x), "the keys are F16, and must be F32");
    says(causal().forward(&as_type(DType::F64), x, x), "F32, F16 or BF16, not F64");
    says(causal().with_mask(&of(&[5, 4])).forward(x, x, x), "does not broadcast to [1, 2, 5, 5]");
    says(causal().with_mask(&as_type(DType::U8)).forward(x, x, x), "added to the scores");
    says(causal().with_window(0).forward(x, x, x), "at least 1 token");
    says(causal().with_scratch(100).forward(x, x, x), "the budget is 100 B");
}

#[test]
fn wrong_uses_of_a_cache_are_named() {
    let (x, shape) = (&of(&[1, 2, 5, 8]), KvShape::new(1, 2, 8, Element::F32));
    let mut cache = KvCache::new(shape.with_window(2)).unwrap();
    says(Attention::full().forward_cached(x, &cache, 0), "Append the queries' own keys first");
    says(cache.append(1, x, x), "no layer 1");
    let swapped = x.transpose(1, 2).unwrap();
    says(cache.append(0, &swapped, &swapped), "takes (batch 1, 2 heads, tokens, head size 8)");
    says(cache.append(0, x, &x.to_dtype(DType::BF16).unwrap()), "the values are BF16");
    says(cache.append(0, x, &of(&[1, 2, 4, 8])), "and the values [1, 2, 4, 8]");
    cache.append(0, x, x).unwrap();
    says(cache.append(0, &of(&[2, 2, 5, 8]), &of(&[2, 2, 5, 8])), "takes (batch 1,");
    let shorter = cache.fork();
    cache.append(0, x, x).unwrap();
    says(Attention::causal().forward_cached(&of(&[1, 2, 6, 8]), &cache, 0), "left the window");
    says(KvCache::join([cache.fork(), shorter]).unwrap().to_tensors(0), "differ in length");
    says(KvCache::join([cache, KvCache::new(shape).unwrap()]), "cannot join");
    says(KvCache::join([]), "no caches");
}
