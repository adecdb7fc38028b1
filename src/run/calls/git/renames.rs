//! Renames in a git folder, by which git puts what it has written in place.

use rustix::fs::RenameFlags;
use rustix::io::Errno;

use crate::run::access::{Allowed, Use};
use crate::run::advice::Refusal;
use crate::run::calls::context::Context;
use crate::run::changes::Act;
use crate::run::git::land::{judge, put, read};
use crate::run::git::names::{Judged, Role};
use crate::run::git::{GitPath, made};
use crate::run::target::{Stop, Target, move_entry};
use crate::wire::Kind;

/// False if neither name is in a git folder.
pub fn rename(context: &mut Context, from: &Target, to: &Target) -> Result<bool, Stop> {
    let kind = from.meta().ok_or(Errno::NOENT)?.kind;
    let ends = [from, to].map(|end| GitPath::of(context.asker(), end, kind));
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
    let leaving = source.check_change(context.asker(), Use::Remove)?;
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
            let allowed = path.check_change(context.asker(), wanted)?;
            context.change(allowed, to, act, rename)?;
        }
        (Role::Data, Role::Data) => match (path.check_change(context.asker(), wanted)?, &leaving) {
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
    let mut allowed = path.ask(context.asker(), wanted)?;
    let like = from.meta().ok_or(Errno::NOENT)?;
    let (real, written) = (read(to, file)?, read(from, file)?);
    let judged = path.with_scene(context.asker(), |scene| judge(scene, file, &real, written));
    let landing = judged.map_err(|why| path.refusal(&why))?;
    for file in landing.unstaged {
        let words = format!("git left {file} untracked, since it holds a credential");
        context
            .caller
            .refusals
            .note(Refusal::Explained(file, words));
    }
    if landing.is_refresh
        && context
            .calls
            .changes
            .may_skip(context.caller.tree, &to.path)
    {
        allowed = Allowed::Unrecorded;
    }
    context.change(allowed, to, act, || put(to, &landing.bytes, like))
}
