//! The coordinator decides and routes, and touches no granted file itself. It runs on one thread.
//!
//! A frontend makes a `Request` and calls a function in `ops`. One that changes files only builds
//! a plan, which `change::apply` carries out. Each module uses only those listed below it.

#[cfg(feature = "fault-injection")]
pub mod fuzzing;

mod startup;

pub mod control;

pub mod ops;

mod change;

mod request;

mod request_log;

mod supervision;

mod session;

mod net;

mod trees;

mod open_changes;

mod seen;

mod clients;

pub mod grants;

mod limiter;

mod queue;

mod error;

pub mod prompts;

mod ipc;

pub use clients::Client;
pub use error::{Cause, Code, Error, Result};
pub use request::{Actor, LockWait, Request, RequestOptions};
pub use session::{Mode, Session};
pub use startup::Startup;
pub use supervision::start_host;
