//! A recording's contents. The field numbers are the file's format: add to them, and change none.

use std::collections::BTreeMap;

use prost::{Enumeration, Message};

/// Also a piece of one: a file is a series of these, which merge into the whole.
#[derive(Clone, PartialEq, Message)]
pub struct Recording {
    #[prost(message, optional, tag = "1")]
    pub run: Option<Run>,
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "3")]
    pub sites: Vec<Site>,
    #[prost(message, repeated, tag = "4")]
    pub moments: Vec<Moment>,
    /// A later record of a process replaces the earlier one.
    #[prost(message, repeated, tag = "5")]
    pub processes: Vec<Process>,
}

impl Recording {
    pub fn append(&mut self, piece: Self) {
        self.run = piece.run.or(self.run.take());
        self.frames.extend(piece.frames);
        self.sites.extend(piece.sites);
        self.moments.extend(piece.moments);
        for process in piece.processes {
            match self.processes.get_mut(process.index as usize) {
                Some(earlier) => *earlier = process,
                None => self.processes.push(process),
            }
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Run {
    #[prost(string, repeated, tag = "1")]
    pub command: Vec<String>,
    #[prost(enumeration = "Mode", tag = "2")]
    pub mode: i32,
    /// `glibc`, `millpond`, or the name of another library. Empty if no process was traced.
    #[prost(string, tag = "3")]
    pub allocator: String,
    /// The machine's memory, or the cgroup's limit if that is lower.
    #[prost(uint64, tag = "4")]
    pub memory_limit: u64,
    #[prost(enumeration = "Ending", tag = "5")]
    pub ending: i32,
    /// The exit status, or the number of the signal.
    #[prost(int32, tag = "6")]
    pub status: i32,
    /// When the main process began its teardown, if that ended the run.
    #[prost(uint64, optional, tag = "7")]
    pub exit_began_ms: Option<u64>,
    /// The version of a Python whose frames could not be read.
    #[prost(string, tag = "8")]
    pub unknown_python: String,
    #[prost(string, tag = "9")]
    pub gpu_driver: String,
    /// Programs that ran without the tracer.
    #[prost(string, repeated, tag = "10")]
    pub untraced: Vec<String>,
    /// A tracer stopped, because the watcher did not keep up.
    #[prost(bool, tag = "11")]
    pub events_lost: bool,
    /// The longest teardown of any process.
    #[prost(uint64, tag = "12")]
    pub exit_ms: u64,
    /// In a job of several.
    #[prost(uint32, optional, tag = "13")]
    pub rank: Option<u32>,
    /// The first few.
    #[prost(message, repeated, tag = "14")]
    pub interruptions: Vec<Interruption>,
}

/// A process ended inside a section, such as a test.
#[derive(Clone, PartialEq, Message)]
pub struct Interruption {
    #[prost(string, tag = "1")]
    pub section: String,
    #[prost(uint64, tag = "2")]
    pub ms: u64,
}

impl Run {
    pub const MAX_INTERRUPTIONS: usize = 8;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Mode {
    Sampled = 0,
    Exact = 1,
    /// `--pid`: only the kernel's figures.
    Outside = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Ending {
    /// It is still running, or its watcher was killed.
    Unknown = 0,
    Exited = 1,
    Signalled = 2,
    OutOfMemory = 3,
    /// A process that was watched from outside has ended, in a way that only its parent knows.
    Gone = 4,
    /// The watching was stopped, and the process ran on.
    Detached = 5,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Process {
    /// Its place in the list, which is after its parent's.
    #[prost(uint32, tag = "1")]
    pub index: u32,
    #[prost(uint32, optional, tag = "2")]
    pub parent: Option<u32>,
    /// The kernel's.
    #[prost(uint32, tag = "3")]
    pub id: u32,
    /// The start of it.
    #[prost(string, tag = "4")]
    pub command: String,
    #[prost(uint64, tag = "5")]
    pub began_ms: u64,
    #[prost(uint64, optional, tag = "6")]
    pub ended_ms: Option<u64>,
    /// Of anonymous bytes, with those that it shares with a fork.
    #[prost(uint64, tag = "7")]
    pub peak: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Frame {
    #[prost(string, tag = "1")]
    pub function: String,
    #[prost(string, tag = "2")]
    pub file: String,
    /// Zero if unknown.
    #[prost(uint32, tag = "3")]
    pub line: u32,
    /// The program or library. Empty for a Python frame.
    #[prost(string, tag = "4")]
    pub module: String,
}

/// A place that memory, or the time of an exit, is charged to.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Site {
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// Indices of frames, innermost first.
    #[prost(uint32, repeated, tag = "2")]
    pub stack: Vec<u32>,
    /// What is mapped, for a file or shared memory.
    #[prost(string, tag = "3")]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Kind {
    Blocks = 0,
    Mapping = 1,
    File = 2,
    Shared = 3,
    Exit = 4,
}

/// All processes together, at one time.
#[derive(Clone, PartialEq, Message)]
pub struct Moment {
    #[prost(uint64, tag = "1")]
    pub ms: u64,
    #[prost(message, required, tag = "2")]
    pub split: Split,
    #[prost(message, required, tag = "3")]
    pub counts: Counts,
    /// Only sites that have changed. The others keep their last row.
    #[prost(message, repeated, tag = "4")]
    pub rows: Vec<Row>,
    #[prost(uint32, tag = "5")]
    pub processes: u32,
    #[prost(message, repeated, tag = "6")]
    pub pools: Vec<Pool>,
    /// Of the latest step mark.
    #[prost(string, tag = "7")]
    pub step_label: String,
    /// Only now and then.
    #[prost(message, optional, tag = "8")]
    pub layout: Option<Layout>,
    /// Those that the largest processes are in, the largest first.
    #[prost(string, repeated, tag = "9")]
    pub sections: Vec<String>,
}

/// The heap of the process that was largest, as cells of addresses.
#[derive(Clone, PartialEq, Message)]
pub struct Layout {
    /// Its index.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// A cell has two to this power of bytes.
    #[prost(uint32, tag = "2")]
    pub shift: u32,
    /// Those with resident memory, from the lowest.
    #[prost(message, repeated, tag = "3")]
    pub cells: Vec<Cell>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Cell {
    /// The empty cells since the one before.
    #[prost(uint64, tag = "1")]
    pub gap: u64,
    /// Percent of it.
    #[prost(uint32, tag = "2")]
    pub resident: u32,
    /// Percent of it, which are resident too.
    #[prost(uint32, tag = "3")]
    pub live: u32,
    /// The site of a small survivor in it, which lies above free memory.
    #[prost(uint32, optional, tag = "4")]
    pub pinned_by: Option<u32>,
}

impl Layout {
    /// Each cell with its address.
    pub fn placed(&self) -> impl Iterator<Item = (u64, &Cell)> {
        self.cells.iter().scan(0u64, |next, cell| {
            let number = next.wrapping_add(cell.gap);
            *next = number.wrapping_add(1);
            Some((number << self.shift, cell))
        })
    }
}

/// The device pools of one name, together.
#[derive(Clone, PartialEq, Message)]
pub struct Pool {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub figures: PoolFigures,
    /// Live bytes.
    #[prost(btree_map = "string, uint64", tag = "3")]
    pub labels: BTreeMap<String, u64>,
}

/// Declares a message of counters, which add up field by field.
macro_rules! counters {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident = $tag:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, PartialEq, Eq, Message)]
        pub struct $name {$(
            $(#[$doc])*
            #[prost(uint64, tag = $tag)]
            pub $field: u64,
        )*}

        impl $name {
            pub fn values(&self) -> impl Iterator<Item = u64> {
                [$(self.$field),*].into_iter()
            }

            pub fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
                Self { $($field: each(self.$field, other.$field)),* }
            }
        }

        impl std::ops::AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = self.combine(other, u64::saturating_add);
            }
        }
    };
}

counters! {
    /// Bytes. The first seven add up to resident memory.
    Split {
        live = "1",
        /// Freed, and still held by an allocator.
        held = "2",
        /// Anonymous mappings that the program made, and its static data.
        mappings = "3",
        files = "4",
        shared = "5",
        stacks = "6",
        unattributed = "7",
        swap = "8",
        /// The part of `live` that forked children have copied by writing to it.
        copied = "9",
    }
}

counters! {
    /// Those of `millpond::PoolStats`.
    PoolFigures {
        budget = "1",
        reserved = "2",
        live = "3",
        cached = "4",
        in_flight = "5",
        backlog = "6",
        hits = "7",
        misses = "8",
        waits = "9",
    }
}

impl Split {
    pub fn resident(&self) -> u64 {
        self.values().take(7).fold(0, u64::saturating_add)
    }

    /// What the kernel cannot drop, whether it is in memory or in swap.
    pub fn unreclaimable(&self) -> u64 {
        self.anonymous() + self.shared + self.swap
    }

    pub fn anonymous(&self) -> u64 {
        self.resident().saturating_sub(self.files).saturating_sub(self.shared)
    }
}

counters! {
    /// Exact totals since the start.
    Counts {
        allocations = "1",
        allocated = "2",
        faults = "3",
        user_ms = "4",
        system_ms = "5",
        /// Step marks.
        steps = "6",
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Row {
    /// The index of a site.
    #[prost(uint32, tag = "1")]
    pub site: u32,
    #[prost(message, required, tag = "2")]
    pub figures: Figures,
}

counters! {
    /// One site's state, estimated from samples unless the run was exact.
    Figures {
        /// Live bytes that are in memory.
        resident = "1",
        /// Live bytes, touched or not.
        requested = "2",
        /// Bytes allocated since the start.
        allocated = "3",
        /// Allocations since the start.
        calls = "4",
        /// The part of `allocated` in blocks that were a little larger than any before them.
        outgrown = "5",
        /// The part of `allocated` that came straight from the kernel.
        fresh = "6",
        /// Free memory that lies just below this site's surviving blocks.
        pinned = "7",
        /// Bytes of this site that forked children have copied.
        copied = "8",
        /// Time that teardown spent here.
        exit_ms = "9",
        /// The variance of `requested` as an estimate, in square KiB.
        variance = "10",
        /// The variance of all samples that were freed after a long life, in square KiB.
        turnover = "11",
    }
}
