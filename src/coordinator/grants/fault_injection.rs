//! The path check as `fault-injection` breaks it. No other build has this file.

use std::rc::Rc;

use super::grant::{Checked, Grant};
use crate::policy::path::components;
use crate::policy::{AbsPath, Ops, RelPath};
use crate::util::failpoint::{self, ALLOW_ALL, FOLLOW_LINKS, PREFIX_MATCH};

/// What a broken check would let through.
pub fn authorize(grants: Vec<Rc<Grant>>, path: &AbsPath, came_by_link: bool) -> Option<Checked> {
    let is_fooled = |grant: &Rc<Grant>| {
        failpoint::is_on(ALLOW_ALL)
            || failpoint::is_on(PREFIX_MATCH) && path.bytes().starts_with(grant.path().bytes())
            || failpoint::is_on(FOLLOW_LINKS) && came_by_link
    };
    let grant = grants.into_iter().find(is_fooled)?;
    let relative = way_from(&grant.folder, path);
    Some(Checked {
        path: path.clone(),
        relative,
        grant,
        ops: Ops::ALL,
    })
}

/// The way from `folder` to any path, through `..` if need be.
fn way_from(folder: &AbsPath, path: &AbsPath) -> RelPath {
    let pairs = components(folder.bytes()).zip(components(path.bytes()));
    let shared = pairs.take_while(|(a, b)| a == b).count();
    let up = components(folder.bytes()).skip(shared).map(|_| &b".."[..]);
    let down = components(path.bytes()).skip(shared);
    up.chain(down)
        .fold(RelPath::default(), |way, name| way.child(name))
}
