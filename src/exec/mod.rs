//! Starts a proxied server, in a sandbox of its own and under a reaper. Commands share its way of
//! finding a runtime, and of ending descendants.

pub mod descendants;
mod launch;
pub mod reaper;
mod runtime;
mod scratch;
pub mod shadow_cwd;

pub use launch::{INHERITED, Launch, SYSTEM_PATH, ServerOptions, variable};
pub use runtime::Runtime;
pub use scratch::Scratch;
