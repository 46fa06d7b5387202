//! A process-wide pool under a leak checker. Its cache is never reported, and a leaked buffer is.
//!
//! ```sh
//! cargo build --example leak_check
//! valgrind --leak-check=full target/debug/examples/leak_check --leak
//! ```

use millpond::backend::Host;
use millpond::{Pool, PoolError, Queue};

#[inline(never)]
fn lose_a_buffer(queue: &Queue<Host>) -> Result<(), PoolError> {
    queue.allocate(4096).map(std::hint::black_box).map(std::mem::forget)
}

fn main() -> Result<(), PoolError> {
    let queue = Pool::new(Host).process_wide().queue(())?;
    if std::env::args().any(|argument| argument == "--leak") {
        lose_a_buffer(&queue)?;
    }
    let buffers: Result<Vec<_>, _> = (0..1000).map(|index| queue.allocate(100 * index)).collect();
    drop(buffers?);
    println!("at exit: {}", queue.pool().stats());
    Ok(())
}
