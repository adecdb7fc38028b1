//! The undo store, and the one planner that reads it.
//!
//! `rewind` gives the net effect of some changes, a `Choice` picks from that, and `plan` turns the
//! choice into operations. All of it only reads, through a `Disk`.

mod choice;
mod content;
mod disk;
pub mod merge;
mod node;
mod order;
pub mod plan;
mod reach;
mod rewind;
mod step_back;
pub mod store;
#[cfg(test)]
mod tests;
pub mod unfinished;

pub use choice::{Choice, with_ancestors};
pub use content::{Content, Origin, Patch, Stored};
pub use disk::{Disk, LocalDisk, at_once};
pub use node::{Body, Node, nanos};
pub use order::{plan, plan_all};
pub use reach::Reach;
pub use rewind::{Difference, Differences, Listing, rewind, rewind_at};
pub use step_back::Purpose;
