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
    function: PhantomData<F>,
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
            millpond::raw::abort(format_args!("no library defines {:?}", self.name));
        }
        address
    }
}

/// Declares [`Symbol`]s, each with the signature that C gives its name.
macro_rules! symbols {
    ($($visibility:vis $static:ident = $scope:ident($name:literal): $type:ty;)*) => {$(
        // SAFETY: the signature stands beside the name.
        $visibility static $static: $crate::symbol::Symbol<$type> = unsafe {
            $crate::symbol::Symbol::new($crate::symbol::Scope::$scope, $name)
        };
    )*};
}
pub(crate) use symbols;
