//! 32 layers of unfused attention. The peak is one layer's, and nothing waits.
//!
//! ```sh
//! cargo run --release --all-features --example attention -- opencl   # or wgpu
//! ```

mod kernels;

use kernels::{Device, Failure, Shape};
use millpond::Size;

const LAYERS: usize = 32;
const SHAPE: Shape = Shape { heads: 4, queries: 256, keys: 256, width: 16 };

fn run(device: impl Device) -> Result<(), Failure> {
    let (queue, input) = (device.queue(), kernels::made_up_input(SHAPE));
    let shape = queue.upload(&SHAPE.bytes())?;
    let apply = device.applying(SHAPE, &shape);
    let mut x = queue.upload(bytemuck::cast_slice(&input))?;
    for _ in 0..LAYERS {
        x = kernels::layer(&apply, &x)?;
    }
    let mut output = vec![0f32; input.len()];
    queue.read(&x, 0, bytemuck::cast_slice_mut(&mut output))?;

    kernels::compare(&output, &(0..LAYERS).fold(input, |x, _| kernels::layer_on_cpu(SHAPE, &x)))?;
    let stats = queue.pool().stats();
    println!("The result of {LAYERS} layers agrees with the CPU.");
    println!("Peak {}, of which live {}.", Size(stats.peak_reserved), Size(stats.peak_live));
    println!(
        "{} buffers reused, {} from the driver, {} waits.",
        stats.hits, stats.misses, stats.waits
    );
    Ok(())
}

fn main() -> Result<(), Failure> {
    kernels::on_named_backend(run, run)
}
