//! Hosts on the network, and the patterns that grant or deny them.

mod name;
mod pattern;
mod rules;

pub use name::{Endpoint, HostName};
pub use pattern::HostPattern;
pub use rules::{HostCeiling, HostRules};
