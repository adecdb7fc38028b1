//! Non-blocking input and output, with bounded queues.

mod outbox;
mod pipe;
#[allow(unsafe_code)]
pub mod polled;
mod resolver;
mod runtime;

pub use outbox::{Outbox, Recall};
pub use pipe::{Pipe, Stdio};
pub use resolver::look_up;
pub use runtime::{block_on, event_loop, termination};
