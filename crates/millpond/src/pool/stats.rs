use std::fmt;

use crate::Size;

/// A pool's figures. Sizes are bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// The most that `reserved` may be.
    pub budget: usize,
    /// What the pool has from the driver: `live`, `cached`, `in_flight`, and the buffers' padding.
    pub reserved: usize,
    /// What the program's buffers asked for.
    pub live: usize,
    /// Freed, and not in use by any work.
    pub cached: usize,
    /// Freed, and perhaps still in use by queued work.
    pub in_flight: usize,
    /// The part of `in_flight` that no queue can reuse yet.
    pub backlog: usize,
    /// Uploads whose host copy is still needed. They have a bound of their own, 64 MiB.
    pub staged: usize,
    /// The most that `live` has been.
    pub peak_live: usize,
    /// The most that `reserved` has been.
    pub peak_reserved: usize,
    /// Requests that were served from memory that the pool had.
    pub hits: u64,
    /// Requests that went to the driver.
    pub misses: u64,
    /// Times that a request stalled until work had freed memory.
    pub waits: u64,
    /// Live buffers.
    pub buffers: usize,
    /// Allocations of the driver's.
    pub allocations: usize,
    /// Fences that have not been seen to complete.
    pub fences: usize,
    /// Objects and uploads that are kept for work in flight.
    pub held: usize,
    /// Live bytes by label, the largest first. Buffers without a label have the empty one.
    pub labels: Vec<(&'static str, usize)>,
}

impl fmt::Display for PoolStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} live", Size(self.live))?;
        let mut named = self.labels.iter().filter(|(label, _)| !label.is_empty()).take(3);
        if let Some((label, bytes)) = named.next() {
            write!(f, " ({} {}", label.escape_debug(), Size(*bytes))?;
            named.try_for_each(|(label, bytes)| {
                write!(f, ", {} {}", label.escape_debug(), Size(*bytes))
            })?;
            f.write_str(")")?;
        }
        let padding = self.reserved.saturating_sub(self.live + self.cached + self.in_flight);
        if padding > self.budget / 64 {
            write!(f, ", {} of padding", Size(padding))?;
        }
        let [cached, in_flight, budget] = [self.cached, self.in_flight, self.budget].map(Size);
        write!(f, ", {cached} cached and {in_flight} in flight, of a budget of {budget}")
    }
}
