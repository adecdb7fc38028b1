//! Non-blocking input and output, with bounded queues.

mod flag;
mod outbox;
mod pipe;
#[allow(unsafe_code)]
pub mod polled;
mod runtime;

pub use flag::Flag;
pub use outbox::{Outbox, Recall};
pub use pipe::{Pipe, Stdio};
pub use runtime::{block_on, termination};
