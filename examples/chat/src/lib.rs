//! A Llama-style model on millpond's KV cache and attention.

mod config;
mod files;
mod model;
mod template;

pub use config::Config;
pub use files::Files;
pub use model::Model;
pub use template::{Message, Template};

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
