//! Renames in a git folder, by which git puts what it has written in place.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::calls::{GitPath, refused};
use super::names::{Judged, Role};
use super::{Scene, config, index, made, small};
use crate::policy::path::temp_name;
use crate::run::access::{Allowed, Use};
use crate::run::calls::{Context, move_entry};
use crate::run::changes::Act;
use crate::run::handle::{errno_of, reopen};
use crate::run::target::{Stop, Target};
use crate::wire::{Kind, Meta};

/// Every tree waits while a file is judged.
const MAX_OTHER_BYTES: u64 = 4 << 20;

/// False if neither name is in a git folder.
pub fn rename(context: &mut Context, from: &Target, to: &Target) -> Result<bool, Stop> {
    let kind = from.meta().ok_or(Errno::NOENT)?.kind;
    let ends = [from, to].map(|end| GitPath::of(context, end, kind));
    match ends {
        [None, None] => return Ok(false),
        [Some(end), _] | [_, Some(end)] if kind != Kind::File => {
            return Err(
                end.refusal("only the user can move a git folder, or a folder or link in one")
            );
        }
        [Some(from), Some(to)] if from.place.common == to.place.common => {
            rename_within(context, &from, &to)?;
        }
        _ => return Err(copy_instead(context, from, to)),
    }
    Ok(true)
}

/// A program answers `EXDEV` by copying and deleting, which must not fail halfway.
fn copy_instead(context: &Context, from: &Target, to: &Target) -> Stop {
    let leaving = context.check(from, Use::Remove);
    let arriving = leaving.and_then(|_| context.check(to, arrival(to).0));
    arriving.err().unwrap_or(Errno::XDEV.into())
}

/// Locks are not recorded, so one that takes a real name is a write or a creation of that name.
pub fn arrival(target: &Target) -> (Use, Act<'static>) {
    match target.found {
        Some(_) => (Use::Write, Act::Write),
        None => (Use::Create(Kind::File), Act::Create(Kind::File)),
    }
}

fn rename_within(context: &mut Context, source: &GitPath, path: &GitPath) -> Result<(), Stop> {
    let (from, to) = (source.target, path.target);
    if to.meta().is_some_and(|meta| meta.kind != Kind::File) {
        return Err(path.refusal("it is no plain file, so only the user can replace it"));
    }
    let leaving = source.check_change(context, Use::Remove)?;
    let (wanted, act) = arrival(to);
    let remove = || made::unlink(from, Kind::File);
    let rename = || move_entry(from, to, RenameFlags::empty());
    match (source.role, path.role) {
        (Role::Private | Role::Data, Role::Judged(file)) => {
            land(context, from, path, file)?;
            if file == Judged::Index {
                context.calls.git.folders.remove(context.caller.tree);
            }
            context.change(leaving, from, Act::Remove, remove)?;
        }
        (Role::Private, Role::Object) if to.found.is_some() => remove()?,
        (Role::Private, _) => {
            let allowed = path.check_change(context, wanted)?;
            context.change(allowed, to, act, rename)?;
        }
        (Role::Data, Role::Data) => match (path.check_change(context, wanted)?, &leaving) {
            (Allowed::Granted(grant), Allowed::Granted(other)) if grant == *other => {
                context.change(leaving, from, Act::RenameTo(to), rename)?;
            }
            (Allowed::Unrecorded, Allowed::Unrecorded) => rename()?,
            _ => return Err(Errno::XDEV.into()),
        },
        _ => return Err(copy_instead(context, from, to)),
    }
    let made = &mut context.calls.git.made;
    match (path.role, from.meta()) {
        (Role::Private, _) => made.move_lock(&from.path, &to.path),
        (Role::Object, Some(meta)) if to.found.is_none() => made.add(meta),
        _ => {}
    }
    made.forget_lock(&from.path);
    Ok(())
}

/// The tree may still hold a descriptor that writes `from`, so a copy lands.
fn land(context: &mut Context, from: &Target, path: &GitPath, file: Judged) -> Result<(), Stop> {
    let to = path.target;
    let (wanted, act) = arrival(to);
    let mut allowed = path.ask(context, wanted)?;
    let like = from.meta().ok_or(Errno::NOENT)?;
    let (real, written) = (read(to, file)?, read(from, file)?);
    let judged = path.with_scene(context, |scene| judge(scene, file, &real, written));
    let (bytes, is_refresh) = judged.map_err(|why| path.refusal(&why))?;
    if is_refresh
        && context
            .calls
            .changes
            .may_skip(context.caller.tree, &to.path)
    {
        allowed = Allowed::Unrecorded;
    }
    context.change(allowed, to, act, || put(to, &bytes, like))
}

/// The bytes that land, and whether they change nothing but the index's cached times.
pub fn judge(
    scene: &Scene,
    file: Judged,
    real: &[u8],
    written: Vec<u8>,
) -> Result<(Vec<u8>, bool), String> {
    match file {
        Judged::Index => index::land(scene, real, &written).map(|it| (it.bytes, it.is_refresh)),
        Judged::Config => {
            // `submodule update` sets a key to the value that it has.
            let bytes = config::land(scene, real, &written)?;
            index::check_hash_stays(scene.place, &bytes)?;
            let is_same = !real.is_empty() && bytes == real;
            Ok((bytes, is_same))
        }
        _ => small::check(scene, file, &written).map(|()| (written, false)),
    }
}

/// Empty if the name is free.
pub fn read(target: &Target, file: Judged) -> Result<Vec<u8>, Stop> {
    let Some((handle, meta)) = &target.found else {
        return Ok(Vec::new());
    };
    let most = match file {
        Judged::Index => index::MAX_BYTES as u64,
        _ => MAX_OTHER_BYTES,
    };
    if meta.size > most {
        let why = format!(
            "it is over {} MiB; the user can run this command",
            most >> 20
        );
        return Err(refused(&target.path, "check", &why));
    }
    let mut bytes = Vec::with_capacity(meta.size as usize);
    let mut start = File::from(reopen(handle, OFlags::RDONLY)?).take(meta.size);
    start.read_to_end(&mut bytes).map_err(errno_of)?;
    Ok(bytes)
}

/// Gives the target's name to a new file, with the time of `like`. It keeps the mode of the file
/// that it replaces, which may hide a token from other users.
pub fn put(target: &Target, bytes: &[u8], like: &Meta) -> Result<(), Errno> {
    let parent = target.parent.as_ref().ok_or(Errno::NOENT)?;
    let temp = temp_name(like.identity.inode ^ u64::from(std::process::id()) << 40);
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut copy = File::from(rustix::fs::openat(parent, &temp, flags, Mode::RUSR)?);
    let mode = Mode::from_raw_mode(target.meta().unwrap_or(like).mode & 0o777);
    let mut place = || {
        copy.write_all(bytes).map_err(errno_of)?;
        rustix::fs::fchmod(&copy, mode)?;
        copy_time(like, &copy)?;
        rustix::fs::renameat(parent, &temp, parent, target.path.name())
    };
    let placed = place();
    if placed.is_err() {
        let _ = rustix::fs::unlinkat(parent, &temp, AtFlags::empty());
    }
    placed
}

/// Git trusts the index's cached times only for files that are older than the index.
pub fn copy_time(from: &Meta, to: &File) -> Result<(), Errno> {
    let time = Timespec {
        tv_sec: from.modified.seconds,
        tv_nsec: from.modified.nanos.into(),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    rustix::fs::futimens(to, &times)
}
