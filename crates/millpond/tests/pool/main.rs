//! The pool from outside: its promises on the simulated device, and the suite on real ones.

mod bounds;
mod devices;
mod exit;
mod kv;
mod order;
mod steps;

use std::path::PathBuf;
use std::time::Duration;

use millpond::backend::{Call, DeviceError, Properties, Simulated};
use millpond::{Pool, PoolError, PoolOptions, Queue};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn open_on(
    properties: Properties,
    options: PoolOptions,
) -> (Simulated, Pool<Simulated>, Queue<Simulated>) {
    let device = Simulated::new(properties);
    let pool = Pool::with_options(device.clone(), options);
    let queue = pool.queue(device.queue(true)).unwrap();
    (device, pool, queue)
}

/// Without idle release, so that nothing depends on time.
fn open(options: PoolOptions) -> (Simulated, Pool<Simulated>, Queue<Simulated>) {
    let properties = Properties { sub_allocates: true, ..Properties::default() };
    open_on(properties, options.idle_release(Duration::MAX))
}

/// A buffer that a command in the queue refers to.
fn busy(queue: &Queue<Simulated>, len: usize) -> millpond::Buffer<Simulated> {
    let mut buffer = queue.allocate(len).unwrap();
    queue.write(&mut buffer, 0, &[1]).unwrap();
    buffer
}

/// `cargo test` builds these beside the tests.
fn example(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name)
}
