//! The coordinator decides and routes, and touches no granted file itself. It runs on one thread.
//!
//! A frontend makes a `Request` and calls a function in `ops`. One that changes files only builds
//! a plan, which `change::apply` carries out. Each module uses only those listed below it.
//!
//! To add an operation, write its function in `ops`; `delete.rs` is a short example. A plan with
//! `steps` must fill in its own `Intent`, since `--ask` never holds a kind that is missing there.
//! Offer it with a row in `mcp::tools::TOOLS` or a method in `mcp::files`, and test it in
//! `tests/e2e`. Some operations need more:
//!
//! - Work for the worker is a row in `wire/request.rs`, and an arm in `Dispatcher::perform`.
//! - A kind of step is an `Action`, a `wire::Change` and an `Effect` of the undo store. The compiler
//!   lists the matches that it needs.
//! - A request to the gate is an `Op` in `gate/request.rs`, judged in `judge.rs`.
//! - A system call needs a rule in `sandbox-profiles`, and a use in `tests/faults/tight_filters.rs`.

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
