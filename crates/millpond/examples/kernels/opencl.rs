use std::sync::Arc;

use millpond::backend::OpenCl;
use millpond::{Buffer, Pool, PoolError, PoolOptions, Queue};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::program::Program;
use opencl3::types::cl_mem;

use super::{Device, Failure, KERNELS};

pub struct OnOpenCl {
    queue: Queue<OpenCl>,
    kernels: Vec<Kernel>,
}

impl OnOpenCl {
    pub fn open(options: PoolOptions) -> Result<Self, Failure> {
        let device =
            *get_all_devices(CL_DEVICE_TYPE_ALL)?.first().ok_or("there is no OpenCL device")?;
        let context = Arc::new(Context::from_device(&device.into())?);
        let program =
            Program::create_and_build_from_source(&context, include_str!("attention.cl"), "")?;
        let kernels =
            KERNELS.iter().map(|name| Kernel::create(&program, name)).collect::<Result<_, _>>()?;
        let pool = Pool::with_options(OpenCl::new(context.clone())?, options);
        #[allow(deprecated, reason = "its successor is not in OpenCL 1.2")]
        Ok(Self { queue: pool.queue(CommandQueue::create_default(&context, 0)?)?, kernels })
    }

    /// # Safety
    /// The arguments are live, and of the sizes that the first gives.
    pub unsafe fn enqueue(
        &self,
        kernel: &str,
        arguments: [cl_mem; 4],
        items: usize,
    ) -> Result<(), PoolError> {
        let index = KERNELS.iter().position(|&name| name == kernel).expect("a known kernel");
        let mut launch = ExecuteKernel::new(&self.kernels[index]);
        // SAFETY: the caller's promise.
        unsafe {
            arguments.iter().for_each(|argument| _ = launch.set_arg(argument));
            launch.set_global_work_size(items).enqueue_nd_range(self.queue.raw())?;
        }
        Ok(())
    }
}

impl Device for OnOpenCl {
    type Backend = OpenCl;

    fn queue(&self) -> &Queue<OpenCl> {
        &self.queue
    }

    fn launch(
        &self,
        kernel: &str,
        buffers: [&Buffer<OpenCl>; 4],
        items: usize,
    ) -> Result<(), PoolError> {
        // SAFETY: the objects are used only here, on this queue, while their buffers are borrowed.
        // The examples size each buffer by the shape.
        unsafe {
            let [shape, a, b, out] = buffers.map(|buffer| self.queue.cl_buffer(buffer));
            let objects = [shape?, a?, b?, out?];
            self.enqueue(kernel, objects.each_ref().map(opencl3::memory::ClMem::get), items)
        }
    }
}
