//! Runs other people's programs under the policy: `run_command`'s commands, and the host that
//! `grantfs run` wraps. One sandbox serves both.
//!
//! The program has no Landlock right in a grant. Its parent, the supervisor, judges each file that
//! it wants to read, and hands it the descriptor. A command works in a mirror, whose differences go
//! to the coordinator. Nothing here can change a granted file.

#![allow(dead_code, unused_variables)]

mod access;
mod advice;
mod calls;
mod changes;
mod channel;
mod child;
mod confinement;
pub mod descendants;
mod environment;
mod folder;
pub mod host;
mod known_hosts;
mod mirror;
#[allow(unsafe_code)]
mod notify;
mod old_calls;
mod output;
mod programs;
mod readable;
mod relay;
pub mod runner;
mod runtime;
mod scratch;
pub mod server;
pub mod supervisor;
mod target;
mod tracer;
mod watchdog;

pub use child::{Child, Sealing};
pub use confinement::CommandConfinement;
pub use old_calls::Calls;
pub use readable::ReadableGrants;
pub use relay::Relay;
pub use runtime::Runtime;
pub use scratch::Scratch;
