//! Answers the calls that a tree's filter holds for the supervisor.
//!
//! A call's arguments are copied once, and its paths become handles. It is judged by the handles'
//! real paths, and performed on the handles. So nothing that the tree does meanwhile can redirect
//! it, and no call that opens or changes a file is ever left to the kernel.

mod apart;
mod attributes;
mod context;
mod entries;
mod fifo;
mod git;
mod open;
mod process;
mod readers;
mod repeat;
mod request;
mod resolve;
mod sockets;
pub mod special;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::SocketType;

use super::CommandConfinement;
use super::access::Access;
use super::advice::{Refusal, Refusals};
use super::changes::Changes;
use super::git::Git;
use super::git::guarded::Guarded;
use super::notify::{Answer, Call, Listener};
use super::target::Stop;
use super::tracer::Tracer;
use crate::wire::packet::socket_pair;
use crate::wire::supervisor::{HOST, TreeId};
use context::Context;
use readers::Readers;
use request::Request;
use sockets::Net;
use special::Special;

pub use repeat::LastAnswers;

/// Opening this gives a wrapped host a connection to its session.
pub const ATTACH_PATH: &str = "/dev/grantfs";

/// The tree that a call comes from.
pub struct Caller {
    pub tree: TreeId,
    pub listener: Arc<Listener>,
    pub confinement: Arc<CommandConfinement>,
    pub refusals: Refusals,
    pub guarded: Guarded,
    pub last_answers: LastAnswers,
    /// Set by a FIFO's open, for which a parked call may be waiting.
    pub has_opened_fifo: bool,
}

/// What all trees share.
pub struct Calls {
    /// Shared with the readers' jobs.
    pub access: Arc<Access<'static>>,
    pub readers: Readers,
    pub changes: Changes<'static>,
    pub git: Git,
    pub net: Net,
    pub tracer: Tracer,
    pub special: Special,
    /// Our ends of the connections that the host has made to its session.
    pub connections: Vec<OwnedFd>,
}

impl Calls {
    /// Each call that was judged by it as it is has been answered when this returns.
    pub fn access_mut(&mut self) -> &mut Access<'static> {
        self.readers.wait();
        Arc::get_mut(&mut self.access).expect("only the readers' jobs share it")
    }

    pub fn land_drafts(&mut self, ended: Option<TreeId>) {
        self.git.drafts.land(&self.access, &self.git.made, ended);
    }

    /// Judges, records, performs and answers `call`. Gives it back if it must wait.
    pub fn answer(&mut self, caller: &mut Caller, mut call: Call) -> Option<Call> {
        self.land_drafts(None);
        let repeated = caller.last_answers.take(&mut self.tracer, &call);
        if !request::only_reads(&call) {
            self.readers.wait();
        } else if std::mem::take(&mut call.is_new) && repeated.is_none() {
            call = self.readers.offer(&self.access, caller, call)?;
        }
        let mut context = Context {
            calls: self,
            caller,
            call: &mut call,
        };
        let answer = match repeated.map_or_else(|| perform(&mut context), Ok) {
            Ok(answer) => answer,
            Err(stop @ (Stop::Wait | Stop::Retry)) => {
                call.is_interruptible = matches!(stop, Stop::Wait);
                return Some(call);
            }
            Err(Stop::Failed(errno)) => Answer::Done(Err(errno)),
            Err(Stop::Refused(errno, refusal)) => {
                caller.refusals.note(refusal);
                Answer::Done(Err(errno))
            }
        };
        if let Some(answer) = caller.listener.answer(&call, answer) {
            caller.last_answers.keep(call, answer);
        }
        None
    }
}

fn perform(context: &mut Context) -> Result<Answer, Stop> {
    if let Some(waiting) = context.call.fifo.take() {
        return fifo::resume(context, waiting);
    }
    match request::decode(context.call)? {
        Request::Open(name, flags, _)
            if context.caller.tree == HOST && name.path == ATTACH_PATH.as_bytes() =>
        {
            let (ours, theirs) = socket_pair(SocketType::STREAM).map_err(|_| Errno::NFILE)?;
            context.calls.connections.push(ours);
            return Ok(Answer::Descriptor(theirs, flags));
        }
        Request::Open(name, flags, mode) => return open::open(context, &name, flags, mode),
        Request::Truncate(subject, length) => open::truncate(context, &subject, length)?,
        Request::Make(name, new) => entries::make(context, &name, &new)?,
        Request::Link(from, to) => entries::link(context, &from, &to)?,
        Request::Rename(from, to, flags) => entries::rename(context, &from, &to, flags)?,
        Request::Unlink(name) => entries::unlink(context, &name)?,
        Request::RemoveFolder(name) => entries::remove_folder(context, &name)?,
        Request::Set(subject, attribute) => attributes::set(context, &subject, &attribute)?,
        Request::ReadXattr(subject, name, buffer) => {
            return attributes::read_xattr(context, &subject, name.as_deref(), buffer);
        }
        Request::Watch(inotify, subject, mask) => {
            return process::watch(context, inotify, &subject, mask);
        }
        Request::Execute(subject) => return process::execute(context, &subject),
        // It is held only so that our copy of the caller's last descriptor is closed by now.
        Request::Lock => return Ok(Answer::Continue),
        Request::SetUmask(umask) => {
            let thread = context.thread();
            context.calls.tracer.umasks.expect(thread, umask);
            return Ok(Answer::Continue);
        }
        Request::Signal(target) => return process::signal(context, target),
        Request::Socket(family, kind, protocol) => {
            return sockets::answer::socket(context, family, kind, protocol);
        }
        Request::Bind(socket, address) => sockets::answer::bind(context, socket, &address)?,
        Request::Listen(socket, backlog) => sockets::answer::listen(context, socket, backlog)?,
        Request::Connect(socket, address) => sockets::answer::connect(context, socket, &address)?,
        Request::Linger(socket, seconds) => {
            return sockets::answer::linger(context, socket, seconds);
        }
        Request::Trace => return Err(Stop::Refused(Errno::PERM, Refusal::Debugger)),
    }
    Ok(Answer::Done(Ok(())))
}
