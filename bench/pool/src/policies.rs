//! What runtimes do without the pool. These take memory straight from the back end.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use millpond::PoolError;
use millpond::backend::{Backend, OpenCl, Place, Wgpu};
use opencl3::memory::ClMem;

use crate::kernels::Device;
use crate::kernels::opencl::OnOpenCl;
use crate::kernels::wgpu::OnWgpu;

/// candle's Metal back end submits after this many kernels.
const KERNELS_PER_FLUSH: usize = 50;
const BYTES_PER_TRIM: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// A freed buffer goes back to the driver when its work has ended.
    Direct,
    /// A freed buffer is reusable after the next flush.
    FlushByKernels,
    /// A freed buffer is reusable at once. After so many fresh bytes, all is waited for and released.
    TrimByBytes,
}

type Memory<D> = <<D as Device>::Backend as Backend>::Memory;
type Fence<D> = <<D as Device>::Backend as Backend>::Fence;
type Block<D> = (Memory<D>, usize);

pub trait RawDevice: Device {
    fn launch_raw(
        &self,
        kernel: &str,
        buffers: [&Memory<Self>; 4],
        items: usize,
    ) -> Result<(), PoolError>;
}

impl RawDevice for OnOpenCl {
    fn launch_raw(
        &self,
        kernel: &str,
        buffers: [&<OpenCl as Backend>::Memory; 4],
        items: usize,
    ) -> Result<(), PoolError> {
        // SAFETY: each is sized by the shape.
        unsafe { self.enqueue(kernel, buffers.map(ClMem::get), items) }
    }
}

impl RawDevice for OnWgpu {
    fn launch_raw(
        &self,
        kernel: &str,
        buffers: [&<Wgpu as Backend>::Memory; 4],
        items: usize,
    ) -> Result<(), PoolError> {
        let (device, (pipeline, [x, y, z])) =
            (self.queue().pool().backend().device(), self.pipeline(kernel, items));
        let entry =
            |(binding, memory): (u32, &<Wgpu as Backend>::Memory)| (binding, memory.0.clone());
        let buffers = Vec::from_iter((0..).zip(buffers).map(entry));
        let entries = buffers.iter().map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding: *binding,
            resource: buffer.as_entire_binding(),
        });
        let (layout, entries) = (&pipeline.get_bind_group_layout(0), &Vec::from_iter(entries));
        let group =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(x, y, z);
        drop(pass);
        self.queue().enqueue(encoder.finish())
    }
}

pub struct Baseline<'a, D: Device> {
    device: &'a D,
    policy: Policy,
    books: RefCell<Books<D>>,
}

struct Books<D: Device> {
    freed: Vec<Block<D>>,
    reusable: Vec<Block<D>>,
    in_flight: VecDeque<(Fence<D>, Vec<Block<D>>)>,
    kernels: usize,
    fresh: usize,
    bytes: usize,
    peak: usize,
}

pub struct Tensor<'a, D: Device>(Option<Block<D>>, &'a Baseline<'a, D>);

impl<D: Device> Tensor<'_, D> {
    pub fn start(&self) -> Place<'_, D::Backend> {
        Place { memory: &self.0.as_ref().expect("it is live").0, offset: 0 }
    }
}

impl<D: Device> Drop for Tensor<'_, D> {
    fn drop(&mut self) {
        let books = &mut *self.1.books.borrow_mut();
        let list = if self.1.policy == Policy::TrimByBytes {
            &mut books.reusable
        } else {
            &mut books.freed
        };
        list.extend(self.0.take());
    }
}

impl<'a, D: RawDevice> Baseline<'a, D> {
    pub fn new(device: &'a D, policy: Policy) -> Self {
        let (freed, reusable, in_flight) = Default::default();
        let books = Books { freed, reusable, in_flight, kernels: 0, fresh: 0, bytes: 0, peak: 0 };
        Self { device, policy, books: RefCell::new(books) }
    }

    pub fn peak(&self) -> usize {
        self.books.borrow().peak
    }

    pub fn allocate(&'a self, len: usize) -> Result<Tensor<'a, D>, PoolError> {
        let (queue, books) = (self.device.queue(), &mut *self.books.borrow_mut());
        let (backend, total) = (queue.pool().backend(), |list: &[Block<D>]| {
            list.iter().map(|(_, len)| len).sum::<usize>()
        });
        match self.policy {
            Policy::Direct if !books.freed.is_empty() => {
                books
                    .in_flight
                    .push_back((backend.submit(queue.raw())?, std::mem::take(&mut books.freed)));
            }
            Policy::FlushByKernels if books.kernels >= KERNELS_PER_FLUSH => {
                backend.submit(queue.raw())?;
                books.reusable.append(&mut books.freed);
                books.kernels = 0;
            }
            Policy::TrimByBytes if books.fresh >= BYTES_PER_TRIM => {
                queue.finish()?;
                books.bytes -= total(&std::mem::take(&mut books.reusable));
                books.fresh = 0;
            }
            _ => {}
        }
        while let Some((fence, ended)) = books.in_flight.front()
            && backend.wait(fence, Duration::ZERO)?
        {
            books.bytes -= total(ended);
            books.in_flight.pop_front();
        }
        if let Some(index) = books.reusable.iter().rposition(|&(_, size)| size == len) {
            return Ok(Tensor(Some(books.reusable.swap_remove(index)), self));
        }
        (books.bytes, books.fresh) = (books.bytes + len, books.fresh + len);
        books.peak = books.peak.max(books.bytes);
        Ok(Tensor(Some((backend.allocate(len)?, len)), self))
    }

    pub fn launch(
        &self,
        kernel: &str,
        tensors: [&Tensor<D>; 4],
        items: usize,
    ) -> Result<(), PoolError> {
        self.books.borrow_mut().kernels += 1;
        self.device.launch_raw(kernel, tensors.map(|tensor| tensor.start().memory), items)
    }
}
