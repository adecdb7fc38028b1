//! Runs other people's programs under the policy: `run_command`'s commands, and the host that
//! `grantfs run` wraps. One sandbox serves both.
//!
//! Such a program and its descendants are a tree. A tree has no Landlock right to change a file. Its
//! parent, the supervisor, judges each of its file calls, records it, and performs it on the real
//! files.

mod access;
pub mod advice;
mod caches;
mod calls;
mod certificates;
mod changes;
mod channel;
mod confinement;
mod disk_use;
mod environment;
mod folder;
pub mod git;
mod handle;
mod home;
pub mod host;
mod known_hosts;
pub mod launch;
mod memory;
pub mod net;
#[allow(unsafe_code)]
mod notify;
mod output;
pub mod packages;
mod procfs;
pub mod proxies;
mod runtime;
mod scratch;
pub mod server;
mod shell;
mod signals;
pub mod supervisor;
mod target;
mod tracer;
mod tree;
mod which;

pub use calls::{ATTACH_PATH, Calls};
pub use confinement::{CommandConfinement, SHARED};
pub use environment::Environment;
pub use known_hosts::carried::entry;
pub use runtime::Runtime;
pub use scratch::Scratch;
pub use signals::HostSignals;
pub use tracer::Event;
pub use tree::Tree;
