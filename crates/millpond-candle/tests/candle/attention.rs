use proptest::prelude::*;

use super::*;

/// The same numbers, at an offset and with two dimensions swapped in memory.
fn scattered(tensor: Tensor, (one, other): (usize, usize)) -> Tensor {
    let swapped = tensor.transpose(one, other).unwrap().pad_with_zeros(2, 3, 1).unwrap();
    let swapped = swapped.contiguous().unwrap();
    swapped.narrow(2, 3, swapped.dim(2).unwrap() - 4).unwrap().transpose(one, other).unwrap()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn it_equals_the_unfused_chain(
        (batch, kv_heads, group) in (1..3usize, 1..4usize, 1..6usize),
        queries in prop_oneof![Just(1), 1..8usize, 1..140usize],
        earlier in prop_oneof![Just(0), 0..400usize],
        [key_size, value_size] in [(); 2].map(|()| prop_oneof![Just(64), Just(16), 1..100usize]),
        (is_causal, window) in (any::<bool>(), prop::option::of(1..200usize)),
        mask in prop::option::of((any::<[bool; 4]>(), dtypes(), -3.0..2.0)),
        (dtype, scale) in (dtypes(), prop::option::of(0.0..0.5)),
        swaps in [(); 4].map(|()| (0..4usize, 0..4usize)),
    ) {
        let (heads, len) = (kv_heads * group, earlier + queries);
        let q = scattered(pattern(&[batch, heads, queries, key_size], 1, dtype), swaps[0]);
        let k = scattered(pattern(&[batch, kv_heads, len, key_size], 2, dtype), swaps[1]);
        let v = scattered(pattern(&[batch, kv_heads, len, value_size], 3, dtype), swaps[2]);
        let mut attention = if is_causal { Attention::causal() } else { Attention::full() };
        let mut bias = band(queries, len, |back| {
            (back >= 0 || !is_causal) && window.is_none_or(|window| back < window as isize)
        });
        if let Some(window) = window {
            attention = attention.with_window(window);
        }
        if let Some(scale) = scale {
            attention = attention.with_scale(scale as f32);
        }
        if let Some((is_broadcast, dtype, hidden_below)) = mask {
            let mut dims = [batch, heads, queries, len];
            dims.iter_mut().zip(is_broadcast).filter(|(_, is)| *is).for_each(|(dim, _)| *dim = 1);
            let mask = numbers(&pattern(&dims, 4, dtype));
            let mask = mask.into_iter().map(|bias| if bias < hidden_below { HIDDEN } else { bias });
            let mask = Tensor::from_vec(mask.collect(), &dims, &Device::Cpu)?;
            bias = bias.broadcast_add(&mask)?;
            attention = attention.with_mask(&scattered(mask.to_dtype(dtype)?, swaps[3]));
        }
        let found = attention.forward(&q, &k, &v)?;
        assert_eq!(found.dtype(), dtype);
        assert_close(&found, &unfused([&q, &k, &v], &bias, scale)?);
    }
}

fn inputs(batch: usize, queries: usize, keys: usize) -> [Tensor; 3] {
    [(4, queries, 1), (2, keys, 2), (2, keys, 3)]
        .map(|(heads, tokens, seed)| pattern(&[batch, heads, tokens, 32], seed, DType::F32))
}

#[test]
fn masks_that_hide_whole_tiles_or_use_the_least_float_work() {
    for queries in [1, 300] {
        let [q, k, v] = inputs(1, queries, 3000);
        let mask = band(queries, 3000, |back| (700..1500).contains(&back));
        let expected = unfused([&q, &k, &v], &mask, None).unwrap();
        for least in [HIDDEN, f32::MIN.into(), -1e4] {
            let mask = mask.maximum(least).unwrap().to_dtype(DType::F32).unwrap();
            assert_close(
                &Attention::full().with_mask(&mask).forward(&q, &k, &v).unwrap(),
                &expected,
            );
        }
    }
}

#[test]
fn more_queries_than_keys_large_batches_and_empty_ones_work() {
    for (batch, queries, keys) in [(1, 200, 3), (1, 5, 1), (70, 1, 40), (5, 2, 2500)] {
        let [q, k, v] = inputs(batch, queries, keys);
        let expected = unfused([&q, &k, &v], &band(queries, keys, |_| true), None).unwrap();
        assert_close(&Attention::full().forward(&q, &k, &v).unwrap(), &expected);
    }
    for (batch, queries, keys) in [(0, 1, 1), (0, 99, 99), (1, 0, 0), (1, 0, 5)] {
        let [q, k, v] = inputs(batch, queries, keys);
        assert_eq!(Attention::causal().forward(&q, &k, &v).unwrap().dims(), q.dims());
    }
}

#[test]
fn a_nan_reaches_its_own_query_and_no_other() {
    for queries in [2, 100] {
        let [q, k, v] = inputs(1, queries, 2000);
        let nan = Tensor::full(f32::NAN, (1, 1, 1, 1), &Device::Cpu).unwrap();
        let q = q.slice_assign(&[0..1, 0..1, 1..2, 5..6], &nan).unwrap();
        let found = numbers(&Attention::causal().forward(&q, &k, &v).unwrap());
        assert!(found.iter().enumerate().all(|(at, number)| number.is_nan() == (at / 32 == 1)));
    }
}

#[test]
fn the_count_of_threads_does_not_change_a_bit() {
    for queries in [1, 100] {
        let [q, k, v] = inputs(1, queries, 4000);
        let [one, seven] = [1, 7].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            numbers(&pool.install(|| Attention::causal().forward(&q, &k, &v)).unwrap())
        });
        assert_eq!(one, seven);
    }
}
