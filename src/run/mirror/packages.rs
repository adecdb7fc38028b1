//! `.git` and installed packages are large and read-only, so a mirror links to them.

use rustix::io::Result;

use crate::policy::RelPath;
use crate::run::folder::{Folder, Stat};
use crate::run::programs;
use crate::run::readable::Source;
use crate::wire::Kind;

/// In `node_modules`, where test runners write. They are left to the mirror.
const CACHES: [&[u8]; 4] = [b".cache", b".vite", b".vite-temp", b".vitest"];

/// One folder of installed packages.
#[derive(Default)]
pub struct Packages {
    /// Of the parts that an installer changes.
    seen: Vec<Option<Stat>>,
    pub programs: Vec<RelPath>,
}

impl Packages {
    /// `None` if `known` still holds.
    pub fn look(source: &Source, path: &RelPath, known: Option<&Packages>) -> Option<Packages> {
        let folder = source.open(path, Kind::Folder).ok().map(Folder::from);
        let parts = [&b"."[..], b"bin", b".bin", b".package-lock.json"];
        let seen = Vec::from_iter(parts.map(|part| folder.as_ref()?.stat(part).ok()));
        known
            .is_none_or(|known| known.seen != seen)
            .then(|| Packages {
                programs: programs::beneath(source, path, usize::MAX),
                seen,
            })
    }
}

/// Makes `name` a link to `target`, whatever it is now.
pub fn put_link(copy: &Folder, name: &[u8], target: &[u8]) -> Result<()> {
    if copy.link_target(name).is_ok_and(|known| known == target) {
        return Ok(());
    }
    copy.remove(name)?;
    rustix::fs::symlinkat(target, copy, name)
}

/// `copy` is the mirror's folder above `path`.
pub fn link(source: &Source, path: &RelPath, copy: &Folder) -> Result<()> {
    let is_scope = path.name().starts_with(b"@") && path.parent().name() == b"node_modules";
    if path.name() != b"node_modules" && !is_scope {
        return put_link(copy, path.name(), source.path.join(path).bytes());
    }
    // Entry by entry, so that the folder itself can take caches and new packages.
    if copy
        .stat(path.name())
        .is_ok_and(|stat| stat.meta.kind != Kind::Folder)
    {
        copy.remove(path.name())?;
    }
    let copy = copy.make(path.name())?;
    let real = Folder::from(source.open(path, Kind::Folder)?);
    for (name, _) in copy
        .entries()?
        .iter()
        .filter(|(_, kind)| *kind == Kind::Link)
    {
        if real.stat(name).is_err() {
            copy.remove(name)?;
        }
    }
    for (name, kind) in real.entries()? {
        let entry = path.child(&name);
        match kind {
            _ if CACHES.contains(&&name[..]) || !source.shows(&entry, kind) => {}
            // A workspace's link must lead to the mirror's own copy of that package.
            Kind::Link => put_link(&copy, &name, &real.link_target(&name)?)?,
            Kind::Folder => link(source, &entry, &copy)?,
            _ => put_link(&copy, &name, source.path.join(&entry).bytes())?,
        }
    }
    Ok(())
}
