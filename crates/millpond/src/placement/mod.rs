//! Which range: best-fit placement over one address range, in integer arithmetic.
//!
//! Nothing here touches memory, allocates or calls the system. The caller supplies the storage for
//! the bookkeeping and decides what the ranges stand for.
#![forbid(unsafe_code)]

mod bins;
mod extents;
mod span;
#[cfg(test)]
mod tests;

pub use extents::{Extent, Extents, Id, Kind, Node};
pub use span::{Offset, Span};
