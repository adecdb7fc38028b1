//! The undo store, and the planner that reads it.

pub mod merge;
pub mod store;
pub mod unfinished;
