//! The decision, and what it is made from: paths, operations and rules, as plain values.

mod builtin;
pub mod credentials;
mod decide;
pub mod links;
mod operations;
pub mod path;
pub mod patterns;
mod reason;
pub mod repository;
pub mod rules;

pub use builtin::{DENIED, PROTECTED, is_spared, originals};
pub use decide::{
    Coverage, Operation, Restriction, Source, Transfer, View, decide, decide_read, decide_transfer,
    is_outside_roots,
};
pub use operations::Ops;
pub use path::{AbsPath, RelPath};
pub use patterns::FileKind;
#[cfg(feature = "fault-injection")]
pub use patterns::Matched;
pub use reason::Reason;
pub use rules::{Rule, Rules};
