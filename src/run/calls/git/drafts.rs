//! Opens one of git's small files for writing, which gives the tree a draft.

use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::renames::arrival;
use crate::run::access::Use;
use crate::run::calls::context::{Context, with_umask};
use crate::run::git::GitPath;
use crate::run::git::names::{Judged, Role};
use crate::run::handle::{file_mode, reopen};
use crate::run::target::{Stop, Target};
use crate::wire::Kind;

/// `None` if the call is no open for writing of such a file.
pub fn open_draft(
    context: &mut Context,
    target: &Target,
    flags: OFlags,
    mode: u32,
) -> Result<Option<OwnedFd>, Stop> {
    let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
    let can_open = target
        .meta()
        .is_none_or(|meta| meta.kind == Kind::File && meta.links == 1 && !is_exclusive);
    if !can_open || !flags.intersects(OFlags::RWMODE) || flags.contains(OFlags::DIRECTORY) {
        return Ok(None);
    }
    let Some(path) = GitPath::of(context.asker(), target, Kind::File) else {
        return Ok(None);
    };
    let file = match path.role {
        Role::Judged(file) if file.is_small() => file,
        // Libgit2 starts a repository's config as an empty file.
        Role::Judged(Judged::Config) if path.is_new && target.found.is_none() => Judged::Config,
        _ => return Ok(None),
    };
    if context.calls.git.drafts.is_full() {
        return Err(path.refusal("too many of git's files are open for writing; close one"));
    }
    if !flags.contains(OFlags::WRONLY) {
        path.ask(context.asker(), Use::Read)?;
    }
    let real = open_real_file(context, &path, mode)?;
    let (drafts, tree) = (&mut context.calls.git.drafts, context.caller.tree);
    drafts.add(tree, path, file, real, flags).map(Some)
}

/// Records the write, or makes the file empty.
fn open_real_file(context: &mut Context, path: &GitPath, mode: u32) -> Result<File, Stop> {
    let (target, umask) = (path.target, context.umask()?);
    let (wanted, act) = arrival(target);
    path.ask(context.asker(), Use::Write)?;
    let allowed = path.ask(context.asker(), wanted)?;
    let opened = context.change(allowed, target, act, || {
        if let Some((handle, _)) = &target.found {
            return reopen(handle, OFlags::WRONLY);
        }
        let parent = target.parent.as_ref().ok_or(Errno::NOENT)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        with_umask(umask, || {
            rustix::fs::openat(parent, target.path.name(), flags, file_mode(mode))
        })
    });
    opened.map(File::from)
}
