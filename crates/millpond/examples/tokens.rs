//! A token loop, with a step for each token. Its kernels read a KV cache in place, through the page
//! table. Memory grows by the cache's pages, and by nothing else.
//!
//! ```sh
//! cargo run --release --all-features --example tokens -- opencl   # or wgpu
//! ```

mod kernels;

use kernels::{Device, Failure, Shape};
use millpond::{Element, KvCache, KvShape};

const LAYERS: usize = 4;
const WHOLE: Shape = Shape { heads: 4, queries: 200, keys: 200, width: 16 };
const TOKEN_BYTES: usize = WHOLE.heads * WHOLE.width * 4;

fn run(device: impl Device) -> Result<(), Failure> {
    let (queue, input) = (device.queue(), kernels::made_up_input(WHOLE));
    // Each page costs two launches.
    let cache = KvShape::new(LAYERS, WHOLE.heads, WHOLE.width, Element::F32).with_page_tokens(64);
    let mut cache = KvCache::new(queue, cache)?;
    let mut outputs = queue.allocate_as("outputs", input.len() * 4)?;

    for (position, token) in bytemuck::cast_slice(&input).chunks(TOKEN_BYTES).enumerate() {
        let step = queue.step()?;
        let shape = Shape { queries: 1, keys: position + 1, ..WHOLE };
        let shape_on_device = step.upload(&shape.bytes())?;
        let apply = device.applying(shape, &shape_on_device);
        let mut x = queue.upload(token)?;
        for layer in 0..LAYERS {
            let key = apply("project", &x, &x)?;
            cache.append_buffers(layer, &key, &apply("project", &key, &key)?)?;

            let table = Vec::from_iter(cache.page_table(layer, 0..shape.keys)?);
            let scores = queue.allocate(shape.size_of("scores").0 * 4)?;
            for page in &table {
                let entry = step.upload(&shape.bytes_for(&page.positions, page.keys.start))?;
                let items = shape.heads * page.positions.len();
                device.launch("scores", [&entry, &x, page.buffer, &scores], items)?;
            }
            let weights = kernels::weights_from(&apply, scores)?;
            let weighed = step.allocate(TOKEN_BYTES)?;
            for page in &table {
                let entry = step.upload(&shape.bytes_for(&page.positions, page.values.start))?;
                device.launch(
                    "weigh",
                    [&entry, &weights, page.buffer, &weighed],
                    shape.inputs(),
                )?;
            }
            x = apply("blend", &x, &weighed)?;
        }
        queue.copy((&x, 0), (&mut outputs, position * TOKEN_BYTES), TOKEN_BYTES)?;
        if shape.keys.is_multiple_of(50) {
            let (stats, usage) = (queue.pool().stats(), cache.usage());
            println!("Token {}. The cache: {usage}. The pool: {stats}.", shape.keys);
        }
    }
    let mut output = vec![0f32; input.len()];
    queue.read(&outputs, 0, bytemuck::cast_slice_mut(&mut output))?;

    kernels::compare(&output, &(0..LAYERS).fold(input, |x, _| kernels::layer_on_cpu(WHOLE, &x)))?;
    println!("Every token agrees with the CPU.");
    Ok(())
}

fn main() -> Result<(), Failure> {
    kernels::on_named_backend(run, run)
}
