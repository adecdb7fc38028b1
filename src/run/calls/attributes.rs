//! Modes, owners, times and xattrs. Landlock does not govern these, so only our check holds them.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Gid, Mode, Uid};
use rustix::io::Errno;

use super::apart;
use super::context::Context;
use super::request::{Attribute, Buffer, Subject};
use super::resolve::{Naming, Resolved};
use crate::run::access::{Allowed, Use};
use crate::run::changes::Act;
use crate::run::git;
use crate::run::handle::{file_mode, own_name};
use crate::run::notify::Answer;
use crate::run::target::Stop;
use crate::wire::{Kind, Meta};

const USER_XATTRS: &[u8] = b"user.";
const ACLS: [&CStr; 2] = [c"system.posix_acl_access", c"system.posix_acl_default"];

pub fn set(context: &mut Context, subject: &Subject, attribute: &Attribute) -> Result<(), Stop> {
    let file = context.subject(subject)?;
    let (handle, meta) = file.found()?;
    if !would_change(meta, attribute)? {
        return Ok(());
    }
    let is_touch = matches!(attribute, Attribute::Times(times) if times.last_modification.tv_nsec == libc::UTIME_NOW);
    if is_callers_alone(context, &file)
        || is_touch && git::may_freshen(context.asker(), &file.target)
    {
        return Ok(apply(handle, meta, attribute)?);
    }
    let may_close = match attribute {
        Attribute::Mode(mode) => mode & libc::S_IRUSR == 0,
        Attribute::Owner(..) | Attribute::Times(_) => false,
        Attribute::Xattr(..) | Attribute::NoXattr(_) => true,
    };
    let act = Act::SetAttributes { may_close };
    if let Attribute::Mode(mode) = attribute
        && file.naming == Naming::Named
        && let Some(path) = git::GitPath::of(context.asker(), &file.target, meta.kind)
        && path.is_mode_probe(*mode)
    {
        let allowed = path.ask(context.asker(), Use::SetAttributes)?;
        let flip = || apply(handle, meta, attribute);
        return context.change(allowed, &file.target, act, flip);
    }
    context.alter(&file, Use::SetAttributes, act, |is_shared| {
        if !is_shared {
            return apply(handle, meta, attribute);
        }
        apply(&apart::copy(&file.target, true)?, meta, attribute)
    })
}

/// Fails for what is never done.
fn would_change(meta: &Meta, attribute: &Attribute) -> Result<bool, Errno> {
    match attribute {
        Attribute::Mode(_) if meta.kind == Kind::Link => Err(Errno::OPNOTSUPP),
        Attribute::Mode(_) | Attribute::Owner(..) => Ok(true),
        Attribute::Times(times) => {
            let nanos = [times.last_access.tv_nsec, times.last_modification.tv_nsec];
            Ok(nanos != [libc::UTIME_OMIT; 2])
        }
        Attribute::Xattr(name, ..) | Attribute::NoXattr(name) => {
            // Undo restores only these, and copies pass over this error.
            if name.to_bytes().starts_with(USER_XATTRS) || ACLS.contains(&name.as_c_str()) {
                return Ok(true);
            }
            Err(Errno::OPNOTSUPP)
        }
    }
}

/// A memfd or a deleted temp file, which the caller has open for writing.
fn is_callers_alone(context: &Context, file: &Resolved) -> bool {
    let (Ok((_, meta)), Some(descriptor)) = (file.found(), file.descriptor) else {
        return false;
    };
    if file.naming == Naming::Named || meta.kind != Kind::File || meta.links > 0 {
        return false;
    }
    let rights = context.thread().rights_of(descriptor);
    rights.is_ok_and(|rights| rights.contains(Mode::WUSR))
}

fn apply(handle: &OwnedFd, meta: &Meta, attribute: &Attribute) -> Result<(), Errno> {
    match attribute {
        // A folder's setgid bit only passes its group on.
        Attribute::Mode(mode) if meta.kind == Kind::Folder => {
            rustix::fs::chmod(own_name(handle), Mode::from_raw_mode(mode & 0o3777))
        }
        Attribute::Mode(mode) => rustix::fs::chmod(own_name(handle), file_mode(*mode)),
        Attribute::Owner(owner, group) => set_owner(handle, *owner, *group),
        Attribute::Times(times) => rustix::fs::utimensat(handle, c"", times, AtFlags::EMPTY_PATH),
        Attribute::Xattr(name, value, flags) => {
            rustix::fs::setxattr(own_name(handle), name, value, *flags)
        }
        Attribute::NoXattr(name) => rustix::fs::removexattr(own_name(handle), name),
    }
}

fn set_owner(handle: &OwnedFd, owner: u32, group: u32) -> Result<(), Errno> {
    let owner = (owner != u32::MAX).then(|| Uid::from_raw(owner));
    let group = (group != u32::MAX).then(|| Gid::from_raw(group));
    match rustix::fs::chownat(handle, c"", owner, group, AtFlags::EMPTY_PATH) {
        // Root has no capabilities here, but `tar` and `cp -p` count on them and would fail.
        Err(Errno::PERM) if rustix::process::geteuid().is_root() => Ok(()),
        other => other,
    }
}

/// A file that may not be read seems to have no `user.*` xattr. The others, such as ACLs, are
/// metadata like its mode.
pub fn read_xattr(
    context: &mut Context,
    subject: &Subject,
    name: Option<&CStr>,
    buffer: Buffer,
) -> Result<Answer, Stop> {
    let file = context.subject(subject)?;
    let path = own_name(&file.found()?.0);
    let is_withheld = |name: &[u8]| {
        name.starts_with(USER_XATTRS)
            && matches!(
                context.check(&file.target, Use::Read),
                Err(_) | Ok(Allowed::Instead(..))
            )
    };
    let mut bytes = Vec::new();
    match name {
        Some(name) if is_withheld(name.to_bytes()) => return Err(Errno::NODATA.into()),
        Some(name) => {
            bytes.resize(buffer.length, 0);
            let length = rustix::fs::getxattr(path, name, &mut bytes[..])?;
            bytes.resize(length, 0);
        }
        None => {
            for name in apart::xattr_names(&path)? {
                if !is_withheld(name.as_bytes()) {
                    bytes.extend_from_slice(name.as_bytes_with_nul());
                }
            }
        }
    }
    // Without a buffer, the caller asks only for the length.
    if buffer.length > 0 {
        if bytes.len() > buffer.length {
            return Err(Errno::RANGE.into());
        }
        context.call.write(buffer.address, &bytes)?;
    }
    Ok(Answer::Value(bytes.len() as i64))
}
