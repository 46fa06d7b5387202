//! Unfused attention as seven kernels, on OpenCL, on wgpu and on the CPU.
#![allow(dead_code, reason = "each program uses a part")]

pub mod opencl;
pub mod wgpu;

use std::ops::Range;

use millpond::backend::Backend;
use millpond::{Buffer, PoolError, PoolOptions, Queue};

pub type Failure = Box<dyn std::error::Error>;
type Tensor<D> = Buffer<<D as Device>::Backend>;
pub const KERNELS: [&str; 7] = ["project", "scores", "scale", "mask", "softmax", "weigh", "blend"];

pub trait Device {
    type Backend: Backend;

    fn queue(&self) -> &Queue<Self::Backend>;

    /// The buffers are the shape, two inputs and the output.
    fn launch(
        &self,
        kernel: &str,
        buffers: [&Buffer<Self::Backend>; 4],
        items: usize,
    ) -> Result<(), PoolError>;

    /// A function that runs a kernel on two inputs, into a new buffer.
    fn applying(
        &self,
        shape: Shape,
        on_device: &Tensor<Self>,
    ) -> impl Fn(&str, &Tensor<Self>, &Tensor<Self>) -> Result<Tensor<Self>, PoolError> {
        move |kernel, a, b| {
            let (numbers, items) = shape.size_of(kernel);
            let out = self.queue().allocate(numbers * 4)?;
            self.launch(kernel, [on_device, a, b, &out], items)?;
            Ok(out)
        }
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub width: usize,
}

impl Shape {
    /// For kernels that have all keys in one buffer.
    pub fn bytes(self) -> Vec<u8> {
        self.bytes_for(&(0..self.keys), 0)
    }

    /// For `scores` and `weigh`, on the tokens at `positions`, which lie at `offset` in their buffer.
    pub fn bytes_for(self, positions: &Range<usize>, offset: usize) -> Vec<u8> {
        let page = [positions.start, positions.len(), offset / 4, 0];
        let numbers = [[self.heads, self.queries, self.keys, self.width], page].concat();
        numbers.into_iter().flat_map(|number| (number as u32).to_ne_bytes()).collect()
    }

    pub fn inputs(self) -> usize {
        self.queries * self.heads * self.width
    }

    /// How many numbers a kernel makes, and in how many work items.
    pub fn size_of(self, kernel: &str) -> (usize, usize) {
        let rows = self.heads * self.queries;
        match kernel {
            "scores" | "scale" | "mask" => (rows * self.keys, rows * self.keys),
            "softmax" => (rows * self.keys, rows),
            _ => (self.inputs(), self.inputs()),
        }
    }
}

/// `apply` runs a kernel on two inputs, into a new tensor. Each temporary is dropped as soon as its
/// last kernel has been enqueued, long before that has run.
pub fn layer<T, E>(apply: impl Fn(&str, &T, &T) -> Result<T, E>, x: &T) -> Result<T, E> {
    let keys = apply("project", x, x)?;
    let values = apply("project", &keys, &keys)?;
    let weights = weights_from(&apply, apply("scores", x, &keys)?)?;
    apply("blend", x, &apply("weigh", &weights, &values)?)
}

pub fn weights_from<T, E>(apply: impl Fn(&str, &T, &T) -> Result<T, E>, scores: T) -> Result<T, E> {
    let kernels = ["scale", "mask", "softmax"];
    kernels.into_iter().try_fold(scores, |scores, kernel| apply(kernel, &scores, &scores))
}

pub fn on_named_backend(
    on_opencl: fn(opencl::OnOpenCl) -> Result<(), Failure>,
    on_wgpu: fn(wgpu::OnWgpu) -> Result<(), Failure>,
) -> Result<(), Failure> {
    match std::env::args().nth(1).unwrap_or_default().to_lowercase().as_str() {
        "opencl" => on_opencl(opencl::OnOpenCl::open(PoolOptions::new())?),
        "wgpu" => on_wgpu(wgpu::OnWgpu::open(PoolOptions::new())?),
        _ => Err("name a back end: opencl or wgpu".into()),
    }
}

pub fn made_up_input(shape: Shape) -> Vec<f32> {
    (0..shape.inputs()).map(|index| (index * 7919 % 1009) as f32 / 500.0 - 1.0).collect()
}

/// The same layer, fused, for as many queries as keys.
pub fn layer_on_cpu(Shape { heads, width, .. }: Shape, x: &[f32]) -> Vec<f32> {
    let project = |x: &[f32]| Vec::from_iter((0..x.len()).map(|index| 0.9 * x[index ^ 1]));
    let (keys, mut out) = (project(x), Vec::new());
    let values = project(&keys);
    for (index, query) in x.chunks(width).enumerate() {
        let earlier = || (index % heads..=index).step_by(heads).map(|row| row * width);
        let score =
            |start: usize| query.iter().zip(&keys[start..]).map(|(q, k)| q * k).sum::<f32>();
        let weights =
            Vec::from_iter(earlier().map(|start| (score(start) / (width as f32).sqrt()).exp()));
        let total: f32 = weights.iter().sum();
        out.extend((0..width).map(|d| {
            let sum: f32 =
                earlier().zip(&weights).map(|(start, weight)| weight * values[start + d]).sum();
            0.9 * query[d] + 0.1 * sum / total
        }));
    }
    out
}

pub fn compare(found: &[f32], expected: &[f32]) -> Result<(), Failure> {
    let largest = expected.iter().fold(0f32, |most, value| most.max(value.abs()));
    match found.iter().zip(expected).position(|(a, b)| a.is_nan() || (a - b).abs() > largest * 1e-3)
    {
        Some(index) => {
            Err(format!("number {index} is {}, not {}", found[index], expected[index]).into())
        }
        None => Ok(()),
    }
}
