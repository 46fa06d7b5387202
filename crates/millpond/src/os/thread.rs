//! A thread that the program never notices: no signals, no descriptors, no trace once joined.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex;

use super::{MIB, process};

/// The usual size, because libc takes the program's thread-local variables out of it.
const STACK: usize = 8 * MIB;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

pub struct Thread(libc::pthread_t);

// SAFETY: any thread may join by this handle. It is a pointer only on some C libraries.
unsafe impl Send for Thread {}

impl Thread {
    pub fn spawn(work: fn()) -> Option<Self> {
        extern "C" fn start(work: *mut c_void) -> *mut c_void {
            let _ = rustix::thread::set_name(c"millpond");
            // SAFETY: `spawn` made this pointer from a `fn()`.
            unsafe { std::mem::transmute::<*mut c_void, fn()>(work)() };
            ptr::without_provenance_mut(rustix::thread::gettid().as_raw_pid() as usize)
        }
        let mut thread = MaybeUninit::uninit();
        let mut attributes = MaybeUninit::uninit();
        let (mut all, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: each value is initialised by the first call that receives it.
        unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK);
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
            let error =
                libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), start, work as _);
            libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), ptr::null_mut());
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            (error == 0).then(|| Self(thread.assume_init()))
        }
    }

    /// Waits until the kernel no longer counts the thread, which is a little after libc's join.
    pub fn join(self) {
        const CANCEL_DISABLE: c_int = 1;
        // A debugger can keep a dead thread listed for as long as it likes.
        const PATIENCE: usize = 1000;
        let (mut id, mut cancel_state) = (ptr::null_mut(), 0);
        // SAFETY: the thread is joinable, and `self` is consumed, so it is joined once.
        unsafe {
            pthread_setcancelstate(CANCEL_DISABLE, &mut cancel_state);
            libc::pthread_join(self.0, &mut id);
            pthread_setcancelstate(cancel_state, &mut cancel_state);
        }
        for _ in 0..PATIENCE {
            // SAFETY: signal 0 is never delivered.
            if unsafe { libc::syscall(libc::SYS_tgkill, process::id() as usize, id.addr(), 0usize) }
                != 0
            {
                break;
            }
            pause(Duration::from_micros(50));
        }
    }
}

/// Gives the calling thread an empty descriptor table of its own (Linux 5.9). Files that it opens
/// then cannot collide with a program that counts on `dup2` or on the lowest free number.
pub fn leave_descriptor_table() -> bool {
    let (last, flags) = (u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize);
    // SAFETY: the table is copied first, so only this thread's copies are closed.
    unsafe { libc::syscall(libc::SYS_close_range, 0usize, last, flags) == 0 }
}

/// Sleeps for at most `time`, while `word` holds `value` and nobody calls [`wake`].
pub fn sleep(word: &AtomicU32, value: u32, time: Duration) {
    let time = futex::Timespec::try_from(time).ok();
    // Every error means "look again".
    let _ = futex::wait(word, futex::Flags::PRIVATE, value, time.as_ref());
}

pub fn pause(time: Duration) {
    sleep(&AtomicU32::new(0), 0, time);
}

pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::PRIVATE, 1);
}

/// Calls a function if the main thread ends by `pthread_exit` and leaves the others running.
pub struct MainThreadWatch(libc::pthread_key_t);

impl MainThreadWatch {
    /// `None` on any other thread.
    pub fn new(ended: unsafe extern "C" fn(*mut c_void)) -> Option<Self> {
        let mut key = 0;
        let is_main = rustix::thread::gettid() == rustix::process::getpid();
        // SAFETY: `key` is valid for writing, and `drop` deletes it.
        if !is_main || unsafe { libc::pthread_key_create(&mut key, Some(ended)) } != 0 {
            return None;
        }
        let watch = Self(key);
        // SAFETY: the key exists. Any value but null makes libc call the destructor.
        (unsafe { libc::pthread_setspecific(key, ptr::dangling()) } == 0).then_some(watch)
    }
}

impl Drop for MainThreadWatch {
    fn drop(&mut self) {
        // SAFETY: the key was created in `new`.
        unsafe { libc::pthread_key_delete(self.0) };
    }
}
