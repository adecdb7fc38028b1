//! Opens, creates and truncates files.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::context::{Context, with_umask};
use super::request::{Name, Subject};
use super::resolve::{Last, Naming, Resolved};
use super::sockets::names;
use super::{Calls, apart, fifo, git, special};
use crate::run::access::{Allowed, Use, in_memory};
use crate::run::changes::Act;
use crate::run::handle::{file_mode, own_name, reopen, type_of};
use crate::run::notify::Answer;
use crate::run::target::Stop;
use crate::wire::{Kind, Meta};

pub fn open(context: &mut Context, name: &Name, flags: OFlags, mode: u32) -> Result<Answer, Stop> {
    let only_reads =
        !flags.intersects(OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC | OFlags::DIRECTORY);
    if only_reads
        && !context.caller.confinement.network
        && let Some(text) = names::made_up(&name.path)
    {
        return Ok(Answer::Descriptor(in_memory(text)?.into(), flags));
    }
    let creates = flags.contains(OFlags::CREATE);
    let is_exclusive = creates && flags.contains(OFlags::EXCL);
    let follows = !flags.contains(OFlags::NOFOLLOW) && !is_exclusive;
    let file = match creates {
        true => context.entry(name, follows && !name.path.ends_with(b"/")),
        false => context.existing(name, follows),
    };
    let file = match file {
        Err(Stop::Failed(Errno::NOENT))
            if is_exclusive && git::leaves_out_beneath(context, name, Kind::File) =>
        {
            return Ok(Answer::Descriptor(in_memory(b"")?.into(), flags));
        }
        file => file?,
    };
    if creates && file.last == Last::Slash {
        return Err(Errno::ISDIR.into());
    }
    if is_exclusive && git::leaves_out(context, &file.target) {
        return Ok(Answer::Descriptor(in_memory(b"")?.into(), flags));
    }
    if file.naming == Naming::Named
        && let Some(draft) = git::open_draft(context, &file.target, flags, mode)?
    {
        return Ok(Answer::Descriptor(draft, flags));
    }
    let Some((_, meta)) = &file.target.found else {
        return create(context, &file, flags, mode);
    };
    let is_folder = meta.kind == Kind::Folder;
    if is_exclusive {
        return Err(Errno::EXIST.into());
    }
    if flags.contains(OFlags::DIRECTORY) && !is_folder {
        return Err(Errno::NOTDIR.into());
    }
    if flags.contains(OFlags::TMPFILE) {
        return create_unnamed(context, &file, flags, mode);
    }
    if meta.kind == Kind::Link {
        return Err(Errno::LOOP.into());
    }
    if is_folder && flags.intersects(OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC) {
        return Err(Errno::ISDIR.into());
    }
    match open_existing(context, &file, flags) {
        Err(Stop::Refused(errno, refusal)) if file.descriptor.is_some() => {
            match special::open_standard_stream(context.thread(), &file.target, flags) {
                Some(stream) => Ok(Answer::Descriptor(stream, flags)),
                None => Err(Stop::Refused(errno, refusal)),
            }
        }
        // Another program holds a lease, and has now been asked to give it up.
        Err(Stop::Failed(Errno::AGAIN)) if !flags.contains(OFlags::NONBLOCK) => Err(Stop::Wait),
        other => other,
    }
}

fn open_existing(context: &mut Context, file: &Resolved, flags: OFlags) -> Result<Answer, Stop> {
    let (handle, meta) = file.found()?;
    let thread = context.thread();
    let Calls {
        special, tracer, ..
    } = context.calls;
    let opened = if let Some(opened) = special.open(tracer, thread, &file.target, flags) {
        opened?
    } else if meta.kind == Kind::Other {
        return open_other(context, file, flags);
    } else if flags.intersects(OFlags::RWMODE | OFlags::TRUNC) {
        open_to_write(context, file, flags)?
    } else if let Allowed::Instead(substitute, refusal) = context.check(&file.target, Use::Read)? {
        if let Some(refusal) = refusal {
            context.caller.refusals.note(refusal);
        }
        substitute.into()
    } else {
        reopen(handle, flags)?
    };
    Ok(Answer::Descriptor(opened, flags))
}

fn open_to_write(context: &mut Context, file: &Resolved, flags: OFlags) -> Result<OwnedFd, Stop> {
    let truncates = flags.contains(OFlags::TRUNC);
    if !flags.contains(OFlags::WRONLY) {
        // A substitute cannot be written, and the real file must not be read.
        match context.check(&file.target, Use::Read)? {
            Allowed::Instead(_, Some(refusal)) => return Err(refusal.into()),
            Allowed::Instead(_, None) if !truncates => {
                context.check(&file.target, Use::Write)?;
                return Err(Errno::ACCESS.into());
            }
            _ => {}
        }
    }
    context.alter(file, Use::Write, Act::Write, |is_shared| {
        let copy = prepare_to_write(file, is_shared, !truncates)?;
        let handle = copy.as_ref().unwrap_or(&file.found()?.0);
        if flags.intersects(OFlags::RWMODE) {
            return reopen(handle, flags);
        }
        // Before Linux 6.2, Landlock would take `O_RDONLY | O_TRUNC` for reading.
        let reader = reopen(handle, flags - OFlags::TRUNC)?;
        reopen(handle, OFlags::WRONLY | OFlags::TRUNC)?;
        Ok(reader)
    })
}

/// Returns the file's new handle, if it has been copied apart.
fn prepare_to_write(
    file: &Resolved,
    is_shared: bool,
    keeps_bytes: bool,
) -> Result<Option<OwnedFd>, Errno> {
    let (handle, meta) = file.found()?;
    if !is_shared && !is_setuid(meta) {
        return Ok(None);
    }
    rustix::fs::access(own_name(handle), rustix::fs::Access::WRITE_OK)?;
    if is_shared {
        return apart::copy(&file.target, keeps_bytes).map(Some);
    }
    // The kernel clears these bits at a `write`, but not at a store to a mapping.
    rustix::fs::chmod(own_name(handle), file_mode(meta.mode))?;
    Ok(None)
}

fn is_setuid(meta: &Meta) -> bool {
    let mode = Mode::from_raw_mode(meta.mode);
    mode.contains(Mode::SUID) || mode.contains(Mode::SGID | Mode::XGRP)
}

/// A FIFO, a socket or a device. None has bytes to save.
fn open_other(context: &mut Context, file: &Resolved, flags: OFlags) -> Result<Answer, Stop> {
    let handle = &file.found()?.0;
    let mut is_granted = false;
    for (wanted, applies) in [
        (Use::Read, !flags.contains(OFlags::WRONLY)),
        (Use::Write, flags.intersects(OFlags::RWMODE)),
    ] {
        if applies {
            is_granted |= !matches!(context.check(&file.target, wanted)?, Allowed::Unrecorded);
        }
    }
    match type_of(handle)? {
        FileType::Fifo => fifo::open(context, &file.target.path, handle, flags),
        FileType::Socket => Err(Errno::NXIO.into()),
        _ if is_granted => Err(Errno::ACCESS.into()),
        _ => Ok(Answer::Descriptor(reopen(handle, flags)?, flags)),
    }
}

fn create(
    context: &mut Context,
    file: &Resolved,
    flags: OFlags,
    mode: u32,
) -> Result<Answer, Stop> {
    let (parent, name) = (file.parent()?, file.target.path.name());
    let only_new = flags | OFlags::EXCL | OFlags::CLOEXEC;
    let created = context.create(&file.target, Kind::File, || {
        rustix::fs::openat(parent, name, only_new, file_mode(mode))
    });
    match created {
        // Another program has just taken the name, and its file must be judged and saved.
        Err(Stop::Failed(Errno::EXIST)) if !flags.contains(OFlags::EXCL) => Err(Stop::Retry),
        other => Ok(Answer::Descriptor(other?, flags)),
    }
}

/// `O_TMPFILE`. Where its later name would have to be recorded, programs fall back on a named file.
fn create_unnamed(
    context: &mut Context,
    folder: &Resolved,
    flags: OFlags,
    mode: u32,
) -> Result<Answer, Stop> {
    let is_scratch = context.caller.confinement.may_write(&folder.target.path);
    let allowed = context.check(&folder.target, Use::Read);
    if !is_scratch || !matches!(allowed, Ok(Allowed::Unrecorded)) {
        return Err(Errno::OPNOTSUPP.into());
    }
    let handle = &folder.found()?.0;
    let file = with_umask(context.umask()?, || {
        rustix::fs::openat(handle, c".", flags | OFlags::CLOEXEC, file_mode(mode))
    })?;
    Ok(Answer::Descriptor(file, flags))
}

pub fn truncate(context: &mut Context, subject: &Subject, length: u64) -> Result<(), Stop> {
    let file = context.subject(subject)?;
    let (handle, meta) = file.found()?;
    match meta.kind {
        Kind::File => {}
        Kind::Folder => return Err(Errno::ISDIR.into()),
        _ => return Err(Errno::INVAL.into()),
    }
    context.alter(&file, Use::Write, Act::Write, |is_shared| {
        let copy = prepare_to_write(&file, is_shared, length > 0)?;
        let opened = reopen(copy.as_ref().unwrap_or(handle), OFlags::WRONLY)?;
        rustix::fs::ftruncate(opened, length)
    })
}
