use millpond::backend::Wgpu;
use millpond::{Buffer, Pool, PoolError, PoolOptions, Queue};

use super::{Device, Failure, KERNELS};

pub struct OnWgpu {
    queue: Queue<Wgpu>,
    pipelines: [wgpu::ComputePipeline; KERNELS.len()],
}

impl OnWgpu {
    pub fn open(options: PoolOptions) -> Result<Self, Failure> {
        let adapter =
            pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
        let wanted =
            wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&wanted))?;
        let module = &device.create_shader_module(wgpu::include_wgsl!("attention.wgsl"));
        let pipelines = KERNELS.map(|name| {
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(name),
                layout: None,
                module,
                entry_point: Some(name),
                compilation_options: Default::default(),
                cache: None,
            })
        });
        let pool = Pool::with_options(Wgpu::new(device), options);
        Ok(Self { queue: pool.queue(queue.into())?, pipelines })
    }

    /// With the work groups for this many items.
    pub fn pipeline(&self, kernel: &str, items: usize) -> (&wgpu::ComputePipeline, [u32; 3]) {
        let index = KERNELS.iter().position(|&name| name == kernel).expect("a known kernel");
        let groups = items.div_ceil(64) as u32;
        (&self.pipelines[index], [groups.min(1024), groups.div_ceil(1024), 1])
    }
}

impl Device for OnWgpu {
    type Backend = Wgpu;

    fn queue(&self) -> &Queue<Wgpu> {
        &self.queue
    }

    fn launch(
        &self,
        kernel: &str,
        buffers: [&Buffer<Wgpu>; 4],
        items: usize,
    ) -> Result<(), PoolError> {
        let (pipeline, groups) = self.pipeline(kernel, items);
        self.queue.dispatch(pipeline, &buffers, groups)
    }
}
