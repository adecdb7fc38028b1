//! The undo store: each change's steps, and the bytes that they replaced.

pub mod format;
pub mod history;
pub mod open;
pub mod timeline;
pub mod undone;
pub mod writer;
