//! Who may do what: the live grants, how they come and go, and the locks and watches that hang on them.

mod broken;
mod consent;
mod decide;
mod grant;
mod grants;
mod held;
pub(super) mod locks;
pub mod resolve;
mod revoke;
pub(super) mod watches;

pub use consent::{AccessRequest, Consent, Wanted};
pub use decide::{Checked, Need, refusal};
pub use grant::{Grant, GrantInfo, PrivilegedWorker};
pub use grants::Grants;
pub use resolve::{Dialect, MAX_LINK_HOPS, file_uri};
