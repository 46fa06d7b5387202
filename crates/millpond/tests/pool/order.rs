//! Who gets freed memory, and when.

use super::*;

#[test]
fn the_same_queue_reuses_at_once() {
    let (device, pool, queue) = open(PoolOptions::new());
    for _ in 0..100 {
        drop(busy(&queue, 100 * MIB));
    }
    let stats = pool.stats();
    assert_eq!((stats.misses, stats.hits, stats.waits, stats.in_flight), (1, 99, 0, 100 * MIB));
    assert_eq!(device.waiting(queue.raw()), 100);
}

#[test]
fn another_queue_reuses_only_after_the_fence() {
    let (device, pool, queue) = open(PoolOptions::new().headroom(f64::INFINITY));
    let other = pool.queue(device.queue(true)).unwrap();
    drop(busy(&queue, MIB));
    let _first = other.allocate(MIB).unwrap();
    assert_eq!(device.allocations(), 2);
    queue.finish().unwrap();
    let _second = other.allocate(MIB).unwrap();
    assert_eq!(device.allocations(), 2);
}

#[test]
fn an_out_of_order_queue_has_a_backlog_that_is_bounded() {
    let (device, pool, _) = open(PoolOptions::new());
    let queue = pool.queue(device.queue(false)).unwrap();
    drop(busy(&queue, 8 * MIB));
    drop(busy(&queue, 8 * MIB));
    assert_eq!((pool.stats().backlog, pool.stats().waits), (16 * MIB, 0));
    (0..1000).for_each(|_| drop(busy(&queue, 8 * MIB)));
    assert!(device.peak() <= 80 * MIB && device.waiting(queue.raw()) > 1, "{:?}", pool.stats());
}

#[test]
fn pressure_waits_for_the_oldest_fence_that_is_enough() {
    let (device, pool, queue) = open(PoolOptions::new().budget(8 * MIB));
    let other = pool.queue(device.queue(true)).unwrap();
    let unrelated = busy(&other, 2 * MIB);
    let buffers = [(); 6].map(|()| queue.allocate(MIB).unwrap());
    for mut buffer in buffers {
        queue.write(&mut buffer, 0, &[1]).unwrap();
        drop(buffer);
        queue.submit().unwrap();
    }
    drop(unrelated);
    let _large = queue.allocate(2 * MIB).unwrap();
    assert_eq!((device.waiting(queue.raw()), device.waiting(other.raw())), (4, 1));
    assert_eq!(pool.stats().waits, 1);
}

#[test]
fn a_large_free_gets_a_fence_of_its_own() {
    let (device, _, queue) = open(PoolOptions::new().budget(8 * MIB));
    drop(busy(&queue, 3 * MIB));
    let _later = [(); 10].map(|()| busy(&queue, KIB));
    let _large = queue.allocate(7 * MIB).unwrap();
    assert_eq!(device.waiting(queue.raw()), 10);
}

#[test]
fn bad_transfers_name_their_fault() {
    let (_, _, queue) =
        open_on(Properties { transfer_unit: 4, ..Properties::default() }, PoolOptions::new());
    let mut buffer = queue.allocate(16).unwrap();
    let mut said =
        |offset, len| queue.write(&mut buffer, offset, &vec![0; len]).unwrap_err().to_string();
    assert_eq!(said(8, 12), "12 bytes at offset 8 do not fit in a buffer of 16");
    assert!(said(usize::MAX, 4).contains("do not fit"));
    assert!(said(2, 4).ends_with("multiples of 4"));
    let (_, _, foreign) = open(PoolOptions::new());
    assert_eq!(foreign.read(&buffer, 0, &mut [0; 4]), Err(PoolError::ForeignBuffer));
}

#[test]
fn uploads_in_flight_are_bounded() {
    let (_, pool, queue) = open(PoolOptions::new());
    let (mut buffer, data) = (queue.allocate(3 * MIB).unwrap(), vec![1; 3 * MIB]);
    for _ in 0..100 {
        queue.write(&mut buffer, 0, &data).unwrap();
        assert!(pool.stats().staged <= 64 * MIB);
    }
}
