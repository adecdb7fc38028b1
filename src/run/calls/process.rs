//! The calls that neither open nor change a file: programs, watches and signals.

use rustix::fs::inotify::{self, WatchFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::context::Context;
use super::request::Subject;
use super::resolve::Naming;
use crate::run::access::Use;
use crate::run::handle::own_name;
use crate::run::notify::Answer;
use crate::run::target::Stop;
use crate::wire::Kind;

/// Only the kernel can run a program, and it reads the path again. So this check can be raced,
/// and Landlock then holds the call to the tree's folders.
pub fn execute(context: &mut Context, subject: &Subject) -> Result<Answer, Stop> {
    let program = context.subject(subject)?;
    if program.naming != Naming::Pathless && program.found()?.1.kind == Kind::File {
        context.check(&program.target, Use::Execute)?;
    }
    Ok(Answer::Continue)
}

pub fn watch(
    context: &mut Context,
    inotify: i32,
    subject: &Subject,
    mask: u32,
) -> Result<Answer, Stop> {
    let instance = context.thread().duplicate(inotify);
    let file = context.subject(subject)?;
    context.check(&file.target, Use::Watch)?;
    let identity = file.found()?.1.identity;
    let access = context.calls.access_mut();
    access.note_watch(&file.target.path, identity);
    let instance = match instance {
        // Containers' filters refuse `pidfd_getfd`. A race can then watch names outside the policy.
        Err(Errno::PERM | Errno::NOSYS) => return Ok(Answer::Continue),
        other => other?,
    };
    let mask = WatchFlags::from_bits_retain(mask);
    let watch = inotify::add_watch(instance, own_name(&file.found()?.0), mask)?;
    Ok(Answer::Value(watch.into()))
}

/// Before Linux 6.12, Landlock does not keep signals in the tree. A group counts as the tree's if
/// its leader is. The call may go on, since its arguments are numbers.
pub fn signal(context: &mut Context, target: i32) -> Result<Answer, Stop> {
    let leader = match target {
        -1 => return Err(Errno::PERM.into()),
        0 => rustix::process::getpgid(Pid::from_raw(context.call.thread))?.as_raw_pid(),
        _ => target.saturating_abs(),
    };
    if context.calls.tracer.tree_of(leader) == Some(context.caller.tree) {
        return Ok(Answer::Continue);
    }
    match rustix::fs::stat(format!("/proc/{leader}")) {
        Ok(_) => Err(Errno::PERM.into()),
        Err(_) => Err(Errno::SRCH.into()),
    }
}
