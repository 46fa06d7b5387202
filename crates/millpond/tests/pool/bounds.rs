//! The budget, the cache and the driver's failures.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use millpond::backend::conformance::random_schedule;

use super::*;

/// The buffers of unfused attention, and then of a larger last layer.
fn pass(queue: &Queue<Simulated>, tokens: usize, layers: usize, logits: usize) {
    let (_step, small, large) = (queue.step().unwrap(), tokens * 3 * KIB, tokens * tokens * 48);
    let mut x = busy(queue, small);
    for _ in 0..layers {
        let (_keys, _values) = (busy(queue, small), busy(queue, small));
        let _softmax = (0..3).fold(busy(queue, large), |_input, _| busy(queue, large));
        x = busy(queue, small);
    }
    drop((busy(queue, logits), x));
}

#[test]
fn fixed_shapes_never_wait_and_the_peak_is_the_live_one() {
    let peaks = [1, 32].map(|layers| {
        let (device, pool, queue) = open(PoolOptions::new());
        (0..5).for_each(|_| pass(&queue, 2048, layers, KIB));
        let stats = pool.stats();
        assert!(stats.waits == 0 && device.peak() <= stats.peak_live / 10 * 11, "{stats:?}");
        device.peak()
    });
    assert_eq!(peaks[0], peaks[1]);
}

#[test]
fn changing_shapes_stay_near_the_live_peak() {
    let (device, pool, queue) = open(PoolOptions::new());
    for tokens in (0..200).map(|step| 300 + step * 7919 % 1800).chain((2100..2400).step_by(3)) {
        pass(&queue, tokens, 3, KIB);
    }
    assert!(device.peak() <= pool.stats().peak_live / 10 * 11, "{:?}", pool.stats());
}

#[test]
fn fixed_shapes_that_need_more_stop_waiting() {
    let (_, pool, queue) = open(PoolOptions::new());
    let after = |passes| {
        (0..passes).for_each(|_| pass(&queue, 1024, 4, 110 * MIB));
        (pool.stats().waits, pool.stats().misses)
    };
    assert_eq!(after(3), after(20));
}

#[test]
fn a_small_request_never_takes_a_huge_buffer() {
    let (device, _, queue) = open(PoolOptions::new().budget(100 * MIB));
    drop(queue.allocate(100 * MIB));
    let _small = queue.allocate(MIB).unwrap();
    assert_eq!(device.bytes(), MIB);
}

#[test]
fn small_buffers_share_allocations() {
    let (device, pool, queue) = open(PoolOptions::new());
    let _all = Vec::from_iter((0..100_000).map(|_| queue.allocate(KIB).unwrap()));
    assert!(device.allocations() < 300 && device.bytes() < pool.stats().live / 100 * 103);
}

#[test]
fn a_refusal_has_the_numbers() {
    let properties = Properties { largest: 6 * MIB, ..Properties::default() };
    let (_, _, queue) = open_on(properties, PoolOptions::new().budget(8 * MIB));
    let _weights = queue.allocate_as("weights", 5 * MIB).unwrap();
    let said = |len| queue.allocate(len).unwrap_err().to_string();
    assert_eq!(
        said(4 * MIB),
        "refused 4.0 MiB: the pool has 5.0 MiB live (weights 5.0 MiB), 0 B cached and 0 B in flight, \
         of a budget of 8.0 MiB. Drop buffers, or raise the budget"
    );
    assert!(said(7 * MIB).contains("largest buffer is 6.0 MiB"));
    assert!(said(usize::MAX).contains("budget"));
    queue.allocate(3 * MIB).unwrap();
}

#[test]
fn the_drivers_refusal_costs_the_cache_first() {
    let properties = Properties { memory: Some(10 * MIB), ..Properties::default() };
    let (_, _, queue) =
        open_on(properties, PoolOptions::new().budget(100 * MIB).headroom(f64::INFINITY));
    drop([(); 8].map(|()| busy(&queue, MIB)));
    let _most = queue.allocate(9 * MIB).unwrap();
    assert!(matches!(queue.allocate(2 * MIB), Err(PoolError::Refused { .. })));
    queue.allocate(MIB).unwrap();
}

#[test]
fn a_lost_device_is_an_error_from_then_on() {
    let (device, pool, queue) = open(PoolOptions::new());
    let (live, lost) = (busy(&queue, MIB), DeviceError::Lost("unplugged".into()));
    drop(busy(&queue, MIB));
    let error = lost.clone();
    device.before_calls(move |_| Err(error.clone()));
    assert_eq!(queue.finish(), Err(lost.clone().into()));
    assert_eq!(queue.allocate(MIB).unwrap_err(), lost.into());
    drop((live, queue, pool));
    assert_eq!(device.allocations(), 0);
}

#[test]
fn any_call_may_fail_and_nothing_is_lost() {
    for failing in 0..300 {
        let (device, pool, queue) = open(PoolOptions::new().budget(64 * KIB));
        let (queues, calls) =
            ([queue, pool.queue(device.queue(false)).unwrap()], AtomicUsize::new(0));
        device.before_calls(move |_| match calls.fetch_add(1, Relaxed) == failing {
            true => Err(DeviceError::Other("once".into())),
            false => Ok(()),
        });
        let _ = random_schedule(&queues, failing as u64, 200);
        device.before_calls(|_| Ok(()));
        random_schedule(&queues, 0, 50).unwrap();
        pool.finish().unwrap();
        pool.trim().unwrap();
        assert_eq!((pool.stats().reserved, device.bytes()), (0, 0));
    }
}

#[test]
fn the_cache_limit_holds_once_work_has_ended() {
    let (device, _, queue) = open(PoolOptions::new().cache_limit(3 * MIB));
    drop([(); 10].map(|()| busy(&queue, MIB)));
    queue.finish().unwrap();
    assert_eq!(device.bytes(), 3 * MIB);
}

#[test]
fn trim_does_not_wait() {
    let (device, pool, queue) = open(PoolOptions::new());
    drop(busy(&queue, MIB));
    assert_eq!(pool.trim(), Ok(0));
    device.advance(queue.raw(), 1);
    assert_eq!(pool.trim(), Ok(MIB));
}

#[test]
fn idle_memory_goes_back_with_no_call() {
    let (device, _, queue) =
        open_on(Properties::default(), PoolOptions::new().idle_release(Duration::from_millis(20)));
    let _live = queue.allocate(KIB).unwrap();
    drop(busy(&queue, MIB));
    let released = (0..2000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        device.advance(queue.raw(), 1);
        device.bytes() == KIB
    });
    assert!(released);
}
