//! What the coordinator still uses of the old supervisor.

use std::sync::LazyLock;

pub use super::supervisor::start;

pub static UMASK: LazyLock<u32> = LazyLock::new(|| 0o022);
