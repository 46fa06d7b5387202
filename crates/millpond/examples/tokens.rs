//! A token loop, with a step for each token. Memory and the count of objects stay flat.
//!
//! ```sh
//! cargo run --release --all-features --example tokens -- opencl   # or wgpu
//! ```

mod kernels;

use kernels::{Device, Failure, Shape};
use millpond::{PoolError, PoolOptions};

const LAYERS: usize = 4;
const WHOLE: Shape = Shape { heads: 4, queries: 200, keys: 200, width: 16 };
const TOKEN: usize = WHOLE.heads * WHOLE.width;

fn run(device: impl Device) -> Result<(), Failure> {
    let (queue, input) = (device.queue(), kernels::made_up_input(WHOLE));
    let for_all_tokens = |label| queue.allocate_as(label, input.len() * 4);
    let caches = (0..LAYERS).map(|_| Ok([for_all_tokens("keys")?, for_all_tokens("values")?]));
    let mut caches = caches.collect::<Result<Vec<_>, PoolError>>()?;
    let mut outputs = for_all_tokens("outputs")?;

    for (position, token) in input.chunks(TOKEN).enumerate() {
        let step = queue.step()?;
        let shape = Shape { queries: 1, keys: position + 1, ..WHOLE };
        let shape_on_device = step.upload(&shape.bytes())?;
        let apply = |kernel: &str, a: &_, b: &_| {
            let (numbers, items) = shape.size_of(kernel);
            let out = queue.allocate(numbers * 4)?;
            device.launch(kernel, [&shape_on_device, a, b, &out], items)?;
            Ok::<_, PoolError>(out)
        };
        let append =
            |all: &mut _, one: &_| queue.copy((one, 0), (all, position * TOKEN * 4), TOKEN * 4);
        let mut x = queue.upload(bytemuck::cast_slice(token))?;
        for [keys, values] in &mut caches {
            let key = apply("project", &x, &x)?;
            append(keys, &key)?;
            append(values, &apply("project", &key, &key)?)?;
            x = kernels::attend(apply, &x, keys, values)?;
        }
        append(&mut outputs, &x)?;
        if position % 50 == 49 {
            let stats = queue.pool().stats();
            println!(
                "token {}: {stats}; {} allocations, {} held",
                position + 1,
                stats.allocations,
                stats.held
            );
        }
    }
    let mut output = vec![0f32; input.len()];
    queue.read(&outputs, 0, bytemuck::cast_slice_mut(&mut output))?;

    kernels::compare(&output, &(0..LAYERS).fold(input, |x, _| kernels::layer_on_cpu(WHOLE, &x)))?;
    println!("Every token agrees with the CPU.");
    Ok(())
}

fn main() -> Result<(), Failure> {
    match std::env::args().nth(1).unwrap_or_default().to_lowercase().as_str() {
        "opencl" => run(kernels::opencl::OnOpenCl::open(PoolOptions::new())?),
        "wgpu" => run(kernels::wgpu::OnWgpu::open(PoolOptions::new())?),
        _ => Err("name a back end: opencl or wgpu".into()),
    }
}
