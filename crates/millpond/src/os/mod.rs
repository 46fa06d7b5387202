//! The only system calls. Nothing here allocates, and nothing is a cancellation point.

#[cfg(test)]
pub mod fake;
mod files;
mod home;
mod limits;
mod linux;
pub mod process;
mod table;
pub mod thread;

use std::time::Duration;

pub use files::NoFiles;
pub use home::Home;
pub use limits::Limits;
pub use linux::{Linux, MADV_COLLAPSE};
pub use table::{Sparse, Table};

use crate::placement::{Offset, Span};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// The unit in which memory is mapped and moved: one huge page, where pages are 4 KiB.
pub const FRAME: usize = 2 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapError {
    /// Something is mapped there already.
    Occupied,
    NoMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pages {
    Small,
    Huge,
}

/// The process's mappings, against `vm.max_map_count`.
#[derive(Clone, Copy, Debug)]
pub struct MappingCount {
    pub used: usize,
    pub limit: usize,
}

/// What the heap's policy needs from the system. Offsets are addresses.
///
/// The methods that change memory are only ever given spans that the caller has taken from the
/// heap's extents, so no live block and no Rust reference overlaps them. The advisory ones
/// (`advise`, `collapse` and the residency queries) are harmless on any span.
pub trait Os {
    /// The addresses that the heap may map. Others may have mapped parts of them.
    fn zone(&self) -> Span;
    fn page_size(&self) -> usize;
    fn now(&self) -> Duration;
    /// The core that the caller is probably running on.
    fn core(&self) -> usize;

    /// Zeroed storage for bookkeeping.
    fn table<T: Copy + Default>(&self, len: usize) -> Option<Table<T>> {
        Table::new(len)
    }

    /// Maps fresh memory, never over an existing mapping.
    fn map(&self, frames: Span) -> Result<(), MapError>;
    fn unmap(&self, frames: Span) -> bool;
    /// Drops the memory and keeps the addresses, which then read as zero.
    fn discard(&self, pages: Span) -> bool;
    /// Like `discard`, and also drops whatever protection, locks and advice they were given.
    fn renew(&self, pages: Span) -> bool;
    /// Moves one frame over a mapped one, and leaves its old addresses unmapped. After a failure
    /// the source is intact, but the destination may be unmapped.
    fn move_frame(&self, from: Offset, to: Offset) -> bool;
    fn zero(&self, bytes: Span);
    fn copy(&self, from: Span, to: Offset);

    /// Then nothing is unmapped, discarded or moved.
    fn keeps_all_pages(&self) -> bool {
        false
    }

    fn has_huge_pages(&self) -> bool;
    fn advise(&self, frames: Span, pages: Pages);
    /// Gathers a frame's small pages into a huge one, keeping the contents.
    fn collapse(&self, frame: Span);
    /// The bytes that have a page behind them, in a span within one frame. It counts pages that
    /// were only read, which cost nothing.
    fn present(&self, pages: Span) -> usize;
    /// The bytes of a frame that this process wrote and owns alone. It opens a file.
    fn written(&self, frame: Span) -> usize;

    /// False while a library that caches the addresses of pages may be loaded. The answer may be
    /// as old as `max_age`.
    fn moves_are_safe(&self, max_age: Duration) -> bool;
    fn mappings(&self) -> Option<MappingCount>;
}
