//! Uploads and readbacks through the pool, beside the driver's own calls on the same buffer.

use std::time::Instant;

use millpond::backend::Wgpu;
use millpond::{Backend, Buffer, Pool, PoolOptions, Queue};
use opencl3::types::CL_BLOCKING;

use crate::kernels::opencl::OnOpenCl;
use crate::kernels::{Device, Failure};
use crate::median;

const SIZES: [usize; 4] = [256, 64 << 10, 4 << 20, 128 << 20];

pub fn compare(rounds: usize) -> Result<(), Failure> {
    println!("| µs, the pool's / direct | write | read |\n|---|---|---|");
    let opencl = OnOpenCl::open(PoolOptions::new())?;
    let queue = opencl.queue();
    // SAFETY: the calls block, and the slices are the size of the buffer.
    let write = |buffer: &_, data: &[u8]| unsafe {
        queue.raw().enqueue_write_buffer(
            &mut queue.cl_buffer(buffer)?,
            CL_BLOCKING,
            0,
            data,
            &[],
        )?;
        Ok(())
    };
    // SAFETY: as above.
    let read = |buffer: &_, into: &mut [u8]| unsafe {
        queue.raw().enqueue_read_buffer(&queue.cl_buffer(buffer)?, CL_BLOCKING, 0, into, &[])?;
        Ok(())
    };
    rows("OpenCL", queue, write, read, rounds)?;

    let adapter =
        pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, raw) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let queue = &Pool::new(Wgpu::new(device.clone())).queue(raw.clone().into())?;
    // SAFETY: the pool has no commands of its own meanwhile, and the buffer outlives these.
    let handle = |buffer: &_| unsafe { queue.binding(buffer).map(|it| it.buffer.clone()) };
    let write = |buffer: &_, data: &[u8]| {
        raw.write_buffer(&handle(buffer)?, 0, data);
        Ok(())
    };
    let read = |buffer: &_, into: &mut [u8]| {
        let (sender, downloads) = std::sync::mpsc::channel();
        let (buffer, send) = (handle(buffer)?, move |download| _ = sender.send(download));
        wgpu::util::DownloadBuffer::read_buffer(&device, &raw, &buffer.slice(..), send);
        device.poll(wgpu::PollType::wait_indefinitely())?;
        into.copy_from_slice(&downloads.recv()??);
        Ok(())
    };
    rows("wgpu", queue, write, read, rounds)
}

fn rows<B: Backend>(
    name: &str,
    queue: &Queue<B>,
    write: impl Fn(&Buffer<B>, &[u8]) -> Result<(), Failure>,
    read: impl Fn(&Buffer<B>, &mut [u8]) -> Result<(), Failure>,
    rounds: usize,
) -> Result<(), Failure> {
    for size in SIZES {
        let (mut data, calls) = (vec![1; size], ((256 << 20) / size).min(2000));
        let (mut buffer, mut times) = (queue.upload(&data)?, [const { Vec::new() }; 4]);
        for way in (0..4 * rounds).map(|turn| turn % 4) {
            let began = Instant::now();
            for _ in 0..calls {
                match way {
                    0 => queue.write(&mut buffer, 0, &data)?,
                    1 => write(&buffer, &data)?,
                    2 => queue.read(&buffer, 0, &mut data)?,
                    _ => read(&buffer, &mut data)?,
                }
            }
            queue.finish()?;
            times[way].push(began.elapsed().as_secs_f64() * 1e6 / calls as f64);
        }
        let ([write, direct_write, read, direct_read], size) =
            (times.map(median), millpond::Size(size));
        println!(
            "| {name}, {size} | {write:.1} / {direct_write:.1} | {read:.1} / {direct_read:.1} |"
        );
    }
    Ok(())
}
