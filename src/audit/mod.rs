//! The audit log: JSON lines, each with the hash of the one before.

pub mod journald;
pub mod policy;
pub mod reader;
pub mod record;
pub mod verify;
pub mod writer;
