//! The undo store, and the planner that reads it.

pub mod store;
