//! Unfused attention as seven kernels, on OpenCL, on wgpu and on the CPU.
#![allow(dead_code, reason = "each program uses a part")]

pub mod opencl;
pub mod wgpu;

use millpond::backend::Backend;
use millpond::{Buffer, PoolError, Queue};

pub type Failure = Box<dyn std::error::Error>;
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
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub width: usize,
}

impl Shape {
    pub fn bytes(self) -> Vec<u8> {
        [self.heads, self.queries, self.keys, self.width]
            .map(|size| (size as u32).to_ne_bytes())
            .concat()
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
pub fn attend<T, E>(
    apply: impl Fn(&str, &T, &T) -> Result<T, E>,
    x: &T,
    keys: &T,
    values: &T,
) -> Result<T, E> {
    let mut scores = apply("scores", x, keys)?;
    for kernel in ["scale", "mask", "softmax"] {
        scores = apply(kernel, &scores, &scores)?;
    }
    apply("blend", x, &apply("weigh", &scores, values)?)
}

pub fn layer<T, E>(apply: impl Fn(&str, &T, &T) -> Result<T, E>, x: &T) -> Result<T, E> {
    let keys = apply("project", x, x)?;
    let values = apply("project", &keys, &keys)?;
    attend(apply, x, &keys, &values)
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
