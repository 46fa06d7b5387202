//! The attention example under the pool and under three other policies, in turns.

use std::time::Instant;

use millpond::backend::Backend;
use millpond::{PoolError, PoolOptions, PoolStats};

use crate::kernels::{self, Device, Failure, Shape};
use crate::policies::{Baseline, Policy, RawDevice};
use crate::{median, mib, target};

const LAYERS: usize = 32;
const POLICIES: [(&str, Policy); 3] = [
    ("direct", Policy::Direct),
    ("flushed every 50 kernels", Policy::FlushByKernels),
    ("trimmed every 64 MiB", Policy::TrimByBytes),
];

fn shape(tokens: usize) -> Shape {
    Shape { heads: 12, queries: tokens, keys: tokens, width: 8 }
}

/// Each pass ends with a readback. Returns the last one.
fn passes<T>(
    lengths: &[usize],
    layers: usize,
    upload: impl Fn(&[u8]) -> Result<T, PoolError>,
    apply: impl Fn(&str, [&T; 3], (usize, usize)) -> Result<T, PoolError>,
    read: impl Fn(&T, &mut [u8]) -> Result<(), PoolError>,
) -> Result<Vec<f32>, PoolError> {
    let mut numbers = Vec::new();
    for shape in lengths.iter().map(|&tokens| shape(tokens)) {
        numbers = kernels::made_up_input(shape);
        let (on_device, mut x) = (upload(&shape.bytes())?, upload(bytemuck::cast_slice(&numbers))?);
        for _ in 0..layers {
            x = kernels::layer(
                |kernel, a, b| apply(kernel, [&on_device, a, b], shape.size_of(kernel)),
                &x,
            )?;
        }
        read(&x, bytemuck::cast_slice_mut(&mut numbers))?;
    }
    Ok(numbers)
}

fn pooled(
    device: &impl Device,
    lengths: &[usize],
    layers: usize,
) -> Result<(Vec<f32>, PoolStats), PoolError> {
    let queue = device.queue();
    let output = passes(
        lengths,
        layers,
        |data| queue.upload(data),
        |kernel, [shape, a, b], (numbers, items)| {
            let out = queue.allocate(numbers * 4)?;
            device.launch(kernel, [shape, a, b, &out], items).map(|()| out)
        },
        |x, into| queue.read(x, 0, into),
    )?;
    Ok((output, queue.pool().stats()))
}

fn unpooled(
    device: &impl RawDevice,
    lengths: &[usize],
    policy: Policy,
) -> Result<(Vec<f32>, usize), PoolError> {
    let (queue, baseline) = (device.queue(), Baseline::new(device, policy));
    let output = passes(
        lengths,
        LAYERS,
        |data| {
            let tensor = baseline.allocate(data.len())?;
            // SAFETY: it has that size, and the upload is waited for.
            unsafe { queue.pool().backend().write(queue.raw(), tensor.start(), data)? };
            queue.finish().map(|()| tensor)
        },
        |kernel, [shape, a, b], (numbers, items)| {
            let out = baseline.allocate(numbers * 4)?;
            baseline.launch(kernel, [shape, a, b, &out], items).map(|()| out)
        },
        // SAFETY: it has that size.
        |x, into| unsafe { Ok(queue.pool().backend().read(queue.raw(), x.start(), into)?) },
    )?;
    Ok((output, baseline.peak()))
}

pub fn compare<D: RawDevice>(
    open: fn(PoolOptions) -> Result<D, Failure>,
    tokens: usize,
    allowed: f64,
    rounds: usize,
) -> Result<(), Failure> {
    let open = || open(PoolOptions::new());
    let changing = [4, 7, 5, 8, 6].map(|eighths| tokens / 8 * eighths);
    for (name, lengths) in [("fixed", [tokens; 2].as_slice()), ("changing", &changing)] {
        let (_, shallow) = pooled(&open()?, lengths, 2)?;
        let (mut times, mut peaks) = ([(); 4].map(|()| Vec::new()), [0; 4]);
        let (expected, stats) = pooled(&open()?, lengths, LAYERS)?;
        for index in (0..rounds).flat_map(|round| (round..round + 4).map(|turn| turn % 4)) {
            let (device, began) = (open()?, Instant::now());
            let (output, peak) = match POLICIES.get(index) {
                Some(&(_, policy)) => unpooled(&device, lengths, policy)?,
                None => pooled(&device, lengths, LAYERS)
                    .map(|(output, stats)| (output, stats.peak_reserved))?,
            };
            times[index].push(began.elapsed().as_secs_f64());
            peaks[index] = peaks[index].max(peak);
            kernels::compare(&output, &expected)?;
        }
        println!("\n| {name} shapes | seconds | range | peak MiB |\n|---|---|---|---|");
        for (index, times) in times.iter_mut().enumerate() {
            times.sort_by(f64::total_cmp);
            let (policy, middle) =
                (POLICIES.get(index).map_or("millpond", |policy| policy.0), median(times.clone()));
            println!(
                "| {policy} | {middle:.2} | {:.2}-{:.2} | {:.1} |",
                times[0],
                times[rounds - 1],
                mib(peaks[index])
            );
        }
        let [others @ .., ours] = times.map(median);
        let ours_over = |bytes: usize| peaks[3] as f64 / bytes as f64;
        target(&format!("{name}: peak over the live peak"), ours_over(stats.peak_live), allowed);
        target(
            &format!("{name}: peak over that of two layers"),
            ours_over(shallow.peak_reserved),
            1.01,
        );
        target(
            &format!("{name}: peak over the smallest other's"),
            ours_over(peaks[0].min(peaks[1]).min(peaks[2])),
            1.001,
        );
        target(
            &format!("{name}: time over the fastest other's"),
            ours / others.into_iter().fold(f64::MAX, f64::min),
            1.05,
        );
        if name == "fixed" {
            target("fixed: waits", stats.waits as f64, 0.0);
        }
    }
    Ok(())
}
