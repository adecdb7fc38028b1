//! From what the user and the administrator wrote to a policy.

mod build;
mod ceiling;
pub mod document;
mod profile;
pub mod values;

pub use build::{PolicyBuilder, PolicyError, absolute};
pub use profile::Profile;
pub use values::parse_allow;
