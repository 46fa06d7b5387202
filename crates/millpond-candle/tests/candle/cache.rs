use candle_core::Var;
use millpond::backend::Host;
use millpond::{Pool, PoolOptions};
use proptest::prelude::*;

use super::*;

fn shape() -> KvShape {
    KvShape::new(1, 2, 8, Element::F32)
}

fn tokens(batch: usize, count: usize, seed: usize) -> Tensor {
    pattern(&[batch, 2, count, 8], seed, DType::F32)
}

fn filled(shape: KvShape, count: usize) -> KvCache {
    let mut cache = KvCache::new(shape).unwrap();
    cache.append(0, &tokens(1, count, count), &tokens(1, count, count + 1)).unwrap();
    cache
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn steps_through_the_cache_equal_the_whole_sequence(
        (batch, kv_heads, group, size) in (1..3usize, 1..3usize, 1..5usize, prop_oneof![Just(64), 1..40usize]),
        steps in prop::collection::vec(prop_oneof![3 => Just(1), 1 => 0..150usize], 1..12),
        (dtype, window, page_tokens) in (dtypes(), prop::option::of(1..100usize), prop_oneof![Just(16), 1..200usize]),
    ) {
        let shape = KvShape::new(2, kv_heads, size, element_of(dtype)?).with_page_tokens(page_tokens);
        let mut cache = KvCache::new(window.map_or(shape, |window| shape.with_window(window)))?;
        let len = steps.iter().sum::<usize>().max(1);
        let mask = band(len, len, |back| (0..window.unwrap_or(len) as isize).contains(&back));
        let layers = [0, 1].map(|layer| {
            let [q, k, v] = [(group, 1), (1, 2), (1, 3)]
                .map(|(group, seed)| pattern(&[batch, kv_heads * group, len, size], seed + 5 * layer, dtype));
            [unfused([&q, &k, &v], &mask, None).unwrap(), q, k, v]
        });
        for step in steps {
            for (layer, all) in layers.iter().enumerate() {
                let [expected, q, k, v] = all.each_ref().map(|all| all.narrow(2, cache.len(), step).unwrap());
                cache.append(layer, &k, &v)?;
                assert_close(&Attention::causal().forward_cached(&q, &cache, layer)?, &expected);
            }
        }
    }
}

#[test]
fn sequences_of_different_lengths_share_a_batch() {
    let mut alone = [3, 700, 40].map(|count| filled(shape(), count));
    let mut batch = KvCache::join(alone.clone()).unwrap();
    for count in [1, 30] {
        let (new, len) = (tokens(3, count, 9), batch.len() + count);
        let mask = pattern(&[len], 1, DType::F32);
        batch.append(0, &new, &new).unwrap();
        let together =
            Attention::causal().with_mask(&mask).forward_cached(&new, &batch, 0).unwrap();
        for (at, cache) in alone.iter_mut().enumerate() {
            let new = new.narrow(0, at, 1).unwrap();
            cache.append(0, &new, &new).unwrap();
            let attention = Attention::causal().with_mask(&mask.narrow(0, 0, cache.len()).unwrap());
            let expected = attention.forward_cached(&new, cache, 0).unwrap();
            assert_close(&together.narrow(0, at, 1).unwrap(), &expected);
        }
    }
    assert_eq!(Vec::from_iter(batch.split().iter().map(KvCache::len)), [34, 731, 71]);
}

#[test]
fn tensors_that_were_handed_out_or_in_are_apart_from_the_cache() {
    let (mut cache, given) = (KvCache::new(shape()).unwrap(), tokens(2, 20, 1));
    cache.append(0, &given, &given).unwrap();
    let output = Attention::causal().forward_cached(&given, &cache, 0).unwrap();
    let (keys, values) = cache.to_tensors(0).unwrap();
    let before = [&given, &keys, &values, &output].map(numbers);
    assert_eq!([&before[1], &before[2]], [&before[0]; 2]);

    given.zero_set().unwrap();
    assert_eq!(numbers(&cache.to_tensors(0).unwrap().0), before[0]);
    cache.truncate(3).unwrap();
    cache.append(0, &given, &given).unwrap();
    drop(cache);
    assert_eq!([&keys, &values, &output].map(numbers), before[1..]);
}

#[test]
fn a_refusal_for_one_sequence_changes_none() {
    let page = 16 * 2 * 2 * 8 * 4;
    let queue = Pool::with_options(Host, PoolOptions::new().budget(3 * page)).queue(()).unwrap();
    let mut cache = KvCache::in_pool(&queue, shape()).unwrap();
    assert!(cache.append(0, &tokens(4, 1, 1), &tokens(4, 1, 1)).is_err());
    cache.append(0, &tokens(2, 16, 1), &tokens(2, 16, 1)).unwrap();
    let error = cache.append(0, &tokens(2, 1, 1), &tokens(2, 1, 1)).unwrap_err().to_string();
    assert!(error.contains("raise the budget"), "{error}");
    assert!(cache.sequences().iter().all(|sequence| sequence.len() == 16));
    assert_eq!(queue.pool().stats().live, 2 * page);

    cache.reset();
    cache.append(0, &tokens(3, 1, 1), &tokens(3, 1, 1)).unwrap();

    let mut long = filled(shape().with_window(4), 30);
    long.append(0, &tokens(1, 1, 1), &tokens(1, 1, 1)).unwrap();
    let mut both = KvCache::join([filled(shape().with_window(4), 20), long]).unwrap();
    assert!(both.truncate(10).is_err());
    assert_eq!(both.sequences()[0].len(), 20);
}

#[test]
fn training_is_refused_and_not_silently_skipped() {
    let (plain, weight) = (tokens(1, 4, 1), Var::from_tensor(&tokens(1, 4, 2)).unwrap());
    let expected =
        Attention::causal().forward(&plain, &plain, &weight.as_detached_tensor()).unwrap();
    let mut cache = KvCache::new(shape()).unwrap();
    cache.append(0, &plain, &weight).unwrap();
    let attention = Attention::causal();
    for output in
        [attention.forward(&plain, &plain, &weight), attention.forward_cached(&plain, &cache, 0)]
    {
        assert_close(output.as_ref().unwrap(), &expected);
        let error = output.unwrap().sum_all().unwrap().backward().unwrap_err().to_string();
        assert!(error.contains("has no gradient"), "{error}");
    }
}
