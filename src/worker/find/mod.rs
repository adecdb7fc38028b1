//! Everything that walks folders.

mod collect;
pub mod filter;
mod gitignore;
mod globs;
pub mod list;
mod page;
pub mod search;
pub mod similar;
pub mod tree_scan;
mod walk;

pub use filter::EntryFilter;
