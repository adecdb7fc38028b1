//! The coordinator's side of the spawner and the workers.

mod spawner;
mod worker;

pub use spawner::Spawner;
pub use worker::{Death, Failure, OnProgress, Ticket, Worker};
