//! Events, and their form as words.

/// Set in a frame that is the key of an [`Event::Line`], and not an address.
pub const PYTHON_FRAME: u64 = 1 << 63;
/// Blocks of this size and more are all recorded, and are left out of the tally of live bytes.
pub const CERTAIN: usize = 1 << 20;

pub const POOL_FIGURES: usize = 9;

/// The hash of a stack's frames.
pub type StackKey = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Its bytes are in the exact tally too.
    Tallied,
    Large,
    /// glibc gave it a mapping of its own, through a call that no hook sees.
    OwnMapping,
    /// One of CPython's small objects.
    Python,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// The bytes that this sample stands for.
    pub weight: u64,
    pub family: Family,
    /// It has kept the pages of the block that it replaces.
    pub resized: bool,
    pub stack: StackKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Program(StackKey),
    /// The program has mapped a file, or shared memory.
    File(StackKey),
    Allocator,
    /// The addresses of an allocator that announces its blocks, whatever is mapped there.
    Home,
    Tracer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Allocated(Block),
    /// Sent before the block is freed, so that it comes before the address's next use.
    Freeing {
        address: u64,
    },
    Mapped {
        start: u64,
        len: u64,
        owner: Owner,
    },
    Unmapping {
        start: u64,
        len: u64,
    },
    /// The process is being torn down, and is here at this time of the monotonic clock.
    Exiting {
        stack: StackKey,
        ms: u64,
    },
    /// `frames`, innermost first, were called from `outer`, which is zero or has been sent. A native
    /// frame is an address inside the calling instruction.
    Stack {
        key: StackKey,
        outer: StackKey,
        frames: &'a [u64],
    },
    /// `names` is the function's name, a zero, and the file's.
    Line {
        key: u64,
        line: u64,
        names: &'a [u8],
    },
    Module {
        start: u64,
        end: u64,
        bias: u64,
        path: &'a [u8],
    },
    /// An id, the figures and each label's bytes; and the names of the pool and its labels, each
    /// before a zero.
    Pool {
        numbers: &'a [u64],
        names: &'a [u8],
    },
    /// Ends the section before it. Without a name, no other begins.
    Section {
        exact: bool,
        name: &'a [u8],
    },
    /// The library that `malloc` comes from.
    Allocator {
        path: &'a [u8],
    },
    Python {
        understood: bool,
        version: &'a [u8],
    },
}

/// An event's kind, numbers and text.
pub(super) type Parts<'a> = (u8, &'a [u64], &'a [u8]);

const FAMILIES: [Family; 4] = [Family::Tallied, Family::Large, Family::OwnMapping, Family::Python];

impl<'a> Event<'a> {
    #[inline]
    pub(super) fn encode<R>(&self, write: impl FnOnce(Parts) -> R) -> R {
        match *self {
            Self::Allocated(Block { address, size, weight, family, resized, stack }) => write((
                32 + 4 * u8::from(resized) + family as u8,
                &[address, size, weight, stack],
                b"",
            )),
            Self::Freeing { address } => write((1, &[address], b"")),
            Self::Mapped { start, len, owner } => match owner {
                Owner::Program(stack) => write((2, &[start, len, stack], b"")),
                Owner::File(stack) => write((3, &[start, len, stack], b"")),
                Owner::Allocator => write((4, &[start, len], b"")),
                Owner::Home => write((5, &[start, len], b"")),
                Owner::Tracer => write((6, &[start, len], b"")),
            },
            Self::Unmapping { start, len } => write((7, &[start, len], b"")),
            Self::Exiting { stack, ms } => write((8, &[stack, ms], b"")),
            Self::Stack { key, outer, frames } => {
                write((9, frames, [key, outer].map(u64::to_ne_bytes).as_flattened()))
            }
            Self::Line { key, line, names } => write((10, &[key, line], names)),
            Self::Module { start, end, bias, path } => write((11, &[start, end, bias], path)),
            Self::Pool { numbers, names } => write((14, numbers, names)),
            Self::Section { exact, name } => write((15, &[exact.into()], name)),
            Self::Allocator { path } => write((12, &[], path)),
            Self::Python { understood, version } => write((13, &[understood.into()], version)),
        }
    }

    #[inline]
    pub(super) fn decode((kind, numbers, text): Parts<'a>) -> Option<Self> {
        Some(match (kind, numbers) {
            (32..40, &[address, size, weight, stack]) => {
                let (family, resized) = (FAMILIES[usize::from(kind) % 4], kind >= 36);
                Self::Allocated(Block { address, size, weight, family, resized, stack })
            }
            (1, &[address]) => Self::Freeing { address },
            (2, &[start, len, stack]) => Self::Mapped { start, len, owner: Owner::Program(stack) },
            (3, &[start, len, stack]) => Self::Mapped { start, len, owner: Owner::File(stack) },
            (4, &[start, len]) => Self::Mapped { start, len, owner: Owner::Allocator },
            (5, &[start, len]) => Self::Mapped { start, len, owner: Owner::Home },
            (6, &[start, len]) => Self::Mapped { start, len, owner: Owner::Tracer },
            (7, &[start, len]) => Self::Unmapping { start, len },
            (8, &[stack, ms]) => Self::Exiting { stack, ms },
            (9, frames) => {
                let &[key, outer] = text.as_chunks().0 else { return None };
                Self::Stack {
                    key: u64::from_ne_bytes(key),
                    outer: u64::from_ne_bytes(outer),
                    frames,
                }
            }
            (10, &[key, line]) => Self::Line { key, line, names: text },
            (11, &[start, end, bias]) => Self::Module { start, end, bias, path: text },
            (12, []) => Self::Allocator { path: text },
            (13, &[understood]) => Self::Python { understood: understood != 0, version: text },
            (14, numbers) => Self::Pool { numbers, names: text },
            (15, &[exact]) => Self::Section { exact: exact != 0, name: text },
            _ => return None,
        })
    }
}
