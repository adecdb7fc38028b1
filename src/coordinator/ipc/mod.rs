//! The coordinator's side of the spawner, the workers and the supervisors of commands.

mod gate;
mod host;
mod reader;
mod runner;
mod spawner;
mod worker;

pub use host::WrappedHost;
pub use runner::{Finished, Runner, log_denial};
pub use spawner::Spawner;
pub use worker::{Death, Failure, OnProgress, Ticket, Worker};
