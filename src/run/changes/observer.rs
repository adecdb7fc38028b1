//! Lets the code that knows git follow a tree's changes.

use crate::config::Policy;
use crate::policy::AbsPath;
use crate::wire::supervisor::GitNote;

pub trait Observer {
    /// The open change is about to touch `path`.
    fn before(&mut self, path: &AbsPath);

    /// What the change has done. The next call is about another change.
    fn finish(&mut self, policy: &Policy) -> Vec<GitNote>;
}
