//! C++'s `operator new` and `operator delete`, under their mangled names.
//!
//! The standard defines all of them in terms of four basic ones, and those in terms of `malloc`.
//! A program may replace any, so the short cut into our heap is taken only if none is replaced.
//! Exceptions are the C++ runtime's business, and we borrow its functions for them.

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::symbols;

pub type Nothrow = *const c_void;

symbols! {
    MALLOC = First(c"malloc"): unsafe extern "C" fn(usize) -> *mut u8;
    ALIGNED_ALLOC = First(c"aligned_alloc"): unsafe extern "C" fn(usize, usize) -> *mut u8;
    OURS_PASSES_ON = Next(c"millpond_passes_operators_on"): extern "C" fn() -> bool;
    pub FIRST_FREE = First(c"free"): unsafe extern "C" fn(*mut u8);
    pub NEW = First(c"_Znwm"): unsafe extern "C-unwind" fn(usize) -> *mut u8;
    pub NEW_ALIGNED = First(c"_ZnwmSt11align_val_t"): unsafe extern "C-unwind" fn(usize, usize) -> *mut u8;
    pub NEW_ARRAY = First(c"_Znam"): unsafe extern "C-unwind" fn(usize) -> *mut u8;
    pub NEW_ARRAY_ALIGNED = First(c"_ZnamSt11align_val_t"): unsafe extern "C-unwind" fn(usize, usize) -> *mut u8;
    pub DELETE = First(c"_ZdlPv"): unsafe extern "C" fn(*mut u8);
    pub DELETE_ALIGNED = First(c"_ZdlPvSt11align_val_t"): unsafe extern "C" fn(*mut u8, usize);
    pub DELETE_ARRAY = First(c"_ZdaPv"): unsafe extern "C" fn(*mut u8);
    pub DELETE_ARRAY_ALIGNED = First(c"_ZdaPvSt11align_val_t"): unsafe extern "C" fn(*mut u8, usize);
}

static NONE_REPLACED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn none_replaced() -> bool {
    NONE_REPLACED.load(Relaxed)
}

/// Whether a library that we stand in front of replaces the operators. All are then passed on to it.
pub fn are_passed_on() -> bool {
    /// 0 until asked, which other libraries' constructors do before ours; then 1 for no and 2 for yes.
    static ANSWER: AtomicU8 = AtomicU8::new(0);
    if ANSWER.load(Relaxed) == 0 {
        ANSWER.store(1 + u8::from(a_later_library_replaces()), Relaxed);
    }
    ANSWER.load(Relaxed) == 2
}

#[cold]
fn a_later_library_replaces() -> bool {
    let library_of = |name: &CStr| {
        // SAFETY: the name is a C string, and zeros are a valid `Dl_info`.
        unsafe {
            let mut about: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(libc::dlsym(libc::RTLD_NEXT, name.as_ptr()), &mut about);
            about.dli_fbase
        }
    };
    // The C++ runtime's call `malloc`, and an allocator's are the same as its `malloc`.
    let is_ordinary = |library| {
        [c"_ZSt15set_new_handlerPFvvE", c"malloc"]
            .into_iter()
            .any(|name| library_of(name) == library)
    };
    let passes_on = || !OURS_PASSES_ON.look_up().is_null() && OURS_PASSES_ON.get()();
    let library = library_of(c"_Znwm");
    let replaces = !library.is_null() && (!is_ordinary(library) || passes_on());
    // SAFETY: no preconditions. The symbols that were not found are no error of the program's.
    unsafe { libc::dlerror() };
    replaces
}

/// The tracer asks the allocator behind it.
#[unsafe(no_mangle)]
extern "C" fn millpond_passes_operators_on() -> bool {
    are_passed_on()
}

pub fn look_up_symbols() {
    let ours = crate::this_library();
    let addresses = [
        MALLOC.look_up(),
        ALIGNED_ALLOC.look_up(),
        FIRST_FREE.look_up(),
        NEW.look_up(),
        NEW_ALIGNED.look_up(),
        NEW_ARRAY.look_up(),
        NEW_ARRAY_ALIGNED.look_up(),
        DELETE.look_up(),
        DELETE_ALIGNED.look_up(),
        DELETE_ARRAY.look_up(),
        DELETE_ARRAY_ALIGNED.look_up(),
    ];
    let are_ours = addresses.iter().all(|address| ours.contains(&address.addr()));
    NONE_REPLACED.store(are_ours && !are_passed_on(), Relaxed);
}

/// The C++ runtime's own function of this name, whose type is `F`. A runtime that came with a
/// Python extension is loaded locally, where `RTLD_NEXT` does not see it.
///
/// # Safety
/// `F` is the type of a pointer to it.
#[cold]
pub unsafe fn runtime<F>(name: &CStr) -> F {
    // SAFETY: the names are C strings, and the caller vouches for the type.
    unsafe {
        let loaded =
            |file: &CStr, flags| Some(libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | flags));
        let within = |library: Option<*mut c_void>| {
            Some(libc::dlsym(library.filter(|library| !library.is_null())?, name.as_ptr()))
                .filter(|address| !address.is_null())
        };
        let found = within(Some(libc::RTLD_NEXT))
            .or_else(|| within(loaded(c"libstdc++.so.6", libc::RTLD_NOLOAD)))
            .or_else(|| within(loaded(c"libc++.so.1", libc::RTLD_NOLOAD)))
            .or_else(|| within(loaded(c"libstdc++.so.6", 0)));
        match found {
            Some(address) => std::mem::transmute_copy(&address),
            None => crate::abort(&[b"out of memory, and no C++ runtime to throw bad_alloc"]),
        }
    }
}

/// Declares the name of an operator, and the definition of it that ours hides.
#[doc(hidden)]
#[macro_export]
macro_rules! next {
    ($text:ident, $symbol:ident: $type:ty = $name:ident) => {
        // SAFETY: it ends in its only zero.
        const $text: &std::ffi::CStr = unsafe {
            std::ffi::CStr::from_bytes_with_nul_unchecked(
                concat!(stringify!($name), "\0").as_bytes(),
            )
        };
        // SAFETY: the type is that operator's.
        static $symbol: $crate::Symbol<$type> =
            unsafe { $crate::Symbol::new($crate::Scope::Next, $text) };
    };
}

/// Defines operators that allocate by `$attempt`, those marked `true` after trying the short cut.
/// When that gives null, the runtime's operator of the same name takes over: it tries again, calls
/// the new-handler, and throws or catches.
#[doc(hidden)]
#[macro_export]
macro_rules! new {
    ($short_cut:path; $($name:ident($size:ident $(, $parameter:ident: $type:ty)*) $plain:literal, $attempt:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($size: usize $(, $parameter: $type)*) -> *mut u8 {
            #[inline(never)]
            extern "C-unwind" fn checked($size: usize $(, $parameter: $type)*) -> *mut u8 {
                type Operator = unsafe extern "C-unwind" fn(usize $(, $type)*) -> *mut u8;
                $crate::next!(NAME, NEXT: Operator = $name);
                // SAFETY: allocating has no preconditions, and the signature is this operator's.
                unsafe {
                    if !none_replaced() && are_passed_on() {
                        return NEXT.get()($size $(, $parameter)*);
                    }
                    let object = $attempt;
                    if !object.is_null() {
                        return object;
                    }
                    runtime::<Operator>(NAME)($size $(, $parameter)*)
                }
            }
            let checked = || checked($size $(, $parameter)*);
            if $plain && none_replaced() { $short_cut($size, checked) } else { checked() }
        }
    )*};
}

pub fn plain(size: usize) -> *mut u8 {
    // SAFETY: allocating has no preconditions.
    unsafe { MALLOC.get()(size.max(1)) }
}

pub fn aligned(size: usize, align: usize) -> *mut u8 {
    let size = size.max(1).checked_next_multiple_of(align).unwrap_or(usize::MAX);
    // SAFETY: allocating has no preconditions.
    unsafe { ALIGNED_ALLOC.get()(align, size) }
}

/// Only the runtime can catch what a replaced operator throws.
pub fn unless_replaced(attempt: impl FnOnce() -> *mut u8) -> *mut u8 {
    if none_replaced() { attempt() } else { std::ptr::null_mut() }
}

/// Defines operators that free their first argument, by `$otherwise` if anything is replaced.
#[doc(hidden)]
#[macro_export]
macro_rules! delete {
    ($release:path; $($name:ident($object:ident $(, $parameter:ident: $type:ty)*) $otherwise:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($object: *mut u8 $(, $parameter: $type)*) {
            #[inline(never)]
            unsafe extern "C" fn replaced($object: *mut u8 $(, $parameter: $type)*) {
                $crate::next!(NAME, NEXT: unsafe extern "C" fn(*mut u8 $(, $type)*) = $name);
                // SAFETY: the caller's own call, passed on.
                unsafe { if are_passed_on() { NEXT.get()($object $(, $parameter)*) } else { $otherwise } }
            }
            // SAFETY: C++'s contract: the object is null or live.
            unsafe { if none_replaced() { $release($object) } else { replaced($object $(, $parameter)*) } }
        }
    )*};
}

/// Exports all operators. While none is replaced, `$short_cut(size, otherwise)` allocates and
/// `$release(object)` frees.
#[macro_export]
macro_rules! export_operators {
    ($short_cut:path, $release:path) => {
        const _: () = {
            use $crate::operators::*;

            $crate::new! {
                $short_cut;
                _Znwm(size) true, plain(size);
                _Znam(size) true, NEW.get()(size);
                _ZnwmRKSt9nothrow_t(size, tag: Nothrow) true, unless_replaced(|| plain(size));
                _ZnamRKSt9nothrow_t(size, tag: Nothrow) true, unless_replaced(|| plain(size));
                _ZnwmSt11align_val_t(size, align: usize) false, aligned(size, align);
                _ZnamSt11align_val_t(size, align: usize) false, NEW_ALIGNED.get()(size, align);
                _ZnwmSt11align_val_tRKSt9nothrow_t(size, align: usize, tag: Nothrow)
                    false, unless_replaced(|| aligned(size, align));
                _ZnamSt11align_val_tRKSt9nothrow_t(size, align: usize, tag: Nothrow)
                    false, unless_replaced(|| aligned(size, align));
            }
            $crate::delete! {
                $release;
                _ZdlPv(object) FIRST_FREE.get()(object);
                _ZdlPvm(object, size: usize) DELETE.get()(object);
                _ZdlPvRKSt9nothrow_t(object, tag: Nothrow) DELETE.get()(object);
                _ZdaPv(object) DELETE.get()(object);
                _ZdaPvm(object, size: usize) DELETE_ARRAY.get()(object);
                _ZdaPvRKSt9nothrow_t(object, tag: Nothrow) DELETE_ARRAY.get()(object);
                _ZdlPvSt11align_val_t(object, align: usize) FIRST_FREE.get()(object);
                _ZdlPvmSt11align_val_t(object, size: usize, align: usize) DELETE_ALIGNED.get()(object, align);
                _ZdlPvSt11align_val_tRKSt9nothrow_t(object, align: usize, tag: Nothrow) DELETE_ALIGNED.get()(object, align);
                _ZdaPvSt11align_val_t(object, align: usize) DELETE_ALIGNED.get()(object, align);
                _ZdaPvmSt11align_val_t(object, size: usize, align: usize) DELETE_ARRAY_ALIGNED.get()(object, align);
                _ZdaPvSt11align_val_tRKSt9nothrow_t(object, align: usize, tag: Nothrow)
                    DELETE_ARRAY_ALIGNED.get()(object, align);
            }
        };
    };
}
