//! The coordinator's side of the spawner, the workers, the supervisor and the relay.

mod gate;
mod reader;
mod relay;
mod spawner;
mod supervisor;
mod worker;

pub use relay::Relay;
pub use spawner::Spawner;
pub use supervisor::Supervisor;
pub use worker::{Death, Failure, OnProgress, Ticket, Worker};
