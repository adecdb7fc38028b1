//! The one road that every request takes, whichever face it came by:
//!
//! resolve the path, check the policy, get the user's approval, record the intent, ask the worker, record the
//! outcome. A change is staged first and committed after, so that it is judged and saved while the file is locked.

mod call;
mod change;
mod copy;
mod diff;
mod edit;
mod intent;
mod moving;
mod reading;
mod run;
mod save;
mod step;
mod text;
mod tree;
mod undo;
mod why;

pub use super::grants::locks::LockOptions;
pub use super::queue::PathQueue;
pub use call::Call;
pub use change::{Changed, Write};
pub use reading::{Listing, ReadRange, Readout};
pub use undo::{Leftovers, UndoOptions};
pub use why::Explanation;
