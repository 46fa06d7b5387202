//! The way to the watcher: a ring in shared memory, whose descriptor is sent once and closed.

use std::ffi::CStr;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arrayvec::ArrayVec;
use millpond_record::wire::{self, Event, Owner, Ring};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, sockopt};
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::tables::{self, PAGE_ALIGN, TABLES};
use crate::{provider, stack};

/// The longest that a program waits for a watcher that is stopped or dead. Then tracing ends.
const PATIENCE: Duration = Duration::from_secs(1);
/// The watcher may be reading symbols.
const PATIENCE_FOR_ANSWER: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_micros(200);

struct Watcher {
    socket: ArrayVec<u8, 64>,
    user: u32,
    exact: bool,
}

/// The ring is mapped over this, so it has an address before there is a watcher, and keeps it.
static SPACE: [AtomicU64; Ring::WORDS + PAGE_ALIGN / 8] = [const { AtomicU64::new(0) }; _];
static WATCHER: OnceLock<Watcher> = OnceLock::new();
static TRIED: AtomicBool = AtomicBool::new(false);
/// This process, or the one that it is a copy of.
static WAS_CONNECTED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn ring() -> Ring<'static> {
    let skipped = SPACE.as_ptr().addr().wrapping_neg() % PAGE_ALIGN / 8;
    Ring(SPACE[skipped..].first_chunk().expect("the space has a page to spare"))
}

#[inline]
pub fn is_connected() -> bool {
    TABLES.is_connected.load(Relaxed)
}

fn set_connected(is: bool) {
    WAS_CONNECTED.store(is, Relaxed);
    TABLES.is_connected.store(is, Relaxed);
}

#[inline]
pub fn is_exact() -> bool {
    WATCHER.get().is_some_and(|watcher| watcher.exact)
}

pub fn has_tried() -> bool {
    TRIED.load(Relaxed)
}

/// The monotonic clock, to a few milliseconds.
pub fn now_ms() -> u64 {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

#[inline]
pub fn send(event: &Event) {
    let mut since = None;
    let mut pauses = 0;
    let wait = || {
        // Not libc's, which is a cancellation point.
        let _ = rustix::thread::nanosleep(&PAUSE.try_into().expect("it is short"));
        pauses += 1;
        // Time alone would run out while both processes are suspended.
        let waited = now_ms() - *since.get_or_insert_with(now_ms);
        pauses < 500 || u128::from(waited) < PATIENCE.as_millis()
    };
    if is_connected() && !ring().send(event, wait) {
        set_connected(false);
    }
}

/// Other libraries' constructors allocate before ours runs, so the first allocation calls this.
pub fn connect_once() {
    unsafe extern "C" {
        static environ: *const *const u8;
    }
    // SAFETY: libc defines it. It is null while only the loader has run.
    if has_tried() || unsafe { environ.is_null() } || TRIED.swap(true, Relaxed) {
        return;
    }
    // SAFETY: the name is a C string, and so is the result unless it is null.
    let value =
        unsafe { libc::getenv(wire::VARIABLE.as_ptr()).as_ref().map(|v| CStr::from_ptr(v)) };
    if let Some(watcher) = value.and_then(parse) {
        let _ = WATCHER.set(watcher);
        connect(wire::AFTER_EXEC);
    }
}

fn parse(value: &CStr) -> Option<Watcher> {
    let mut parts = value.to_str().ok()?.split(',');
    let socket = parts.next()?.as_bytes().try_into().ok()?;
    Some(Watcher { socket, user: parts.next()?.parse().ok()?, exact: parts.next()? == "exact" })
}

/// A forked child must never write to its parent's ring.
pub fn connect_after_fork() {
    let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
    let start = ring().0.as_ptr().cast_mut().cast();
    // SAFETY: the range is the ring's, which holds only atomics, and no other thread exists.
    let _ = unsafe { mm::mmap_anonymous(start, Ring::BYTES, protection, flags | MapFlags::FIXED) };
    if WAS_CONNECTED.swap(false, Relaxed) {
        connect(wire::AFTER_FORK);
    }
}

fn connect(origin: u8) {
    if WATCHER.get().is_none_or(|watcher| hand_over_ring(watcher, origin).is_err()) {
        return;
    }
    tables::wipe_on_fork();
    set_connected(true);
    let ours = tables::addresses();
    let (start, len) = (ours.start as u64, ours.len() as u64);
    send(&Event::Mapped { start, len, owner: Owner::Tracer });
    send(&Event::Allocator { path: provider::path() });
    stack::python::announce();
}

/// Gives the socket that the answer comes from.
pub fn ask(question: u8) -> Result<OwnedFd, Errno> {
    let socket = call(WATCHER.get().filter(|_| is_connected()).ok_or(Errno::NOTCONN)?)?;
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(PATIENCE_FOR_ANSWER))?;
    let mut message = [question; 9];
    message[1..].copy_from_slice(&ring().sent().to_ne_bytes());
    retry_on_intr(|| net::send(&socket, &message, net::SendFlags::NOSIGNAL))?;
    Ok(socket)
}

fn call(watcher: &Watcher) -> Result<OwnedFd, Errno> {
    let (family, kind) = (net::AddressFamily::UNIX, net::SocketType::STREAM);
    let socket = net::socket_with(family, kind, net::SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(PATIENCE))?;
    let address = net::SocketAddrUnix::new_abstract_name(&watcher.socket)?;
    retry_on_intr(|| net::connect(&socket, &address))?;
    // Once the watcher has gone, anyone can take its name.
    if peer_user(&socket) == Some(watcher.user) { Ok(socket) } else { Err(Errno::PERM) }
}

fn hand_over_ring(watcher: &Watcher, origin: u8) -> Result<(), Errno> {
    // Sizing the memory file past this limit would kill the program.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < Ring::BYTES as u64) {
        return Err(Errno::FBIG);
    }
    let socket = call(watcher)?;
    let memory = fs::memfd_create(c"millpond", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&memory, Ring::BYTES as u64)?;
    fs::fcntl_add_seals(&memory, SealFlags::SHRINK)?;
    let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
    let start = ring().0.as_ptr().cast_mut().cast();
    // SAFETY: the range is the ring's, which holds only atomics.
    unsafe { mm::mmap(start, Ring::BYTES, protection, flags | MapFlags::FIXED, &memory, 0)? };

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [memory.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let quietly = net::SendFlags::NOSIGNAL;
    retry_on_intr(|| net::sendmsg(&socket, &[IoSlice::new(&[origin])], &mut control, quietly))?;
    Ok(())
}

/// rustix's form of this cannot hold the zero that a peer in another PID namespace has for its id.
fn peer_user(socket: &impl std::os::fd::AsRawFd) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: `peer` has the type and the length that the option needs.
    let failed = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut peer).cast(), &mut len)
    };
    (failed == 0).then_some(peer.uid)
}
