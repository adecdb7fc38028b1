//! The coordinator decides and routes, and touches no granted file itself.
//!
//! `road` is the one way from a face to a worker. `access` knows who may do what, `asking` puts questions
//! to the user, `record` keeps the log and the undo store, and `children` talks to the spawner and the workers.
//! It all runs on one thread.

pub mod control;
mod error;
#[cfg(feature = "fault-injection")]
pub mod fuzzing;
pub mod grants;
pub mod ipc;
pub mod limiter;
pub mod ops;
pub mod prompts;
pub mod queue;
mod session;
mod startup;

pub use crate::state::recovery::clear_dead_sessions;
pub use error::{Code, Error, Result};
pub use limiter::Alert;
pub use session::{Frontend, Mode, Notice, Session};
pub use startup::Startup;

use crate::util::random_u64;
