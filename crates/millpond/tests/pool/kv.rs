//! The KV cache, against vectors that are simply copied.

use millpond::backend::{Backend, Host, Wgpu};
use millpond::{Element, KvCache, KvError, KvShape};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

const LAYERS: usize = 3;
/// The bytes of a token's keys.
const ROW: usize = 8;

fn small() -> KvShape {
    KvShape::new(LAYERS, 2, 2, Element::F16).with_page_tokens(4)
}

fn smol_lm() -> KvShape {
    KvShape::new(30, 3, 64, Element::F32)
}

fn grow<B: Backend>(cache: &mut KvCache<B>, tokens: usize) -> Result<(), KvError> {
    let KvShape { layers, kv_heads, head_size, element, .. } = *cache.shape();
    let bytes = vec![cache.len() as u8; tokens * kv_heads * head_size * element.size()];
    (0..layers).try_for_each(|layer| cache.append(layer, &bytes, &bytes))
}

fn contents<B: Backend>(queue: &Queue<B>, cache: &KvCache<B>, layer: usize) -> [Vec<u8>; 2] {
    let mut all = [Vec::new(), Vec::new()];
    for page in cache.page_table(layer, cache.positions(layer).unwrap()).unwrap() {
        for (all, bytes) in all.iter_mut().zip([page.keys, page.values]) {
            let end = all.len();
            all.resize(end + bytes.len(), 0);
            queue.read(page.buffer, bytes.start, &mut all[end..]).unwrap();
        }
    }
    all
}

#[derive(Clone, Debug)]
enum Action {
    Step { tokens: usize, from_buffers: bool },
    AppendTo { layer: usize, tokens: usize },
    Truncate { by: usize },
    Fork,
    Reset,
    Drop,
}

fn agrees_with_plain_vectors<B: Backend>(queue: &Queue<B>, cases: u32) {
    let action = prop_oneof![
        8 => (0..11usize, any::<bool>())
            .prop_map(|(tokens, from_buffers)| Action::Step { tokens, from_buffers }),
        1 => (0..LAYERS, 0..6usize).prop_map(|(layer, tokens)| Action::AppendTo { layer, tokens }),
        3 => (0..7usize).prop_map(|by| Action::Truncate { by }),
        3 => Just(Action::Fork),
        1 => Just(Action::Reset),
        1 => Just(Action::Drop),
    ];
    let runs = (prop::option::of(1..12usize), prop::collection::vec((0..64usize, action), 1..40));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&runs, |(window, actions)| {
        let shape = window.map_or(small(), |window| small().with_window(window));
        let plain = vec![[Vec::new(), Vec::new()]; LAYERS];
        let mut all = vec![(KvCache::new(queue, shape).unwrap(), plain)];
        let mut numbers = (0u32..).flat_map(u32::to_ne_bytes);
        for (which, action) in actions {
            let (count, which) = (all.len(), which % all.len());
            let (cache, plain) = &mut all[which];
            let mut append = |cache: &mut KvCache<B>, layer: usize, tokens, from_buffers| {
                let before = cache.positions(layer).unwrap().end;
                let new = [(); 2].map(|()| Vec::from_iter(numbers.by_ref().take(tokens * ROW)));
                if from_buffers {
                    let [keys, values] = new.each_ref().map(|bytes| queue.upload(bytes).unwrap());
                    cache.append_buffers(layer, &keys, &values).unwrap();
                } else {
                    cache.append(layer, &new[0], &new[1]).unwrap();
                }
                plain[layer].iter_mut().zip(new).for_each(|(all, new)| all.extend(new));
                assert!(cache.positions(layer).unwrap().start <= shape.first_seen_from(before));
            };
            match action {
                Action::Step { tokens, from_buffers } => {
                    (0..LAYERS).for_each(|layer| append(cache, layer, tokens, from_buffers));
                }
                Action::AppendTo { layer, tokens } => append(cache, layer, tokens, false),
                Action::Truncate { by } => {
                    let len = cache.len().saturating_sub(by);
                    match cache.truncate(len) {
                        Ok(()) => {
                            plain.iter_mut().flatten().for_each(|all| all.truncate(len * ROW))
                        }
                        Err(error) => assert!(window.is_some(), "{error}"),
                    }
                }
                Action::Fork => {
                    let fork = (cache.fork(), plain.clone());
                    all.push(fork);
                }
                Action::Reset => {
                    cache.reset();
                    plain.iter_mut().flatten().for_each(Vec::clear);
                }
                Action::Drop if count > 1 => drop(all.remove(which)),
                Action::Drop => {}
            }
            for (cache, plain) in &all {
                for (layer, plain) in plain.iter().enumerate() {
                    let start = cache.positions(layer).unwrap().start * ROW;
                    assert_eq!(
                        contents(queue, cache, layer),
                        plain.each_ref().map(|all| &all[start..])
                    );
                }
            }
            let usage = KvCache::usage_of(all.iter().map(|(cache, _)| cache));
            assert_eq!(usage.held, queue.pool().stats().live);
            assert!(usage.needed <= usage.held);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn forks_never_see_each_others_tokens() {
    agrees_with_plain_vectors(&Pool::new(Host).queue(()).unwrap(), 500);
    agrees_with_plain_vectors(&open(PoolOptions::new()).2, 50);
}

#[test]
fn the_cache_is_the_same_on_real_devices() {
    let (device, mut queues) = devices::opencl_device();
    agrees_with_plain_vectors(&Pool::new(device).queue(queues.pop().unwrap()).unwrap(), 5);
    let (device, queue) = devices::wgpu_device();
    agrees_with_plain_vectors(&Pool::new(Wgpu::new(device)).queue(queue.into()).unwrap(), 5);
}

fn with_budget_for(pages: usize) -> Queue<Host> {
    let budget = pages * LAYERS * 2 * 4 * ROW;
    Pool::with_options(Host, PoolOptions::new().budget(budget)).queue(()).unwrap()
}

#[test]
fn a_refused_append_leaves_the_cache_intact() {
    let queue = with_budget_for(4);
    let mut cache = KvCache::new(&queue, small()).unwrap();
    grow(&mut cache, 6).unwrap();
    let mut fork = cache.fork();
    let before = (contents(&queue, &fork, 0), fork.usage(), queue.pool().stats().live);
    let error = grow(&mut fork, 7).unwrap_err();
    assert!(matches!(error, KvError::Pool(PoolError::OverBudget { .. })), "{error}");
    assert_eq!((contents(&queue, &fork, 0), fork.usage(), queue.pool().stats().live), before);
    grow(&mut fork, 6).unwrap();
    assert_eq!((cache.len(), fork.len()), (6, 12));
}

#[test]
fn a_window_goes_on_in_the_pages_that_it_has() {
    let queue = with_budget_for(8);
    let mut cache = KvCache::new(&queue, small().with_window(6)).unwrap();
    grow(&mut cache, 32).unwrap();
    (0..1000).for_each(|_| grow(&mut cache, 1).unwrap());
    let usage = cache.usage();
    assert_eq!((usage.needed, usage.pages), (6 * LAYERS * 2 * ROW, 2));

    grow(&mut cache, 5).unwrap();
    assert!(cache.truncate(1031).unwrap_err().to_string().contains("have left the window"));
    cache.truncate(1032).unwrap();
    assert_eq!(cache.positions(0), Ok(1027..1032));
}

#[test]
fn the_pool_holds_little_more_than_the_tokens_and_nothing_moves() {
    let queue = Pool::new(Host).queue(()).unwrap();
    let mut cache = KvCache::new(&queue, smol_lm()).unwrap();
    let first_key = |cache: &KvCache<Host>| {
        cache.page_table(0, 0..1).unwrap().next().unwrap().as_slices()[0].as_ptr()
    };
    grow(&mut cache, 1).unwrap();
    let place = first_key(&cache);
    for len in [64, 65, 2001] {
        (cache.len()..len).for_each(|_| grow(&mut cache, 1).unwrap());
        let needed = len * 30 * 2 * 3 * 64 * 4;
        assert_eq!(cache.usage().needed, needed);
        assert!(queue.pool().stats().peak_reserved <= needed + needed / 20 + 2 * MIB);
    }
    assert_eq!(first_key(&cache), place);

    let one = queue.pool().stats().reserved;
    let mut forks = Vec::from_iter((0..16).map(|_| cache.fork()));
    assert_eq!(queue.pool().stats().reserved, one);
    forks.iter_mut().for_each(|fork| grow(fork, 10).unwrap());
    assert!(queue.pool().stats().reserved < one + one / 5);
    assert_eq!(KvCache::usage_of(&forks).shared, 125 * 16 * 30 * 2 * 3 * 64 * 4);
}

#[test]
fn mistakes_are_named() {
    let properties = Properties { transfer_unit: 4, ..Properties::default() };
    let (_, _, queue) = open_on(properties, PoolOptions::new());
    let says = |error: Option<KvError>, words| {
        let error = error.expect(words).to_string();
        assert!(error.contains(words), "{error}");
    };
    for (shape, words) in [
        (KvShape::new(0, 1, 2, Element::F32), "at least 1"),
        (small().with_window(0), "at least 1"),
        (small().with_page_tokens(0), "at least 1"),
        (KvShape::new(2, usize::MAX, 2, Element::F32), "too large"),
        (KvShape::new(1, 1, 3, Element::Bf16), "multiples of 4"),
    ] {
        says(KvCache::new(&queue, shape).err(), words);
    }
    let mut cache = KvCache::new(&queue, small()).unwrap();
    says(cache.append(3, &[0; 8], &[0; 8]).err(), "no layer 3");
    says(cache.append(0, &[0; 12], &[0; 12]).err(), "8 bytes each");
    says(cache.append(0, &[0; 8], &[0; 16]).err(), "16 of values");
    says(cache.page_table(0, 0..1).err(), "0 have been appended");
    let (own, foreign) =
        (queue.allocate(8).unwrap(), open(PoolOptions::new()).2.allocate(8).unwrap());
    says(cache.append_buffers(0, &own, &foreign).err(), "another pool");
    says(cache.reserve(0, 2).unwrap().copy((&own, 0), (&own, 0)).err(), "do not fit");
    assert_eq!(cache.usage().pages, 0);
}
