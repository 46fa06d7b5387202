use std::sync::Arc;

use super::*;

#[test]
fn objects_are_held_until_the_work_completes_also_after_a_panic() {
    let (device, pool, queue) = open(PoolOptions::new());
    let object = Arc::new(());
    let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let step = queue.step().unwrap();
        step.hold(object.clone());
        let _input = step.upload(&[1; 100]).unwrap();
        std::panic::resume_unwind(Box::new(()));
    }));
    assert!(panicked.is_err());
    assert_eq!((pool.stats().buffers, Arc::strong_count(&object)), (0, 2));
    device.advance(queue.raw(), 1);
    assert_eq!((pool.stats().held, Arc::strong_count(&object)), (0, 1));
}

#[test]
fn a_bounded_number_is_in_flight() {
    for steps in [1, 3] {
        let (device, _, queue) = open(PoolOptions::new().steps_in_flight(steps));
        for done in 0..10 {
            let step = queue.step().unwrap();
            assert_eq!(device.waiting(queue.raw()), done.min(steps - 1));
            step.upload(&[1]).unwrap();
        }
    }
}

#[test]
fn a_million_steps_leave_everything_flat() {
    let (device, pool, queue) = open(PoolOptions::new());
    let after = |steps: usize| {
        for index in 0..steps {
            let step = queue.step().unwrap();
            let _buffers =
                (step.upload(&[1; 16]).unwrap(), step.allocate(KIB << (index % 10)).unwrap());
            step.hold(index);
        }
        let stats = pool.stats();
        (device.bytes(), device.allocations(), stats.fences, stats.held, stats.staged, stats.misses)
    };
    assert_eq!(after(1000), after(1_000_000));
}

#[test]
fn a_kept_buffer_has_its_own_label() {
    let (_, pool, queue) = open(PoolOptions::new());
    let step = queue.step().unwrap();
    let _both = (step.allocate(20).unwrap().keep(), step.allocate(10).unwrap());
    assert_eq!(pool.stats().labels, [("kept", 20), ("temporaries", 10)]);
}
