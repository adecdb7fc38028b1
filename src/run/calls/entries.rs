//! Makes, links, renames and removes the entries of folders.
//!
//! What is bound to fail fails here, with the kernel's error, before anything is judged or saved.

use rustix::fs::{AtFlags, CWD, FileType, Mode, RenameFlags, StatxFlags};
use rustix::io::Errno;

use super::context::Context;
use super::git;
use super::request::{Name, NewEntry, Subject};
use super::resolve::{Last, Naming, Resolved};
use crate::run::access::{Allowed, Use};
use crate::run::changes::Act;
use crate::run::git::GitPath;
use crate::run::handle::{file_mode, own_name};
use crate::run::target::{Stop, move_entry};
use crate::wire::Kind;

/// The kernel looks at the permissions of the folders before it looks at what the entries are.
fn failure(entries: &[&Resolved], errno: Errno) -> Stop {
    let needed = rustix::fs::Access::WRITE_OK | rustix::fs::Access::EXEC_OK;
    for parent in entries.iter().flat_map(|entry| entry.parent()) {
        if let Err(errno) = rustix::fs::access(own_name(parent), needed) {
            return errno.into();
        }
    }
    errno.into()
}

fn free_name(context: &Context, name: &Name, is_folder: bool) -> Result<Resolved, Stop> {
    let entry = context.entry(name, false)?;
    if entry.target.found.is_some() {
        return Err(Errno::EXIST.into());
    }
    if entry.last == Last::Slash && !is_folder {
        return Err(Errno::NOENT.into());
    }
    Ok(entry)
}

pub fn make(context: &mut Context, name: &Name, new: &NewEntry) -> Result<(), Stop> {
    let kind = match new {
        NewEntry::Folder(_) => Kind::Folder,
        NewEntry::Link(_) => Kind::Link,
        NewEntry::Node(FileType::RegularFile, _) => Kind::File,
        NewEntry::Node(..) => Kind::Other,
    };
    if kind == Kind::Link && git::leaves_out_link(context, &context.entry(name, false)?.target) {
        return Ok(());
    }
    let entry = match free_name(context, name, kind == Kind::Folder) {
        Err(Stop::Failed(Errno::NOENT))
            if kind == Kind::Folder && git::leaves_out_beneath(context, name, kind) =>
        {
            return Ok(());
        }
        entry => entry?,
    };
    if kind == Kind::Folder
        && (git::makes_folder(context, &entry.target)
            || git::leaves_out_folder(context, &entry.target))
    {
        return Ok(());
    }
    let (parent, name) = (entry.parent()?, entry.target.path.name());
    context.create(&entry.target, kind, || match new {
        NewEntry::Folder(mode) => rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(*mode)),
        NewEntry::Link(text) => rustix::fs::symlinkat(&text[..], parent, name),
        NewEntry::Node(node, mode) => rustix::fs::mknodat(parent, name, *node, file_mode(*mode), 0),
    })
}

pub fn link(context: &mut Context, from: &Subject, to: &Name) -> Result<(), Stop> {
    let from = context.subject(from)?;
    let to = free_name(context, to, false)?;
    let (handle, meta) = from.found()?;
    if from.naming == Naming::Pathless {
        return Err(Errno::XDEV.into());
    }
    if meta.kind == Kind::Folder {
        return Err(failure(&[&to], Errno::PERM));
    }
    // A second name would escape the judge of the first. Git renames or copies instead.
    if GitPath::of(context.asker(), &to.target, meta.kind).is_some() {
        return Err(Errno::XDEV.into());
    }
    let (access, confinement) = (&context.calls.access, &context.caller.confinement);
    let allowed = access.check_link(confinement, &from.target, &to.target)?;
    if from.naming == Naming::Deleted && matches!(allowed, Allowed::Granted(_)) {
        return Err(Errno::NOENT.into());
    }
    let (parent, name) = (to.parent()?, to.target.path.name());
    context.change(allowed, &to.target, Act::LinkOf(&from.target), || {
        rustix::fs::linkat(CWD, own_name(handle), parent, name, AtFlags::SYMLINK_FOLLOW)
    })
}

pub fn rename(
    context: &mut Context,
    from: &Name,
    to: &Name,
    flags: RenameFlags,
) -> Result<(), Stop> {
    let from = context.entry(from, false)?;
    let to = context.entry(to, false)?;
    if !would_move(&from, &to, flags)? || git::rename(context, &from.target, &to.target)? {
        return Ok(());
    }
    let (access, confinement) = (&context.calls.access, &context.caller.confinement);
    let allowed = access.check_rename(confinement, &from.target, &to.target)?;
    let is_free = to.target.found.is_none();
    let renamed = context.change(allowed, &from.target, Act::RenameTo(&to.target), || {
        move_entry(&from.target, &to.target, flags)
    });
    match renamed {
        // Another program has just taken the name, and its file must be judged and saved.
        Err(Stop::Failed(Errno::EXIST)) if is_free && flags.is_empty() => Err(Stop::Retry),
        other => other,
    }
}

/// False if both are names of one file, which a rename leaves as they are.
fn would_move(from: &Resolved, to: &Resolved, flags: RenameFlags) -> Result<bool, Stop> {
    let keeps = flags.contains(RenameFlags::NOREPLACE);
    if !from.is_entry() || !to.is_entry() {
        let is_taken = keeps && from.is_entry();
        return Err(if is_taken { Errno::EXIST } else { Errno::BUSY }.into());
    }
    if mount_of(from)? != mount_of(to)? {
        return Err(Errno::XDEV.into());
    }
    let moved = from.found()?.1;
    let replaced = to.target.meta();
    let is_folder = moved.kind == Kind::Folder;
    if keeps && replaced.is_some() {
        return Err(Errno::EXIST.into());
    }
    if !is_folder && (from.last == Last::Slash || to.last == Last::Slash) {
        return Err(Errno::NOTDIR.into());
    }
    if from.target.path.strictly_covers(&to.target.path) {
        return Err(Errno::INVAL.into());
    }
    if to.target.path.strictly_covers(&from.target.path) {
        return Err(Errno::NOTEMPTY.into());
    }
    match replaced {
        Some(meta) if meta.identity == moved.identity => Ok(false),
        Some(meta) if is_folder && meta.kind != Kind::Folder => {
            Err(failure(&[from, to], Errno::NOTDIR))
        }
        Some(meta) if !is_folder && meta.kind == Kind::Folder => {
            Err(failure(&[from, to], Errno::ISDIR))
        }
        _ => Ok(true),
    }
}

fn mount_of(entry: &Resolved) -> Result<u64, Errno> {
    let parent = entry.parent()?;
    Ok(rustix::fs::statx(parent, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}

pub fn unlink(context: &mut Context, name: &Name) -> Result<(), Stop> {
    let entry = context.entry(name, false)?;
    match (entry.last, entry.found()?.1.kind) {
        (Last::Name, Kind::Folder) => Err(failure(&[&entry], Errno::ISDIR)),
        (Last::Name, _) if git::leaves_out(context, &entry.target) => Ok(()),
        (Last::Name, _) => remove(context, &entry, AtFlags::empty()),
        (_, Kind::Folder) => Err(Errno::ISDIR.into()),
        _ => Err(Errno::NOTDIR.into()),
    }
}

pub fn remove_folder(context: &mut Context, name: &Name) -> Result<(), Stop> {
    let entry = context.entry(name, false)?;
    match (entry.last, entry.found()?.1.kind) {
        (Last::Dot, _) => Err(Errno::INVAL.into()),
        (Last::DotDot, _) => Err(Errno::NOTEMPTY.into()),
        (Last::Root, _) => Err(Errno::BUSY.into()),
        (_, Kind::Folder) => remove(context, &entry, AtFlags::REMOVEDIR),
        _ => Err(failure(&[&entry], Errno::NOTDIR)),
    }
}

fn remove(context: &mut Context, entry: &Resolved, flags: AtFlags) -> Result<(), Stop> {
    git::prepare_removal(context, &entry.target)?;
    let allowed = context.check(&entry.target, Use::Remove)?;
    if let Allowed::Kept = allowed {
        return Ok(());
    }
    let (parent, name) = (entry.parent()?, entry.target.path.name());
    context.change(allowed, &entry.target, Act::Remove, || {
        rustix::fs::unlinkat(parent, name, flags)
    })?;
    context.calls.git.made.forget_lock(&entry.target.path);
    Ok(())
}
