//! What `millpond why` records: the events that leave a traced process ([`wire`]), and the file that
//! the watcher makes of them. `docs/recording.md` specifies the file.
#![forbid(unsafe_code)]

mod bulk;
mod file;
mod model;
mod recorder;
mod thin;
pub mod wire;

pub use file::{ReadError, VERSION, is_recording, read};
pub use model::*;
pub use recorder::Recorder;
pub use thin::extremes;
