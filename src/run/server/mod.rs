//! Starts a proxied server, in a sandbox of its own and under a reaper.

pub(super) mod confinement;
mod descendants;
mod launch;
pub mod reaper;
pub mod shadow_cwd;

pub use confinement::ServerConfinement;
pub use launch::{INHERITED, Launch, SYSTEM_PATH, ServerOptions, variable};
