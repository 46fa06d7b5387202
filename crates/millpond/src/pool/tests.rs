//! The locking, under a model checker that explores the threads' schedules.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shuttle::rand::Rng;
use shuttle::scheduler::{PctScheduler, RandomScheduler};

use crate::backend::conformance::random_schedule;
use crate::backend::{Call, DeviceError, Properties, Simulated};
use crate::{Pool, PoolError, PoolOptions};

const BUDGET: usize = 16 << 10;

fn explore(model: fn()) {
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, 700), config.clone()).run(model);
    shuttle::Runner::new(PctScheduler::new_from_seed(1, 3, 700), config).run(model);
}

fn pool(device: &Simulated) -> Pool<Simulated> {
    let pool = Pool::with_options(
        device.clone(),
        PoolOptions::new().budget(BUDGET).idle_release(Duration::MAX),
    );
    reenter(device, &pool, |_| Ok(()));
    pool
}

/// Each call takes the pool's lock, as a callback might. That fails if the caller holds it.
fn reenter(
    device: &Simulated,
    pool: &Pool<Simulated>,
    then: impl Fn(Call) -> Result<(), DeviceError> + Send + Sync + 'static,
) {
    let shared = std::sync::Arc::downgrade(pool.shared());
    device.before_calls(move |call| {
        shared.upgrade().inspect(|shared| assert!(shared.lock().reserved <= BUDGET));
        then(call)
    });
}

fn run_threads(device: &Simulated, pool: Pool<Simulated>, tolerated: fn(&PoolError) -> bool) {
    let queues = [true, true, false].map(|in_order| pool.queue(device.queue(in_order)).unwrap());
    let threads = [(); 3].map(|()| {
        let (queues, seed) = (queues.clone(), shuttle::rand::thread_rng().r#gen());
        shuttle::thread::spawn(move || random_schedule(&queues, seed, 25).err())
    });
    drop((pool, queues));
    let errors = threads.map(|thread| thread.join().unwrap());
    assert!(errors.iter().flatten().all(tolerated), "{errors:?}");
    assert!(device.peak() <= BUDGET);
    assert_eq!(device.allocations(), 0);
}

#[test]
fn threads_never_deadlock_reuse_early_or_pass_the_budget() {
    explore(|| {
        let sub_allocates = shuttle::rand::thread_rng().r#gen();
        let device =
            Simulated::new(Properties { sub_allocates, alignment: 16, ..Properties::default() });
        run_threads(&device, pool(&device), |_| false);
    });
}

#[test]
fn refusals_and_a_lost_device_hang_no_thread() {
    explore(|| {
        let device =
            Simulated::new(Properties { memory: Some(BUDGET / 2), ..Properties::default() });
        let (pool, calls) = (pool(&device), AtomicUsize::new(0));
        let lost_at = shuttle::rand::thread_rng().gen_range(0..300);
        reenter(&device, &pool, move |_| match calls.fetch_add(1, Relaxed) >= lost_at {
            true => Err(DeviceError::Lost("unplugged".into())),
            false => Ok(()),
        });
        run_threads(&device, pool, |error| {
            matches!(error, PoolError::Device(DeviceError::Lost(_)))
        });
    });
}

#[test]
fn a_request_is_not_refused_for_bytes_that_another_thread_is_releasing() {
    explore(|| {
        let device = Simulated::new(Properties::default());
        let pool = pool(&device);
        let queue = pool.queue(device.queue(true)).unwrap();
        drop(queue.upload(&[0; BUDGET]));
        let threads = [BUDGET / 4, BUDGET / 4 - 256, BUDGET / 8].map(|len| {
            let queue = queue.clone();
            shuttle::thread::spawn(move || queue.allocate(len).unwrap())
        });
        pool.trim().unwrap();
        drop(threads.map(|thread| thread.join().unwrap()));
    });
}
