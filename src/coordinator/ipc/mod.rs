//! The coordinator's side of the spawner and the workers.

mod gate;
mod spawner;
mod worker;

pub use spawner::Spawner;
pub use worker::{Death, Failure, OnProgress, Ticket, Worker};
