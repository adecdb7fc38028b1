//! The audit log: what it holds, and how it is read.

mod log;
mod lost_state;
mod reads_and_refusals;
mod records;
mod who_and_what;
