//! Opens a FIFO. The caller waits for the other end, and the supervisor does not.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::context::Context;
use crate::policy::AbsPath;
use crate::run::handle::{is_ready, reopen};
use crate::run::notify::{Answer, WaitingFifo};
use crate::run::target::Stop;

pub fn open(
    context: &mut Context,
    path: &AbsPath,
    handle: &OwnedFd,
    flags: OFlags,
) -> Result<Answer, Stop> {
    context.caller.has_opened_fifo = true;
    if flags.intersects(OFlags::NONBLOCK | OFlags::RDWR) {
        return Ok(Answer::Descriptor(reopen(handle, flags)?, flags));
    }
    let file = match flags.contains(OFlags::WRONLY) {
        true => rustix::io::fcntl_dupfd_cloexec(handle, 0)?,
        false => reopen(handle, flags)?,
    };
    let path = path.clone();
    resume(context, WaitingFifo { path, file, flags })
}

pub fn resume(context: &mut Context, waiting: WaitingFifo) -> Result<Answer, Stop> {
    let flags = waiting.flags;
    let writes = flags.contains(OFlags::WRONLY);
    if !context.calls.access.may_keep(&waiting.path, writes) {
        return Err(Errno::ACCESS.into());
    }
    context.confirm(())?;
    if writes {
        match reopen(&waiting.file, flags) {
            Err(Errno::NXIO) => {}
            opened => return Ok(Answer::Descriptor(opened?, flags)),
        }
    } else if has_had_writer(&waiting.file)? {
        return Ok(Answer::Descriptor(waiting.file, flags));
    }
    context.call.fifo = Some(waiting);
    Err(Stop::Wait)
}

fn has_had_writer(reader: &OwnedFd) -> Result<bool, Errno> {
    // `tee` takes nothing out. It finds an empty FIFO at its end unless a writer is there.
    let (_kept_open, sink) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    if rustix::pipe::tee(reader, &sink, 1, SpliceFlags::NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    // One that came and went has left a hang-up.
    Ok(is_ready(reader, PollFlags::IN, Duration::ZERO))
}
