//! Landlock, seccomp and pinned calls.

mod grant;
mod landlock;
pub mod lease;
pub mod pinned;
pub mod process;
pub mod profile;
mod seal;
pub mod seccomp;
mod spec;

pub use self::landlock::{Domain, FLOOR_ABI, Support, restrict_reading, support};
pub use grant::{
    Confinement, FOLDER_TO_SYNC, Sealed, discount_present_memory, landlock_alone_withholds,
};
pub use seal::seal;
pub use spec::{Layers, SandboxSpec};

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

/// The result of a raw system call.
fn checked(result: impl Into<i64>) -> rustix::io::Result<i32> {
    match result.into() {
        -1 => Err(rustix::io::Errno::from_raw_os_error(
            nix::errno::Errno::last_raw(),
        )),
        result => Ok(result as i32),
    }
}
