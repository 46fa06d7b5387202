//! A KV cache and attention for [candle](candle_core) that cost what they hold.
//!
//! [`KvCache`] appends in place, and [`Attention`] reads it there. Both are for inference on the CPU.
//!
//! ```
//! use candle_core::{DType, Device, Tensor};
//! use millpond_candle::{Attention, Element, KvCache, KvShape};
//!
//! let mut cache = KvCache::new(KvShape::new(1, 3, 64, Element::F32))?;
//! let q = Tensor::ones((1, 9, 5, 64), DType::F32, &Device::Cpu)?;
//! let kv = Tensor::ones((1, 3, 5, 64), DType::F32, &Device::Cpu)?;
//! cache.append(0, &kv, &kv)?;
//! let y = Attention::causal().forward_cached(&q, &cache, 0)?;
//! assert_eq!(y.dims(), [1, 9, 5, 64]);
//! # Ok::<(), candle_core::Error>(())
//! ```
#![forbid(unsafe_code)]

mod attention;
mod cache;
mod check;
mod kernel;
mod numbers;
mod operation;
mod past;

pub use attention::Attention;
pub use cache::{KvCache, element_of};
pub use millpond::{Element, KvShape, KvUsage};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct ManualCompiles;
