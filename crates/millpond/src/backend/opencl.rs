use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opencl3::command_queue::{
    self as commands, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue,
};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use opencl3::error_codes::{self as codes, ClError};
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::memory::{self, CL_MEM_READ_WRITE, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_command_queue, cl_event, cl_int};

use super::opencl_host::{LEAST_STAGGERED, staggered};
use super::{Backend, DeviceError, Place, Properties};
use crate::{Buffer, PoolError, Queue};

const LONGEST_NAP: Duration = Duration::from_millis(1);

/// One device of an OpenCL 1.2 context. Small buffers share allocations.
#[derive(Debug)]
pub struct OpenCl {
    /// Makes new memory real, so that a refusal comes at once and not in the middle of a kernel.
    settling: CommandQueue,
    context: Arc<Context>,
    properties: Properties,
    is_cpu: bool,
}

impl From<ClError> for DeviceError {
    fn from(error: ClError) -> Self {
        match error.0 {
            codes::CL_MEM_OBJECT_ALLOCATION_FAILURE
            | codes::CL_OUT_OF_RESOURCES
            | codes::CL_OUT_OF_HOST_MEMORY => Self::OutOfMemory(error.to_string()),
            codes::CL_DEVICE_NOT_AVAILABLE => Self::Lost(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<ClError> for PoolError {
    fn from(error: ClError) -> Self {
        Self::Device(error.into())
    }
}

impl OpenCl {
    /// For the context's first device.
    pub fn new(context: impl Into<Arc<Context>>) -> Result<Self, DeviceError> {
        let context = context.into();
        let device = Device::new(context.default_device());
        Self::on_device(context, device)
    }

    /// The pool's queues must be this device's too.
    pub fn on_device(context: Arc<Context>, device: Device) -> Result<Self, DeviceError> {
        #[allow(deprecated, reason = "its successor is not in OpenCL 1.2")]
        let shares_host_memory = device.host_unified_memory()?;
        let properties = Properties {
            name: device.name()?,
            memory: Some(device.global_mem_size()? as usize),
            shares_host_memory,
            largest: device.max_mem_alloc_size()? as usize,
            alignment: (device.mem_base_addr_align()? as usize / 8).next_power_of_two(),
            sub_allocates: true,
            borrows_uploads: true,
            ..Properties::default()
        };
        if !context.devices().contains(&device.id()) {
            return Err(DeviceError::Other(format!("{} is not in this context", properties.name)));
        }
        #[allow(deprecated, reason = "its successor is not in OpenCL 1.2")]
        // SAFETY: the device is the context's.
        let settling = unsafe { CommandQueue::create(&context, device.id(), 0)? };
        let is_cpu = device.dev_type()? & CL_DEVICE_TYPE_CPU != 0;
        Ok(Self { settling, context, properties, is_cpu })
    }

    /// Gives each buffer a memory object of its own, of which sub-buffers can be made.
    pub fn without_sharing(mut self) -> Self {
        self.properties.sub_allocates = false;
        self
    }

    /// The context that it was made with.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Enqueues a command, between barriers where the queue would not keep it in order.
    fn in_order(
        &self,
        queue: &CommandQueue,
        command: impl FnOnce(cl_command_queue) -> Result<cl_event, cl_int>,
    ) -> Result<(), DeviceError> {
        let needs_barriers = !self.is_in_order(queue);
        let barrier = || match needs_barriers {
            // SAFETY: an empty list has no invalid events.
            true => unsafe { queue.enqueue_barrier_with_wait_list(&[]) }.map(drop),
            false => Ok(()),
        };
        barrier()?;
        Event::new(command(queue.get()).map_err(ClError)?);
        barrier()?;
        Ok(())
    }
}

impl Backend for OpenCl {
    type Memory = memory::Buffer<u8>;
    type Queue = CommandQueue;
    type Fence = Event;

    fn properties(&self) -> Properties {
        self.properties.clone()
    }

    fn is_in_order(&self, queue: &CommandQueue) -> bool {
        queue.properties().is_ok_and(|flags| flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0)
    }

    fn allocate(&self, len: usize) -> Result<Self::Memory, DeviceError> {
        // SAFETY: there is no host pointer, and the list is of one live buffer.
        unsafe {
            let memory = if self.is_cpu && len >= LEAST_STAGGERED {
                staggered(&self.context, len, self.properties.alignment)?
            } else {
                memory::Buffer::create(&self.context, CL_MEM_READ_WRITE, len, ptr::null_mut())?
            };
            let flags = CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
            let settled = self.settling.enqueue_migrate_mem_object(1, &memory.get(), flags, &[])?;
            settled.wait().map_err(|error| DeviceError::OutOfMemory(error.to_string()))?;
            Ok(memory)
        }
    }

    fn submit(&self, queue: &CommandQueue) -> Result<Event, DeviceError> {
        // SAFETY: an empty list has no invalid events. It stands for all earlier commands.
        let marker = unsafe { queue.enqueue_marker_with_wait_list(&[])? };
        queue.flush()?;
        Ok(marker)
    }

    fn wait(&self, fence: &Event, patience: Duration) -> Result<bool, DeviceError> {
        // After a command has failed, the standard promises nothing of its context.
        let lost = |error: ClError| DeviceError::Lost(error.to_string());
        if patience == Duration::MAX {
            fence.wait().map_err(lost)?;
        }
        let began = Instant::now();
        loop {
            match fence.command_execution_status()?.0 {
                CL_COMPLETE => return Ok(true),
                failure @ ..0 => return Err(lost(ClError(failure))),
                _ if began.elapsed() >= patience => return Ok(false),
                // OpenCL has no wait with a limit.
                _ => std::thread::sleep((began.elapsed() / 8).min(LONGEST_NAP)),
            }
        }
    }

    unsafe fn write(
        &self,
        queue: &CommandQueue,
        to: Place<Self>,
        data: &[u8],
    ) -> Result<(), DeviceError> {
        let (memory, start, none) = (to.memory.get(), data.as_ptr().cast(), ptr::null());
        // SAFETY: the caller's promise.
        self.in_order(queue, |queue| unsafe {
            commands::enqueue_write_buffer(
                queue,
                memory,
                CL_NON_BLOCKING,
                to.offset,
                data.len(),
                start,
                0,
                none,
            )
        })
    }

    unsafe fn read(
        &self,
        queue: &CommandQueue,
        from: Place<Self>,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        let (memory, start, none) = (from.memory.get(), into.as_mut_ptr().cast(), ptr::null());
        // SAFETY: the caller's promise. The call returns when it is done with `into`.
        self.in_order(queue, |queue| unsafe {
            commands::enqueue_read_buffer(
                queue,
                memory,
                CL_BLOCKING,
                from.offset,
                into.len(),
                start,
                0,
                none,
            )
        })
    }

    unsafe fn copy(
        &self,
        queue: &CommandQueue,
        from: Place<Self>,
        to: Place<Self>,
        len: usize,
    ) -> Result<(), DeviceError> {
        let (source, target) = (from.memory.get(), to.memory.get());
        // SAFETY: the caller's promise.
        self.in_order(queue, |queue| unsafe {
            commands::enqueue_copy_buffer(
                queue,
                source,
                target,
                from.offset,
                to.offset,
                len,
                0,
                ptr::null(),
            )
        })
    }
}

impl Queue<OpenCl> {
    /// A memory object that starts where the buffer does, for a kernel's argument. It may be longer.
    /// Drop it once the kernel has been enqueued.
    ///
    /// # Safety
    /// As for [`Queue::place`].
    pub unsafe fn cl_buffer(
        &self,
        buffer: &Buffer<OpenCl>,
    ) -> Result<memory::Buffer<u8>, PoolError> {
        // SAFETY: the caller's promise. The offset is aligned, and the range is inside the memory.
        unsafe {
            let Place { memory, offset } = self.place(buffer)?;
            // OpenCL does not define using a memory object beside its own sub-buffers.
            if !buffer.is_alone() {
                return Ok(memory.create_sub_buffer(0, offset, buffer.len().max(1))?);
            }
            memory::retain_mem_object(memory.get()).map_err(ClError)?;
            Ok(memory::Buffer::new(memory.get()))
        }
    }
}
