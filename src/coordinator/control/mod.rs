//! The control socket: one JSON line in, one out, for the user's own commands only.

mod client;
mod protocol;
mod server;

pub use client::Controller;
pub use protocol::*;
pub(super) use server::ControlSocket;
