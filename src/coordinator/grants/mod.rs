//! The live grants, how they come and go, and the locks and watches that hang on them.

mod consent;
#[cfg(feature = "fault-injection")]
pub(super) mod fault_injection;
mod grant;
mod locks;
mod manager;
mod mounts;
mod moves;
mod peer;
mod refusal;
mod repositories;
mod resolve;
mod survey;
mod table;
mod walks;
mod watch;
mod watches;
mod workers;

pub use consent::{AccessRequest, Consent, Consents};
pub use grant::{Checked, Grant, GrantInfo};
pub use locks::{Claim, LockOptions, Locks};
pub use manager::GrantManager;
pub use peer::{Frontend, Notice, Peer};
pub use resolve::{MAX_LINK_HOPS, RelativePaths, Resolver, file_uri};
pub use survey::grant_policy_and_walk;
pub use table::{Grants, Need};
pub use watches::Watches;
pub use workers::{PrivilegedWorker, Workers};
