//! Functions that other libraries define.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// A function of type `F`, looked up when it is first needed.
pub struct Symbol<F> {
    scope: Scope,
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    function: PhantomData<fn() -> F>,
}

#[derive(Clone, Copy)]
pub enum Scope {
    /// The definition that the program uses, which may be ours.
    First,
    /// The one that ours hides.
    Next,
}

impl<F: Copy> Symbol<F> {
    /// # Safety
    /// `F` is the type of a pointer to the function of that name.
    pub const unsafe fn new(scope: Scope, name: &'static CStr) -> Self {
        Self { scope, name, address: AtomicPtr::new(ptr::null_mut()), function: PhantomData }
    }

    /// Null if no library defines it.
    pub fn look_up(&self) -> *mut c_void {
        let handle = match self.scope {
            Scope::First => libc::RTLD_DEFAULT,
            Scope::Next => libc::RTLD_NEXT,
        };
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(handle, self.name.as_ptr()) };
        self.address.store(address, Relaxed);
        address
    }

    /// The function, if it has been looked up and found.
    #[inline(always)]
    pub fn known(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        // SAFETY: the promise made to `new`.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    #[inline(always)]
    pub fn get(&self) -> F {
        let known = self.address.load(Relaxed);
        let address = if known.is_null() { self.require() } else { known };
        // SAFETY: the promise made to `new`.
        unsafe { std::mem::transmute_copy(&address) }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn require(&self) -> *mut c_void {
        let address = self.look_up();
        if address.is_null() {
            crate::abort(&[b"no library defines ", self.name.to_bytes()]);
        }
        address
    }
}

/// Declares [`Symbol`]s, each with the signature that C gives its name. After `fn NAME;`, it also
/// defines a function that looks them all up: `dlsym` takes the loader's lock and clears `dlerror`,
/// so it is not left for later.
#[macro_export]
macro_rules! symbols {
    (fn $all:ident; $($visibility:vis $static:ident = $scope:ident($name:literal): $type:ty;)*) => {
        $crate::symbols! { $($visibility $static = $scope($name): $type;)* }

        pub fn $all() {
            $($static.look_up();)*
        }
    };
    ($($visibility:vis $static:ident = $scope:ident($name:literal): $type:ty;)*) => {$(
        $visibility static $static: $crate::Symbol<$type> = {
            let (scope, name) = ($crate::Scope::$scope, $name);
            // SAFETY: the signature stands beside the name.
            unsafe { $crate::Symbol::new(scope, name) }
        };
    )*};
}

/// Exports functions that give `$around` the call of the definition that they hide, and defines
/// `look_up_symbols` for those. A thread that is cancelled may unwind through them.
#[macro_export]
macro_rules! pass_on {
    ($($next:ident = $symbol:literal: $around:expr, fn $name:ident($($parameter:ident: $type:ty),*);)*) => {
        $crate::symbols! {
            fn look_up_symbols;
            $($next = Next($symbol): unsafe extern "C-unwind" fn($($type),*) -> std::ffi::c_int;)*
        }
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> std::ffi::c_int {
                // SAFETY: the caller's own call, passed on.
                $around(|| unsafe { $next.get()($($parameter),*) })
            }
        )*
    };
}
