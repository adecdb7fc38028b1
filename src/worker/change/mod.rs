//! Changing files, in two halves: `prepare`, then `commit`.

pub mod commit;
mod content;
pub mod group_commit;
pub mod prepare;
pub mod replace;
