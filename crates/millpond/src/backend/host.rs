use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::time::Duration;

use super::{Backend, DeviceError, Place, Properties};
use crate::Buffer;

const ALIGNMENT: usize = 64;

/// The machine's own memory, from the global allocator. Its queue is `()`, and its buffers are also
/// slices, aligned to 64 bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Host;

/// An allocation of [`Host`]'s.
#[derive(Debug)]
pub struct HostMemory {
    block: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns plain bytes, and the pool gives each range of them to one buffer.
unsafe impl Send for HostMemory {}
// SAFETY: as above.
unsafe impl Sync for HostMemory {}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.block.as_ptr(), self.layout) }
    }
}

impl Place<'_, Host> {
    /// The address.
    pub fn as_ptr(&self) -> *mut u8 {
        let block = self.memory.block.as_ptr();
        block.wrapping_add(block.addr().wrapping_neg() % ALIGNMENT + self.offset)
    }
}

impl Backend for Host {
    type Memory = HostMemory;
    type Queue = ();
    type Fence = ();

    fn properties(&self) -> Properties {
        Properties {
            name: "host".into(),
            shares_host_memory: true,
            alignment: ALIGNMENT,
            sub_allocates: true,
            is_synchronous: true,
            ..Properties::default()
        }
    }

    fn allocate(&self, len: usize) -> Result<HostMemory, DeviceError> {
        let refused = || DeviceError::OutOfMemory("the global allocator refused".into());
        // Aligned by hand: with a large alignment the system allocator would touch every page.
        let layout = Layout::array::<u8>(len.saturating_add(ALIGNMENT)).map_err(|_| refused())?;
        // SAFETY: the size is not zero.
        let block = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(refused)?;
        Ok(HostMemory { block, layout })
    }

    fn submit(&self, (): &()) -> Result<(), DeviceError> {
        Ok(())
    }

    fn wait(&self, (): &(), _: Duration) -> Result<bool, DeviceError> {
        Ok(true)
    }

    unsafe fn write(&self, (): &(), to: Place<Self>, data: &[u8]) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise.
        unsafe { to.as_ptr().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    }

    unsafe fn read(&self, (): &(), from: Place<Self>, into: &mut [u8]) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise.
        unsafe { from.as_ptr().copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    unsafe fn copy(
        &self,
        (): &(),
        from: Place<Self>,
        to: Place<Self>,
        len: usize,
    ) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise.
        unsafe { from.as_ptr().copy_to_nonoverlapping(to.as_ptr(), len) };
        Ok(())
    }
}

impl Buffer<Host> {
    /// Its bytes.
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the range is this buffer's alone, and was zeroed when it was first allocated.
        unsafe { std::slice::from_raw_parts(self.start().as_ptr(), self.len()) }
    }

    /// Its bytes.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.start().as_ptr(), self.len()) }
    }
}
