//! Starts a proxied server, in a sandbox of its own and under a reaper.

mod launch;
pub mod reaper;
pub mod shadow_cwd;

pub use launch::{INHERITED, Launch, SYSTEM_PATH, ServerOptions, variable};
