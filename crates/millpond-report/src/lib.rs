//! A verdict, for people and for programs.
#![forbid(unsafe_code)]

mod json;
mod text;

pub use json::json;
pub use millpond_explain as explain;
pub use text::{printable, text};
