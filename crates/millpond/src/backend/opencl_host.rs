//! Memory for an OpenCL device that is the CPU.
//!
//! Large blocks from `malloc` all start at one offset in their pages. A kernel's operands then evict
//! each other from the caches, which doubles the time of pyopencl's arithmetic on PoCL.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use opencl3::context::Context;
use opencl3::error_codes::{CL_OUT_OF_HOST_MEMORY, ClError};
use opencl3::memory::{self, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, ClMem};
use opencl3::types::cl_mem;

/// Smaller blocks lie side by side, and so are staggered already.
pub const LEAST_STAGGERED: usize = 64 << 10;
const WIDEST_SPREAD: usize = 64 << 10;
/// In units of the alignment. It is odd, so every offset gets its turn.
const STRIDE: usize = 169;

struct Block(*mut u8, Layout);

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it was allocated with that layout.
        unsafe { alloc::dealloc(self.0, self.1) }
    }
}

extern "C" fn free(_: cl_mem, block: *mut c_void) {
    // SAFETY: the driver calls this once, with what `staggered` gave it.
    drop(unsafe { Box::from_raw(block.cast::<Block>()) });
}

pub fn staggered(
    context: &Context,
    len: usize,
    alignment: usize,
) -> Result<memory::Buffer<u8>, ClError> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let places = (len / 32).next_power_of_two().min(WIDEST_SPREAD).div_ceil(alignment);
    let offset = COUNT.fetch_add(STRIDE, Relaxed) % places * alignment;
    // One size for all offsets, so that `malloc` can reuse it.
    let layout = Layout::from_size_align(len + places * alignment, alignment)
        .map_err(|_| ClError(CL_OUT_OF_HOST_MEMORY))?;
    // SAFETY: the layout is not empty. The buffer lies inside the block, which lasts until the driver
    // has done with it.
    unsafe {
        let start = alloc::alloc(layout);
        if start.is_null() {
            return Err(ClError(CL_OUT_OF_HOST_MEMORY));
        }
        let (block, flags) = (Block(start, layout), CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR);
        let buffer = memory::Buffer::create(context, flags, len, start.add(offset).cast())?;
        let block = Box::into_raw(Box::new(block)).cast();
        memory::set_mem_object_destructor_callback(buffer.get(), free, block)
            .inspect_err(|_| free(buffer.get(), block))?;
        Ok(buffer)
    }
}
