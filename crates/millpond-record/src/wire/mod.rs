//! How a tracer talks to its watcher. Both come from one build, so none of this is versioned.

mod event;
mod ring;

use std::ffi::CStr;

pub use event::*;
pub use ring::{Ring, Tally, Totals};

/// Holds `SOCKET,UID,exact|sampled`: the watcher's abstract socket, its user, and the mode.
pub const VARIABLE: &CStr = c"MILLPOND_TRACE";

/// The byte that comes with a ring's descriptor, and says how its process began.
pub const AFTER_EXEC: u8 = b'e';
pub const AFTER_FORK: u8 = b'f';

/// The first byte of a question about sections. [`Ring::sent`] follows it, and no descriptor.
pub const ASK_LATEST: u8 = b'l';
/// Ranks what the asker's sections have left behind, and then answers for all processes.
pub const ASK_RANKING: u8 = b'r';
