//! Landlock, seccomp and pinned calls.

mod command;
mod landlock;
pub mod lease;
pub mod notify;
pub mod pinned;
pub mod process;
pub mod profile;
mod seal;
mod seccomp;
mod server;
pub mod stderr;
mod trial;

pub use self::landlock::{FLOOR_ABI, Support, restrict_reading, support};
pub use command::{CommandConfinement, seal_command, seal_supervisor};
#[cfg(feature = "fault-injection")]
pub use seal::worker_tags;
pub use seal::{
    Confinement, Layers, Sealed, landlock_alone_withholds, seal_coordinator, seal_gate, seal_gc,
    seal_reaper, seal_spawner, seal_worker,
};
pub use server::{ServerConfinement, seal_listener, seal_remote, seal_server};
pub use trial::{in_child, try_seccomp, try_worker};

/// The step of sealing that failed. There is no going on without it.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct SealError {
    step: &'static str,
    cause: String,
}

/// An extension of `Result` that names the step of sealing that it belongs to.
pub(crate) trait SealStep<T> {
    fn step(self, step: &'static str) -> Result<T, SealError>;
}

impl<T, E: std::fmt::Display> SealStep<T> for Result<T, E> {
    fn step(self, step: &'static str) -> Result<T, SealError> {
        self.map_err(|cause| SealError {
            step,
            cause: cause.to_string(),
        })
    }
}
