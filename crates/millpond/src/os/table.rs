//! Storage for bookkeeping, straight from the kernel, since the heap cannot use the heap.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicPtr, AtomicU64};

fn map<T>(len: usize) -> Option<NonNull<T>> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let start = unsafe { libc::mmap(ptr::null_mut(), len * size_of::<T>(), access, flags, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// # Safety
/// `start` came from `map(len)`, and nothing refers to it any more.
unsafe fn unmap<T>(start: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(start.cast(), len * size_of::<T>()) };
}

/// A boxed slice. All of it is resident, so using it under a lock takes no page fault.
pub struct Table<T> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: it owns its elements, as a `Box` does.
unsafe impl<T: Send> Send for Table<T> {}

impl<T: Copy + Default> Table<T> {
    pub const EMPTY: Self = Self { start: NonNull::dangling(), len: 0 };

    pub fn new(len: usize) -> Option<Self> {
        let start = map::<T>(len)?;
        for index in 0..len {
            // SAFETY: the mapping holds `len` elements, and is aligned to a page.
            unsafe { start.add(index).write(T::default()) };
        }
        Some(Self { start, len })
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: `new` initialised every element.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: it came from `map` in `new`, and every borrow has ended.
            unsafe { unmap(self.start.as_ptr(), self.len) };
        }
    }
}

/// `LEAVES * LEAF` atomic words that start as zero, and cost memory only where they are used.
pub struct Sparse<const LEAVES: usize, const LEAF: usize>([AtomicPtr<AtomicU64>; LEAVES]);

impl<const LEAVES: usize, const LEAF: usize> Sparse<LEAVES, LEAF> {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; LEAVES])
    }

    /// `None` if no word near it was ever created.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&AtomicU64> {
        let leaf = NonNull::new(self.0.get(index / LEAF)?.load(Acquire))?;
        // SAFETY: a leaf holds `LEAF` words until `self` is dropped, and zero is a valid word.
        Some(unsafe { leaf.add(index % LEAF).as_ref() })
    }

    /// `None` if the system has no memory for it.
    #[inline]
    pub fn get_or_create(&self, index: usize) -> Option<&AtomicU64> {
        self.get(index).or_else(|| self.create(index))
    }

    #[cold]
    fn create(&self, index: usize) -> Option<&AtomicU64> {
        let slot = self.0.get(index / LEAF)?;
        let leaf = map(LEAF)?.as_ptr();
        if slot.compare_exchange(ptr::null_mut(), leaf, AcqRel, Acquire).is_err() {
            // SAFETY: another thread's leaf won, so this one was never shared.
            unsafe { unmap(leaf, LEAF) };
        }
        self.get(index)
    }
}

impl<const LEAVES: usize, const LEAF: usize> Drop for Sparse<LEAVES, LEAF> {
    fn drop(&mut self) {
        for leaf in self.0.iter_mut().map(|leaf| *leaf.get_mut()).filter(|leaf| !leaf.is_null()) {
            // SAFETY: it came from `map` in `create`, and every borrow has ended.
            unsafe { unmap(leaf, LEAF) };
        }
    }
}
