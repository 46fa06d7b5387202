//! One queue fills buffers that a stalled second one reads.

use std::time::Duration;

use millpond::backend::{Properties, Simulated};
use millpond::{Pool, PoolError, PoolOptions};

fn main() -> Result<(), PoolError> {
    let device = Simulated::new(Properties::default());
    let pool = Pool::with_options(device.clone(), PoolOptions::new());
    let (loader, worker) = (pool.queue(device.queue(true))?, pool.queue(device.queue(true))?);
    let mut result = worker.allocate(16)?;
    for _ in 0..150 {
        worker.copy((&loader.allocate(2 << 20)?, 0), (&mut result, 0), 16)?;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
