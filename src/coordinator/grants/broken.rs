//! The path check as `fault-injection` breaks it.

use std::rc::Rc;

use super::{Grant, Grants};
use crate::policy::path::components;
use crate::policy::{AbsPath, RelPath};
use crate::util::failpoint::{self, ALLOW_ALL, PREFIX_MATCH};

impl Grants {
    /// The grant that a broken check would pick for a path that it should refuse.
    pub(super) fn mistaken_grant(&self, path: &AbsPath, came_by_link: bool) -> Option<Rc<Grant>> {
        let is_fooled = |grant: &&Rc<Grant>| {
            let shares_prefix =
                failpoint::is_on(PREFIX_MATCH) && path.bytes().starts_with(grant.path.bytes());
            failpoint::is_on(ALLOW_ALL)
                || shares_prefix
                || came_by_link && failpoint::is_on(failpoint::FOLLOW_LINKS)
        };
        self.live.borrow().iter().find(is_fooled).cloned()
    }
}

/// The way from `folder` to a path outside it, through `..`.
pub(super) fn way_out(folder: &AbsPath, path: &AbsPath) -> RelPath {
    let shared = components(folder.bytes())
        .zip(components(path.bytes()))
        .take_while(|(a, b)| a == b)
        .count();
    let up = components(folder.bytes()).skip(shared).map(|_| &b".."[..]);
    up.chain(components(path.bytes()).skip(shared))
        .fold(RelPath::default(), |way, name| way.child(name))
}
