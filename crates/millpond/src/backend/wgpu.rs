use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use parking_lot::ReentrantMutex;
use wgpu::{BufferUsages, ErrorFilter};

use super::{Backend, DeviceError, Place, Properties};
use crate::{Buffer, PoolError, Queue};

/// Commands go to the device at least this often, so that it works while the host records.
const COMMANDS_PER_SUBMISSION: usize = 64;

/// A wgpu device, and so Vulkan, Metal and DirectX.
///
/// Each buffer is a whole `wgpu::Buffer`, since one cannot be bound both read-only and writable, or
/// be copied onto itself. Its usages are storage, uniform, indirect, and both ends of a copy.
#[derive(Debug)]
pub struct Wgpu {
    device: wgpu::Device,
    lost: Arc<OnceLock<String>>,
}

/// An allocation of [`Wgpu`]'s.
#[derive(Debug)]
pub struct WgpuMemory(pub wgpu::Buffer);

impl Drop for WgpuMemory {
    /// A bind group that the program has kept must not keep the memory outside the budget.
    fn drop(&mut self) {
        self.0.destroy();
    }
}

/// A device's queue, with the commands that have been recorded for it and not yet submitted.
#[derive(Debug)]
pub struct WgpuQueue {
    queue: wgpu::Queue,
    batch: Mutex<Batch>,
    /// Keeps one batch from overtaking another. The program's callbacks run inside a submission,
    /// after its commands have been sent, and may submit again.
    submitting: ReentrantMutex<()>,
}

#[derive(Debug, Default)]
struct Batch {
    finished: Vec<wgpu::CommandBuffer>,
    open: Option<wgpu::CommandEncoder>,
    commands: usize,
}

impl From<wgpu::Queue> for WgpuQueue {
    fn from(queue: wgpu::Queue) -> Self {
        Self { queue, batch: Mutex::default(), submitting: ReentrantMutex::new(()) }
    }
}

impl Wgpu {
    /// This takes over the device's callback for being lost.
    pub fn new(device: wgpu::Device) -> Self {
        let lost = Arc::new(OnceLock::new());
        let news = lost.clone();
        device.set_device_lost_callback(move |reason, words| {
            _ = news.set(format!("{reason:?} {words}"))
        });
        Self { device, lost }
    }

    /// The device that it was made with.
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    fn check_not_lost(&self) -> Result<(), DeviceError> {
        self.lost.get().map_or(Ok(()), |words| Err(DeviceError::Lost(words.trim().into())))
    }

    /// Turns what wgpu would panic at into an error.
    fn checked<T>(&self, work: impl FnOnce() -> T) -> Result<T, DeviceError> {
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors = scopes.into_iter().rev().map(|scope| pollster::block_on(scope.pop()));
        let error = errors.fold(None, Option::or);
        self.check_not_lost()?;
        match error {
            None => Ok(result),
            Some(error @ wgpu::Error::OutOfMemory { .. }) => {
                Err(DeviceError::OutOfMemory(error.to_string()))
            }
            Some(error) => Err(DeviceError::Other(error.to_string())),
        }
    }

    fn create(
        &self,
        len: usize,
        usage: BufferUsages,
        mapped_at_creation: bool,
    ) -> Result<wgpu::Buffer, DeviceError> {
        let descriptor = wgpu::BufferDescriptor {
            label: Some("millpond"),
            size: len as u64,
            usage,
            mapped_at_creation,
        };
        self.checked(|| self.device.create_buffer(&descriptor))
    }

    fn record(
        &self,
        queue: &WgpuQueue,
        command: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<(), DeviceError> {
        let mut batch = lock(queue);
        command(
            batch
                .open
                .get_or_insert_with(|| self.device.create_command_encoder(&Default::default())),
        );
        self.count_command(queue, batch)
    }

    fn count_command(
        &self,
        queue: &WgpuQueue,
        mut batch: MutexGuard<Batch>,
    ) -> Result<(), DeviceError> {
        batch.commands += 1;
        let is_full = batch.commands >= COMMANDS_PER_SUBMISSION;
        drop(batch);
        if is_full {
            self.send(queue)?;
        }
        self.check_not_lost()
    }

    fn send(&self, queue: &WgpuQueue) -> Result<wgpu::SubmissionIndex, DeviceError> {
        let _turn = queue.submitting.lock();
        let Batch { finished, open, commands } = std::mem::take(&mut *lock(queue));
        let submit = || {
            let last = open.map(wgpu::CommandEncoder::finish);
            queue.queue.submit(finished.into_iter().chain(last))
        };
        let sent = self.checked(submit).and_then(|index| {
            index.ok_or_else(|| {
                // wgpu tells of a lost device only when it is polled, and its queue is empty.
                let polled = self.checked(|| self.device.poll(wgpu::PollType::wait_indefinitely()));
                polled
                    .err()
                    .unwrap_or_else(|| DeviceError::Other("the submission was refused".into()))
            })
        });
        sent.map_err(|error| if commands > 0 { self.give_up(&error) } else { error })
    }

    /// One invalid command takes its whole batch with it, whose other commands were said to succeed. No
    /// buffer's contents can be trusted after that.
    fn give_up(&self, error: &DeviceError) -> DeviceError {
        DeviceError::Lost(
            self.lost.get_or_init(|| format!("commands were dropped: {error}")).clone(),
        )
    }
}

fn lock(queue: &WgpuQueue) -> MutexGuard<'_, Batch> {
    queue.batch.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Backend for Wgpu {
    type Memory = WgpuMemory;
    type Queue = WgpuQueue;
    type Fence = wgpu::SubmissionIndex;

    fn properties(&self) -> Properties {
        let about = self.device.adapter_info();
        Properties {
            name: about.name,
            shares_host_memory: about.device_type != wgpu::DeviceType::DiscreteGpu,
            largest: self.device.limits().max_buffer_size as usize,
            alignment: 16,
            transfer_unit: wgpu::COPY_BUFFER_ALIGNMENT as usize,
            ..Properties::default()
        }
    }

    fn allocate(&self, len: usize) -> Result<WgpuMemory, DeviceError> {
        let binding = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::INDIRECT;
        self.create(len, binding | BufferUsages::COPY_SRC | BufferUsages::COPY_DST, false)
            .map(WgpuMemory)
    }

    fn submit(&self, queue: &WgpuQueue) -> Result<Self::Fence, DeviceError> {
        self.send(queue)
    }

    fn wait(&self, fence: &Self::Fence, patience: Duration) -> Result<bool, DeviceError> {
        let timeout = Some(patience).filter(|&patience| patience != Duration::MAX);
        let wait = wgpu::PollType::Wait { submission_index: Some(fence.clone()), timeout };
        match self.checked(|| self.device.poll(wait))? {
            Ok(_) => Ok(true),
            Err(wgpu::PollError::Timeout) => Ok(false),
            Err(error) => Err(DeviceError::Other(error.to_string())),
        }
    }

    /// `write_buffer` would take effect ahead of the commands that are recorded.
    unsafe fn write(
        &self,
        queue: &WgpuQueue,
        to: Place<Self>,
        data: &[u8],
    ) -> Result<(), DeviceError> {
        let staging =
            self.create(data.len(), BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC, true)?;
        staging.get_mapped_range_mut(..).map_err(other)?.copy_from_slice(data);
        staging.unmap();
        self.record(queue, |encoder| {
            encoder.copy_buffer_to_buffer(
                &staging,
                0,
                &to.memory.0,
                to.offset as u64,
                data.len() as u64,
            );
        })
    }

    unsafe fn read(
        &self,
        queue: &WgpuQueue,
        from: Place<Self>,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        let staging =
            self.create(into.len(), BufferUsages::MAP_READ | BufferUsages::COPY_DST, false)?;
        self.record(queue, |encoder| {
            encoder.copy_buffer_to_buffer(
                &from.memory.0,
                from.offset as u64,
                &staging,
                0,
                into.len() as u64,
            );
        })?;
        let (fence, (sender, mapped)) = (self.submit(queue)?, mpsc::channel());
        self.checked(|| {
            staging.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result))
        })?;
        self.wait(&fence, Duration::MAX)?;
        mapped.recv().map_err(other)?.map_err(other)?;
        into.copy_from_slice(&staging.get_mapped_range(..).map_err(other)?);
        Ok(())
    }

    unsafe fn copy(
        &self,
        queue: &WgpuQueue,
        from: Place<Self>,
        to: Place<Self>,
        len: usize,
    ) -> Result<(), DeviceError> {
        let (source, target) = (&from.memory.0, &to.memory.0);
        self.record(queue, |encoder| {
            encoder.copy_buffer_to_buffer(
                source,
                from.offset as u64,
                target,
                to.offset as u64,
                len as u64,
            );
        })
    }
}

fn other(error: impl std::error::Error) -> DeviceError {
    DeviceError::Other(error.to_string())
}

impl Queue<Wgpu> {
    /// Enqueues a compute shader, with `buffers` as the bindings of group 0 in their order.
    pub fn dispatch(
        &self,
        pipeline: &wgpu::ComputePipeline,
        buffers: &[&Buffer<Wgpu>],
        [x, y, z]: [u32; 3],
    ) -> Result<(), PoolError> {
        let backend = self.pool().backend();
        let most = backend.device.limits().max_compute_workgroups_per_dimension;
        if x.max(y).max(z) > most {
            let words = format!("{x} by {y} by {z} workgroups, where the most is {most} each way");
            return Err(DeviceError::Other(words).into());
        }
        let entry = |(binding, buffer)| {
            // SAFETY: the bind group is used only below, while the buffers are borrowed.
            let resource = wgpu::BindingResource::Buffer(unsafe { self.binding(buffer)? });
            Ok(wgpu::BindGroupEntry { binding, resource })
        };
        let entries = &(0..)
            .zip(buffers.iter().copied())
            .map(entry)
            .collect::<Result<Vec<_>, PoolError>>()?;
        let group = backend.checked(|| {
            let layout = &pipeline.get_bind_group_layout(0);
            backend.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries,
            })
        })?;
        Ok(backend.record(self.raw(), |encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(x, y, z);
        })?)
    }

    /// The buffer, for a bind group or a command of your own. Its size is rounded up to 4 bytes.
    ///
    /// # Safety
    /// As for [`Queue::place`], where to enqueue is to pass to [`Self::enqueue`].
    pub unsafe fn binding<'a>(
        &self,
        buffer: &'a Buffer<Wgpu>,
    ) -> Result<wgpu::BufferBinding<'a>, PoolError> {
        // SAFETY: the caller's promise.
        let Place { memory, offset } = unsafe { self.place(buffer)? };
        let size = NonZeroU64::new(buffer.len().max(1).next_multiple_of(4) as u64);
        Ok(wgpu::BufferBinding { buffer: &memory.0, offset: offset as u64, size })
    }

    /// Puts your own commands after those recorded so far. Submitting them to wgpu yourself would
    /// put them ahead.
    pub fn enqueue(&self, commands: wgpu::CommandBuffer) -> Result<(), PoolError> {
        let (backend, mut batch) = (self.pool().backend(), lock(self.raw()));
        let earlier = backend.checked(|| batch.open.take().map(wgpu::CommandEncoder::finish));
        let earlier = earlier.map_err(|error| backend.give_up(&error))?;
        batch.finished.extend(earlier.into_iter().chain([commands]));
        Ok(backend.count_command(self.raw(), batch)?)
    }
}
