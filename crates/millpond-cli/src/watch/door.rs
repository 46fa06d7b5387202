//! Where tracers hand over their rings, and ask their questions.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use memmap2::{MmapOptions, MmapRaw};
use millpond_record::wire::{self, Ring};
use rustix::fs::SealFlags;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::geteuid;

use super::kernel;

pub struct Door {
    name: String,
    listener: UnixListener,
    /// Connected, with the ring still to come.
    waiting: Vec<(u32, UnixStream)>,
}

pub struct Arrival {
    pub id: u32,
    pub forked: bool,
    pub ring: SharedRing,
}

pub struct Question {
    pub id: u32,
    pub kind: u8,
    /// It is about the ring's events up to here.
    pub position: u64,
    pub asker: UnixStream,
}

pub enum Caller {
    Arrival(Arrival),
    Question(Question),
}

pub struct SharedRing {
    memory: MmapRaw,
    pub inode: u64,
}

impl SharedRing {
    pub fn get(&self) -> Ring<'_> {
        // SAFETY: the mapping is a ring's size, cannot shrink, and is only read as atomics.
        Ring(unsafe { &*self.memory.as_ptr().cast() })
    }
}

impl Door {
    /// The socket is abstract: it needs no folder, and leaves nothing behind after a kill.
    pub fn open() -> io::Result<Self> {
        let name = format!("millpond-{:016x}", RandomState::new().hash_one(()));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { name, listener, waiting: Vec::new() })
    }

    /// The value for [`wire::VARIABLE`].
    pub fn address(&self, exact: bool) -> String {
        format!("{},{},{}", self.name, geteuid().as_raw(), if exact { "exact" } else { "sampled" })
    }

    pub fn callers(&mut self) -> Vec<Caller> {
        // Well below the usual limit on descriptors.
        let streams = self.listener.incoming().map_while(Result::ok).take(256);
        self.waiting.extend(streams.filter_map(|stream| Some((admit(&stream)?, stream))));
        let mut callers = Vec::new();
        self.waiting.retain(|(id, stream)| match receive(*id, stream) {
            Ok(caller) => {
                callers.push(caller);
                false
            }
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        });
        callers
    }
}

/// Anyone can connect. Only our own user gets in, and descendants that have become another.
fn admit(stream: &UnixStream) -> Option<u32> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as _);
    // SAFETY: `peer` has the type and the length that the option needs. rustix's form of this cannot
    // hold the zero that stands for a peer outside our PID namespace, or here for a failure.
    unsafe {
        let into = (&raw mut peer).cast();
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut len);
    }
    let id = Some(peer.pid as u32).filter(|&id| id != 0)?;
    let mut ancestors = std::iter::successors(Some(id), |&id| Some(kernel::stat(id)?.parent));
    (peer.uid == geteuid().as_raw() || ancestors.any(|id| id == std::process::id())).then_some(id)
}

fn receive(id: u32, stream: &UnixStream) -> io::Result<Caller> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut message) = (RecvAncillaryBuffer::new(&mut space), [0; 9]);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    recvmsg(stream, &mut [IoSliceMut::new(&mut message)], &mut control, flags)?;
    let [kind, position @ ..] = message;
    if [wire::ASK_LATEST, wire::ASK_RANKING].contains(&kind) {
        let (position, asker) = (u64::from_ne_bytes(position), stream.try_clone()?);
        return Ok(Caller::Question(Question { id, kind, position, asker }));
    }
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let file = File::from(descriptor.ok_or(io::ErrorKind::InvalidData)?);
    let sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
    let about = file.metadata()?;
    if !sealed || about.len() != Ring::BYTES as u64 {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let memory = MmapOptions::new().len(Ring::BYTES).map_raw(&file)?;
    let ring = SharedRing { memory, inode: about.ino() };
    Ok(Caller::Arrival(Arrival { id, forked: kind == wire::AFTER_FORK, ring }))
}
