//! C++'s `operator new` and `operator delete`, under their mangled names.
//!
//! The standard defines all of them in terms of four basic ones, and those in terms of `malloc`.
//! A program may replace any, so the short cut into our heap is taken only if none is replaced.
//! Exceptions are the C++ runtime's business, and we borrow its functions for them.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::symbols;

pub type Nothrow = *const c_void;

symbols! {
    MALLOC = First(c"malloc"): unsafe extern "C" fn(usize) -> *mut u8;
    ALIGNED_ALLOC = First(c"aligned_alloc"): unsafe extern "C" fn(usize, usize) -> *mut u8;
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
    NONE_REPLACED.store(addresses.iter().all(|address| ours.contains(&address.addr())), Relaxed);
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
                const NAME: &[u8] = concat!(stringify!($name), "\0").as_bytes();
                type Operator = unsafe extern "C-unwind" fn(usize $(, $type)*) -> *mut u8;
                // SAFETY: allocating has no preconditions. The name ends in its only zero, and the
                // signature is this operator's.
                unsafe {
                    let object = $attempt;
                    if !object.is_null() {
                        return object;
                    }
                    runtime::<Operator>(std::ffi::CStr::from_bytes_with_nul_unchecked(NAME))($size $(, $parameter)*)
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
    ($release:path; $($name:ident($object:ident $(, $parameter:tt: $type:ty)*) $otherwise:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($object: *mut u8 $(, $parameter: $type)*) {
            // SAFETY: C++'s contract: the object is null or live.
            unsafe { if none_replaced() { $release($object) } else { $otherwise } }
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
                _ZdlPvm(object, _: usize) DELETE.get()(object);
                _ZdlPvRKSt9nothrow_t(object, _: Nothrow) DELETE.get()(object);
                _ZdaPv(object) DELETE.get()(object);
                _ZdaPvm(object, _: usize) DELETE_ARRAY.get()(object);
                _ZdaPvRKSt9nothrow_t(object, _: Nothrow) DELETE_ARRAY.get()(object);
                _ZdlPvSt11align_val_t(object, _: usize) FIRST_FREE.get()(object);
                _ZdlPvmSt11align_val_t(object, _: usize, align: usize) DELETE_ALIGNED.get()(object, align);
                _ZdlPvSt11align_val_tRKSt9nothrow_t(object, align: usize, _: Nothrow) DELETE_ALIGNED.get()(object, align);
                _ZdaPvSt11align_val_t(object, align: usize) DELETE_ALIGNED.get()(object, align);
                _ZdaPvmSt11align_val_t(object, _: usize, align: usize) DELETE_ARRAY_ALIGNED.get()(object, align);
                _ZdaPvSt11align_val_tRKSt9nothrow_t(object, align: usize, _: Nothrow)
                    DELETE_ARRAY_ALIGNED.get()(object, align);
            }
        };
    };
}
