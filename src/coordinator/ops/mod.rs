//! The operations that frontends offer, each a function of a `Request`.
//!
//! One that reads sends a worker an operation, and counts what comes back. One that changes
//! builds a plan for `change::apply`.

mod command;
mod consent;
mod delete;
mod lookup;
mod read;
mod replace;
mod transfer;
mod undo;
mod why;
mod write;

pub use command::{Invocation, Ran, read_command, run_command, stop_command};
pub use consent::{ask_for_access, consent};
pub use delete::delete;
pub use lookup::{LOOKS_ALIKE, find_lookalike, find_lookalike_of};
pub use read::{
    Listing, Readout, describe, list, queue_reads, read, read_text, search, stat, unlock, unwatch,
    watch, watch_warning,
};
pub use replace::{Replaced, replace};
pub use transfer::{copy, rename};
pub use undo::{Planned, UndoOptions, own_changes, undo, undo_own};
pub use why::explain;
pub use write::{WriteOptions, edit_files, make_folder, write};

pub use super::change::{Applied, Preview, Written, count_diffs};
