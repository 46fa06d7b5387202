//! A verdict, for people and for programs.
#![forbid(unsafe_code)]

mod changes;
pub mod contest;
mod export;
mod glance;
mod html;
mod json;
mod phrases;
mod screen;
mod text;

pub use export::{folded, pprof};
pub use glance::{GLANCE_LINES, glance, status};
pub use html::html;
pub use json::json;
pub use millpond_explain as explain;
pub use phrases::{course, printable};
pub use text::{judgement, text};
