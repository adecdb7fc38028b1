//! Which files a change has staged.

use std::collections::BTreeSet;

use super::account::Account;
use super::files::{self, NOW};
use super::objects::{self, Objects};
use super::refs::Refs;
use crate::policy::RelPath;
use crate::run::git::Place;
use crate::run::git::index::format::{Entry, Index};

/// In the order of their paths.
type Entries<'a> = [(&'a [u8], &'a Entry<'a>)];

/// For a conflict, the last side.
fn entries<'a>(index: &'a Option<Index<'a>>) -> Box<Entries<'a>> {
    let Some(index) = index else {
        return Box::default();
    };
    let by_path = index
        .entries
        .chunk_by(|a, b| index.path(a) == index.path(b));
    let last_sides = by_path.filter_map(<[Entry]>::last);
    last_sides.map(|it| (index.path(it), it)).collect()
}

/// The paths that only one side has, or that have other contents on each.
fn changed<'a>(old: &Entries<'a>, new: &Entries<'a>) -> BTreeSet<&'a [u8]> {
    let mut changed = BTreeSet::new();
    let mut old = old.iter().peekable();
    for (path, entry) in new {
        while let Some((removed, _)) = old.next_if(|(other, _)| other < path) {
            changed.insert(*removed);
        }
        let earlier = old.next_if(|(other, _)| other == path);
        if !earlier.is_some_and(|(_, it)| it.has_content_of(entry) && it.stage() == entry.stage()) {
            changed.insert(*path);
        }
    }
    changed.extend(old.map(|(removed, _)| *removed));
    changed
}

/// Those of `paths` in which the index differs from the commit `head`.
fn differing<'a>(
    paths: impl Iterator<Item = &'a [u8]>,
    index: &Entries,
    head: Option<&str>,
    objects: &mut Objects,
) -> Option<BTreeSet<&'a [u8]>> {
    let mut staged = BTreeSet::new();
    for path in paths {
        // A sparse index has entries for whole folders.
        let is_folder = path.ends_with(b"/");
        let committed = match head {
            Some(head) => objects.entry(head, path)?,
            None => None,
        };
        let committed = committed.filter(|it| is_folder || it.mode != objects::FOLDER);
        let position = index.binary_search_by_key(&path, |(path, _)| path);
        let ours = position.ok().map(|position| index[position].1);
        let ours = ours.map(|it| (it.mode(), it.id, it.stage()));
        if ours != committed.as_ref().map(|it| (it.mode, &it.id[..], 0)) {
            staged.insert(path);
        }
    }
    Some(staged)
}

/// Adds what the index has gained since it held `earlier`.
pub fn find(
    account: &mut Account,
    earlier: &[u8],
    heads: &[Option<String>; 2],
    objects: &mut Objects,
) {
    let bytes = files::read(&account.folder.join("index")).unwrap_or_default();
    let (old, new) = (Index::parse(earlier), Index::parse(&bytes));
    let (old, new) = (entries(&old), entries(&new));
    let changed = changed(&old, &new);
    let head = heads[1].as_deref();
    let Some(staged) = differing(changed.iter().copied(), &new, head, objects) else {
        account.is_unchecked = true;
        return;
    };
    let in_work_tree = |path: &&[u8]| account.top.join(path);
    account.staged = staged.iter().map(in_work_tree).collect();
    if heads[0] == heads[1] && !old.is_empty() {
        account.unstaged = changed.difference(&staged).map(in_work_tree).collect();
    }
}

/// Drops what is no longer staged. A later commit need not have touched the index.
pub fn check_again(account: &mut Account) {
    if account.staged.is_empty() {
        return;
    }
    let place = Place {
        folder: account.folder.clone(),
        common: account.common.clone(),
        name: RelPath::default(),
    };
    let head = Refs::new(&NOW, &place).resolve(b"HEAD");
    let bytes = files::read(&place.folder.join("index")).unwrap_or_default();
    let index = Index::parse(&bytes);
    let paths = account.staged.iter();
    let paths = Vec::from_iter(paths.filter_map(|path| path.relative_to(&account.top)));
    let mut objects = Objects::new(&place.common, objects::deadline());
    let paths = paths.iter().map(RelPath::bytes);
    if let Some(staged) = differing(paths, &entries(&index), head.as_deref(), &mut objects) {
        account.staged = staged.iter().map(|path| account.top.join(path)).collect();
    }
}
