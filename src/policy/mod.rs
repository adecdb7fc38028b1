//! The decision, and what it is made from: paths, operations and rules, as plain values.

mod blanked;
mod builtin;
mod decide;
pub mod hosts;
mod layered;
mod names;
mod operations;
pub mod path;
pub mod patterns;
mod reason;
pub mod repository;
mod restriction_set;
mod rule;
pub mod rules;
mod user_list;

pub use blanked::BLANKED;
pub use builtin::{
    BACKUPS, DENIED, PACKAGE_FOLDERS, PROTECTED, TEMPLATES, is_spared, originals, package_depth,
};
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
pub use repository::{GitNames, KindAt};
pub use restriction_set::RestrictionSet;
pub use rule::{Executed, Rule};
pub use rules::Rules;
