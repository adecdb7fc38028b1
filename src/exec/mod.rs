//! Starts a proxied server, in a sandbox of its own and under a reaper.

mod launch;
pub mod reaper;
mod runtime;
pub mod shadow_cwd;

pub use launch::{Launch, ServerOptions};
