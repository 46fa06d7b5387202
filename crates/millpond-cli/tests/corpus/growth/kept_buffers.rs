//! A buffer is kept out of each step, which is a leak and no backlog.

use std::time::Duration;

use millpond::backend::{Properties, Simulated};
use millpond::{Pool, PoolError, PoolOptions};

fn main() -> Result<(), PoolError> {
    let device = Simulated::new(Properties::default());
    let queue = Pool::with_options(device.clone(), PoolOptions::new()).queue(device.queue(true))?;
    let mut outputs = Vec::new();
    for _ in 0..250 {
        outputs.push(queue.step()?.allocate(1 << 20)?.keep());
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
