//! A verdict, for people and for programs.
#![forbid(unsafe_code)]

mod answer;
mod changes;
pub mod contest;
mod export;
mod glance;
mod html;
pub mod job;
mod json;
mod metrics;
mod phrases;
mod screen;
mod text;

pub use answer::{Measured, answer};
pub use export::{folded, pprof};
pub use glance::{GLANCE_LINES, glance, status};
pub use html::html;
pub use json::json;
pub use metrics::{METRICS_TYPE, metrics};
pub use millpond_explain as explain;
pub use phrases::{course, printable};
pub use text::{judgement, standstill, text};
