//! CPython's small objects, which never reach `malloc`. Its allocators are wrapped through its own
//! public interface, as the interpreter starts.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use millpond_interpose::symbols;

use crate::stack::python;
use crate::{observe, thread};

type Context = *mut c_void;

/// Larger objects are passed on to `malloc`, and are seen there.
const SMALL: usize = 512;
/// Smaller arenas hold frames, and are taken even if `PYTHONMALLOC` sends all objects to `malloc`.
const LEAST_ARENA: usize = 256 << 10;
const ALIGNMENT: usize = 16;
/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const DOMAINS: [c_int; 2] = [1, 2];

/// `PyMemAllocatorEx`.
#[repr(C)]
struct Objects {
    context: Context,
    malloc: unsafe extern "C" fn(Context, usize) -> *mut u8,
    calloc: unsafe extern "C" fn(Context, usize, usize) -> *mut u8,
    realloc: unsafe extern "C" fn(Context, *mut u8, usize) -> *mut u8,
    free: unsafe extern "C" fn(Context, *mut u8),
}

/// `PyObjectArenaAllocator`.
#[repr(C)]
struct Arenas {
    context: Context,
    allocate: unsafe extern "C" fn(Context, usize) -> *mut u8,
    free: unsafe extern "C" fn(Context, *mut u8, usize),
}

/// Python's own tables, which our functions get as their context.
struct Inner<T>(T);
// SAFETY: the contexts are only ever handed back to Python.
unsafe impl<T> Sync for Inner<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Inner<T> {}

static LARGEST_UNSEEN: AtomicUsize = AtomicUsize::new(0);
static ARENAS: OnceLock<Inner<Arenas>> = OnceLock::new();
static OBJECTS: OnceLock<Inner<[Objects; 2]>> = OnceLock::new();

symbols! {
    fn look_up_symbols;
    GET_OBJECTS = First(c"PyMem_GetAllocator"): unsafe extern "C" fn(c_int, *mut Objects);
    SET_OBJECTS = First(c"PyMem_SetAllocator"): unsafe extern "C" fn(c_int, *const Objects);
    GET_ARENAS = First(c"PyObject_GetArenaAllocator"): unsafe extern "C" fn(*mut Arenas);
    SET_ARENAS = First(c"PyObject_SetArenaAllocator"): unsafe extern "C" fn(*const Arenas);
}

pub fn install() {
    if !python::has_small_objects() {
        return;
    }
    look_up_symbols();
    let mut arenas = MaybeUninit::uninit();
    // SAFETY: every CPython 3 has these functions, and allows them before it starts. The getter
    // fills its argument.
    unsafe {
        GET_ARENAS.get()(arenas.as_mut_ptr());
        let Inner(inner) = ARENAS.get_or_init(|| Inner(arenas.assume_init()));
        let context = std::ptr::from_ref(inner).cast_mut().cast();
        SET_ARENAS.get()(&Arenas { context, allocate: allocate_arena, free: free_arena });
    }
}

/// Left until the first arena is taken, since `-X dev` and `PYTHONMALLOC` replace the tables before.
fn wrap_objects() {
    let current = |domain| {
        let mut objects = MaybeUninit::uninit();
        // SAFETY: the getter fills its argument.
        unsafe {
            GET_OBJECTS.get()(domain, objects.as_mut_ptr());
            objects.assume_init()
        }
    };
    let Inner(tables) = OBJECTS.get_or_init(|| Inner(DOMAINS.map(current)));
    for (domain, inner) in DOMAINS.into_iter().zip(tables) {
        let context = std::ptr::from_ref(inner).cast_mut().cast();
        // SAFETY: Python allows a table that passes every call on to be set at any time.
        unsafe { SET_OBJECTS.get()(domain, &Objects { context, malloc, calloc, realloc, free }) };
    }
}

#[inline(always)]
fn seen(object: *mut u8, size: usize) -> *mut u8 {
    if size.wrapping_sub(1) < LARGEST_UNSEEN.load(Relaxed) && !object.is_null() {
        observe::object_allocated(object.addr(), size.next_multiple_of(ALIGNMENT));
    }
    object
}

/// Defines functions that Python calls with the context that `install` gave it, named `$inner`.
macro_rules! wrappers {
    ($($name:ident($inner:ident: $table:ty $(, $parameter:ident: $type:ty)*) -> $result:ty $body:block)*) => {$(
        unsafe extern "C" fn $name(context: Context $(, $parameter: $type)*) -> $result {
            // SAFETY: the context is one of the tables above, and the call is Python's own, passed on.
            unsafe {
                let $inner = &*context.cast::<$table>();
                $body
            }
        }
    )*};
}

wrappers! {
    malloc(inner: Objects, size: usize) -> *mut u8 {
        seen((inner.malloc)(inner.context, size), size)
    }
    calloc(inner: Objects, count: usize, size: usize) -> *mut u8 {
        seen((inner.calloc)(inner.context, count, size), count.wrapping_mul(size))
    }
    realloc(inner: Objects, object: *mut u8, size: usize) -> *mut u8 {
        observe::forgetting(object.addr());
        seen((inner.realloc)(inner.context, object, size), size)
    }
    free(inner: Objects, object: *mut u8) -> () {
        python::let_readers_finish();
        observe::forgetting(object.addr());
        (inner.free)(inner.context, object)
    }
    allocate_arena(inner: Arenas, size: usize) -> *mut u8 {
        if OBJECTS.get().is_none() {
            wrap_objects();
        }
        if size >= LEAST_ARENA {
            LARGEST_UNSEEN.store(SMALL, Relaxed);
        }
        thread::current().taking_arena.set(true);
        let arena = (inner.allocate)(inner.context, size);
        thread::current().taking_arena.set(false);
        arena
    }
    free_arena(inner: Arenas, arena: *mut u8, size: usize) -> () {
        python::let_readers_finish();
        (inner.free)(inner.context, arena, size)
    }
}
