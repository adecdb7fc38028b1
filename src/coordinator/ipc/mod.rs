//! The coordinator's side of the spawner, the workers and the supervisor.

mod gate;
mod reader;
mod spawner;
mod supervisor;
mod worker;

pub use spawner::Spawner;
pub use supervisor::Supervisor;
pub use worker::{Death, Failure, OnProgress, Ticket, Worker};
