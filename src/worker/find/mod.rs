//! Everything that walks folders.

mod git_pattern;
mod gitignore;
mod globs;
pub mod list;
pub mod listing;
mod page;
pub mod search;
pub mod similar;
pub mod survey;
mod veil;
mod walk;

pub use gitignore::warm_up;
pub use listing::Listing;
pub use veil::Veil;
