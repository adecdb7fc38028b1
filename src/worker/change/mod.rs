//! Changing files, in two halves: `prepare`, then `commit`.

mod access;
pub mod commit;
mod content;
pub mod group_commit;
pub mod prepare;
pub mod replace;
mod target;
mod written;

pub use access::read_xattrs;
