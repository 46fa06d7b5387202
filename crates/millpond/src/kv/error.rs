use std::fmt;
use std::ops::Range;

use super::KvShape;
use crate::PoolError;

/// Why a call on a [`KvCache`](super::KvCache) failed. It holds the tokens that it held.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KvError {
    /// No cache can have this shape, on this device.
    Shape {
        /// As it was given.
        shape: KvShape,
        /// What is wrong with it.
        reason: String,
    },
    /// The cache has no such layer.
    Layer {
        /// The one that was named.
        layer: usize,
        /// How many there are.
        layers: usize,
    },
    /// The keys or the values are not of the size that the tokens need.
    Length {
        /// In bytes.
        keys: usize,
        /// In bytes.
        values: usize,
        /// How many were to be appended.
        tokens: usize,
        /// The bytes of one token's keys.
        each: usize,
    },
    /// These positions have left the window, or have not been appended.
    NotHeld {
        /// What the call needs.
        needed: Range<usize>,
        /// What the cache has.
        held: Range<usize>,
    },
    /// The pool refused a page, or a transfer.
    Pool(PoolError),
}

impl From<PoolError> for KvError {
    fn from(error: PoolError) -> Self {
        Self::Pool(error)
    }
}

impl fmt::Display for KvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shape { shape, reason } => {
                write!(f, "cannot make a cache of {shape:?}: {reason}")
            }
            Self::Layer { layer, layers } => {
                write!(f, "there is no layer {layer}: the cache has {layers}, counted from 0")
            }
            Self::Length { keys, values, tokens, each } => write!(
                f,
                "cannot append {keys} bytes of keys and {values} of values: {tokens} tokens take \
                 {each} bytes each, of both"
            ),
            Self::NotHeld { needed, held } if needed.start < held.start => write!(
                f,
                "this needs the tokens from position {}, and those before {} have left the window. \
                 To come back to a point, fork the cache there",
                needed.start, held.start
            ),
            Self::NotHeld { needed, held } => {
                write!(f, "this needs {} tokens, and {} have been appended", needed.end, held.end)
            }
            Self::Pool(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for KvError {}
