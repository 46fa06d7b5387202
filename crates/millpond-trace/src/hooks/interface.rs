//! `struct millpond_tracer` of `millpond.h`, for allocators that never call `malloc`.

use std::ffi::{CStr, c_char};

use millpond_record::wire::{Event, Owner};

use crate::provider::Footprint;
use crate::{link, observe, thread};

#[repr(C)]
struct Tracer {
    version: u32,
    allocated: extern "C" fn(*const u8, usize),
    freeing: extern "C" fn(*const u8, usize),
    owns: unsafe extern "C" fn(*const u8, usize, *const c_char),
}

static TRACER: Tracer = Tracer { version: 1, allocated, freeing, owns };

#[unsafe(no_mangle)]
extern "C" fn millpond_tracer(version: u32) -> Option<&'static Tracer> {
    (version <= TRACER.version).then_some(&TRACER)
}

extern "C" fn allocated(block: *const u8, size: usize) {
    observe::allocated(block.addr(), size, Footprint { size, own_mapping: false });
}

extern "C" fn freeing(block: *const u8, size: usize) {
    observe::freeing(block.addr(), Footprint { size, own_mapping: false });
}

unsafe extern "C" fn owns(start: *const u8, len: usize, name: *const c_char) {
    let event = Event::Mapped { start: start.addr() as u64, len: len as u64, owner: Owner::Home };
    // SAFETY: the header asks for null or a C string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes());
    thread::current().enter(|| {
        link::connect_once();
        link::send(&event);
        name.inspect(|path| link::send(&Event::Allocator { path }));
    });
}
