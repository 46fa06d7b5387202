//! An out-of-order queue falls ever further behind, in a pool that waits only at its budget.

use std::time::Duration;

use millpond::backend::{Properties, Simulated};
use millpond::{Pool, PoolError, PoolOptions};

fn main() -> Result<(), PoolError> {
    let device = Simulated::new(Properties::default());
    let pool = Pool::with_options(device.clone(), PoolOptions::new().headroom(f64::INFINITY));
    let queue = pool.queue(device.queue(false))?;
    for step in 0..250 {
        queue.write(&mut queue.allocate(1 << 20)?, 0, &[1])?;
        device.advance(queue.raw(), step % 2);
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
