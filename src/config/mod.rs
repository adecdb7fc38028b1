//! From what the user and the administrator wrote to a policy.

mod build;
mod ceiling;
pub mod dirs;
pub mod document;
pub mod executed;
pub mod extra_access;
pub mod git;
pub mod hosts;
pub mod limits;
pub mod linked;
mod policy;
mod profile;
pub mod remembered;
pub mod server;
pub mod settings;
pub mod units;
pub mod values;

pub use build::{PolicyBuilder, PolicyError, absolute};
pub use dirs::Dirs;
pub use limits::Limits;
pub use policy::{Aliases, Policy, PolicyEntry};
pub use profile::Profile;
pub use settings::{ChangeKinds, Settings};
pub use values::parse_allow;
