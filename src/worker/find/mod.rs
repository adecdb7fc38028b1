//! Everything that walks folders.

mod collect;
pub mod filter;
mod git_index;
pub mod git_reader;
mod gitignore;
mod globs;
mod grant_rules;
pub mod list;
mod page;
pub mod search;
pub mod similar;
mod tracked;
pub mod tree_scan;
mod walk;

pub use filter::EntryFilter;
