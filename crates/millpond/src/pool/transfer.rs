//! Uploads, readbacks and copies. They follow the queue's earlier work, and that of any other queue
//! that has used their buffers.

use std::time::Duration;

use super::timeline::Held;
use super::{Buffer, PoolError, Queue};
use crate::backend::{Backend, Place};

const MAX_STAGED: usize = 64 << 20;
/// A transfer goes in parts, so that its staging memory is bounded too.
const PART: usize = 8 << 20;
/// What an upload costs however small it is, in the driver's objects.
const LEAST_STAGED: usize = 4 << 10;

impl<B: Backend> Queue<B> {
    pub(crate) fn transfer_unit(&self) -> usize {
        self.shared().properties.transfer_unit
    }

    /// Checks a range for a transfer, and waits for the buffer's other queues.
    pub(crate) fn prepare<'a>(
        &self,
        buffer: &'a Buffer<B>,
        offset: usize,
        len: usize,
    ) -> Result<Place<'a, B>, PoolError> {
        let (size, unit) = (buffer.len(), self.transfer_unit());
        if offset > size || len > size - offset {
            return Err(PoolError::OutOfBounds { offset, len, size });
        }
        if !(offset | len).is_multiple_of(unit) {
            return Err(PoolError::Misaligned { offset, len, unit });
        }
        self.join(buffer)?.iter().try_for_each(|other| self.shared().finish(other))?;
        Ok(buffer.start().plus(offset))
    }

    /// A new buffer that holds `data`.
    pub fn upload(&self, data: &[u8]) -> Result<Buffer<B>, PoolError> {
        let mut buffer = self.allocate(data.len())?;
        self.write(&mut buffer, 0, data)?;
        Ok(buffer)
    }

    /// Enqueues an upload. It waits only while 64 MiB of earlier uploads are in flight.
    pub fn write(
        &self,
        buffer: &mut Buffer<B>,
        offset: usize,
        data: &[u8],
    ) -> Result<(), PoolError> {
        let (shared, start) = (self.shared(), self.prepare(buffer, offset, data.len())?);
        for (index, part) in data.chunks(PART).enumerate() {
            let (to, borrows) = (start.plus(index * PART), shared.properties.borrows_uploads);
            let mut copy = self.make_room_to_stage()?;
            if borrows {
                copy.clear();
                copy.extend_from_slice(part);
            }
            // SAFETY: the range is checked, the buffer is ours alone, and `copy` is held below.
            let written =
                unsafe { shared.backend.write(&self.raw, to, if borrows { &copy } else { part }) };
            if !shared.properties.is_synchronous {
                let (mut state, len) =
                    (shared.lock(), part.len().max(copy.capacity()).max(LEAST_STAGED));
                let (now, before) = (state.tick(), state.staged_bytes);
                state.staged_bytes += len;
                state.queues[self.index].held.push_back((now, Held::Upload(len, copy)));
                drop(state);
                if before / PART != (before + len) / PART {
                    shared.submit(self.index)?;
                }
            }
            shared.check(written)?;
        }
        Ok(())
    }

    /// Returns a spare vector, if there is one.
    fn make_room_to_stage(&self) -> Result<Vec<u8>, PoolError> {
        loop {
            let mut state = self.shared().lock();
            let is_full = state.staged_bytes + PART > MAX_STAGED;
            let Some((queue, tick)) = state.oldest_held().filter(|_| is_full) else {
                return Ok(state.spare_staging.pop().unwrap_or_default());
            };
            drop(state);
            self.shared().wait(queue, tick, Duration::MAX)?;
        }
    }

    /// Fills `into`, once the queue's earlier work has ended.
    pub fn read(
        &self,
        buffer: &Buffer<B>,
        offset: usize,
        into: &mut [u8],
    ) -> Result<(), PoolError> {
        let (shared, start) = (self.shared(), self.prepare(buffer, offset, into.len())?);
        let tick = shared.lock().tick();
        for (index, part) in into.chunks_mut(PART).enumerate() {
            let from = start.plus(index * PART);
            // SAFETY: the range is checked, and the host cannot write to a borrowed buffer.
            shared.check(unsafe { shared.backend.read(&self.raw, from, part) })?;
            shared.complete(self.index, tick);
        }
        Ok(())
    }

    /// Enqueues a copy of `len` bytes. Each buffer comes with the offset in it.
    pub fn copy(
        &self,
        from: (&Buffer<B>, usize),
        to: (&mut Buffer<B>, usize),
        len: usize,
    ) -> Result<(), PoolError> {
        let (from, to) = (self.prepare(from.0, from.1, len)?, self.prepare(to.0, to.1, len)?);
        if len > 0 {
            // SAFETY: both ranges are checked, and are in two buffers, of which one is ours alone.
            self.shared().check(unsafe { self.shared().backend.copy(&self.raw, from, to, len) })?;
        }
        Ok(())
    }
}
