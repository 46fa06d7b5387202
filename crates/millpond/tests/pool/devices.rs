//! Every back end passes one suite, and runs the examples.

use std::process::Command;

use millpond::backend::conformance::check;
use millpond::backend::{Host, OpenCl, Wgpu};
use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};

use super::*;

#[test]
fn host_conforms() {
    check(|| (Host, vec![(), ()]));
}

#[test]
fn host_buffers_are_aligned_slices() {
    let queue = Pool::new(Host).queue(()).unwrap();
    for len in [0, 1, 100, MIB] {
        let mut buffer = queue.upload(&vec![3; len]).unwrap();
        buffer.as_mut_slice().iter_mut().for_each(|byte| *byte += 1);
        assert!(
            buffer.as_slice() == vec![4; len]
                && buffer.as_slice().as_ptr().addr().is_multiple_of(64)
        );
    }
}

#[test]
fn the_simulated_device_conforms() {
    for sub_allocates in [false, true] {
        check(|| {
            let device = Simulated::new(Properties { sub_allocates, ..Properties::default() });
            let queues = [true, true, false].map(|in_order| device.queue(in_order));
            (device, queues.into())
        });
    }
}

#[test]
fn opencl_conforms() {
    check(opencl_device);
}

/// The last queue is out of order.
pub fn opencl_device() -> (OpenCl, Vec<CommandQueue>) {
    let device = Device::new(get_all_devices(CL_DEVICE_TYPE_ALL).unwrap()[0]);
    let context = Context::from_device(&device).unwrap();
    #[allow(deprecated)]
    let queues = [0, 0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE]
        .map(|flags| CommandQueue::create_default(&context, flags).unwrap());
    (OpenCl::new(context).unwrap(), queues.into())
}

pub fn wgpu_device() -> (wgpu::Device, wgpu::Queue) {
    let instance = wgpu::Instance::default();
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    pollster::block_on(adapter.request_device(&Default::default())).unwrap()
}

#[test]
fn wgpu_conforms() {
    check(|| {
        let (device, queue) = wgpu_device();
        (Wgpu::new(device), vec![queue.into()])
    });
}

#[test]
fn wgpus_limits_and_its_loss_are_errors() {
    let (device, queue) = wgpu_device();
    let queue = Pool::new(Wgpu::new(device.clone())).queue(queue.into()).unwrap();
    assert!(matches!(queue.allocate(300 * MIB), Err(PoolError::TooLarge { .. })));
    let buffer = queue.upload(&[1; 64]).unwrap();
    device.destroy();
    assert!(queue.read(&buffer, 0, &mut [0; 64]).is_err());
    let error = queue.finish().unwrap_err();
    assert!(matches!(error, PoolError::Device(DeviceError::Lost(_))), "{error}");
}

#[test]
fn a_refused_batch_is_never_read_as_if_it_had_run() {
    let (device, queue) = wgpu_device();
    let queue = Pool::new(Wgpu::new(device.clone())).queue(queue.into()).unwrap();
    let (mut buffer, step) = (queue.upload(&[1; 4]).unwrap(), queue.step().unwrap());
    queue.write(&mut buffer, 0, &[2; 4]).unwrap();
    let usage = wgpu::BufferUsages::COPY_DST;
    let gone = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4,
        usage,
        mapped_at_creation: false,
    });
    let mut encoder = device.create_command_encoder(&Default::default());
    encoder.clear_buffer(&gone, 0, None);
    queue.enqueue(encoder.finish()).unwrap();
    gone.destroy();
    drop(step);
    let error = queue.read(&buffer, 0, &mut [0; 4]).unwrap_err().to_string();
    assert!(error.contains("commands were dropped"), "{error}");
}

#[test]
fn wgpus_callbacks_may_use_the_pool() {
    let (device, raw) = wgpu_device();
    let queue = Pool::new(Wgpu::new(device)).queue(raw.clone().into()).unwrap();
    let (inner, (sender, results)) = (queue.clone(), std::sync::mpsc::channel());
    raw.on_submitted_work_done(move || {
        sender.send(inner.upload(&[1; 64]).and(inner.submit())).unwrap()
    });
    // On a thread, so that a deadlock fails the test.
    let finishing = std::thread::spawn(move || queue.finish());
    assert_eq!(results.recv_timeout(Duration::from_secs(60)), Ok(Ok(())));
    finishing.join().unwrap().unwrap();
}

#[test]
fn the_examples_agree_with_the_cpu() {
    for name in ["attention", "tokens"] {
        for backend in ["opencl", "wgpu"] {
            let ended = Command::new(example(name)).arg(backend).output().unwrap();
            let said = String::from_utf8_lossy(&ended.stdout);
            assert!(said.contains("agrees with the CPU"), "{ended:?}");
        }
    }
}
